/* Newton's method in the primal, with an exact line search (Keerthi and DeCoste, 2005).
 *
 * A loss with a kink is smoothed by the method of multipliers: each stage minimises the function of
 * a ramp (loops.h), and the next takes the duals as its anchors, with a steeper slope. A squared
 * loss needs one stage, unless its steps turn out short. For L1 the direction is lasso.c's.
 *
 * Between evaluations the residuals and the gradient are only updated, and far rows are left out.
 * Only an evaluation can end a solve. */
#include <float.h>

#include "linear/svm/problem.h"
#include "linear/svm/search.h"

/* A row leaves play when it is this many recent movements from being curved: for a squared loss,
 * and twice that for a kink. The factor grows whenever that proves too bold. */
static const double FIRST_REACH = 3, REACH_GROWTH = 2.5, MOVEMENT_DECAY = 0.6;
static const double QUICK_DECAY = 0.25; /* with no stages to come, steps shorten quickly */
static const double PASSES_BETWEEN_EVALUATIONS = 4;
/* A stage's first step is predicted while there are at most this many curved rows to a column. */
static const double FEW_CURVED_ROWS = 4;
static const double LEAST_MEAN_LOSS = 1e-3; /* of the targets; see gentle_slope */
static const double PROBE_CYCLES = 4, SUFFICIENT_DECREASE = 0.01;

typedef struct {
    problem *p;
    double slope;             /* of the smooth part of the objective along the direction, at 0 */
    double penalty_curvature; /* along it */
    totals at_zero;           /* of the rows */
} line;

typedef struct {
    problem *p;
    double step;
} probe_job;

static void rate_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const problem *p = job;
    loops_of(p->d)->dots(p->d, p->active.rows + first, count, p->direction, p->active.rate + first);
    loops_of(p->d)->probe(&p->active, first, count, &p->shape, 0, sums);
}

static void probe_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const probe_job *job = argument;
    loops_of(job->p->d)->probe(&job->p->active, first, count, &job->p->shape, job->step, sums);
}

static totals probe(void *context, double step)
{
    const line *l = context;
    problem *p = l->p;
    totals here = svmc_sum_over_rows(
        p->d, NULL, (row_pass){probe_block, &(probe_job){p, step}, p->active.count, PROBE_CYCLES});
    here.slope += l->slope + step * l->penalty_curvature;
    here.curvature += l->penalty_curvature;
    return here;
}

static line line_along_direction(problem *p)
{
    const design *d = p->d;
    int64_t penalised = p->fit->svm->l1 ? 0 : penalised_size(p);
    p->cycles += (row_cycles(d) + 8 * PROBE_CYCLES) * (double)p->in_play;
    return (line){
        p,
        d->vector->dot(p->gradient, p->direction, d->size),
        d->vector->dot(p->direction, p->direction, penalised),
        svmc_sum_over_rows(d, NULL, (row_pass){rate_block, p, p->active.count, row_cycles(d)}),
    };
}

/* Of the penalty, over the whole step. */
static double l1_rise(const problem *p)
{
    double rise = 0;
    for (int64_t column = 0; column < p->d->size; column++) {
        double weight = p->weights[column], change = p->direction[column];
        rise += penalty_of(p, column) * (weight * (weight + change) > 0
                                             ? copysign(1, weight) * change
                                             : fabs(weight + change) - fabs(weight));
    }
    return rise;
}

/* The whole step alone lands on exact zeros, so it is taken if it gains enough. Else the search
 * is on the penalty's chord, which lies above it. */
static double l1_step(line *l, double decrement)
{
    double rise = probe(l, 1).loss - decrement;
    if (rise <= -SUFFICIENT_DECREASE * decrement + 1e-15 * l->p->sums.loss)
        return 1;
    l->slope = -decrement;
    return fmin(svmc_line_search(probe, l, l->slope, l->p->report.objective), 1);
}

bool svmc_overshoots(problem *p)
{
    line l = line_along_direction(p);
    if (p->fit->svm->l1)
        l.slope += l1_rise(p);
    return probe(&l, 0.5).slope > 0;
}

typedef struct {
    double length, taken; /* the best, and what there was room for */
    double decrement;     /* twice the fall that the quadratic model foresaw */
    double movement;      /* the root mean square change in the active rows' scores */
} step_taken;

/* An exact one solves the Newton system but for rounding. A correction is svmc_correction's, and
 * its step is at most 1. */
typedef enum { ROUGH, EXACT, CORRECTION } direction_kind;

static direction_kind find_direction(problem *p)
{
    if (!p->fit->svm->l1)
        return svmc_newton_direction(p) ? EXACT : ROUGH;
    svmc_lasso_direction(p);
    return ROUGH;
}

