/* One row of a matrix against float64 weights. Include last, as simd/vector.h.
 *
 * Sums run in STRIPE interleaved parts and nothing is fused, so every instruction set gives the
 * same bits: the machines of a cluster need not be alike. */
#pragma once

#include "base/pool.h"
#include "simd/vector.h"

enum { STRIPE = 8, STRIPE_VECTORS = STRIPE / LANES };
/* Entries to visit between looks at the clock, and what a row costs beside its entries. */
enum { POLL_ENTRIES = 1 << 18, ROW_OVERHEAD = 16 };

/* Passed as a constant, so that each loop is compiled once for each storage. */
typedef struct {
    bool sparse, single;
} storage;

#define FOR_STORAGE(X, function, ...) \
    ((X)->indptr   ? (X)->single ? function(((storage){1, 1}), __VA_ARGS__) \
                                 : function(((storage){1, 0}), __VA_ARGS__) \
     : (X)->single ? function(((storage){0, 1}), __VA_ARGS__) \
                   : function(((storage){0, 0}), __VA_ARGS__))

typedef struct {
    const char *values;
    const int32_t *indices;
    int64_t length;
    int wide; /* 1 if `indices` are the low halves of 64-bit ones, else 0 */
} row_view;

INLINE int64_t index_at(row_view x, int64_t at) { return x.indices[at * (1 + x.wide)]; }

INLINE int64_t value_bytes(storage form) { return form.single ? sizeof(float) : sizeof(double); }

INLINE row_view row_of(storage form, const svmc_matrix *X, int64_t row)
{
    int64_t start = form.sparse ? X->indptr[row] : row * X->columns;
    return (row_view){
        .values = (const char *)X->values + start * value_bytes(form),
        .indices = form.sparse ? X->indices + start : NULL,
        .length = form.sparse ? X->indptr[row + 1] - start : X->columns,
    };
}

INLINE double value_at(storage form, row_view x, int64_t at)
{
    const void *values = x.values;
    return form.single ? ((const float *)values)[at] : ((const double *)values)[at];
}

#define LANE_VALUE(lane, at) value_at(form, x, (at) + (lane))
INLINE vec values_at(storage form, row_view x, int64_t at)
{
    const void *values = x.values;
    return form.single ? (vec){EACH_LANE(LANE_VALUE, at)} : load((const double *)values + at);
}

INLINE double sum_of_stripe(vec parts[STRIPE_VECTORS])
{
    UNROLL for (int half = STRIPE_VECTORS / 2; half; half /= 2)
        UNROLL for (int part = 0; part < half; part++) parts[part] += parts[part + half];
    return sum_of_lanes(parts[0]);
}

/* Sets `total` to a sum over a dense row: of `wide` for each vector of entries from `at`, then of
 * `narrow` for each entry `at` left over. */
#define STRIPED_SUM(total, length, at, wide, narrow)                              \
    do {                                                                          \
        vec parts[STRIPE_VECTORS] = {0};                                          \
        int64_t at = 0;                                                           \
        while (at + STRIPE <= (length))                                           \
            UNROLL for (int part = 0; part < STRIPE_VECTORS; part++, at += LANES) \
                parts[part] += (wide);                                            \
        double rest = 0;                                                          \
        for (; at < (length); at++)                                               \
            rest += (narrow);                                                     \
        (total) = sum_of_stripe(parts) + rest;                                    \
    } while (0)

/* Where an entry's weight lies. A sparse row meets that of column j at j * step. */
INLINE int64_t place_at(storage form, row_view x, int64_t at, int64_t step)
{
    return form.sparse ? index_at(x, at) * step : at;
}

#define LANE_WEIGHT(lane, at) weights[place_at(form, x, (at) + (lane), step)]
INLINE vec weights_at(storage form, row_view x, int64_t at, const double *weights, int64_t step)
{
    return form.sparse ? (vec){EACH_LANE(LANE_WEIGHT, at)} : load(weights + at);
}

/* Where lengths vary, one plain loop is faster up to here: its end is the only branch to guess. */
INLINE bool is_short(storage form, row_view x) { return form.sparse && x.length < 32; }

INLINE double row_dot(storage form, row_view x, const double *weights, int64_t step)
{
    double total = 0;
#define PRODUCT_AT(at) (value_at(form, x, at) * weights[place_at(form, x, at, step)])
    if (is_short(form, x))
        for (int64_t at = 0; at < x.length; at++)
            total += PRODUCT_AT(at);
    else
        STRIPED_SUM(total, x.length, at,
                    values_at(form, x, at) * weights_at(form, x, at, weights, step), PRODUCT_AT(at));
    return total;
}

/* A sparse row may not repeat an index. */
INLINE void add_row(storage form, row_view x, double weight, double *sum, int64_t step)
{
    int64_t at = 0;
    for (; !is_short(form, x) && at + LANES <= x.length; at += LANES) {
        vec sums = weights_at(form, x, at, sum, step) + weight * values_at(form, x, at);
        if (form.sparse)
            UNROLL for (int lane = 0; lane < LANES; lane++)
                sum[place_at(form, x, at + lane, step)] = sums[lane];
        else
            store(sum + at, sums);
    }
    for (; at < x.length; at++)
        sum[place_at(form, x, at, step)] += weight * value_at(form, x, at);
}

INLINE double dot(const double *left, const double *right, int64_t count)
{
    return row_dot((storage){0}, (row_view){(const char *)left, NULL, count}, right, 1);
}

INLINE void add_scaled(double *sum, double weight, const double *values, int64_t count)
{
    add_row((storage){0}, (row_view){(const char *)values, NULL, count}, weight, sum, 1);
}

/* Counts a row as visited, and says whether the call must stop. */
INLINE bool stopped_after(pool *threads, int64_t *visited, row_view x)
{
    *visited += x.length + ROW_OVERHEAD;
    if (*visited < POLL_ENTRIES)
        return false;
    *visited = 0;
    return svmc_pool_poll(threads);
}
