/* Rows of a kernel matrix that is never held whole: their sums, single rows and square blocks,
 * from the cache or from tiles. No result depends on what is cached.
 *
 * After a failure, which the pool records, every call returns soon with its outputs undefined. */
#pragma once

#include "kernel/cache.h"
#include "kernel/kernel_matrix.h"
#include "kernel/scratch.h"

/* Rows of the kernel matrix, each with a weight. */
typedef struct {
    int64_t count;
    int32_t *rows; /* in the data */
    int32_t *keys; /* in the cache */
    double *weights;
    bool *recurs;      /* likely to be asked for again */
    double negligible; /* if positive, terms that are smaller at a column may be skipped */
    int64_t mirrored;  /* float64, uncached: so many first terms are also the first columns */
} terms;

/* Starts zeroed; svmc_rows_open may be called again for the next problem on the same packed rows.
 */
typedef struct {
    pool *threads;
    const packed_rows *data, *term_data; /* of the columns, and of the terms: usually the same */
    const tile_loops *loops;
    bool single;
    kernel_status *status; /* has the mode, and takes the counts */
    int64_t keys;
    const int32_t *columns; /* the active rows of the data */
    int64_t column_count;
    int64_t early_rows; /* cached by the latest block, so not hits when the sweep finds them */

    scope memory;
    cache cached;
    thread_scratch *scratches;
    int scratch_count;
    char *panels; /* the columns, packed by the first sweep that needs them */
    int64_t *panel_starts;
    bool packed;
    source_list sources;
    strip_boxes column_boxes, other_boxes; /* the latter for one svmc_rows_add_uncached */
    source_boxes term_boxes;
    char **lines;
    int32_t *missing, *missing_rows, *numbers;
    double *fetched, *direction, *mirrored_sums;
} kernel_rows;

void svmc_rows_open(kernel_rows *k, pool *threads, const packed_rows *p, int64_t keys,
                    double cache_bytes, kernel_status *status);
void svmc_rows_close(kernel_rows *k);

/* Keeps the pointer `columns`, and empties the cache. */
void svmc_rows_set_columns(kernel_rows *k, bool single, const int32_t *columns, int64_t count);
/* The columns are now those that stood at `kept`, in rising order. Cached rows shorten to match,
 * and those whose key has a position past the end are dropped, if positions are given. */
void svmc_rows_shrink(kernel_rows *k, const int32_t *kept, int64_t count,
                      const int32_t *position_of_key);

/* Whether a sweep offers the cache a row that is, or is not, likely to recur. */
bool svmc_rows_are_cached(const kernel_rows *k, bool recurs);
/* sums[c] += sum over terms of weight * K(row, column c), through the cache. */
void svmc_rows_add(kernel_rows *k, const terms *t, double *sums);
/* The same for any columns and either width, past the cache, and collapsed if the kernel is
 * linear. False if it gave up at `deadline`. */
bool svmc_rows_add_uncached(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                            int64_t count, double deadline, double *sums);
/* Linear kernel: sums[c] += direction . column c */
void svmc_rows_project(kernel_rows *k, const double *direction, const int32_t *columns,
                       int64_t count, double *sums);

/* Writes some rows over the columns, in lines with room for whole tiles. */
void svmc_rows_compute(kernel_rows *k, const int32_t *rows, int64_t count, char *const *lines);
/* One row over the columns, always cached, and valid until two more are asked for. */
const void *svmc_rows_fetch(kernel_rows *k, int32_t row, int32_t key);
/* K(rows, rows) of the terms, which stand at `positions` among the columns. */
void svmc_rows_block(kernel_rows *k, const terms *t, const int32_t *positions, void *out,
                     int64_t stride);
