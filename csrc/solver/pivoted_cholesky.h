/* A factor F of the active rows' kernel matrix, such that K is nearly FF' (Fine and Scheinberg,
 * 2001). */
#pragma once

#include "kernel/kernel_rows.h"
#include "solver/solver.h"

typedef struct {
    double *values;   /* by row, with room for `most` columns */
    double *residual; /* the diagonal of K - FF' */
    int64_t rank, most;
    double error; /* about how far K - FF' moves a gradient as variables go from bound to bound */
} kernel_factor;

/* The most columns that the work so far pays for, and that there is room for. May be zero. */
int64_t svmc_affordable_rank(const solver *s);
/* Adds columns to an empty factor until its error is well within the tolerance, or it has no more
 * room. False if it is too rough to be of use. `K` has the active rows as its columns. */
bool svmc_factorise(solver *s, kernel_rows *K, kernel_factor *F);
