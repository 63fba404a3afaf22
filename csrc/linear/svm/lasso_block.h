/* The columns of a column_lasso that preconditioner.c would give a dense block. Coordinate descent
 * would crawl on them, so they are solved for together, with the others fixed. */
#pragma once

#include "linear/svm/column_lasso.h"
#include "linear/svm/quadratic_lasso.h"

struct lasso_block {
    const column_lasso *whole;
    int32_t count, members[LARGEST_BLOCK]; /* their places in the whole, rising */
    quadratic_lasso q;
    double x[LARGEST_BLOCK], gradient[LARGEST_BLOCK], moved[LARGEST_BLOCK];
    double penalties[LARGEST_BLOCK], work[6 * LARGEST_BLOCK];
    int32_t support[LARGEST_BLOCK];
};

/* Uses the problem's `hessian` and `factor`. `places` is scratch, by column of the design. False if
 * no block is needed, or after a failure. */
bool svmc_form_lasso_block(problem *p, const column_lasso *whole, int32_t *places, lasso_block *b);
void svmc_solve_lasso_block(lasso_block *b);
/* After that: applies the inverse of H on the block's support. Sets only its members of `out`. */
void svmc_precondition_lasso_block(const lasso_block *b, const double *vector, double *out);
