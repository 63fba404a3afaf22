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

/* The long products of L-BFGS, on the calling thread: BLAS's idle threads would spin beside those
 * of a sweep, and its sums depend on their number. `X` is dense and holds doubles. */
void svmc_dot_rows(svmc_isa isa, const svmc_matrix *X, const double *vector, double *products);
void svmc_combine_rows(svmc_isa isa, const svmc_matrix *X, const double *factors, double *sums);

#endif
