/* The kernel matrix of one problem, which is never held whole: sums of its rows, single rows and
 * square blocks, from the cache or from tiles. No result depends on what is cached.
 *
 * After a failure, which the pool records, every call returns soon with its outputs undefined. */
#ifndef SVMC_GRAM_H
#define SVMC_GRAM_H

#include "cache.h"
#include "workbench.h"

/* Rows of the kernel matrix, each with a weight. */
typedef struct {
    int64_t count;
    int32_t *rows; /* in the data */
    int32_t *keys; /* in the cache */
    double *weights;
    bool *recurs; /* likely to be asked for again */
} terms;

typedef enum {
    TILED,
    ROW_BY_ROW, /* textbook SMO: rows come through gram_row */
    COLLAPSED,  /* linear kernel: a sweep is one pass with a weight vector */
} gram_mode;

/* Starts zeroed; gram_open may be called again for the next problem on the same points. */
typedef struct {
    pool *threads;
    const points *points;
    const tile_loops *loops;
    bool single;
    gram_mode mode;
    int64_t keys;
    const int32_t *columns; /* the active rows of the data */
    int64_t column_count;
    int64_t hits, misses, evaluations;
    int64_t early_rows; /* cached by the latest block, so not hits when the sweep finds them */

    scope memory;
    cache cached;
    workbench *benches;
    int bench_count;
    char *panels; /* the columns, packed by the first sweep that needs them */
    int64_t *panel_starts;
    bool packed;
    source_list sources;
    char **lines;
    int32_t *missing, *missing_rows, *numbers;
    double *fetched, *direction;
} gram;

void gram_open(gram *g, pool *threads, const points *p, int64_t keys, double cache_bytes,
               gram_mode mode);
void gram_close(gram *g);
static inline bool gram_is_linear(const gram *g)
{
    return g->points->frame->kernel.kind == SVMC_LINEAR;
}

/* Keeps the pointer `columns`, and empties the cache. */
void gram_set_columns(gram *g, bool single, const int32_t *columns, int64_t count);
/* The columns are now those that stood at `kept`, in rising order. Cached rows shorten to match,
 * and those whose key has a position past the end are dropped. */
void gram_shrink(gram *g, const int32_t *kept, int64_t count, const int32_t *position_of_key);

/* Whether a sweep offers the cache a row that is, or is not, likely to recur. */
bool gram_caches(const gram *g, bool recurs);
/* sums[c] += sum over terms of weight * K(row, column c), through the cache. */
void gram_sweep(gram *g, const terms *t, double *sums);
/* The same for any columns and either width, past the cache, and collapsed if the kernel is
 * linear. False if it gave up at `deadline`. */
bool gram_sum(gram *g, bool single, const terms *t, const int32_t *columns, int64_t count,
              double deadline, double *sums);
/* Linear kernel: the terms' weight vector, until the next call; NULL after a failure. */
double *gram_direction(gram *g, const terms *t);
/* Linear kernel: sums[c] += direction . column c */
void gram_project(gram *g, const double *direction, const int32_t *columns, int64_t count, double *sums);

/* One row over the columns, always cached, and valid until two more are asked for. */
const void *gram_row(gram *g, int32_t row, int32_t key);
/* K(rows, rows) of the terms, which stand at `positions` among the columns. */
void gram_block(gram *g, const terms *t, const int32_t *positions, void *out, int64_t stride);

#endif
