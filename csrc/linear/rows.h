/* One row of a matrix against float64 weights. Include after simd/vector.h, with REAL_BYTES 8.
 *
 * Sums run in STRIPE interleaved parts and nothing is fused, so every instruction set gives the
 * same bits: the machines of a cluster need not be alike. */
#ifndef SVMC_LINEAR_ROWS_H
#define SVMC_LINEAR_ROWS_H

enum { STRIPE = 8, STRIPE_VECTORS = STRIPE / LANES };
/* Entries to visit between looks at the clock, and what a row costs beside its entries. */
enum { POLL_ENTRIES = 1 << 18, ROW_OVERHEAD = 16 };

/* Passed as a constant, so that each loop is compiled once for each layout. */
typedef struct {
    bool sparse, single;
} layout;

#define FOR_LAYOUT(X, function, ...)                                      \
    ((X)->indptr ? (X)->single ? function((layout){1, 1}, __VA_ARGS__)    \
                               : function((layout){1, 0}, __VA_ARGS__)    \
     : (X)->single             ? function((layout){0, 1}, __VA_ARGS__)    \
                               : function((layout){0, 0}, __VA_ARGS__))

typedef struct {
    const char *values;
    const int32_t *indices;
    int64_t length;
} row_view;

INLINE int64_t value_bytes(layout form) { return form.single ? sizeof(float) : sizeof(double); }

INLINE row_view row_of(layout form, const svmc_matrix *X, int64_t row)
{
    int64_t start = form.sparse ? X->indptr[row] : row * X->columns;
    return (row_view){
        .values = (const char *)X->values + start * value_bytes(form),
        .indices = form.sparse ? X->indices + start : NULL,
        .length = form.sparse ? X->indptr[row + 1] - start : X->columns,
    };
}

INLINE double value_at(layout form, row_view x, int64_t at)
{
    const void *values = x.values;
    return form.single ? ((const float *)values)[at] : ((const double *)values)[at];
}

INLINE int64_t column_at(layout form, row_view x, int64_t at)
{
    return form.sparse ? x.indices[at] : at;
}

#define LANE_VALUE(lane, at) value_at(form, x, (at) + (lane))
INLINE vec values_at(layout form, row_view x, int64_t at)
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

INLINE double row_dot(layout form, row_view x, const double *weights)
{
    double total = 0;
    if (form.sparse) {
        double other = 0;
        int64_t at = 0;
        for (; at + 2 <= x.length; at += 2) {
            total += value_at(form, x, at) * weights[x.indices[at]];
            other += value_at(form, x, at + 1) * weights[x.indices[at + 1]];
        }
        if (at < x.length)
            total += value_at(form, x, at) * weights[x.indices[at]];
        return total + other;
    }
    STRIPED_SUM(total, x.length, at, values_at(form, x, at) * load(weights + at),
                value_at(form, x, at) * weights[at]);
    return total;
}

/* Counts a row as visited, and says whether the call must stop. */
INLINE bool stopped_after(pool *threads, int64_t *visited, row_view x)
{
    *visited += x.length + ROW_OVERHEAD;
    if (*visited < POLL_ENTRIES)
        return false;
    *visited = 0;
    return pool_poll(threads);
}

#endif
