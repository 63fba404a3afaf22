/* The problem of quadratic_lasso.h where H = A'A, for a sparse A that is stored by columns. */
#pragma once

#include "linear/svm/design.h"

enum { FEW_SWEEPS = 3 };

typedef struct {
    const design *d;
    pass_scratch *passes;
    int64_t columns, rows;
    const int64_t *starts, *ends;
    const int32_t *positions;
    const double *values;
    const double *curvatures; /* the diagonal of H */
    const double *penalties, *gradient;
    double *x, *moved;      /* `moved` starts at zero */
    int32_t *order;         /* the columns' numbers, in any order */
    double *work;           /* 5 x columns */
    double *scores, *image; /* by row: A times `moved`, and scratch */
    double tolerance;
    int64_t most_passes;
    double pass_cycles, deadline;
} column_lasso;

/* Returns how many passes over A it took. */
int64_t svmc_solve_column_lasso(const column_lasso *q);
