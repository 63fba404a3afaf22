/* Runs tiles over a set of columns, on the threads. Only gram.c calls this. */
#ifndef SVMC_PASS_H
#define SVMC_PASS_H

#include "gram.h"

/* One pass of some terms over some columns. Terms are summed CHUNK at a time, in their order. */
typedef struct {
    gram *g;
    const tile_loops *loops;
    const points *points; /* of the columns */
    const int32_t *columns;
    int64_t column_count, task_strips;
    bool kept, packed; /* the panels are the gram's, not packed on the bench; and they are ready */
    int64_t count, missing_count;
    char *const *lines;     /* by term: where its whole row is, or goes; NULL if nowhere */
    const int32_t *missing; /* the terms to compute, rising; one source each */
    const source *sources;
    const double *weights; /* NULL: only compute */
    double *sums;
} pass;

/* The caller sets the loops, the columns and the terms. `rows` are those of the missing terms. */
void run_pass(gram *g, pass p, const int32_t *rows);
/* The most terms for one pass over this many columns, a multiple of CHUNK. */
int64_t batch_size(const gram *g, bool single, int64_t columns);
/* Linear kernel: sums[c] += direction . columns[c] */
void project(gram *g, const double *direction, const int32_t *columns, int64_t count, double *sums);

/* Passes a refused allocation on to the pool. False after any failure. */
static inline bool healthy(gram *g) { return pool_survives(g->threads, &g->memory); }

#endif
