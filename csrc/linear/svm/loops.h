/* The hot loops of the linear SVMs, as one table for each instruction set. */
#pragma once

#include <math.h>

#include "linear/svm/design.h"

/* A row's dual variable as a function of its residual, which is 1 - y * score for a classifier and
 * y - score for a regressor:
 *
 *     dual = clip(soft_threshold(keep * anchor + slope * residual, slope * epsilon), low, high)
 *
 * This is a proximal step in the dual, from `anchor`. It makes every loss piecewise quadratic, and
 * with slope 2 and keep 0 it is the derivative of a squared loss itself. A row is *curved* where
 * neither the threshold nor the clip holds it. Duals are in units of their row's cost. */
typedef struct {
    double slope, keep, epsilon, low, high;
    bool squared, regression;
} ramp;

/* Whether the ramp is a squared loss's own derivative, which takes no anchors and no stages. */
static inline bool is_unsmoothed(const ramp *r) { return r->squared && r->keep == 0; }

/* The rows in play, by position. Arrays are padded to PADDING with rows of no cost. */
typedef struct {
    int64_t count;
    int32_t *rows;
    double *cost; /* negative for a classifier's negative rows */
    double *residual;
    double *anchor; /* NULL stands for zeros: a squared loss seldom needs any */
    double *rate;   /* the change in score along the direction; between steps, scratch */
    uint8_t *curved;
} active_rows;

static inline double anchor_at(const active_rows *a, int64_t at)
{
    return a->anchor ? a->anchor[at] : 0;
}

/* Moves the residuals by `step` times their rates, and goes from one ramp to the next. */
typedef struct {
    ramp before, after;
    double step;
    bool new_anchors; /* the duals before the move become the anchors */
    bool from_zero;   /* report whole duals, and not their change */
    bool unforeseen;  /* report only the change that the Hessian does not account for */
} move;

/* One pass of dual coordinate descent. */
typedef struct {
    double threshold; /* a row that a bound holds by more than this is dropped */
    /* Results, added to: */
    int64_t kept;
    double slack, gain, violations; /* gain: in the dual objective; violations: squared */
    double *gains;                  /* by row, or NULL */
} descent_pass;

/* What the steps of a pass read and move. Here `active` is by row, and its anchors are the duals.
 */
typedef struct {
    const active_rows *active;
    ramp shape;
    const double *targets; /* NULL for a classifier */
    double *weights;
    const double *squares; /* these three are as in rates.c */
    const float *rates;
    double intercept_rate;
    double relaxation; /* steps are this much longer than the best for one row alone */
} descent_steps;

typedef struct {
    /* The rows must rise. */
    void (*dots)(const design *d, const int32_t *rows, int count, const double *weights,
                 double *out);
    /* sum += factors[at] * rows[at]. A zero factor costs nothing. */
    void (*add)(const design *d, const int32_t *rows, int count, const double *factors,
                double *sum);
    double (*square)(const design *d, int64_t row); /* without the constant */
    /* Lists a row's non-zeros. Needs room for `longest` of them. Unless `places` is NULL, it
     * renumbers the columns, and leaves out those whose place is -1. */
    int64_t (*entries)(const design *d, int64_t row, const int32_t *places, int32_t *columns,
                       double *values);
    /* For weights stored column by column, `stride` to a column. */
    void (*class_dots)(const design *d, int64_t row, const double *weights, int64_t stride,
                       double *out);
    /* Unless `rates` is NULL, each entry but the constant is multiplied by its column's. */
    void (*class_add)(const design *d, int64_t row, const float *rates, const double *factors,
                      int64_t stride, double *sum);
    /* Replaces one row's duals in Crammer and Singer's problem with the nearest feasible ones
     * (Michelot, 1986). Returns how many are above their bound. */
    int64_t (*project)(double *duals, int64_t classes, int64_t own);
    /* One sparse row against `count` models, without the constant. */
    void (*scores)(const design *d, int64_t row, const double *weights, int64_t count,
                   bool by_column, double *out);
    /* Adds the loss, the slack and the count of curved rows after the move. `changes` gets the
     * change in each cost * dual. */
    void (*move)(const active_rows *a, int64_t first, int count, const move *m, double *changes,
                 totals *sums);
    /* At `step`, adds the rise in the loss's slope since 0, and its curvature. For a squared hinge,
     * `loss` is its rise above the tangent at 0. `count` is the sum of the squared rates. */
    void (*probe)(const active_rows *a, int64_t first, int count, const ramp *r, double step,
                  totals *sums);
    /* Visits active rows `first` to `end` - 1, and lists those kept from `pass->kept` on. */
    void (*descend)(const design *d, const descent_steps *steps, int64_t first, int64_t end,
                    descent_pass *pass);
} svm_loops;
DECLARE_LOOPS(svm_loops, svm);

static inline const svm_loops *loops_of(const design *d)
{
    return LOOPS_FOR(svm, d->threads->runtime.isa);
}

static inline double clipped(double value, double low, double high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

static inline double soft_threshold(double value, double width)
{
    return value - clipped(value, -width, width);
}

static inline double dual_at(const ramp *r, double anchor, double residual)
{
    double position = r->keep * anchor + r->slope * residual;
    return clipped(soft_threshold(position, r->slope * r->epsilon), r->low, r->high);
}

/* A row's part of the duality gap, for each unit of cost: by Fenchel's inequality, at least 0. */
static inline double slack_of(const ramp *r, double dual, double residual)
{
    double excess = MAX((r->regression ? fabs(residual) : residual) - r->epsilon, 0);
    double rest = r->epsilon * fabs(dual) - dual * residual;
    return r->squared ? excess * excess + rest + dual * dual / 4 : excess + rest;
}
