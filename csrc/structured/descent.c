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
} standing;

/* Also leaves each structure's violation in the room. */
static standing assess(svmc_trainer *trainer, const working_set *set, double C)
{
    const scorer *model = &trainer->model;
    working_room *room = &trainer->room;
    standing now = {0};
    if (!set)
        return now;
    term_scores(model, set->terms, set->n_terms, room->by_term);
    for (int64_t row = 0; row < set->count; row++) {
        const constraint *held = set->constraints + row;
        double score = model->loops->dot(set->factors + row * set->n_terms, room->by_term, set->n_terms);
        double violation = room->violations[row] = held->loss - score;
        now.sum += held->alpha;
        now.worst = MAX(now.worst, violation);
        now.rest -= held->alpha * violation;
    }
    now.rest += now.sum * (now.sum / (4 * C));
    return now;
}

/* Updates the multipliers and then the weights, from the violations in the room. */
static void descend(svmc_trainer *trainer, working_set *set, double sum, double C)
{
    const scorer *model = &trainer->model;
    working_room *room = &trainer->room;
    double ridge = 0.5 / C;
    memset(room->steps, 0, (size_t)set->count * sizeof(double));
    for (int pass = 0; pass < INNER_PASSES; pass++) {
        for (int64_t row = set->count - 1; row >= 0; row--) {
            const double *products = set->gram + row * set->count;
            double slope = room->violations[row] - sum * ridge, curvature = fabs(products[row]) + ridge;
            double step = MAX(-set->constraints[row].alpha, slope / curvature);
            if (step == 0)
                continue;
            set->constraints[row].alpha += step, room->steps[row] += step, sum += step;
            trainer->tally.dual += step * (slope - 0.5 * step * curvature);
            for (int64_t other = 0; other < set->count; other++)
                room->violations[other] -= step * products[other];
        }
    }
    memset(room->by_term, 0, (size_t)set->n_terms * sizeof(double));
    for (int64_t row = 0; row < set->count; row++) {
        constraint *held = set->constraints + row;
        held->idle = held->alpha > 0 ? 0 : held->idle + 1;
        if (room->steps[row] != 0)
            model->loops->add_scaled(room->by_term, set->factors + row * set->n_terms, room->steps[row], set->n_terms);
    }
    terms_add(model, set->terms, set->n_terms, room->by_term, model->weights);
}

static void infer(svmc_trainer *trainer, int64_t example, void *argument)
{
    const descent *job = argument;
    score_example(&trainer->model, example, true, trainer->scores);
    cached_answer answer = ask_cache(trainer, example, job->epsilon);
    if (answer.hit)
        count_hit(trainer, answer);
    else if (!ask_solver(trainer, example))
        return;

    working_set **set = trainer->working_sets + example;
    difference *psi = &trainer->psi;
    standing now = assess(trainer, *set, job->C);
    double found = psi->loss - difference_dot(&trainer->model, psi);
    double least = MAX(now.worst, found), most = MAX(now.worst, found + (answer.hit ? answer.slack : 0));
    job->low[example] = job->C * least * least + now.rest;
    job->high[example] = job->C * most * most + now.rest;

    if (found - ROUNDING * psi->loss > MAX(now.worst, now.sum / (2 * job->C))) {
        if (!working_set_renew(set, psi, job->patience, &trainer->model, &trainer->room, &trainer->memory)) {
            pool_fail(trainer->model.threads, SVMC_NO_MEMORY);
            return;
        }
        if (!job->frozen)
            assess(trainer, *set, job->C);
    }
    if (*set && !job->frozen)
        descend(trainer, *set, now.sum, job->C);
}

static void sweep(svmc_trainer *trainer, int64_t example, void *argument)
{
    const descent *job = argument;
    working_set *set = trainer->working_sets[example];
    standing now = assess(trainer, set, job->C);
    job->low[example] = job->C * now.worst * now.worst + now.rest;
    if (set)
        descend(trainer, set, now.sum, job->C);
}

svmc_error svmc_svm_infer(svmc_trainer *trainer, svmc_pass pass, double C, int64_t patience, bool frozen,
                          double *low, double *high)
{
    return run_pass(trainer, pass, infer, &(descent){C, pass.epsilon, frozen, patience, low, high});
}

svmc_error svmc_svm_sweep(svmc_trainer *trainer, svmc_pass pass, double C, double *gaps)
{
    return run_pass(trainer, pass, sweep, &(descent){.C = C, .low = gaps});
}