static step_taken follow_direction(problem *p, direction_kind kind)
{
    const design *d = p->d;
    bool is_l1 = p->fit->svm->l1, is_exact = kind == EXACT;
    if (!pool_survives(d->threads, &p->memory))
        return (step_taken){0};
    line l = line_along_direction(p);
    step_taken step = {.decrement = -l.slope - (is_l1 ? l1_rise(p) : 0)};
    /* An exact direction's curvature equals its decrement. */
    if (is_exact &&
        !(fabs(l.at_zero.curvature + l.penalty_curvature + l.slope) <= 0.01 * step.decrement)) {
        svmc_distrust_method(p);
        is_exact = false;
    }
    if (!(step.decrement > 0 && isfinite(l.at_zero.count)))
        return (step_taken){0};
    step.length = is_l1 ? l1_step(&l, step.decrement)
                        : svmc_line_search(probe, &l, l.slope, p->report.objective);
    if (kind == CORRECTION)
        step.length = MIN(step.length, 1);
    step.movement = step.length * sqrt(l.at_zero.count / (double)MAX(p->in_play, 1));
    /* Without the rows that are out of play, the objective may fall almost without end. */
    step.taken =
        step.movement > p->room ? step.length * MAX(p->room, 0) / step.movement : step.length;
    p->room -= step.movement;
    d->vector->add_scaled(p->weights, step.taken, p->direction, d->size);
    /* After an exact step only the rows that change piece add anything new to the gradient. */
    if (is_exact)
        for (int64_t column = 0; column < d->size; column++)
            p->gradient[column] *= 1 - step.taken;
    else if (!is_l1)
        d->vector->add_scaled(p->gradient, step.taken, p->direction, penalised_size(p));
    svmc_problem_move(p, &(move){p->shape, p->shape, step.taken, .unforeseen = is_exact});
    return step;
}

static ramp with_slope(ramp shape, double slope)
{
    shape.slope = shape.squared ? MIN(slope, 2) : slope;
    shape.keep = shape.squared ? 1 - shape.slope / 2 : 1;
    return shape;
}

static void extend_block(void *job, int64_t first, int count, totals *sums, double *gradient)
{
    const problem *p = ((const probe_job *)job)->p;
    const active_rows *a = &p->active;
    ramp next = with_slope(p->shape, ((const probe_job *)job)->step);
    double changes[MOST_BLOCK];
    for (int64_t at = first; at < first + count; at++) {
        double dual = dual_at(&p->shape, a->anchor[at], a->residual[at]);
        double rise =
            (next.keep - 1) * dual + next.slope * (a->residual[at] - copysign(next.epsilon, dual));
        changes[at - first] = a->curved[at] ? -a->cost[at] * rise : 0;
    }
    loops_of(p->d)->add(p->d, a->rows + first, count, changes, gradient);
}

/* New anchors and a steeper slope throw many curved rows onto their bounds, from where plain steps
 * would bring them back a few at a time. So a stage's first direction supposes that they stay. */
static void begin_stage(problem *p, double slope)
{
    const design *d = p->d;
    move how = {p->shape, with_slope(p->shape, slope), .new_anchors = true};
    bool predicts = !p->fit->svm->l1 && p->sums.count < FEW_CURVED_ROWS * (double)d->size;
    double *gradient = p->gradient;
    svmc_problem_store_anchors(p);
    if (predicts && RESERVE(&p->memory, p->predicted, d->size)) {
        p->gradient = memcpy(p->predicted, gradient, (size_t)d->size * sizeof(double));
        svmc_sum_over_rows(d, &p->passes,
                           (row_pass){extend_block, &(probe_job){p, slope}, p->active.count,
                                      row_cycles(d) / 2, p->gradient, d->size});
        p->shape = how.after;
        find_direction(p);
        p->gradient = gradient;
    }
    svmc_problem_move(p, &how);
    if (predicts)
        follow_direction(p, ROUGH);
}

/* Rows that were out of play have come back with a loss. The best point on the way back to the
 * checkpoint is no worse than that. */
static void retreat(problem *p)
{
    for (int64_t column = 0; column < p->d->size; column++)
        p->direction[column] = p->checkpoint[column] - p->weights[column];
    follow_direction(p, ROUGH);
}

static double pull_of(const void *context, int64_t row)
{
    const problem *p = context;
    const active_rows *a = &p->active;
    return a->cost[row] * dual_at(&p->shape, anchor_at(a, row), a->residual[row]);
}

/* On a column of very large values, the rounding of its weight alone leaves a large gradient. The
 * duals of a step that is taken in the residuals have no such rounding, so they bound the objective
 * more tightly. Starts and ends with an evaluation. */
