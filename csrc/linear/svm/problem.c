/* The rows of one problem, its objective and its duality gap. */
#include "linear/svm/problem.h"

enum { SHRINK_SAMPLE = 128 };
static const double MOVE_CYCLES = 8, WORTH_SHRINKING = 0.3;

bool svmc_problem_reserve(problem *p)
{
    scope *memory = p->passes.memory = p->batches.memory = &p->memory;
    active_rows *a = &p->active;
    int64_t rows = round_up(p->d->X.rows, PADDING), size = p->d->size;
    return RESERVE(memory, a->rows, rows) && RESERVE(memory, a->cost, rows) &&
           RESERVE(memory, a->residual, rows) && RESERVE(memory, p->anchor_room, rows) &&
           RESERVE(memory, a->rate, rows) && RESERVE(memory, a->curved, rows) &&
           RESERVE(memory, p->held, rows) && RESERVE(memory, p->counted, rows) &&
           RESERVE(memory, p->weights, size) && RESERVE(memory, p->gradient, size) &&
           RESERVE(memory, p->direction, size);
}

static void set_count(active_rows *a, int64_t count)
{
    a->count = count;
    for (int64_t at = count; at % PADDING; at++) {
        a->cost[at] = a->residual[at] = a->rate[at] = 0;
        if (a->anchor)
            a->anchor[at] = 0;
    }
}

static void list_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    problem *p = job;
    const svmc_svm *svm = p->fit->svm;
    double factors[2] = {-1, svm->positive_costs ? svm->positive_costs[p->model] : 1};
    for (int64_t row = first; row < first + count; row++) {
        bool is_positive =
            svm->targets || (svm->labels ? svm->labels[row * svm->count + p->model]
                                         : svm->classes[row] == svm->first_class + p->model);
        p->active.rows[row] = (int32_t)row;
        p->active.cost[row] = factors[is_positive] * row_cost(p->fit, row);
    }
}

static void list_all_rows(problem *p)
{
    svmc_run_pass(p->d->threads, NULL, (row_pass){list_block, p, p->d->X.rows, 4});
    set_count(&p->active, p->d->X.rows);
    p->in_play = p->d->all_rows;
}

void svmc_problem_store_anchors(problem *p)
{
    if (!p->active.anchor)
        p->active.anchor =
            memset(p->anchor_room, 0, (size_t)round_up(p->d->X.rows, PADDING) * sizeof(double));
}

void svmc_problem_start(problem *p, int64_t model)
{
    const svmc_loss *loss = &p->fit->svm->loss;
    double high = loss->squared ? INFINITY : 1;
    p->model = model;
    p->report = (svmc_svm_report){0};
    p->shape = (ramp){2,
                      0,
                      loss->regression ? loss->epsilon : 0,
                      loss->regression ? -high : 0,
                      high,
                      loss->squared,
                      loss->regression};
    p->lower_bound = 0;
    p->penalty = 1;
    p->hessian_is_valid = false;
    p->active.anchor = NULL;
    if (!loss->squared)
        svmc_problem_store_anchors(p);
    memset(p->counted, 0, (size_t)p->d->X.rows);
    list_all_rows(p);
}

typedef struct {
    problem *p;
    move how;
    bool evaluates;
} move_job;

static void move_block(void *argument, int64_t first, int count, totals *sums, double *gradient)
{
    const move_job *job = argument;
    const problem *p = job->p;
    const active_rows *a = &p->active;
    const svm_loops *loops = loops_of(p->d);
    if (job->evaluates) {
        const double *targets = p->fit->svm->targets;
        loops->dots(p->d, a->rows + first, count, p->weights, a->residual + first);
        for (int64_t row = first; row < first + count; row++)
            a->residual[row] = targets ? targets[row] - a->residual[row]
                                       : 1 - copysign(1, a->cost[row]) * a->residual[row];
    }
    double changes[MOST_BLOCK];
    loops->move(a, first, count, &job->how, changes, sums);
    for (int at = 0; at < count; at++)
        changes[at] = -changes[at];
    loops->add(p->d, a->rows + first, count, changes, gradient);
}

static void run_move(move_job job)
{
    problem *p = job.p;
    double passes = job.evaluates ? 1.5 : job.how.unforeseen ? 0.25 : 1;
    double cycles = MOVE_CYCLES + passes * row_cycles(p->d);
    p->sums = svmc_sum_over_rows(
        p->d, &p->passes,
        (row_pass){move_block, &job, p->active.count, cycles, p->gradient, p->d->size});
    p->shape = job.how.after;
}

