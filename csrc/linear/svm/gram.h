/* Weighted sums of outer products of rows, and the products of rows with each other. */
#pragma once

#include "kernel/loops.h"
#include "linear/svm/loops.h"

enum { BATCH = 128 }; /* vectors in one matrix product */

/* The lower triangle is meaningful. Rows are padded to whole vectors. */
typedef struct {
    int64_t size, stride;
    double *values;
} triangle;

static inline bool reserve_triangle(triangle *t, scope *memory, int64_t size)
{
    t->size = size;
    t->stride = round_up(size, 32) + 16; /* off the powers of two, which collide in the cache */
    return RESERVE_ZEROS(memory, t->values, size * t->stride);
}

/* The sum over positions of factors[at] * x x', where x is rows[at]. */
typedef struct {
    const int32_t *rows;
    const double *factors;
    int64_t count;
    int64_t terms; /* factors that are not zero */
    bool single;   /* products may be taken in float32 */
    /* Each column's place in the sum, or -1 to leave it out; NULL for all, in their order. */
    const int32_t *places;
} outer_products;

/* Sets such `places`, for a sum on these columns alone. */
static inline void place_only(const design *d, const int32_t *columns, int64_t count,
                              int32_t *places)
{
    memset(places, -1, (size_t)d->size * sizeof *places);
    for (int32_t at = 0; at < count; at++)
        places[columns[at]] = at;
}

/* Room that is kept from one sum to the next. Starts zeroed, but for `memory`. */
typedef struct {
    scope *memory;
    char *bytes;
} gram_scratch;

void svmc_add_outer_products(const design *d, gram_scratch *scratch, outer_products terms,
                             triangle *sum);
/* Adds the dot product of each two rows, without the constant. */
void svmc_add_row_products(const design *d, gram_scratch *scratch, triangle *sum);

/* One row's share of the first, if it has this many non-zeros. */
static inline double outer_product_cycles(double size, double entries)
{
    return 30 + MIN(size * size / 20 + 2 * size, entries * entries + 3 * entries);
}

/* Moving numbers in and out of a batch. `real` is the table's width. */
typedef struct {
    /* out[c] = X[row][first + c], for a dense X; returns how many are not zero. */
    int64_t (*copy)(const svmc_matrix *X, int64_t row, int64_t first, int64_t count, void *out);
    /* to[c][r] = factors[r] * from[r][c], both sizes rounded up to whole vectors. */
    void (*transpose)(const void *from, int64_t from_stride, int64_t rows, int64_t columns,
                      const double *factors, void *to, int64_t to_stride);
    /* sum[c] += values[c], which become zero. */
    void (*drain)(void *values, int64_t count, double *sum);
} batch_loops;
DECLARE_LOOPS(batch_loops, float_batch);
DECLARE_LOOPS(batch_loops, double_batch);
