/* psi, the gold structure's features less another's. It is never written out: it is a short list of
 * the rows on which the two disagree. */
#ifndef SVMC_STRUCTURED_DIFFERENCE_H
#define SVMC_STRUCTURED_DIFFERENCE_H

#include "inference.h"

enum { CONSTANT = -1 };

/* Adds `sign` times a row to a label's weights, or `sign` to a constant weight. */
typedef struct {
    int32_t row; /* or CONSTANT */
    int32_t label;
    int32_t sign;
} term;

typedef struct {
    term *terms;
    int64_t count;
    double loss;
} difference;

int64_t most_terms(const svmc_task *task, int64_t parts);
void find_difference(const svmc_task *task, int64_t example, const int32_t *structure, difference *psi);
double difference_dot(const scorer *model, const difference *psi);
void difference_add(const scorer *model, const difference *psi, double scale, svmc_weights to);

/* For qsort. Terms that can touch the same weights end up together. */
int compare_terms(const void *left, const void *right);

/* These three ignore the terms' signs. */
void term_scores(const scorer *model, const term *terms, int64_t count, double *scores);
void terms_add(const scorer *model, const term *terms, int64_t count, const double *factors, svmc_weights to);
/* Each sorted term's product with the sum of all, times their factors. `zeros` is left as found. */
void term_overlaps(const scorer *model, const term *terms, int64_t count, const double *factors,
                   double *zeros, double *overlaps);

#endif
