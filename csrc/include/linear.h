/* Linear models: all that their bindings may call. A model is one weight for each column, and then
 * the intercept. */
#pragma once

#include "runtime.h"

typedef struct {
    bool regression, squared;
    double epsilon;   /* half the width of the regression tube */
    double smoothing; /* an unsquared loss is a parabola over this much excess */
} svmc_loss;

/* ---- Momentum SGD ---- */

/* What a step needs beside its row, in one cache line or two. */
typedef struct {
    double label, weight;
    double along_center; /* the row's dot product with the problem's center */
    /* The part of a long row's squared length that may not carry its score further beyond the kink
     * of the loss than it was short of it. Zero takes the plain step. */
    double extra_square;
} svmc_example;

typedef struct {
    svmc_matrix X;
    const svmc_example *examples;
    /* Steps are taken as if this were subtracted from every row. That changes the path and not the
     * optimum, provided that there is an intercept. */
    const double *center;
    svmc_loss loss;
    /* A diagonal preconditioner: what each column's step is multiplied by, at most 1. NULL for all
     * ones. With it, an example's `along_center` is taken with the center times this. */
    const double *preconditioner;
} svmc_linear_problem;

/* After t steps the step size is about first / ((1 + clock / delay)^power + pull * t), where the
 * clock is t, or the number of updates. */
typedef struct {
    double first, delay, power, pull;
    bool by_updates;
} svmc_schedule;

typedef struct {
    double alpha, beta, s;
    svmc_schedule coef_steps, intercept_steps;
    int64_t features;     /* the columns, counting any empty ones that the caller removed */
    double average_power; /* iterate t weighs about t to this power in the average */
    double score_limit;   /* a score beyond this is divergence */
    bool shuffle;
    uint64_t seed;
} svmc_descent;

/* One one-vs-rest model in training. */
typedef struct {
    double positive; /* its label */
    double *iterate, *velocity, *average;
    int64_t *updates; /* how many of its steps met a row with a loss */
    double loss;      /* a run adds each row's weighted loss just before its step */
    bool diverged;    /* set by a run, which leaves the arrays meaningless */
} svmc_learner;

/* Runs `epochs` passes for each learner, all of which have taken `steps` steps so far. */
svmc_error svmc_run_epochs(const svmc_runtime *runtime, const svmc_linear_problem *problem,
                           const svmc_descent *descent, svmc_learner *learners, int64_t count,
                           int64_t steps, int64_t epochs);

/* The weighted sum of the losses for each of `count` models, stored one after another. */
svmc_error svmc_total_losses(const svmc_runtime *runtime, const svmc_linear_problem *problem,
                             const double *models, const double *positives, int64_t count,
                             double *totals);

/* Each row's dot product with `center`, and with itself times the preconditioner, if any. */
svmc_error svmc_measure_rows(const svmc_runtime *runtime, const svmc_matrix *X,
                             const double *center, const double *preconditioner,
                             double *along_center, double *squares);

/* ---- Fair training: losses and gradients, site by site ---- */

typedef struct {
    svmc_matrix X;
    const int64_t *columns; /* the feature behind each column of X, or NULL if they are the same */
    const double *labels;
    const double *weights;   /* by row, with a mean of 1; NULL for all ones */
    const double *positives; /* for each model, the label that it sets against the rest */
    /* Set by a sweep: the weighted mean of the loss, summed over the models, and its gradient:
     * X.columns + 1 numbers for each model. */
    double loss, *gradient;
} svmc_site;

/* `count` one-vs-rest models of `features + 1` numbers each, the intercept last. */
typedef struct {
    const double *values;
    int64_t count, features;
} svmc_models;

/* One thread sums each site, in the order of its rows. */
svmc_error svmc_sweep_sites(const svmc_runtime *runtime, svmc_site *sites, int64_t count,
                            svmc_models models, svmc_loss loss);

/* The long products of L-BFGS, on the calling thread: BLAS's idle threads would spin beside those
 * of a sweep, and its sums depend on their number. `X` is dense and holds doubles. */
void svmc_multiply_rows(svmc_isa isa, const svmc_matrix *X, bool transposed, const double *vector,
                        double *out);
