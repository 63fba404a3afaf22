/* The loop of fair training that is compiled for each instruction set. */
#pragma once

#include "base/pool.h"
#include "linear/loss.h"
#include "simd/dispatch.h"

typedef struct {
    /* The features of `models` are the site's own columns. */
    void (*sweep)(pool *threads, svmc_site *site, svmc_models models, svmc_loss loss);
} fair_loops;
DECLARE_LOOPS(fair_loops, fair);
