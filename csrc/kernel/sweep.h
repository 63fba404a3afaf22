/* Runs tiles over a set of columns, on the threads. */
#pragma once

#include "kernel/kernel_rows.h"

/* One sweep of some terms over some columns. Terms are summed CHUNK at a time, in their order. */
typedef struct {
    kernel_rows *k;
    const tile_loops *loops;
    const packed_rows *data; /* of the columns */
    const int32_t *columns;
    int64_t column_count, task_strips;
    bool kept, packed; /* the panels are the kernel_rows's, not packed on the scratch; and they are
                          ready */
    int64_t count, missing_count;
    char *const *lines;     /* by term: where its whole row is, or goes; NULL if nowhere */
    const int32_t *missing; /* the terms to compute, rising; one source each */
    const source *sources;
    const double *weights; /* NULL: only compute */
    double *sums;
    /* If this passes `count`, the first terms are the first columns. Columns from `count` up to
     * here then count as terms too, for the sums of the first `count` columns. */
    int64_t mirrored;
    double negligible; /* as in `terms`; only if all are missing, and none has a line */
} sweep;

/* The caller sets the loops, the columns and the terms. `rows` are those of the missing terms. */
void svmc_run_sweep(kernel_rows *k, sweep p, const int32_t *rows);
/* The most terms for one sweep over this many columns, a multiple of CHUNK. */
int64_t svmc_batch_size(const kernel_rows *k, bool single, int64_t columns);

/* Passes a refused allocation on to the pool. False after any failure. */
static inline bool rows_healthy(kernel_rows *k) { return pool_survives(k->threads, &k->memory); }
