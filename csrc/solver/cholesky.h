/* Solves positive definite systems, with the bulk of the work on the tiles' matrix product. */
#pragma once

#include "kernel/loops.h"

typedef struct {
    pool *threads;
    int64_t size, stride;
    double *matrix; /* the caller fills the lower triangle, and a solve overwrites it */
    double *floors; /* by row: a pivot that rounding takes below this is raised to it */
    double *panel;
    int64_t first; /* of the block of columns in hand */
} cholesky;

bool svmc_cholesky_reserve(cholesky *c, scope *memory, pool *threads, int64_t size);
void svmc_cholesky_free(cholesky *c, scope *memory);
/* `size` may be below what was reserved. One factorisation serves any number of substitutions. */
void svmc_cholesky_factor(cholesky *c);
void svmc_cholesky_substitute(const cholesky *c, const double *right, double *solution);
/* Both of those. */
void svmc_cholesky_solve(cholesky *c, const double *right, double *solution);
/* After a factorisation: whether huge, nearly collinear rows have left a pivot at its floor. A
 * solution may then be far too short in some direction. */
bool svmc_cholesky_is_ill_conditioned(const cholesky *c);
/* After a factorisation: takes a row and its column out of the system. Their place stays, and
 * solutions are zero there. `work` has room for `size` numbers. */
void svmc_cholesky_remove(cholesky *c, int64_t row, double *work);
static inline bool cholesky_has_removed(const cholesky *c, int64_t row)
{
    return c->matrix[row * c->stride + row] == 0;
}
