/* The problem's duality gap, and coordinate descent on one row's duals at a time (Keerthi,
 * Sundararajan, Chang, Hsieh and Lin, 2008). Where that crawls, Newton's method finishes. */
#include "linear/svm/crammer_singer.h"

enum { MOST_BALANCING_SWEEPS = 1000 };

/* Returns the largest, or NaN if the row holds one. */
static double find_margins(const joint_problem *p, int64_t row, double *margins)
{
    if (p->shifts) {
        double largest = 0;
        for (int64_t k = 0; k < p->classes; k++) {
            margins[k] += p->shifts[row * p->classes + k];
            largest = MAX(largest, margins[k]);
        }
        return largest;
    }
    int64_t own = p->fit->svm->classes[row];
    loops_of(p->d)->class_dots(p->d, row, p->weights, p->classes, margins);
    double offset = 1 - margins[own], largest = 0;
    margins[own] = -offset;
    for (int64_t k = 0; k < p->classes; k++) {
        margins[k] += offset;
        largest = MAX(largest, margins[k]);
    }
    return largest + 0 * offset;
}

static void evaluate_block(void *job, int64_t first, int count, totals *sums, double *gradient)
{
    const joint_problem *p = job;
    int64_t classes = p->classes;
    double *factors = gradient + p->size;
    for (int64_t row = first; row < first + count; row++) {
        double *margins = p->margins + row * classes, *duals = p->duals + row * classes;
        double cost = row_cost(p->fit, row), largest = find_margins(p, row, margins);
        int64_t own = p->fit->svm->classes[row];
        if (p->slope > 0) {
            for (int64_t k = 0; k < classes; k++)
                duals[k] = p->anchors[row * classes + k] + p->slope * (margins[k] - largest);
            loops_of(p->d)->project(duals, classes, own);
            for (int64_t k = 0; k < classes; k++)
                factors[k] = duals[k] - p->anchors[row * classes + k];
            sums->proximal += cost * p->d->vector->dot(factors, factors, classes) / p->slope;
        }
        sums->loss += cost * largest;
        sums->slack += cost * (largest - p->d->vector->dot(duals, margins, classes));
        if (duals[own] == 0)
            continue;
        for (int64_t k = 0; k < classes; k++)
            factors[k] = cost * duals[k];
        loops_of(p->d)->class_add(p->d, row, factors, classes, gradient);
    }
}

void svmc_joint_evaluate(joint_problem *p)
{
    int64_t penalised = penalised_weights(p), size = p->size + p->classes;
    memcpy(p->gradient, p->weights, (size_t)penalised * sizeof(double));
    memset(p->gradient + penalised, 0, (size_t)(size - penalised) * sizeof(double));
    p->sums = svmc_sum_over_rows(p->d, &p->passes,
                                 (row_pass){evaluate_block, p, p->d->X.rows,
                                            (double)p->classes * (p->d->length / 2 + 10),
                                            p->gradient, size});
}

