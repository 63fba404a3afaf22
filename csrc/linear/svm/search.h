/* What both Newton methods use: conjugate gradients, a gradient's rounding, and a line search. */
#pragma once

#include "linear/svm/design.h"

typedef struct {
    const design *d;
    int64_t size;
    void *context;
    void (*multiply)(void *context, const double *vector, double *out);
    void (*precondition)(void *context, const double *vector, double *out);
    double accuracy; /* the residual is to fall to this share of its length */
    int64_t most_steps;
    double deadline;
    double *work; /* 3 x size */
    /* Under a rough preconditioner a few stiff directions, such as the rows' mean, can be nearly
     * all of the residual. So a further step must then gain little (Nash and Sofer, 1990), and the
     * residual must also be small beside the gain so far. */
    bool is_rough;
    /* NULL, or whether the solution after these steps has gone further than can be used. `gain` is
     * twice the fall of the quadratic. */
    bool (*is_too_far)(void *context, const double *solution, int64_t steps, double gain);
} linear_system;

/* With a Cholesky factor to precondition them, they need about a step for each direction that its
 * rounding has lost. That also hides a part of the residual, so they then need more accuracy. */
static inline int64_t most_refinements(int64_t size) { return 30 + size / 2; }
static const double FINE_ACCURACY = 1e-4;

/* Solves H solution = -gradient, and returns the number of products taken. */
int64_t svmc_conjugate_gradients(const linear_system *system, const double *gradient,
                                 double *solution);

/* For each column, by how much the sum of pull * row could change if the rows' last four bits did.
 * A gap that forgives the gradient this much is exact for such rows. NULL if memory ran out. */
double *svmc_gradient_rounding(const design *d, scope *memory,
                               double (*pull_of)(const void *context, int64_t row),
                               const void *context);

/* The slope and curvature, at `step`, of a convex piecewise quadratic function. */
typedef totals line_probe(void *context, double step);

/* The step that minimises it. Its slope at 0 is `first_slope`, which is negative. `objective` is
 * about its value there, and it never falls below zero. */
double svmc_line_search(line_probe *probe, void *context, double first_slope, double objective);
