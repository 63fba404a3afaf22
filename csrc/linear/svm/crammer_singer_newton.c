/* The method of multipliers for Crammer and Singer's problem, as in newton.c. */
#include "linear/svm/crammer_singer_direction.h"
#include "linear/svm/search.h"

static const double FIRST_SLOPE = 3; /* at a gentler one, most rows are curved in many classes */
static const double SCREENED_AHEAD = 1.25; /* times the step that a line search tries */

typedef struct {
    joint_problem *p;
    joint_system system;
    stages plan;
    double *direction, *farthest; /* the weights after a step of `screened` */
    bool *moves;                  /* by row */
    double screened, moving_rows, step, first_slope;
    totals at_zero; /* of the rows that move */
} joint_newton;

/* A row keeps its one free class on the whole line if it has it at both ends. That is so where the
 * class is ahead of every other by the whole range of a dual. */
static void screen_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const joint_newton *n = job;
    const joint_problem *p = n->p;
    double positions[MOST_CLASSES];
    for (int64_t row = first; row < first + count; row++) {
        int64_t only = p->only_free[row], near = 0;
        if (only != CURVED) {
            loops_of(p->d)->class_dots(p->d, row, n->farthest, p->classes, positions);
            for (int64_t k = 0; k < p->classes; k++)
                positions[k] = p->anchors[row * p->classes + k] + p->slope * positions[k];
            positions[p->fit->svm->classes[row]] += 1 - p->slope; /* its bound, and its margin */
            for (int64_t k = 0; k < p->classes; k++)
                near += positions[k] >= positions[only] - 1;
        }
        sums->count += n->moves[row] = near != 1;
    }
}

static void probe_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const joint_newton *n = job;
    const joint_problem *p = n->p;
    int64_t classes = p->classes;
    double duals[MOST_CLASSES], rates[MOST_CLASSES];
    for (int64_t row = first; row < first + count; row++) {
        if (!n->moves[row])
            continue;
        svmc_joint_margins(p, row, duals);
        svmc_joint_scores(p, row, n->direction, rates);
        for (int64_t k = 0; k < classes; k++)
            duals[k] = p->anchors[row * classes + k] + p->slope * (duals[k] + n->step * rates[k]);
        int64_t free = loops_of(p->d)->project(duals, classes, p->fit->svm->classes[row]);
        double cost = row_cost(p->fit, row), rise = 0, sum = 0, squares = 0;
        for (int64_t k = 0; k < classes; k++) {
            double rate = duals[k] > 0 ? rates[k] : 0; /* the own class's rate is 0 */
            rise += duals[k] * rate;
            sum += rate;
            squares += rate * rate;
        }
        sums->slope += cost * rise;
        sums->curvature += cost * p->slope * (squares - sum * sum / (double)MAX(free, 1));
    }
}

static totals probe_rows(joint_newton *n, double step)
{
    const design *d = n->p->d;
    double cycles = 2 + 3 * class_row_cycles(n->p) * n->moving_rows / (double)d->X.rows;
    n->step = step;
    return svmc_sum_over_rows(d, NULL, (row_pass){probe_block, n, d->X.rows, cycles});
}

/* Finds the rows whose duals move on the way to `step`. */
static void screen(joint_newton *n, double step)
{
    const joint_problem *p = n->p;
    for (int64_t at = 0; at < p->size; at++)
        n->farthest[at] = p->weights[at] + step * n->direction[at];
    row_pass pass = {screen_block, n, p->d->X.rows, class_row_cycles(p)};
    n->moving_rows = svmc_run_pass(p->d->threads, NULL, pass).count;
    n->at_zero = probe_rows(n, 0);
    n->screened = step;
}

static totals probe(void *context, double step)
{
    joint_newton *n = context;
    if (step > n->screened)
        screen(n, step * SCREENED_AHEAD);
    double length = n->p->d->vector->dot(n->direction, n->direction, penalised_weights(n->p));
    totals here = probe_rows(n, step);
    here.slope += n->first_slope + step * length - n->at_zero.slope;
    here.curvature += length;
    return here;
}

