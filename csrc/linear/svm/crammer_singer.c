/* The problem's duality gap, and coordinate descent on one row's duals at a time (Keerthi,
 * Sundararajan, Chang, Hsieh and Lin, 2008). Where that crawls, Newton's method finishes. */
#include "linear/svm/crammer_singer.h"

#include "linear/svm/descent.h"

enum { MOST_BALANCING_SWEEPS = 1000 };

void svmc_joint_scores(const joint_problem *p, int64_t row, const double *weights, double *scores)
{
    loops_of(p->d)->class_dots(p->d, row, weights, p->classes, scores);
    double own = scores[p->fit->svm->classes[row]];
    for (int64_t k = 0; k < p->classes; k++)
        scores[k] -= own;
}

/* Returns the largest, by which it lowers them all. */
static double lower_to_zero(double *margins, int64_t classes)
{
    double largest = -INFINITY;
    for (int64_t k = 0; k < classes; k++)
        largest = MAX(largest, margins[k]);
    for (int64_t k = 0; k < classes; k++)
        margins[k] -= largest;
    return largest;
}

double svmc_joint_margins(const joint_problem *p, int64_t row, double *margins)
{
    int64_t own = p->fit->svm->classes[row];
    loops_of(p->d)->class_dots(p->d, row, p->base ? p->base : p->weights, p->classes, margins);
    double own_margin = margins[own] -= 1,
           largest = lower_to_zero(margins, p->classes) - own_margin;
    for (int part = 0; p->base && part < 2; part++) {
        double shifts[MOST_CLASSES];
        svmc_joint_scores(p, row, part ? p->correction : p->shift, shifts);
        p->d->vector->add_scaled(margins, 1, shifts, p->classes);
        largest += lower_to_zero(margins, p->classes);
    }
    return largest;
}

static void find_duals(const joint_problem *p, int64_t row, double slope, const double *margins,
                       double *duals)
{
    for (int64_t k = 0; k < p->classes; k++)
        duals[k] = p->anchors[row * p->classes + k] + slope * margins[k];
    if (slope > 0)
        loops_of(p->d)->project(duals, p->classes, p->fit->svm->classes[row]);
}

double svmc_joint_own_pull(const void *problem, int64_t row)
{
    const joint_problem *p = problem;
    double margins[MOST_CLASSES], duals[MOST_CLASSES];
    svmc_joint_margins(p, row, margins);
    find_duals(p, row, p->slope, margins, duals);
    return row_cost(p->fit, row) * duals[p->fit->svm->classes[row]];
}

static void note_free_classes(const joint_problem *p, int64_t row, const double *duals)
{
    int64_t own = p->fit->svm->classes[row], count = duals[own] > -1, last = own;
    uint8_t *bits = free_bits_of(p, row);
    for (int64_t k = 0; duals[own] != 0 && k < p->classes; k++)
        count += duals[k] > 0, last = duals[k] > 0 ? k : last;
    p->only_free[row] = (int16_t)(count > 1 ? CURVED : last);
    if (count > 1) {
        memset(bits, 0, (size_t)divide_up(p->classes, 8));
        for (int64_t k = 0; k < p->classes; k++)
            bits[k >> 3] |= (uint8_t)((duals[k] > (k == own ? -1 : 0)) << (k & 7));
    }
}

typedef struct {
    joint_problem *p;
    stage_turn turn;
    const double *scales; /* NULL, or by class: a factor on the duals of its rows */
} evaluation;

static void evaluate_block(void *argument, int64_t first, int count, totals *sums, double *gradient)
{
    const evaluation *job = argument;
    const joint_problem *p = job->p;
    const vector_loops *vector = p->d->vector;
    int64_t classes = p->classes;
    double margins[MOST_CLASSES], duals[MOST_CLASSES], factors[MOST_CLASSES];
    for (int64_t row = first; row < first + count; row++) {
        double *anchors = p->anchors + row * classes, slope = job->turn.slope;
        double cost = row_cost(p->fit, row), largest = svmc_joint_margins(p, row, margins);
        int64_t own = p->fit->svm->classes[row];
        if (job->turn.new_anchors)
            find_duals(p, row, p->slope, margins, anchors);
        find_duals(p, row, slope, margins, duals);
        note_free_classes(p, row, duals);
        if (slope > 0) {
            for (int64_t k = 0; k < classes; k++)
                factors[k] = duals[k] - anchors[k];
            sums->proximal += cost * vector->dot(factors, factors, classes) / slope;
        }
        double scale = job->scales ? job->scales[own] : 1;
        double gain = duals[own] == 0 ? 0 : scale * vector->dot(duals, margins, classes);
        sums->loss += cost * largest;
        sums->slack += cost * (largest - gain);
        if (duals[own] == 0)
            continue;
        for (int64_t k = 0; k < classes; k++)
            factors[k] = scale * cost * duals[k];
        loops_of(p->d)->class_add(p->d, row, NULL, factors, classes, gradient);
    }
}

