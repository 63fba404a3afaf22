/* The solver's problem where the kernel has explicit features, K = FF'.
 *
 * Pair steps crawl when K has low rank or is badly scaled. This is a proximal point method: each
 * stage finds the best coefficients within a penalty |b - anchor|^2 / (2 * reach) of the last, by
 * Newton's method on the weight vector, and `reach` then grows. Scaling does not slow it, every
 * step descends, and coefficients land exactly on their bounds. */
#ifndef SVMC_NEWTON_H
#define SVMC_NEWTON_H

#include "solver.h"

enum { NEWTON_FEATURES = 1600 };

double newton_cost(double variables, double features, double row_terms);

/* `features` has the solver's active rows as its columns, in order, and a linear frame. Moves the
 * solver's active values, leaving their sums a rounding error off and the gradient stale.
 * Adds the change in the weight vector to `weights`, unless that is NULL. */
void newton_solve(solver *s, gram *features, double tolerance, double *weights);

#endif
