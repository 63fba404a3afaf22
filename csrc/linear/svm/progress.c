/* When a solve ends, or changes its method. */
#include "linear/svm/problem.h"

enum { PASSES_BETWEEN_MARKS = 8, MOST_FAILURES = 12 };
/* Coordinate descent leaves the rest of the default `max_iter` to Newton's method. */
static const double MOST_VISITS = 300;
/* A pass measures the gap that it then lowers, so it may end above tol. */
static const double FIRST_GOAL = 2.5;
/* A stage ends when its Newton decrement is this share of what new anchors would gain. */
static const double STAGE_ACCURACY = 0.1, GROWTH = 3;
static const double FIRST_STIFFNESS = 100; /* slope * cost * |row|^2 */
enum { FEW_ROWS_TO_A_COLUMN = 10 };
static const double SHORT_STEP = 0.2;
enum { FIRST_SHORT_STEPS = 3, LATER_SHORT_STEPS = 30, MOST_SOFTENINGS = 8 };

void svmc_show_gap(fit_state *fit, double relative_gap)
{
    if (fit->progress && pool_on_owner(fit->d.threads))
        *fit->progress = (svmc_svm_progress){atomic_load(&fit->problems_done), relative_gap};
}

static bool is_out_of_iterations(const fit_state *fit, const svmc_svm_report *report)
{
    return report->passes + report->newton_steps >= fit->svm->max_iter;
}

bool svmc_must_stop(const fit_state *fit, const svmc_svm_report *report)
{
    return svmc_pool_poll(fit->d.threads) || is_out_of_iterations(fit, report) ||
           is_late(&fit->d, fit->deadline);
}

bool svmc_judge(fit_state *fit, svmc_svm_report *report, double lower_bound)
{
    if (!isfinite(report->objective) || !isfinite(report->gap)) {
        report->status = SVMC_SVM_NOT_FINITE;
        return true;
    }
    report->gap =
        MAX(MIN(report->gap, fabs(report->objective - lower_bound) + 1e-15 * lower_bound), 0);
    if (report->gap <= fit->svm->tol * report->objective) {
        report->status = SVMC_SVM_CONVERGED;
        return true;
    }
    svmc_show_gap(fit, report->gap / report->objective);
    report->status = is_out_of_iterations(fit, report) ? SVMC_SVM_MAX_ITER : SVMC_SVM_MAX_TIME;
    return svmc_must_stop(fit, report);
}

descent_plan svmc_plan_descent(fit_state *fit, int64_t rows)
{
    return (descent_plan){fit, MAX(rows, 1), .random = 1, .goal = FIRST_GOAL * fit->svm->tol};
}

/* Whether Newton's method would now be quicker, by the rate at which the gap has been falling. */
static bool is_crawling(descent_plan *plan)
{
    const fit_state *fit = plan->fit;
    plan->log_gap += log(MAX(plan->estimate, 1e-300)) / PASSES_BETWEEN_MARKS;
    if (plan->cycles > fit->newton_cycles || plan->visits > MOST_VISITS)
        return true;
    if (++plan->passes % PASSES_BETWEEN_MARKS)
        return false;
    double gained = plan->marked_log_gap - plan->log_gap, left = plan->log_gap - log(fit->svm->tol);
    double spent = plan->cycles - plan->marked_cycles;
    plan->marked_log_gap = plan->log_gap;
    plan->marked_cycles = plan->cycles;
    plan->log_gap = 0;
    /* A slow stretch proves little while it is cheap. */
    return plan->passes > PASSES_BETWEEN_MARKS && plan->cycles > fit->newton_cycles / 16 &&
           !(left * spent < gained * fit->newton_cycles);
}

descent_turn svmc_after_pass(descent_plan *plan, svmc_svm_report *report, int64_t visited,
                             double slack, double dual_objective)
{
    plan->visits += (double)visited / (double)plan->rows;
    plan->cycles += (2 * row_cycles(&plan->fit->d) + 60) * (double)(visited + 1);
    plan->estimate = slack / (MAX(dual_objective, MAX(report->objective - report->gap, 0)) + slack);
    report->passes = (int64_t)ceil(plan->visits);
    svmc_show_gap(plan->fit, plan->estimate);
    if (is_crawling(plan))
        return GIVE_UP;
    bool may_have_missed_rows =
        visited < plan->rows && plan->visits > 2 * plan->visits_evaluated + 10;
    return may_have_missed_rows || !(plan->estimate > plan->goal) ? EVALUATE : GO_ON;
}

void svmc_after_evaluation(descent_plan *plan, const svmc_svm_report *report)
{
    double tol = plan->fit->svm->tol, excess = report->gap / (tol * report->objective);
    if (!(plan->estimate > plan->goal))
        plan->goal = MAX(plan->goal * MAX(0.5, 0.8 / excess), tol / 100);
    plan->visits_evaluated = plan->visits;
    plan->cycles += row_cycles(&plan->fit->d) * (double)plan->rows;
}

/* Rows that are few for their columns are as a rule fitted almost exactly. If they are long, the
 * loss outweighs the penalty from the start, and each step finds only a few of the rows that
 * matter. */
double svmc_first_slope_limit(const fit_state *fit)
{
    bool has_few_rows =
        fit->d.all_rows < (fit->svm->targets ? 1 : FEW_ROWS_TO_A_COLUMN) * fit->d.size;
    return has_few_rows ? FIRST_STIFFNESS / (fit->mean_cost * typical_row_square(fit)) : INFINITY;
}

stage_turn svmc_after_step(stages *plan, double slope, double length, double decrement, totals sums,
                           double objective, double tol)
{
    double enough = MAX(STAGE_ACCURACY * MIN(sums.slack, sums.proximal), 1e-15 * objective);
    if (sums.slack > tol * objective / 2 && decrement <= enough) {
        /* While the anchors alone do well, a steeper slope would only make stages longer. */
        double growth = sums.slack < plan->last_slack / 10 ? GROWTH / 2 : GROWTH;
        plan->last_slack = sums.slack;
        plan->short_steps = 0;
        return (stage_turn){true, MIN(slope * growth, plan->steepest)};
    }
    bool is_first = plan->last_slack == 0;
    plan->short_steps = length < SHORT_STEP ? plan->short_steps + 1 : MAX(plan->short_steps - 1, 0);
    if (plan->short_steps < (is_first ? FIRST_SHORT_STEPS : LATER_SHORT_STEPS) ||
        plan->softenings == MOST_SOFTENINGS)
        return (stage_turn){false, slope};
    /* The classes are nearly separable at this scale, and each step finds only a few of the rows
     * that matter. A gentler slope keeps many more of them curved. */
    plan->softenings++;
    plan->short_steps = 0;
    return (stage_turn){false, slope / (is_first ? SOFTENING : sqrt(SOFTENING))};
}

bool svmc_has_stalled(stall *so_far, const svmc_svm_report *report)
{
    if (so_far->gap == 0 || report->gap < 0.7 * so_far->gap ||
        report->objective < (1 - 1e-7) * so_far->objective)
        *so_far = (stall){report->gap, report->objective, 0};
    else
        so_far->failures++;
    return so_far->failures >= MOST_FAILURES;
}

void svmc_shuffle(int32_t *rows, int64_t count, uint64_t *state)
{
    for (int64_t left = count; left > 1; left--) {
        *state = *state * 6364136223846793005u + 1442695040888963407u;
        int64_t pick = (int64_t)((*state >> 32) * (uint64_t)left >> 32);
        int32_t row = rows[pick];
        rows[pick] = rows[left - 1];
        rows[left - 1] = row;
    }
}
