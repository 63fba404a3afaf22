/* Crammer and Singer's multiclass SVM (2001):
 *
 *     minimise  |W|^2 / 2 + sum over rows of cost * the largest margin
 *
 * where the margin of class k is 1 + score[k] - score[own], and that of the row's own class is 0.
 * A row's duals sum to zero. Its own is at least -1 and the others at least 0, and at the optimum
 * W = -sum(cost * row * duals'). A class is *free* in a row if its dual is above that bound, and a
 * row is *curved* if several are.
 *
 * Only the anchors are stored for each row and class. Margins and duals are computed when needed.
 */
#pragma once

#include "linear/svm/problem.h"

enum { MOST_CLASSES = 2000, CURVED = -1 };

/* Weights and the like are stored column by column, and anchors row by row. */
typedef struct {
    fit_state *fit;
    const design *d;
    int64_t classes, size; /* size: of the weights */
    scope memory;
    pass_scratch passes;
    svmc_svm_report *report;
    double *weights, *gradient;
    /* Duals are the projection of anchors + slope * margins; while the slope is 0, the anchors. */
    double *anchors, slope;
    /* By row, as of the last evaluation: its one free class, or CURVED; and a bit for each. */
    int16_t *only_free;
    uint8_t *free_bits;
    totals sums;
    double lower_bound;
    /* NULL, or three parts of the weights from which margins are summed, without their sum's
     * rounding. Each is far smaller than the one before. */
    double *base, *shift, *correction;
    double *rounding; /* NULL, or what svmc_gradient_rounding gave */
} joint_problem;

static inline int64_t penalised_weights(const joint_problem *p)
{
    return p->size - (p->fit->svm->free_intercept ? p->classes : 0);
}

static inline double class_row_cycles(const joint_problem *p)
{
    return (double)p->classes * (p->d->length / 3 + 3);
}

static inline uint8_t *free_bits_of(const joint_problem *p, int64_t row)
{
    return p->free_bits + row * divide_up(p->classes, 8);
}

/* Of a curved row. */
static inline bool is_free_class(const joint_problem *p, int64_t row, int64_t k)
{
    return free_bits_of(p, row)[k >> 3] >> (k & 7) & 1;
}

/* Each class's score under `weights`, less that of the row's own class. */
void svmc_joint_scores(const joint_problem *p, int64_t row, const double *weights, double *scores);
/* Returns the largest, or NaN if the row holds one. `margins` gets each less that, which keeps the
 * digits of those that nearly tie with it. */
double svmc_joint_margins(const joint_problem *p, int64_t row, double *margins);
/* The cost times the dual of the row's own class, which is the largest in size. */
double svmc_joint_own_pull(const void *problem, int64_t row);
/* Computes the gradient, the sums and the free classes from the weights. */
void svmc_joint_evaluate(joint_problem *p);
/* The same at another slope, after the duals have become the anchors if that is asked for. */
void svmc_joint_turn(joint_problem *p, stage_turn turn);
/* Straight after an evaluation: sets the objective and the gap in the report. */
void svmc_joint_measure(joint_problem *p);
/* The same, and says whether the solve is over. */
bool svmc_joint_ends(joint_problem *p);
void svmc_joint_newton(joint_problem *p);
