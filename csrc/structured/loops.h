/* The vector loops, compiled once for each instruction set. */
#pragma once

#include "simd/dispatch.h"
#include "structured.h"
#include "base/pool.h"

typedef struct {
    /* scores[label] = the row's product with that label's weights. */
    void (*score_row)(const svmc_matrix *rows, int64_t row, const double *weights, int64_t width,
                      double *scores);
    /* One step of Viterbi: adds to each score the best way to reach its label. `scores` has room
     * for `width` rounded up to SVMC_SPARE_WEIGHTS. */
    void (*advance)(const double *previous, const double *transitions, int64_t width,
                    double *scores);
    svmc_subset (*best_subset)(const double *coefficients, int64_t width, pool *threads);
    /* Whether (2 z - 1) (solved - posed) <= epsilon |posed| for every variable. */
    bool (*reusable)(const double *z, const double *solved, const double *posed, double epsilon,
                     int64_t count);
} structured_loops;

DECLARE_LOOPS(structured_loops, structured);
