/* Crammer and Singer's multiclass SVM (2001):
 *
 *     minimise  |W|^2 / 2 + sum over rows of cost * the largest margin
 *
 * where the margin of class k is 1 + score[k] - score[own], and that of the row's own class is 0.
 * A row's duals sum to zero. Its own is at least -1 and the others at least 0, and at the optimum
 * W = -sum(cost * row * duals'). */
#pragma once

#include "linear/svm/problem.h"

/* Weights and the like are stored column by column, and margins and duals row by row. */
typedef struct {
    fit_state *fit;
    const design *d;
    int64_t classes, size; /* size: of the weights */
    scope memory;
    pass_scratch passes;
    svmc_svm_report *report;
    double *weights;
    double *gradient; /* with room after it for one row's classes */
    double *margins, *anchors;
    /* The projection of anchors + slope * margins. While the slope is 0, the anchors themselves. */
    double *duals, slope;
    totals sums;
    double lower_bound;
    const double *shifts; /* if not NULL, an evaluation adds these to the margins that it has */
} joint_problem;

static inline double lowest_dual(int64_t k, int64_t own) { return k == own ? -1 : 0; }

static inline int64_t penalised_weights(const joint_problem *p)
{
    return p->size - (p->fit->svm->free_intercept ? p->classes : 0);
}

/* Computes margins, duals, gradient and sums from the weights. */
void svmc_joint_evaluate(joint_problem *p);
/* Straight after an evaluation: sets the objective and the gap in the report. */
void svmc_joint_measure(joint_problem *p);
/* The same, and says whether the solve is over. */
bool svmc_joint_ends(joint_problem *p);
void svmc_joint_newton(joint_problem *p);
