/* What the SVM and the perceptron share: inference, through the cache where there is one. */
#pragma once

#include "solution_cache.h"
#include "working_set.h"

struct svmc_trainer {
    scope memory;
    svmc_runtime runtime;
    scorer model;
    svmc_tally tally;
    bool amortized;
    solution_cache cache;
    working_set **working_sets; /* by example */

    /* The example in hand. */
    double *scores;
    int32_t *structure;
    difference psi;
    working_scratch scratch;
};

/* Both of these read `scores` and, given an answer, leave its difference in `psi`. */
cached_answer svmc_ask_cache(svmc_trainer *trainer, int64_t example, double epsilon);
bool svmc_ask_solver(svmc_trainer *trainer, int64_t example); /* false if the call must stop */

void svmc_count_hit(svmc_trainer *trainer, cached_answer answer);

/* Calls `visit` on each example of the pass, until one fails or the caller interrupts. */
typedef void visitor(svmc_trainer *trainer, int64_t example, void *job);
svmc_error svmc_visit_examples(svmc_trainer *trainer, svmc_pass pass, visitor *visit, void *job);
