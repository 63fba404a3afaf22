/* Dual coordinate descent for the structured SVM with squared slack.
 *
 * A structure's violation is loss - w.psi. With S the sum of an example's multipliers and xi its
 * largest violation, its share of the duality gap is C xi^2 - sum(alpha violation) + S^2 / 4C. */
#include <math.h>
#include <string.h>

#include "trainer.h"

/* Passes over one example's multipliers. They touch no weights, so they cost little. */
enum { INNER_PASSES = 6 };
/* A structure already held must not look new through rounding. */
static const double ROUNDING = 1e-12;

typedef struct {
    double C, epsilon;
    bool frozen;
    int64_t patience;
    double *low, *high;
} descent;

typedef struct {
    double sum;   /* S */
    double worst; /* xi within the working set */
    double rest;  /* the share of the gap, less C xi^2 */
} gap_terms;

/* Also leaves each structure's violation in the scratch. */
static gap_terms measure_gap(svmc_trainer *trainer, const working_set *set, double C)
{
    const scorer *model = &trainer->model;
    working_scratch *scratch = &trainer->scratch;
    gap_terms now = {0};
    if (!set)
        return now;
    svmc_term_scores(model, set->terms, set->n_terms, scratch->by_term);
    for (int64_t row = 0; row < set->count; row++) {
        const constraint *held = set->constraints + row;
        double score =
            model->vector->dot(set->factors + row * set->n_terms, scratch->by_term, set->n_terms);
        double violation = scratch->violations[row] = held->loss - score;
        now.sum += held->alpha;
        now.worst = MAX(now.worst, violation);
        now.rest -= held->alpha * violation;
    }
    now.rest += now.sum * (now.sum / (4 * C));
    return now;
}

/* Updates the multipliers and then the weights, from the violations in the scratch. */
static void descend(svmc_trainer *trainer, working_set *set, double sum, double C)
{
    const scorer *model = &trainer->model;
    working_scratch *scratch = &trainer->scratch;
    double ridge = 0.5 / C;
    memset(scratch->steps, 0, (size_t)set->count * sizeof(double));
    for (int pass = 0; pass < INNER_PASSES; pass++) {
        for (int64_t row = set->count - 1; row >= 0; row--) {
            const double *products = set->gram + row * set->count;
            double slope = scratch->violations[row] - sum * ridge,
                   curvature = fabs(products[row]) + ridge;
            double step = MAX(-set->constraints[row].alpha, slope / curvature);
            if (step == 0)
                continue;
            set->constraints[row].alpha += step, scratch->steps[row] += step, sum += step;
            trainer->tally.dual += step * (slope - 0.5 * step * curvature);
            for (int64_t other = 0; other < set->count; other++)
                scratch->violations[other] -= step * products[other];
        }
    }
    memset(scratch->by_term, 0, (size_t)set->n_terms * sizeof(double));
    for (int64_t row = 0; row < set->count; row++) {
        constraint *held = set->constraints + row;
        held->idle = held->alpha > 0 ? 0 : held->idle + 1;
        if (scratch->steps[row] != 0)
            model->vector->add_scaled(scratch->by_term, scratch->steps[row],
                                      set->factors + row * set->n_terms, set->n_terms);
    }
    svmc_terms_add(model, set->terms, set->n_terms, scratch->by_term, model->weights);
}

static void infer(svmc_trainer *trainer, int64_t example, void *argument)
{
    const descent *job = argument;
    svmc_score_example(&trainer->model, example, true, trainer->scores);
    cached_answer answer = svmc_ask_cache(trainer, example, job->epsilon);
    if (answer.hit)
        svmc_count_hit(trainer, answer);
    else if (!svmc_ask_solver(trainer, example))
        return;

    working_set **set = trainer->working_sets + example;
    difference *psi = &trainer->psi;
    gap_terms now = measure_gap(trainer, *set, job->C);
    double found = psi->loss - svmc_difference_dot(&trainer->model, psi);
    double least = MAX(now.worst, found),
           most = MAX(now.worst, found + (answer.hit ? answer.slack : 0));
    job->low[example] = job->C * least * least + now.rest;
    job->high[example] = job->C * most * most + now.rest;

    if (found - ROUNDING * psi->loss > MAX(now.worst, now.sum / (2 * job->C))) {
        if (!svmc_working_set_renew(set, psi, job->patience, &trainer->model, &trainer->scratch,
                                    &trainer->memory)) {
            svmc_pool_fail(trainer->model.threads, SVMC_NO_MEMORY);
            return;
        }
        if (!job->frozen)
            measure_gap(trainer, *set, job->C);
    }
    if (*set && !job->frozen)
        descend(trainer, *set, now.sum, job->C);
}

static void sweep(svmc_trainer *trainer, int64_t example, void *argument)
{
    const descent *job = argument;
    working_set *set = trainer->working_sets[example];
    gap_terms now = measure_gap(trainer, set, job->C);
    job->low[example] = job->C * now.worst * now.worst + now.rest;
    if (set)
        descend(trainer, set, now.sum, job->C);
}

svmc_error svmc_svm_infer(svmc_trainer *trainer, svmc_pass pass, double C, int64_t patience,
                          bool frozen, double *low, double *high)
{
    return svmc_visit_examples(trainer, pass, infer,
                               &(descent){C, pass.epsilon, frozen, patience, low, high});
}

svmc_error svmc_svm_sweep(svmc_trainer *trainer, svmc_pass pass, double C, double *gaps)
{
    return svmc_visit_examples(trainer, pass, sweep, &(descent){.C = C, .low = gaps});
}
