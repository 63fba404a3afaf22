/* Passes over rows, compiled once for each instruction set as the table LOOPS. */
#include "loops.h"

#define REAL_BYTES 8
#include "simd/vector.h"

#include "linear/rows.h"

INLINE void add_row(layout form, row_view x, double times, double *sums)
{
    int64_t at = 0;
    for (; !form.sparse && at + LANES <= x.length; at += LANES)
        store(sums + at, load(sums + at) + times * values_at(form, x, at));
    for (; at < x.length; at++)
        sums[column_at(form, x, at)] += times * value_at(form, x, at);
}

INLINE double sum_rows(layout form, pool *threads, svmc_site site, svmc_models models, svmc_loss loss)
{
    double total = 0;
    for (int64_t row = 0, visited = 0; row < site.X.rows; row++) {
        row_view x = row_of(form, &site.X, row);
        for (int64_t model = 0; model < models.count; model++) {
            const double *weights = models.values + model * (models.features + 1);
            double *gradient = site.gradient + model * (models.features + 1);
            double score = row_dot(form, x, weights) + weights[models.features];
            double target = target_of(&loss, site.labels[row], site.positives[model]);
            double excess = excess_of(&loss, score, target);
            if (!(excess < 0)) { /* so NaN reaches the total */
                double slope = slope_at(&loss, excess, score, target);
                total += loss_at(&loss, excess);
                add_row(form, x, slope, gradient);
                gradient[models.features] += slope;
            }
            if (stopped_after(threads, &visited, x))
                return NAN;
        }
    }
    return total;
}

static void sweep(pool *threads, svmc_site *site, svmc_models models, svmc_loss loss)
{
    int64_t size = models.count * (models.features + 1);
    memset(site->gradient, 0, (size_t)size * sizeof *site->gradient);
    loss.regression = false; /* spares the loop a test */
    site->loss = FOR_LAYOUT(&site->X, sum_rows, threads, *site, models, loss) / (double)site->X.rows;
    for (int64_t at = 0; at < size; at++)
        site->gradient[at] /= (double)site->X.rows;
}

/* This much of a long vector stays in the cache while every row meets it. */
enum { BLOCK_COLUMNS = 8192 };

INLINE row_view block_of(const svmc_matrix *X, int64_t row, int64_t start)
{
    const double *values = (const double *)X->values + row * X->columns + start;
    return (row_view){(const char *)values, NULL, MIN(BLOCK_COLUMNS, X->columns - start)};
}

static void dot_rows(const svmc_matrix *X, const double *vector, double *products)
{
    memset(products, 0, (size_t)X->rows * sizeof *products);
    for (int64_t start = 0; start < X->columns; start += BLOCK_COLUMNS)
        for (int64_t row = 0; row < X->rows; row++)
            products[row] += row_dot((layout){0}, block_of(X, row, start), vector + start);
}

static void combine_rows(const svmc_matrix *X, const double *factors, double *sums)
{
    memset(sums, 0, (size_t)X->columns * sizeof *sums);
    for (int64_t start = 0; start < X->columns; start += BLOCK_COLUMNS)
        for (int64_t row = 0; row < X->rows; row++)
            add_row((layout){0}, block_of(X, row, start), factors[row], sums + start);
}

VECTOR_END

const fair_loops LOOPS = {sweep, dot_rows, combine_rows};
