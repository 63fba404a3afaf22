/* Dual coordinate descent for any loss: the order of the passes, and when to measure the true gap
 * or to give up. The caller supplies what depends on the loss. */
#pragma once

#include "linear/svm/problem.h"

/* Steps are this much longer than the best for one row alone. */
static const double RELAXATION = 1.25;

typedef struct {
    fit_state *fit;
    svmc_svm_report *report;
    void *problem;
    /* Lists the rows that have a cost, and returns their number. It may leave out those that the
     * last evaluation shows a bound to hold by more than `threshold`. */
    int64_t (*list)(void *problem, double threshold, int32_t *rows);
    /* Visits rows[first] to rows[end - 1], as `descend` in loops.h does. */
    void (*visit)(void *problem, int32_t *rows, int64_t first, int64_t end, descent_pass *pass);
    /* Evaluates all the rows, fills the report, and says whether the solve is over. */
    bool (*ends)(void *problem);
    int32_t *rows;   /* scratch, by row of the design */
    double *gains;   /* likewise */
    double *weights; /* column by column, `classes` to a column */
    int64_t classes;
    double dual_objective;
    /* svmc_descend sets these: */
    double *centers;  /* of the slow columns' weights */
    double threshold; /* see descent_pass */
    int64_t count;    /* of the rows that are listed */
    int64_t first_count, passes, marked_passes;
    uint64_t random;
    double goal, estimate;           /* of the relative gap, as a pass measures it */
    double visits, visits_evaluated; /* in units of `first_count` */
    double cycles, marked_cycles, log_gaps, marked_log_gap;
} descent;

/* False if it gave up, for Newton's method to finish. */
bool svmc_descend(descent *s, scope *memory);
