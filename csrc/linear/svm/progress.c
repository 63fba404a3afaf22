/* When a solve ends, or changes its method. */
#include "linear/svm/problem.h"

enum { MOST_FAILURES = 12 };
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