static void tighten_bound(problem *p)
{
    double *rounding = svmc_gradient_rounding(p->d, &p->memory, pull_of, p);
    for (int steps = 0; steps < MOST_TIGHTENING_STEPS; steps++) {
        find_direction(p);
        follow_direction(p, ROUGH);
        if (!pool_survives(p->d->threads, &p->memory))
            return;
        if (svmc_correction(p))
            follow_direction(p, CORRECTION);
        double objective = svmc_problem_objective(p), gap = svmc_problem_feasible_gap(p, rounding);
        p->lower_bound = raised_bound(p->lower_bound, objective, gap);
        if (gap < p->fit->svm->tol * objective / 2)
            break;
    }
    svmc_scope_free(&p->memory, rounding);
    svmc_problem_evaluate(p);
}

/* Near the optimum, a rough direction leaves a gradient on the block's large columns that is nearly
 * all of the gap. Corrections remove it far more cheaply than further Newton steps would. */
static void correct_block(problem *p, double decrement)
{
    double goal = p->fit->svm->tol * svmc_problem_objective(p), last = INFINITY;
    if (!(decrement < goal && p->sums.slack < goal))
        return;
    for (int steps = 0; steps < MOST_TIGHTENING_STEPS; steps++) {
        double gap = svmc_problem_gap(p);
        if (!(gap > goal && gap < last / 10 && svmc_correction(p)))
            return;
        follow_direction(p, CORRECTION);
        last = gap;
    }
}

/* A first slope at which most rows with a loss are curved. A warm start may leave hardly any loss,
 * so the mean loss counts as at least a small share of those rows' targets. */
static double gentle_slope(const problem *p)
{
    const double *targets = p->fit->svm->targets;
    double sums[2] = {0}; /* of the costs, and of the costs times the targets */
    for (int64_t row = 0; row < p->active.count; row++) {
        double residual = p->active.residual[row], cost = fabs(p->active.cost[row]);
        if ((targets ? fabs(residual) : residual) > p->shape.epsilon) {
            sums[0] += cost;
            sums[1] += cost * (targets ? fabs(targets[row]) + p->shape.epsilon : 1);
        }
    }
    svmc_end_sum(p->d, sums, 2);
    double loss = MAX(p->sums.loss, LEAST_MEAN_LOSS * sums[1]);
    return loss > 0 ? MIN(0.5 * sums[0] / loss, 1e100) : 0.5;
}

/* Whether rows that were out of play have changed their duals. Those that have gone from one bound
 * to the other show only in the proximal term. */
static bool differs_from(totals foreseen, totals found, double objective)
{
    double rounding = 1e-14 * objective;
    return found.count != foreseen.count || found.slack > 2 * foreseen.slack + rounding ||
           found.proximal > 1.001 * foreseen.proximal + rounding;
}

/* Where the classes are separated, the rounding of the rows on the margin may be most of the
 * objective. Slightly longer weights leave them no loss. Keeps those only if they end the solve. */
static bool ends_with_longer_weights(problem *p)
{
    double factor = 1 + MIN(p->fit->svm->tol, 1e-4) / 8;
    if (p->shape.regression || p->shape.squared)
        return false;
    size_t bytes = (size_t)p->d->size * sizeof(double);
    memcpy(p->checkpoint, p->weights, bytes);
    for (int64_t column = 0; column < p->d->size; column++)
        p->weights[column] *= factor;
    svmc_problem_evaluate(p);
    if (svmc_problem_ends(p))
        return true;
    memcpy(p->weights, p->checkpoint, bytes);
    svmc_problem_evaluate(p);
    return svmc_problem_ends(p);
}

/* With every row in play: whether they are fitted so exactly that their whole loss is rounding, and
 * yet is far more than tol allows. No further stage could lower it. */
static bool loss_is_rounding(const problem *p, double objective)
{
    const svmc_svm *svm = p->fit->svm;
    double loss = p->sums.loss, size = 0;
    if (!svm->targets || p->shape.squared || p->shape.epsilon > 0 ||
        loss < 10 * svm->tol * objective || p->sums.proximal > 1e-9 * objective)
        return false;
    for (int64_t at = 0; at < p->active.count; at++)
        size += p->active.cost[at] * fabs(svm->targets[p->active.rows[at]]);
    svmc_end_sum(p->d, &size, 1);
    return loss < 4 * DBL_EPSILON * size;
}

/* For when steps gain nothing, or the running sums claimed a gap that an evaluation denies. */
static bool ends_near_rounding(problem *p, stall *so_far)
{
    tighten_bound(p);
    if (svmc_problem_ends(p) || ends_with_longer_weights(p))
        return true;
    p->report.status = SVMC_SVM_PRECISION_LIMIT;
    if (so_far->failures && !p->fit->svm->l1)
        svmc_distrust_method(p);
    return svmc_has_stalled(so_far, &p->report);
}

