/* Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008). */
#include "linear/svm/problem.h"

static const double CYCLES_BETWEEN_POLLS = 1e7;

/* Turns a warm start's weights into duals: the loss's derivatives, times the one factor that is
 * best for the dual objective. Returns that objective. */
static double start_from_weights(problem *p)
{
    active_rows *a = &p->active;
    double linear = 0, quadratic = 0, *weights = p->weights;
    const double *targets = p->fit->svm->targets;
    for (int64_t row = 0; row < a->count; row++) {
        double dual = a->anchor[row] = dual_at(&p->shape, 0, a->residual[row]);
        linear += fabs(a->cost[row]) *
                  (dual * (targets ? targets[row] : 1) - p->shape.epsilon * fabs(dual));
        quadratic += p->shape.squared ? fabs(a->cost[row]) * dual * dual / 2 : 0;
    }
    for (int64_t column = 0; column < p->d->size; column++)
        weights[column] = penalty_of(p, column) * weights[column] - p->gradient[column];
    quadratic += p->d->vector->dot(weights, weights, p->d->size);
    double factor = clipped(linear / quadratic, 0, 1);
    for (int64_t row = 0; row < a->count; row++)
        a->anchor[row] *= factor;
    for (int64_t column = 0; column < p->d->size; column++)
        weights[column] *= factor;
    return factor * (linear - factor * quadratic / 2);
}

/* Lists the rows that have a cost, less those that the last evaluation shows to be far out. */
static int64_t list_rows(problem *p, double threshold)
{
    const active_rows *a = &p->active;
    const ramp *r = &p->shape;
    int64_t count = 0;
    for (int32_t row = 0; row < a->count; row++) {
        a->rows[count] = row;
        bool is_needed = a->cost[row] != 0;
        if (is_needed && isfinite(threshold))
            is_needed = a->anchor[row] != 0 ||
                        (r->regression ? fabs(a->residual[row]) : a->residual[row]) - r->epsilon >
                            -threshold;
        count += is_needed;
    }
    return count;
}

static bool evaluate_and_judge(problem *p)
{
    for (int32_t row = 0; row < p->active.count; row++)
        p->active.rows[row] = row;
    svmc_problem_evaluate(p);
    return svmc_problem_ends(p);
}

bool svmc_coordinate_descent(problem *p)
{
    const svmc_svm *svm = p->fit->svm;
    const design *d = p->d;
    double dual_objective = 0, *intercept = p->weights + d->size - 1;
    svmc_problem_store_anchors(p);
    if (svm->warm) {
        if (evaluate_and_judge(p))
            return true;
        dual_objective = start_from_weights(p);
    }
    /* The intercept is now sum(cost * dual * constant), or zero. */
    double center = svm->free_intercept ? *intercept * (1 - p->fit->intercept_rate) : *intercept;
    p->shape.slope = 0;
    p->shape.keep = 1;
    double threshold = INFINITY;
    int64_t count = list_rows(p, threshold),
            run = 1 + (int64_t)(CYCLES_BETWEEN_POLLS / row_cycles(d));
    descent_plan plan = svmc_plan_descent(p->fit, count);
    for (;;) {
        descent_turn turn = EVALUATE;
        if (!svmc_must_stop(p->fit, &p->report)) {
            descent_pass pass = {p->shape,  svm->targets,           p->fit->squares, p->weights,
                                 threshold, p->fit->intercept_rate, RELAXATION};
            svmc_shuffle(p->active.rows, count, &plan.random);
            for (int64_t first = 0; first < count && !svmc_pool_poll(d->threads); first += run)
                loops_of(d)->descend(d, &p->active, first, MIN(first + run, count), &pass);
            dual_objective += pass.gain - recenter(p->fit, intercept, &center);
            turn = svmc_after_pass(&plan, &p->report, count, pass.slack, dual_objective);
            threshold = SHRINK_FACTOR * sqrt(pass.violations / (double)MAX(pass.kept, 1));
            count = pass.kept;
        }
        if (turn == GO_ON)
            continue;
        if (evaluate_and_judge(p))
            return true;
        if (turn == GIVE_UP)
            return false;
        svmc_after_evaluation(&plan, &p->report);
        count = list_rows(p, threshold);
    }
}
