/* The passes of dual coordinate descent, for any loss: their order, and when to measure the true
 * gap or to give up. The caller supplies the step for one row. */
#pragma once

#include "linear/svm/problem.h"

/* Steps are this much longer than the best for one row alone. */
static const double RELAXATION = 1.25;

/* Visits rows[first] to rows[end - 1], as `descend` in loops.h does. */
typedef void row_visitor(void *problem, int32_t *rows, int64_t first, int64_t end,
                         descent_pass *pass);

typedef struct {
    fit_state *fit;
    svmc_svm_report *report;
    row_visitor *visit;
    void *problem;
    int32_t *rows;
    int64_t count;   /* of the rows that are listed */
    double *gains;   /* scratch, by row of the design */
    double *weights; /* column by column, `classes` to a column */
    int64_t classes;
    double dual_objective;
    /* The functions below set these: */
    double *centers;  /* of the slow columns' weights */
    double threshold; /* see descent_pass */
    int64_t first_count, passes, marked_passes;
    uint64_t random;
    double goal, estimate;           /* of the relative gap, as a pass measures it */
    double visits, visits_evaluated; /* in units of `first_count` */
    double cycles, marked_cycles, log_gaps, marked_log_gap;
} descent;
typedef enum { GO_ON, EVALUATE, GIVE_UP } descent_turn;

/* False if memory ran out. The caller frees `centers`. */
bool svmc_start_descent(descent *s, scope *memory);
/* Takes passes until the true gap should be measured, and so never returns GO_ON. */
descent_turn svmc_descend(descent *s);
/* After an evaluation that did not end the solve. False if it is time to give up, since the gap
 * lies in huge columns, where passes do not see it. */
bool svmc_after_evaluation(descent *s);
