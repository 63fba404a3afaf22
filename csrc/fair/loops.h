/* What the driver shares with the loop that is compiled for each instruction set. */
#ifndef SVMC_FAIR_LOOPS_H
#define SVMC_FAIR_LOOPS_H

#include "fair.h"
#include "threads.h"

typedef struct {
    /* The features of `models` are the site's own columns. */
    void (*sweep)(pool *threads, svmc_site *site, svmc_models models, svmc_loss loss);
} fair_loops;

extern const fair_loops fair_baseline, fair_avx2, fair_avx512;

#endif