/* Returns the Newton decrement. Sets `step` to the step's length, which is at most `longest`. */
static double take_step(joint_newton *n, double longest)
{
    joint_problem *p = n->p;
    const design *d = p->d;
    n->step = 0;
    if (!pool_survives(d->threads, &p->memory))
        return 0;
    n->first_slope = d->vector->dot(p->gradient, n->direction, p->size);
    if (!(n->first_slope < 0))
        return 0;
    n->screened = 0;
    n->step = fmin(svmc_line_search(probe, n, n->first_slope, p->report->objective), longest);
    d->vector->add_scaled(p->weights, n->step, n->direction, p->size);
    return -n->first_slope;
}

/* Adds the last step to `shift`, and follows it with any correction. Ends with an evaluation. */
static void shift_and_correct(joint_newton *n)
{
    joint_problem *p = n->p;
    const vector_loops *vector = p->d->vector;
    if (n->step > 0)
        vector->add_scaled(p->correction, n->step, n->direction, p->size);
    vector->add_scaled(p->shift, 1, p->correction, p->size);
    memset(p->correction, 0, (size_t)p->size * sizeof(double));
    svmc_joint_evaluate(p);
    if (!n->system.is_ill_conditioned || !pool_survives(p->d->threads, &p->memory))
        return;
    svmc_joint_correction(&n->system, n->direction);
    if (take_step(n, 1) > 0)
        vector->add_scaled(p->correction, n->step, n->direction, p->size);
    svmc_joint_evaluate(p);
}

/* Takes a step, and then new anchors or another slope if they are due. False if it gained nothing
 * and no stage began. */
static bool advance(joint_newton *n)
{
    joint_problem *p = n->p;
    if (!pool_failed(p->d->threads))
        svmc_joint_direction(&n->system, n->direction);
    double decrement = take_step(n, INFINITY), length = n->step, objective = p->report->objective;
    if (p->base)
        shift_and_correct(n);
    else
        svmc_joint_evaluate(p);
    stage_turn turn = svmc_after_step(&n->plan, p->slope, length, decrement, p->sums, objective,
                                      p->fit->svm->tol);
    bool has_gained =
        (turn.new_anchors && p->slope < STEEPEST) ||
        decrement * length > least_gain(p->fit, objective, n->system.is_ill_conditioned);
    if (p->base)
        svmc_joint_measure(p);
    if (turn.new_anchors || turn.slope != p->slope)
        svmc_joint_turn(p, turn);
    return has_gained;
}

/* As its namesake in newton.c. A stage may end here, since the weights' rounding can hide its end.
 */
static void tighten_bound(joint_newton *n)
{
    joint_problem *p = n->p;
    double *parts = NULL;
    if (!RESERVE_ZEROS(&p->memory, parts, 3 * p->size))
        return;
    p->base = memcpy(parts, p->weights, (size_t)p->size * sizeof *parts);
    p->shift = parts + p->size;
    p->correction = p->shift + p->size;
    p->rounding = svmc_gradient_rounding(p->d, &p->memory, svmc_joint_own_pull, p);
    for (int steps = 0; steps < MOST_TIGHTENING_STEPS; steps++)
        advance(n);
    svmc_scope_free(&p->memory, p->rounding);
    svmc_scope_free(&p->memory, parts);
    p->base = p->shift = p->correction = p->rounding = NULL;
    svmc_joint_evaluate(p);
}

void svmc_joint_newton(joint_problem *p)
{
    joint_newton n = {p, {p}, {.steepest = STEEPEST}};
    if (!(RESERVE(&p->memory, n.direction, p->size) && RESERVE(&p->memory, n.farthest, p->size) &&
          RESERVE(&p->memory, n.moves, p->d->X.rows)))
        return;
    svmc_joint_turn(p, (stage_turn){false, MIN(FIRST_SLOPE, svmc_first_slope_limit(p->fit))});
    /* A start that is worse than none is dropped. */
    if (!(p->sums.loss <= p->fit->mean_cost * (double)p->d->all_rows)) {
        memset(p->weights, 0, (size_t)p->size * sizeof(double));
        svmc_joint_evaluate(p);
    }
    stall so_far = {0};
    while (!svmc_joint_ends(p)) {
        p->report->newton_steps++;
        if (advance(&n))
            continue;
        tighten_bound(&n);
        if (svmc_joint_ends(p))
            return;
        if (svmc_has_stalled(&so_far, p->report)) {
            p->report->status = SVMC_SVM_PRECISION_LIMIT;
            return;
        }
        if (so_far.failures == FAILURES_TO_SOFTEN)
            svmc_joint_turn(p, (stage_turn){true, p->slope / SOFTENING});
    }
}
