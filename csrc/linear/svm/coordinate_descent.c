/* Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008). */
#include "linear/svm/descent.h"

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

static int64_t list_rows(void *context, double threshold, int32_t *rows)
{
    const problem *p = context;
    const active_rows *a = &p->active;
    const ramp *r = &p->shape;
    int64_t count = 0;
    for (int32_t row = 0; row < a->count; row++) {
        rows[count] = row;
        bool is_needed = a->cost[row] != 0;
        if (is_needed && isfinite(threshold))
            is_needed = a->anchor[row] != 0 ||
                        (r->regression ? fabs(a->residual[row]) : a->residual[row]) - r->epsilon >
                            -threshold;
        count += is_needed;
    }
    return count;
}

static bool evaluate_and_judge(void *context)
{
    problem *p = context;
    for (int32_t row = 0; row < p->active.count; row++)
        p->active.rows[row] = row;
    svmc_problem_evaluate(p);
    return svmc_problem_ends(p);
}

static void visit_rows(void *context, int32_t *rows, int64_t first, int64_t end, descent_pass *pass)
{
    const problem *p = context;
    const fit_state *fit = p->fit;
    descent_steps steps = {&p->active,   p->shape,   fit->svm->targets,   p->weights,
                           fit->squares, fit->rates, fit->intercept_rate, RELAXATION};
    loops_of(p->d)->descend(p->d, &steps, first, end, pass);
}

bool svmc_coordinate_descent(problem *p)
{
    const active_rows *a = &p->active;
    descent s = {p->fit,  &p->report, p,          list_rows, visit_rows, evaluate_and_judge,
                 a->rows, a->rate,    p->weights, 1};
    svmc_problem_store_anchors(p);
    if (p->fit->svm->warm) {
        if (evaluate_and_judge(p))
            return true;
        s.dual_objective = start_from_weights(p);
    }
    p->shape.slope = 0;
    p->shape.keep = 1;
    return svmc_descend(&s, &p->memory);
}
