/* The solver's problem where the kernel has explicit features, K = FF'.
 *
 * Pair steps crawl when K has low rank or is badly scaled. This is a proximal point method: each
 * stage finds the best coefficients within a penalty |b - anchor|^2 / (2 * proximal_step) of the
 * last, by Newton's method on the weight vector, and `proximal_step` then grows. Scaling does not
 * slow it, every step descends, and coefficients land exactly on their bounds. */
#pragma once

#include "kernel/kernel_rows.h"
#include "solver/solver.h"

double svmc_newton_cost(double variables, double features, double row_terms);

/* `features` has a linear layout, and the rows `ids` as its columns. The solver's `some_values`
 * holds their gradients in that order. Moves their values, leaving the sums a rounding error off.
 * Adds the change in the weight vector to `weights`, unless that is NULL. It goes no further than a
 * violation of `error`, which is about how far the gradients from FF' are from the kernel's. */
void svmc_newton_solve(solver *s, kernel_rows *features, const int32_t *ids, double error,
                       double *weights);
