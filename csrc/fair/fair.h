/* Losses and gradients of a linear classifier, site by site: all that the binding may call. */
#ifndef SVMC_FAIR_H
#define SVMC_FAIR_H

#include "linear/loss.h"
#include "runtime.h"

typedef struct {
    svmc_matrix X;
    const int64_t *columns; /* the feature behind each column of X, or NULL if they are the same */
    const double *labels;
    const double *positives; /* for each model, the label that it sets against the rest */
    /* Set by a sweep: the mean over rows of the loss, summed over the models, and its gradient:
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

#endif
