#include "solver/pivoted_cholesky.h"

#include <float.h>

#include "solver/newton.h"

static const double FACTOR_BYTES = 16 << 20;
/* What Newton's method on a factor may cost, over the work so far. The factor itself may turn out
 * too rough to use, so it gets less. */
static const double NEWTON_SHARE = 2, FACTOR_SHARE = 0.8;
/* The error to aim for, over the tolerance. Errors are only estimates, so each later factor's goal
 * is smaller by this much again. */
static const double FINE_ERROR = 0.3;
static const double ROUGH_ERROR = 0.1; /* the largest that is of use, over the violation */

int64_t svmc_affordable_rank(const solver *s)
{
    double spent = WHOLE_STEP_CYCLES * (double)s->state.steps + s->state.factor_work;
    if (spent < svmc_restart_cycles(s, false) / 4) /* a restart follows it */
        return 0;
    double count = (double)s->kernel_status->active;
    double room = FACTOR_BYTES + s->settings->cache_bytes / 16;
    double most = MIN(MIN(count, SVMC_MOST_PRIMAL_FEATURES), room / 8 / count);
    while (most > 16 && (svmc_newton_cost(count, most, most) > NEWTON_SHARE * spent ||
                         (most < count && count * most * (40 + most / 4) > FACTOR_SHARE * spent)))
        most *= 0.75;
    return (int64_t)most;
}

bool svmc_factorise(solver *s, kernel_rows *K, kernel_factor *F)
{
    double goal = pow(FINE_ERROR, 1 + s->state.factors) * svmc_wanted_violation(s);
    double most_error = ROUGH_ERROR * s->kkt.violation;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    int64_t count = K->column_count;
    double largest = 0, first_error = 0, *column = s->some_values, *residual = F->residual;
    for (int64_t at = 0; at < count; at++) {
        residual[at] =
            svmc_scales_of(&layout_of(s)->kernel, K->data->norms[K->columns[at]]).diagonal;
        largest = fmax(largest, residual[at]);
    }
    for (;; F->rank++) {
        int64_t pivot = 0, rank = F->rank;
        double squares = 0;
        for (int64_t at = 0; at < count; at++) {
            pivot = residual[at] > residual[pivot] ? at : pivot;
            squares += MAX(residual[at], 0) * pow(s->dual.bound[ids[at]], 2);
        }
        double rounding = 8 * DBL_EPSILON * sqrt((double)rank + 1) * largest;
        F->error = residual[pivot] > rounding ? sqrt(residual[pivot] * squares) : 0;
        if (F->error <= goal || rank == F->most)
            return rank && F->error <= MAX(goal, most_error);
        /* The error seldom falls faster than it did at first, unless every row gets a column. */
        first_error = rank ? first_error : F->error;
        bool is_hopeless =
            F->most < count && rank >= F->most / 3 &&
            first_error * pow(F->error / first_error, (double)F->most / (double)rank) > most_error;
        if (is_hopeless || svmc_pool_poll(s->threads) || svmc_monotonic_seconds() > s->deadline)
            return false;
        memset(column, 0, (size_t)count * sizeof *column);
        terms one = {.count = 1, .rows = &(int32_t){K->columns[pivot]}, .weights = &(double){1}};
        svmc_rows_add_uncached(K, false, &one, K->columns, count, INFINITY, column);
        double scale = 1 / sqrt(residual[pivot]);
        for (int64_t at = 0; at < count; at++) {
            double *row = F->values + at * F->most;
            row[rank] = (column[at] - LOOPS_FOR(vector, s->threads->runtime.isa)
                                          ->dot(row, F->values + pivot * F->most, rank)) *
                        scale;
            residual[at] -= row[rank] * row[rank];
        }
        residual[pivot] = 0;
    }
}
