/* The design matrix, which is the caller's rows and a constant last column, and passes over it. */
#pragma once

#include "base/matrix.h"
#include "base/pool.h"
#include "linear_svm.h"
#include "simd/dispatch.h"

enum {
    MOST_BLOCK = 256, /* rows that a pass takes at once */
    PADDING = 8,      /* the lanes of the widest vector */
};

typedef struct {
    svmc_matrix X; /* `indices` points at the low half of the first index */
    int wide;      /* 1 for 64-bit indices */
    double constant;
    int64_t size;       /* the columns and the constant */
    int64_t longest;    /* the most entries in a row, with the constant */
    double length;      /* and their mean number */
    int64_t prefetched; /* the entries of a row to ask for ahead of time */
    int64_t all_rows;   /* with those of any peers */
    const svmc_peers *peers;
    pool *threads;
    const vector_loops *vector;
} design;

design svmc_design(const svmc_rows *X, double constant, pool *threads);

/* The cost of one row's dot product. */
static inline double row_cycles(const design *d)
{
    return 12 + d->length * (d->X.indptr ? 2.5 : 0.8);
}

static inline __attribute__((always_inline)) void prefetch_design_row(const design *d, int64_t row)
{
    matrix_prefetch(&d->X, d->wide, row, d->prefetched);
}

/* What a pass adds up. */
typedef struct {
    double loss;
    double slack;     /* the rows' part of the duality gap */
    double proximal;  /* the sum of cost * (dual - anchor)^2 / slope */
    double slope;     /* of a line search */
    double curvature; /* likewise */
    double count;
} totals;

/* Handles `count` items from `first`, which is a multiple of PADDING. */
typedef void block_task(void *job, int64_t first, int count, totals *sums, double *vector);

typedef struct {
    block_task *task;
    void *job;
    int64_t count;
    double cycles;  /* for each item */
    double *vector; /* the tasks add to this, unless it is NULL */
    int64_t size;   /* of `vector` */
} row_pass;

/* Room for the partial sums of passes. Starts zeroed, but for `memory`. */
typedef struct {
    scope *memory;
    double *vectors;
} pass_scratch;

/* The items are cut into parts by their number alone, so sums are the same on any threads. */
totals svmc_run_pass(pool *threads, pass_scratch *scratch, row_pass pass);

/* ---- Sums that take in the rows of any peers ---- */

totals svmc_sum_over_rows(const design *d, pass_scratch *scratch, row_pass pass);
/* A sum that starts from `values` needs these two calls, one before and one after. */
void svmc_begin_sum(const design *d, double *values, int64_t count);
void svmc_end_sum(const design *d, double *values, int64_t count);
void svmc_take_largest(const design *d, double *values, int64_t count);

static inline bool is_late(const design *d, double deadline)
{
    return d->peers ? d->peers->is_late : svmc_monotonic_seconds() > deadline;
}