void svmc_problem_move(problem *p, const move *how) { run_move((move_job){p, *how, false}); }

void svmc_problem_evaluate(problem *p)
{
    active_rows *a = &p->active;
    if (p->in_play < p->d->all_rows && a->anchor) {
        memcpy(a->rate, a->anchor, (size_t)a->count * sizeof(double));
        for (int64_t row = 0; row < p->d->X.rows; row++)
            a->anchor[row] = p->held[row];
        for (int64_t at = 0; at < a->count; at++)
            a->anchor[a->rows[at]] = a->rate[at];
    }
    if (p->in_play < p->d->all_rows)
        list_all_rows(p);
    int64_t last = p->d->size - 1;
    if (p->fit->svm->l1)
        memset(p->gradient, 0, (size_t)p->d->size * sizeof(double));
    else
        memcpy(p->gradient, p->weights, (size_t)p->d->size * sizeof(double));
    p->gradient[last] *= penalty_of(p, last);
    run_move((move_job){p, {p->shape, p->shape, .from_zero = true}, true});
    p->held_loss = p->cycles = 0;
    p->room = INFINITY;
}

/* Whether the row's dual stays at 0 or at a bound while its residual moves by `reach`, and would
 * with that value as its anchor too. */
static inline bool is_settled(const ramp *r, double anchor, double residual, double reach)
{
    double excess = (r->regression ? fabs(residual) : residual) - r->epsilon;
    if (is_unsmoothed(r))
        return excess < -reach;
    double dual = dual_at(r, anchor, residual);
    return ((dual == 0) & (excess < -reach)) | ((fabs(dual) == r->high) & (excess > reach));
}

static inline bool may_leave(const problem *p, int64_t at, double reach)
{
    const active_rows *a = &p->active;
    return (is_settled(&p->shape, anchor_at(a, at), a->residual[at], reach) | (a->cost[at] == 0)) &
           !p->counted[a->rows[at]];
}

bool svmc_problem_shrink(problem *p, double reach)
{
    active_rows *a = &p->active;
    int64_t kept = 0;
    double settled = 0;
    /* Curved rows stay, and show how far the scores move. */
    if (p->in_play < SHRINK_SAMPLE || !p->sums.count)
        return false;
    for (int64_t sample = 0; a->count && sample < SHRINK_SAMPLE; sample++)
        settled += may_leave(p, sample * a->count / SHRINK_SAMPLE, reach) * (double)a->count;
    svmc_end_sum(p->d, &settled, 1);
    if (settled < WORTH_SHRINKING * SHRINK_SAMPLE * (double)p->in_play)
        return false;
    double loss = 0;
    /* Local copies, which the compiler need not read again after each store of a byte. */
    const problem q = *p;
    const active_rows b = q.active;
    for (int64_t at = 0; at < b.count; at++) {
        bool leaves = may_leave(&q, at, reach);
        double dual =
            q.shape.squared ? 0 : leaves * dual_at(&q.shape, b.anchor[at], b.residual[at]);
        q.held[b.rows[at]] = (int8_t)dual;
        loss += fabs(b.cost[at] * dual) * (fabs(b.residual[at]) - q.shape.epsilon);
        b.rows[kept] = b.rows[at];
        b.cost[kept] = b.cost[at];
        b.residual[kept] = b.residual[at];
        if (b.anchor)
            b.anchor[kept] = b.anchor[at];
        b.curved[kept] = b.curved[at];
        kept += !leaves;
    }
    double sums[] = {loss, (double)kept};
    svmc_end_sum(p->d, sums, 2);
    /* The wait for an evaluation starts now. Later stages move rows far, and need theirs sooner. */
    if (p->in_play == p->d->all_rows && is_unsmoothed(&p->shape))
        p->cycles = 0;
    p->held_loss += sums[0];
    p->sums.loss -= sums[0];
    p->in_play = (int64_t)sums[1];
    set_count(a, kept);
    return true;
}

double svmc_problem_objective(const problem *p)
{
    double penalty = 0;
    if (p->fit->svm->l1)
        for (int64_t column = 0; column < penalised_size(p); column++)
            penalty += fabs(p->weights[column]);
    else
        penalty = p->d->vector->dot(p->weights, p->weights, penalised_size(p)) / 2;
    return penalty + p->sums.loss + p->held_loss;
}

