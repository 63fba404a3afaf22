/* The problem of quadratic_lasso.h where H = A'A, for a sparse A that is stored by columns. */
#pragma once

#include "linear/svm/column_copy.h"

typedef struct lasso_block lasso_block;

typedef struct {
    const design *d;
    pass_scratch *passes;
    const column_copy *copy; /* A */
    int64_t columns, rows;
    const double *penalties, *gradient;
    double *x, *moved;      /* `moved` starts at zero */
    int32_t *order;         /* the columns' numbers, in any order */
    double *work;           /* 7 x columns */
    double *scores, *image; /* by row: A times `moved`, and scratch */
    double accuracy;        /* the largest violation is to fall to this share of itself */
    int64_t most_passes;
    double pass_cycles, deadline;
    lasso_block *block;                /* or NULL */
    bool (*overshoots)(void *context); /* true ends the solve; may overwrite `image` */
    void *context;
    /* The functions below set these: */
    double *curvatures;    /* the diagonal of H */
    int32_t pivot;         /* the longest column */
    double *overlaps;      /* each column's product with it */
    double least_in_block; /* of its curvatures */
} column_lasso;

/* A column, as a matrix of one row. */
#define COLUMN(q, j) \
    (&(svmc_matrix){1, (q)->rows, (q)->copy->values, false, \
                    (int64_t[]){(q)->copy->starts[j], (q)->copy->ends[j]}, (q)->copy->positions})

static inline double column_dot(const column_lasso *q, int64_t j, const double *by_row)
{
    return q->d->vector->row_dot(COLUMN(q, j), 0, by_row, 1);
}

static inline void add_column(const column_lasso *q, int64_t j, double factor, double *by_row)
{
    if (factor != 0)
        q->d->vector->add_row(COLUMN(q, j), 0, factor, by_row, 1);
}

/* Sets the curvatures and the pivot, for a block to be chosen and for the solve. */
void svmc_measure_column_lasso(column_lasso *q);
/* Returns how many passes over A it took. */
int64_t svmc_solve_column_lasso(column_lasso *q);
