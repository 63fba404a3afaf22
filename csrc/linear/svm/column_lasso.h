/* The problem of quadratic_lasso.h where H = A'A, for a sparse A that is stored by columns. */
#pragma once

#include "linear/svm/column_copy.h"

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
    double tolerance;
    int64_t most_passes;
    double pass_cycles, deadline;
    /* The solver sets these: */
    double *curvatures; /* the diagonal of H */
    int32_t pivot;      /* the longest column */
    double *overlaps;   /* each column's product with it */
} column_lasso;

/* Returns how many passes over A it took. */
int64_t svmc_solve_column_lasso(column_lasso *q);