/* The penalty's part of the gap, given the gradient at some duals. For L1 they are feasible only
 * when multiplied by `scale`. */
static double penalty_gap(const problem *p, const double *gradient, double *scale)
{
    int64_t size = penalised_size(p);
    *scale = 1;
    if (!p->fit->svm->l1)
        return p->d->vector->dot(gradient, gradient, size) / 2;
    double largest = 1, gap = 0;
    for (int64_t column = 0; column < size; column++)
        largest = MAX(largest, fabs(gradient[column]));
    *scale = 1 / largest;
    for (int64_t column = 0; column < size; column++)
        gap += fabs(p->weights[column]) + *scale * gradient[column] * p->weights[column];
    return gap;
}

double svmc_problem_gap(const problem *p)
{
    double scale, gap = penalty_gap(p, p->gradient, &scale);
    return gap + p->sums.slack + (1 - scale) * (1 - scale) * p->sums.loss;
}

/* Duals are multiplied by one of two factors, by the sign of cost * dual. */
typedef struct {
    problem *p;
    double factors[2];
} scaling;

static void scale_block(void *argument, int64_t first, int count, totals *sums, double *gradient)
{
    const scaling *job = argument;
    const problem *p = job->p;
    const active_rows *a = &p->active;
    double removed[MOST_BLOCK];
    for (int64_t at = first; at < first + count; at++) {
        double dual = dual_at(&p->shape, anchor_at(a, at), a->residual[at]),
               pull = a->cost[at] * dual;
        double factor = job->factors[pull > 0];
        removed[at - first] = (1 - factor) * pull;
        sums->slack += fabs(a->cost[at]) * slack_of(&p->shape, factor * dual, a->residual[at]);
        sums->slope += pull;
        sums->count += fabs(pull);
    }
    if (gradient)
        loops_of(p->d)->add(p->d, a->rows + first, count, removed, gradient);
}

static totals scaled_totals(scaling job, double *gradient)
{
    problem *p = job.p;
    return svmc_sum_over_rows(p->d, &p->passes,
                              (row_pass){scale_block, &job, p->active.count,
                                         MOVE_CYCLES + (gradient ? row_cycles(p->d) : 0), gradient,
                                         gradient ? p->d->size : 0});
}

/* A free intercept needs cost * dual to sum to zero, so the heavier side is scaled down. */
double svmc_problem_feasible_gap(problem *p, const double *rounding)
{
    scaling job = {p, {1, 1}};
    const double *gradient = p->gradient;
    if (p->fit->svm->free_intercept) {
        totals pulls = scaled_totals(job, NULL);
        if (pulls.slope != 0)
            job.factors[pulls.slope > 0] =
                MAX(pulls.count - fabs(pulls.slope), 0) / (pulls.count + fabs(pulls.slope));
        gradient = memcpy(p->direction, p->gradient, (size_t)p->d->size * sizeof(double));
        scaled_totals(job, p->direction);
    }
    if (rounding) { /* by which each entry may move towards its value at the optimum */
        for (int64_t column = 0; column < p->d->size; column++) {
            double weight = p->weights[column];
            double optimal = p->fit->svm->l1 ? (weight < 0) - (weight > 0) : 0;
            p->direction[column] =
                optimal + soft_threshold(gradient[column] - optimal, rounding[column]);
        }
        gradient = p->direction;
    }
    double scale, gap = penalty_gap(p, gradient, &scale);
    job.factors[0] *= scale;
    job.factors[1] *= scale;
    bool is_unscaled = job.factors[0] == 1 && job.factors[1] == 1;
    return gap + (is_unscaled ? p->sums.slack : scaled_totals(job, NULL).slack);
}

bool svmc_problem_ends(problem *p)
{
    p->report.objective = svmc_problem_objective(p);
    p->report.gap = pool_failed(p->d->threads) ? 0 : svmc_problem_feasible_gap(p, NULL);
    bool is_over = svmc_judge(p->fit, &p->report, p->lower_bound);
    /* An L1 start within tol may still lack a weight that has just become worth having. */
    bool lacks_a_step =
        p->fit->svm->l1 && !p->report.newton_steps && p->report.gap > 1e-12 * p->report.objective;
    return is_over && !(lacks_a_step && !p->report.status && !svmc_must_stop(p->fit, &p->report));
}
