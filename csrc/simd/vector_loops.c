#include "simd/dispatch.h"
#include "simd/rows.h"

#define ROW_DOT(form, X, row, ...) row_dot(form, row_of(form, X, row), __VA_ARGS__)
static double any_row_dot(const svmc_matrix *X, int64_t row, const double *weights, int64_t step)
{
    return FOR_STORAGE(X, ROW_DOT, X, row, weights, step);
}

#define ADD_ROW(form, X, row, ...) add_row(form, row_of(form, X, row), __VA_ARGS__)
static void add_any_row(const svmc_matrix *X, int64_t row, double weight, double *sum, int64_t step)
{
    FOR_STORAGE(X, ADD_ROW, X, row, weight, sum, step);
}

static void extremes(const double *values, int64_t count, double *smallest, double *largest)
{
    vec low = splat(INFINITY), high = splat(-INFINITY);
    for (int64_t at = 0; at < count; at += LANES) {
        vec value = load(values + at);
        high = larger(value, high);
        low = smaller(value + value * 0, low);
    }
    *smallest = -largest_lane(-low);
    *largest = largest_lane(high);
}

static void logistic(double *values, int64_t count)
{
    for (int64_t at = count; at % LANES; at++)
        values[at] = 0;
    for (int64_t at = 0; at < count; at += LANES) {
        vec x = load(values + at), decay = power_of_two(magnitude(x) * -M_LOG2E);
        store(values + at, choose((ivec)(x > 0), decay, splat(1)) / (1 + decay));
    }
}

DEFINE_LOOPS(vector_loops, vector) = {dot,         add_scaled, any_row_dot,
                                      add_any_row, extremes,   logistic};
