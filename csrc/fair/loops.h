/* What the driver shares with the loops that are compiled for each instruction set. */
#ifndef SVMC_FAIR_LOOPS_H
#define SVMC_FAIR_LOOPS_H

#include "fair.h"
#include "threads.h"

typedef struct {
    /* The features of `models` are the site's own columns. */
    void (*sweep)(pool *threads, svmc_site *site, svmc_models models, svmc_loss loss);
    void (*dot_rows)(const svmc_matrix *X, const double *vector, double *products);
    void (*combine_rows)(const svmc_matrix *X, const double *factors, double *sums);
} fair_loops;

extern const fair_loops fair_baseline, fair_avx2, fair_avx512;

#endif