static totals evaluate(evaluation job, double *gradient)
{
    joint_problem *p = job.p;
    int64_t penalised = penalised_weights(p);
    memcpy(gradient, p->weights, (size_t)penalised * sizeof(double));
    memset(gradient + penalised, 0, (size_t)(p->size - penalised) * sizeof(double));
    return svmc_sum_over_rows(
        p->d, &p->passes,
        (row_pass){evaluate_block, &job, p->d->X.rows, 2 * class_row_cycles(p), gradient, p->size});
}

void svmc_joint_turn(joint_problem *p, stage_turn turn)
{
    p->sums = evaluate((evaluation){p, turn}, p->gradient);
    p->slope = turn.slope;
}

void svmc_joint_evaluate(joint_problem *p) { svmc_joint_turn(p, (stage_turn){false, p->slope}); }

/* Finds factors for each class's rows under which as much flows into a class as out of it. */
static bool balance(const joint_problem *p, const double *flows, double *factors)
{
    int64_t classes = p->classes;
    for (int64_t k = 0; k < classes; k++)
        factors[k] = 1;
    for (int sweep = 0; sweep < MOST_BALANCING_SWEEPS && !svmc_pool_poll(p->d->threads); sweep++) {
        bool is_balanced = true;
        for (int64_t k = 0; k < classes; k++) {
            /* The diagonal has `out` too, but with a rounding that no factors could balance. */
            double in = 0, out = 0;
            for (int64_t other = 0; other < classes; other++) {
                in += other == k ? 0 : factors[other] * flows[other * classes + k];
                out += other == k ? 0 : flows[k * classes + other];
            }
            if (factors[k] * out > in * (1 + 1e-14)) {
                factors[k] = in / out;
                is_balanced = false;
            }
        }
        if (is_balanced)
            return true;
    }
    return false;
}

/* Adds each row's cost * duals to the line of its own class. */
static void flow_block(void *job, int64_t first, int count, totals *sums, double *flows)
{
    const joint_problem *p = job;
    double margins[MOST_CLASSES], duals[MOST_CLASSES];
    for (int64_t row = first; row < first + count; row++) {
        int64_t own = p->fit->svm->classes[row];
        if (p->only_free[row] == own)
            continue;
        svmc_joint_margins(p, row, margins);
        find_duals(p, row, p->slope, margins, duals);
        p->d->vector->add_scaled(flows + own * p->classes, row_cost(p->fit, row), duals,
                                 p->classes);
    }
}

static double penalty_gap(const joint_problem *p, const double *gradient)
{
    if (!p->rounding)
        return p->d->vector->dot(gradient, gradient, penalised_weights(p)) / 2;
    double squares = 0;
    for (int64_t at = 0; at < penalised_weights(p); at++)
        squares += pow(soft_threshold(gradient[at], p->rounding[at / p->classes]), 2);
    return squares / 2;
}

/* Free intercepts need each class's cost * duals to sum to zero, so rows' duals are scaled down
 * until they do. Returns the gap there. */
static double balanced_gap(joint_problem *p, double objective)
{
    int64_t cells = p->classes * p->classes;
    double *flows = NULL, gap = objective, scales[MOST_CLASSES];
    if (!RESERVE_ZEROS(&p->memory, flows, cells + p->size))
        return gap;
    svmc_sum_over_rows(p->d, &p->passes,
                       (row_pass){flow_block, p, p->d->X.rows, class_row_cycles(p), flows, cells});
    if (balance(p, flows, scales)) {
        double *gradient = flows + cells;
        gap = evaluate((evaluation){p, {false, p->slope}, scales}, gradient).slack;
        gap += penalty_gap(p, gradient);
    }
    svmc_scope_free(&p->memory, flows);
    return gap;
}

void svmc_joint_measure(joint_problem *p)
{
    const vector_loops *vector = p->d->vector;
    svmc_svm_report *report = p->report;
    int64_t size = penalised_weights(p);
    if (pool_failed(p->d->threads))
        return;
    report->objective = vector->dot(p->weights, p->weights, size) / 2 + p->sums.loss;
    report->gap = p->fit->svm->free_intercept ? balanced_gap(p, report->objective)
                                              : penalty_gap(p, p->gradient) + p->sums.slack;
    p->lower_bound = raised_bound(p->lower_bound, report->objective, report->gap);
}

