/* Minimises gradient . (x - x0) + (x - x0)' H (x - x0) / 2 + sum(penalties * |x|), for a dense H.
 */
#pragma once

#include "linear/svm/gram.h"
#include "solver/cholesky.h"

typedef struct {
    const design *d;
    triangle *hessian; /* H is `scale` times this. Its upper triangle is overwritten. */
    double scale;
    double *x, *gradient; /* both move */
    double *moved;        /* added to: the change in x, without its rounding */
    const double *penalties;
    double tolerance; /* on each coordinate's violation */
    cholesky *factor; /* with room for the Hessian */
    double *work;     /* 6 x size */
    int32_t *support; /* size */
    /* A product with H from the rows. It keeps small differences of huge columns, which the
     * Hessian loses to rounding. */
    void (*multiply)(void *context, const double *vector, double *out);
    void *context;
    double deadline;
    int most_rounds; /* of sweeps, each followed by Newton steps */
} quadratic_lasso;

/* How far a coordinate is from the optimality condition. */
static inline double l1_violation(double x, double gradient, double penalty)
{
    return x != 0 ? fabs(gradient + copysign(penalty, x)) : MAX(fabs(gradient) - penalty, 0);
}

/* The minimiser along one coordinate. Without curvature the loss is flat there. */
static inline double l1_minimiser(double x, double gradient, double curvature, double penalty)
{
    if (!(curvature > 0))
        return penalty > 0 ? 0 : x;
    return soft_threshold(curvature * x - gradient, penalty) / curvature;
}

void svmc_solve_quadratic_lasso(const quadratic_lasso *q);
/* Solves with the last factor. The result is zero off its support, so conjugate gradients that this
 * preconditions stay on it. */
void svmc_apply_support_factor(void *lasso, const double *vector, double *out);