void svmc_newton(problem *p, bool has_anchors, bool is_evaluated)
{
    const svmc_svm *svm = p->fit->svm;
    double whole_pass = row_cycles(p->d) * (double)p->d->all_rows;
    if (p->method != svmc_first_method(p->fit)) /* another problem's factor, of another size */
        svmc_cholesky_free(&p->factor, &p->memory);
    p->method = svmc_first_method(p->fit);
    p->shape = with_slope(p->shape, p->shape.squared ? 2 : 0.5);
    if (!is_evaluated)
        svmc_problem_evaluate(p);
    if (svmc_problem_ends(p))
        return;
    if (!p->shape.squared && (svm->targets || svm->warm || has_anchors))
        svmc_problem_move(p, &(move){p->shape, with_slope(p->shape, gentle_slope(p))});
    stages plan = {p->shape.squared ? 2 : STEEPEST * p->shape.slope};
    double limit = svm->l1 || p->method == BY_DIAGONAL ? INFINITY : svmc_first_slope_limit(p->fit);
    if (limit < p->shape.slope)
        svmc_problem_move(p, &(move){p->shape, with_slope(p->shape, limit)});
    stall so_far = {0};
    double least_objective = p->report.objective;
    if (!RESERVE(&p->memory, p->checkpoint, p->d->size))
        return;
    for (double reach = FIRST_REACH * (2 - p->shape.squared), movement = 0;;) {
        step_taken step = follow_direction(p, find_direction(p));
        p->report.newton_steps++;
        if (!svm->l1 && p->method == BY_DIAGONAL && pool_survives(p->d->threads, &p->memory))
            correct_block(p, step.decrement);
        p->decrement = step.decrement;
        if (!pool_survives(p->d->threads, &p->memory))
            return;
        movement = MAX(step.movement,
                       movement * (is_unsmoothed(&p->shape) ? QUICK_DECAY : MOVEMENT_DECAY));
        double objective = svmc_problem_objective(p), gap = svmc_problem_gap(p);
        double slack = is_unsmoothed(&p->shape) ? 0 : p->sums.slack;
        svmc_show_gap(p->fit, gap / objective);
        stage_turn turn = svmc_after_step(&plan, p->shape.slope, step.length, step.decrement,
                                          (totals){.slack = slack, .proximal = p->sums.proximal},
                                          objective, svm->tol);
        if (step.taken < step.length)
            turn = (stage_turn){false, MIN(turn.slope, p->shape.slope)};
        bool is_ill_conditioned = p->factor.matrix && svmc_cholesky_is_ill_conditioned(&p->factor);
        bool is_flat =
            !(step.decrement * step.length > least_gain(p->fit, objective, is_ill_conditioned)) &&
            (!turn.new_anchors || p->shape.slope >= plan.steepest);
        /* A part of an L1 step leaves weights that should be zero. */
        bool is_clean = !svm->l1 || step.taken == 1 || is_flat;
        bool seems_done = !(gap > svm->tol * objective) && is_clean;
        bool was_shrunk = p->in_play < p->d->all_rows;
        double due = PASSES_BETWEEN_EVALUATIONS * whole_pass * (was_shrunk ? 1 : 8);
        if (seems_done || is_flat || p->room < 0 || (p->cycles > due && is_clean) ||
            p->cycles > 4 * due || svmc_must_stop(p->fit, &p->report)) {
            totals foreseen = p->sums;
            svmc_problem_evaluate(p);
            if (svmc_problem_ends(p))
                return;
            bool has_missed_rows = was_shrunk && differs_from(foreseen, p->sums, objective);
            bool is_worse = p->report.objective - objective > MAX(slack, step.decrement) / 2 ||
                            p->report.objective >= least_objective;
            least_objective = MIN(least_objective, p->report.objective);
            if (has_missed_rows && is_worse) {
                turn = (stage_turn){false, MIN(turn.slope, p->shape.slope)};
                reach *= REACH_GROWTH;
                retreat(p);
            } else if ((is_flat || seems_done) && !has_missed_rows) {
                if (ends_near_rounding(p, &so_far))
                    return;
                if (so_far.failures == FAILURES_TO_SOFTEN && !p->shape.squared)
                    turn = (stage_turn){true, p->shape.slope / SOFTENING};
            }
        }
        if (turn.new_anchors && p->in_play == p->d->all_rows && loss_is_rounding(p, objective)) {
            svmc_problem_evaluate(p);
            if (!svmc_problem_ends(p))
                p->report.status = SVMC_SVM_PRECISION_LIMIT;
            return;
        }
        if (turn.new_anchors)
            begin_stage(p, turn.slope);
        else if (turn.slope != p->shape.slope)
            svmc_problem_move(p, &(move){p->shape, with_slope(p->shape, turn.slope)});
        if (isinf(p->room))
            memcpy(p->checkpoint, p->weights, (size_t)p->d->size * sizeof(double));
        if (p->report.newton_steps > 1 && svmc_problem_shrink(p, reach * movement))
            p->room = MIN(p->room, reach * movement);
    }
}