bool svmc_joint_ends(joint_problem *p)
{
    svmc_svm_report *report = p->report;
    svmc_joint_measure(p);
    return !pool_survives(p->d->threads, &p->memory) || svmc_judge(p->fit, report, p->lower_bound);
}

/* How far the best class is ahead of the second. */
static double lead_of(const double *margins, int64_t classes)
{
    double second = -INFINITY;
    int64_t ties = 0;
    for (int64_t k = 0; k < classes; k++) {
        ties += margins[k] == 0;
        second = margins[k] < 0 ? MAX(second, margins[k]) : second;
    }
    return ties > 1 ? 0 : -second;
}

/* False if the row is to be dropped. */
static bool visit(joint_problem *p, const design *slowed, int32_t row, descent_pass *pass)
{
    int64_t classes = p->classes;
    double margins[MOST_CLASSES], next[MOST_CLASSES], *duals = p->anchors + row * classes;
    double cost = row_cost(p->fit, row), coupling = MAX(cost * p->fit->squares[row], 1e-200);
    double largest = svmc_joint_margins(p, row, margins);
    double slack = largest - p->d->vector->dot(duals, margins, classes), gain = 0, squares = 0;
    if (!(slack > 0))
        return !(lead_of(margins, classes) > pass->threshold);
    find_duals(p, row, RELAXATION / coupling, margins, next);
    for (int64_t k = 0; k < classes; k++) {
        double change = next[k] - duals[k];
        gain += cost * change * margins[k];
        squares += change * change;
        duals[k] = next[k];
        next[k] = -cost * change;
    }
    loops_of(p->d)->class_add(slowed, row, p->fit->rates, next, classes, p->weights);
    gain -= cost * coupling * squares / 2;
    pass->slack += cost * slack;
    pass->gain += gain;
    pass->violations += coupling * coupling * squares;
    if (pass->gains)
        pass->gains[row] += gain;
    return true;
}

static void visit_rows(void *context, int32_t *rows, int64_t first, int64_t end, descent_pass *pass)
{
    joint_problem *p = context;
    design slowed = *p->d;
    slowed.constant *= p->fit->intercept_rate;
    for (int64_t at = first; at < end; at++)
        if (visit(p, &slowed, rows[at], pass))
            rows[pass->kept++] = rows[at];
}

static int64_t list_rows(void *context, double threshold, int32_t *rows)
{
    const joint_problem *p = context;
    int64_t count = 0;
    for (int32_t row = 0; row < p->d->X.rows; row++)
        if (row_cost(p->fit, row) > 0)
            rows[count++] = row;
    return count;
}

static bool evaluate_and_judge(void *problem)
{
    svmc_joint_evaluate(problem);
    return svmc_joint_ends(problem);
}

/* False if it gave up. */
static bool descend(joint_problem *p)
{
    descent s = {
        p->fit,    p->report, p, list_rows, visit_rows, evaluate_and_judge, .weights = p->weights,
        p->classes};
    if (!(RESERVE(&p->memory, s.rows, p->d->X.rows) && RESERVE(&p->memory, s.gains, p->d->X.rows)))
        return true;
    bool has_ended = svmc_descend(&s, &p->memory);
    svmc_scope_free(&p->memory, s.gains);
    return has_ended;
}

void svmc_crammer_singer(fit_state *fit, double *weights, svmc_svm_report *report)
{
    int64_t classes = fit->svm->count, rows = fit->d.X.rows;
    joint_problem p = {
        fit, &fit->d, classes, classes * fit->d.size, .report = report, .weights = weights};
    p.passes.memory = &p.memory;
    if (RESERVE(&p.memory, p.gradient, p.size) &&
        RESERVE_ZEROS(&p.memory, p.anchors, rows * classes) &&
        RESERVE(&p.memory, p.only_free, rows) &&
        RESERVE(&p.memory, p.free_bits, rows * divide_up(classes, 8))) {
        if (fit->squares || !fit->svm->warm)
            memset(weights, 0, (size_t)p.size * sizeof *weights);
        if (!fit->squares || !descend(&p))
            svmc_joint_newton(&p);
    }
    pool_survives(fit->d.threads, &p.memory);
    svmc_scope_release(&p.memory);
}
