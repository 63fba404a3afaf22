/* psi, the gold structure's features less another's. It is never written out: it is a short list of
 * the rows on which the two disagree. */
#pragma once

#include "inference.h"

enum { CONSTANT = -1 };

/* Adds `sign` times a row to a label's weights, or `sign` to a constant weight. */
typedef struct {
    int32_t row; /* or CONSTANT */
    int32_t label;
    int32_t sign;
} psi_term;

typedef struct {
    psi_term *terms;
    int64_t count;
    double loss;
} difference;

int64_t svmc_most_terms(const svmc_task *task, int64_t parts);
void svmc_find_difference(const svmc_task *task, int64_t example, const int32_t *structure,
                          difference *psi);
double svmc_difference_dot(const scorer *model, const difference *psi);
void svmc_difference_add(const scorer *model, const difference *psi, double scale, svmc_weights to);

/* For qsort. Terms that can touch the same weights end up together. */
int svmc_compare_terms(const void *left, const void *right);

/* These three ignore the terms' signs. */
void svmc_term_scores(const scorer *model, const psi_term *terms, int64_t count, double *scores);
void svmc_terms_add(const scorer *model, const psi_term *terms, int64_t count,
                    const double *factors, svmc_weights to);
/* Each sorted term's product with the sum of all, times their factors. `zeros` is left as
 * found. */
void svmc_term_overlaps(const scorer *model, const psi_term *terms, int64_t count,
                        const double *factors, double *zeros, double *overlaps);