/* Finds factors for each class's rows under which as much flows into a class as out of it. */
static bool balance(const joint_problem *p, const double *flows, double *factors)
{
    int64_t classes = p->classes;
    for (int64_t k = 0; k < classes; k++)
        factors[k] = 1;
    for (int sweep = 0; sweep < MOST_BALANCING_SWEEPS && !svmc_pool_poll(p->d->threads); sweep++) {
        bool is_balanced = true;
        for (int64_t k = 0; k < classes; k++) {
            double in = 0, out = -flows[k * classes + k];
            for (int64_t from = 0; from < classes; from++)
                in += from == k ? 0 : factors[from] * flows[from * classes + k];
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

/* Free intercepts need each class's cost * duals to sum to zero, so rows' duals are scaled down
 * until they do. Returns the gap there. */
static double balanced_gap(joint_problem *p, double objective)
{
    const svmc_svm *svm = p->fit->svm;
    const vector_loops *vector = p->d->vector;
    int64_t classes = p->classes;
    double *flows = NULL, slack = p->sums.slack, gap = objective;
    if (!RESERVE_ZEROS(&p->memory, flows, classes * (classes + 2) + p->size))
        return gap;
    double *factors = flows + classes * classes, *removed = factors + classes,
           *gradient = removed + classes;
    for (int64_t row = 0; row < p->d->X.rows; row++)
        vector->add_scaled(flows + svm->classes[row] * classes, row_cost(p->fit, row),
                           p->duals + row * classes, classes);
    svmc_end_sum(p->d, flows, classes * classes);
    if (balance(p, flows, factors)) {
        memcpy(gradient, p->gradient, (size_t)p->size * sizeof(double));
        svmc_begin_sum(p->d, gradient, p->size);
        svmc_begin_sum(p->d, &slack, 1);
        for (int64_t row = 0; row < p->d->X.rows; row++) {
            if (row % MOST_BLOCK == 0 && svmc_pool_poll(p->d->threads))
                break;
            for (int64_t k = 0; k < classes; k++)
                removed[k] = (factors[svm->classes[row]] - 1) * row_cost(p->fit, row) *
                             p->duals[row * classes + k];
            slack -= vector->dot(removed, p->margins + row * classes, classes);
            loops_of(p->d)->class_add(p->d, row, removed, classes, gradient);
        }
        svmc_end_sum(p->d, gradient, p->size);
        svmc_end_sum(p->d, &slack, 1);
        gap = slack + vector->dot(gradient, gradient, penalised_weights(p)) / 2;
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
    report->gap = p->fit->svm->free_intercept
                      ? balanced_gap(p, report->objective)
                      : vector->dot(p->gradient, p->gradient, size) / 2 + p->sums.slack;
    p->lower_bound = raised_bound(p->lower_bound, report->objective, report->gap);
}

bool svmc_joint_ends(joint_problem *p)
{
    svmc_svm_report *report = p->report;
    svmc_joint_measure(p);
    return !pool_survives(p->d->threads, &p->memory) || svmc_judge(p->fit, report, p->lower_bound);
}

typedef struct {
    design slowed; /* its constant is multiplied by the intercept's rate */
    int32_t *rows;
    double *next; /* one row's duals */
    int64_t kept;
    double threshold, slack, gain, violations;
} joint_pass;

/* How far the best class is ahead of the second. */
static double lead_of(const double *margins, int64_t classes, double largest)
{
    double second = -INFINITY;
    int64_t ties = 0;
    for (int64_t k = 0; k < classes; k++) {
        ties += margins[k] == largest;
        second = margins[k] < largest ? MAX(second, margins[k]) : second;
    }
    return ties > 1 ? 0 : largest - second;
}

static void visit(joint_problem *p, int32_t row, joint_pass *pass)
{
    int64_t classes = p->classes;
    double *margins = p->margins, *duals = p->duals + row * classes, *next = pass->next;
    double cost = row_cost(p->fit, row), coupling = MAX(cost * p->fit->squares[row], 1e-200);
    double largest = find_margins(p, row, margins);
    double slack = largest - p->d->vector->dot(duals, margins, classes),
           rate = RELAXATION / coupling;
    if (slack > 0) {
        for (int64_t k = 0; k < classes; k++)
            next[k] = duals[k] + rate * (margins[k] - largest);
        loops_of(p->d)->project(next, classes, p->fit->svm->classes[row]);
        double squares = 0;
        for (int64_t k = 0; k < classes; k++) {
            double change = next[k] - duals[k];
            pass->gain += cost * change * margins[k];
            squares += change * change;
            duals[k] = next[k];
            next[k] = -cost * change;
        }
        loops_of(p->d)->class_add(&pass->slowed, row, next, classes, p->weights);
        pass->slack += cost * slack;
        pass->gain -= cost * coupling * squares / 2;
        pass->violations += coupling * coupling * squares;
    } else if (lead_of(margins, classes, largest) > pass->threshold) {
        return;
    }
    pass->rows[pass->kept++] = row;
}

static int64_t list_rows(const joint_problem *p, int32_t *rows)
{
    int64_t count = 0;
    for (int32_t row = 0; row < p->d->X.rows; row++)
        if (row_cost(p->fit, row) > 0)
            rows[count++] = row;
    return count;
}

/* False if it gave up. It follows coordinate_descent.c. */
static bool descend(joint_problem *p)
{
    joint_pass pass = {*p->d, .threshold = INFINITY};
    pass.slowed.constant *= p->fit->intercept_rate;
    double *centers = NULL, *intercepts = p->weights + p->size - p->classes, dual_objective = 0;
    if (!(RESERVE(&p->memory, pass.rows, p->d->X.rows) &&
          RESERVE(&p->memory, pass.next, p->classes) &&
          RESERVE_ZEROS(&p->memory, centers, p->classes)))
        return true;
    int64_t count = list_rows(p, pass.rows);
    descent_plan plan = svmc_plan_descent(p->fit, count);
    for (;;) {
        descent_turn turn = EVALUATE;
        if (!svmc_must_stop(p->fit, p->report)) {
            pass = (joint_pass){pass.slowed, pass.rows, pass.next, .threshold = pass.threshold};
            svmc_shuffle(pass.rows, count, &plan.random);
            for (int64_t at = 0; at < count && (at % 64 || !svmc_pool_poll(p->d->threads)); at++)
                visit(p, pass.rows[at], &pass);
            for (int64_t k = 0; k < p->classes; k++)
                pass.gain -= recenter(p->fit, intercepts + k, centers + k);
            dual_objective += pass.gain;
            turn = svmc_after_pass(&plan, p->report, count, pass.slack, dual_objective);
            pass.threshold = SHRINK_FACTOR * sqrt(pass.violations / (double)MAX(pass.kept, 1));
            count = pass.kept;
        }
        if (turn == GO_ON)
            continue;
        svmc_joint_evaluate(p);
        if (svmc_joint_ends(p))
            return true;
        if (turn == GIVE_UP)
            return false;
        svmc_after_evaluation(&plan, p->report);
        count = list_rows(p, pass.rows);
    }
}

void svmc_crammer_singer(fit_state *fit, double *weights, svmc_svm_report *report)
{
    int64_t classes = fit->svm->count, cells = fit->d.X.rows * classes;
    joint_problem p = {
        fit, &fit->d, classes, classes * fit->d.size, .report = report, .weights = weights};
    p.passes.memory = &p.memory;
    if (RESERVE(&p.memory, p.gradient, p.size + classes) && RESERVE(&p.memory, p.margins, cells) &&
        RESERVE_ZEROS(&p.memory, p.anchors, cells)) {
        p.duals = p.anchors;
        if (fit->squares || !fit->svm->warm)
            memset(weights, 0, (size_t)p.size * sizeof *weights);
        if (!fit->squares || !descend(&p))
            svmc_joint_newton(&p);
    }
    pool_survives(fit->d.threads, &p.memory);
    svmc_scope_release(&p.memory);
}
