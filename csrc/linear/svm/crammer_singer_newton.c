/* The method of multipliers for Crammer and Singer's problem, as in newton.c.
 *
 * A row whose duals are free in s > 1 classes adds slope * cost * (I - 1 / s) (x) x x' to the
 * Hessian, on those classes. Conjugate gradients solve the system. They are preconditioned by all
 * of it, by each class's own block or by its diagonal, whichever is the most that fits in memory.
 */
#include "linear/svm/crammer_singer.h"
#include "linear/svm/search.h"

enum { MOST_PRODUCTS = 1000 };
static const double FIRST_SLOPE = 3; /* at a gentler one, most rows are curved in many classes */

typedef struct {
    joint_problem *p;
    double *rates; /* of the margins along the direction */
    double *direction, *work, *gathered;
    double step, first_slope;
    /* The curved rows, and the classes in which each is free. */
    int32_t *curved, *free;
    int64_t *starts, curved_count;
    /* The preconditioner: `groups` systems, each for `together` classes; or none, and a diagonal.
     */
    cholesky *systems;
    int64_t groups, together;
    double *diagonal;
    int32_t *columns; /* one row's non-zeros */
    double *values, *dense;
    const double *vector; /* of the product in hand */
} joint_newton;

static void list_curved_rows(joint_newton *n)
{
    joint_problem *p = n->p;
    const svmc_svm *svm = p->fit->svm;
    int64_t listed = n->curved_count = 0;
    for (int32_t row = 0; row < p->d->X.rows; row++) {
        int64_t start = listed;
        for (int32_t k = 0; k < p->classes; k++) {
            n->free[listed] = k;
            listed += p->duals[row * p->classes + k] > lowest_dual(k, svm->classes[row]);
        }
        if (listed - start < 2 || row_cost(p->fit, row) == 0) {
            listed = start;
            continue;
        }
        n->curved[n->curved_count] = row;
        n->starts[n->curved_count++] = start;
    }
    n->starts[n->curved_count] = listed;
}

static double own_curvature(const joint_problem *p, int64_t column)
{
    return column < p->d->size - 1 || !p->fit->svm->free_intercept
               ? 1
               : 1e-6 / (1 + p->fit->mean_square);
}

/* Adds `factor` x x' to the block of classes a and b <= a. Of a block on the diagonal only the
 * lower triangle is needed. */
static void add_to_block(const joint_newton *n, int64_t a, int64_t b, double factor,
                         int64_t entries)
{
    const design *d = n->p->d;
    const cholesky *c = &n->systems[a / n->together];
    double *block = c->matrix + (a % n->together * c->stride + b % n->together) * d->size;
    for (int64_t i = 0; i < entries; i++) {
        double *line = block + n->columns[i] * c->stride, scaled = factor * n->values[i];
        if (3 * entries < d->size)
            for (int64_t j = 0; j < entries; j++)
                line[n->columns[j]] += scaled * n->values[j];
        else
            d->vector->add_scaled(line, scaled, n->dense, a == b ? n->columns[i] + 1 : d->size);
    }
}

static void add_curved_row(const joint_newton *n, int64_t at)
{
    const joint_problem *p = n->p;
    const int32_t *free = n->free + n->starts[at];
    int64_t count = n->starts[at + 1] - n->starts[at];
    int64_t entries = loops_of(p->d)->entries(p->d, n->curved[at], NULL, n->columns, n->values);
    double whole = p->slope * row_cost(p->fit, n->curved[at]), share = whole / (double)count;
    for (int64_t entry = 0; n->groups && entry < entries; entry++)
        n->dense[n->columns[entry]] = n->values[entry];
    for (int64_t i = 0; i < count; i++) {
        for (int64_t entry = 0; !n->groups && entry < entries; entry++)
            n->diagonal[n->columns[entry] * p->classes + free[i]] +=
                (whole - share) * n->values[entry] * n->values[entry];
        for (int64_t j = n->groups == 1 ? 0 : i; n->groups && j <= i; j++)
            add_to_block(n, free[i], free[j], i == j ? whole - share : -share, entries);
    }
    for (int64_t entry = 0; n->groups && entry < entries; entry++)
        n->dense[n->columns[entry]] = 0;
}

static void factor_group(void *job, int64_t group, int worker)
{
    const joint_newton *n = job;
    cholesky *c = &n->systems[group];
    for (int64_t i = 0; i < c->size; i++) {
        double *pivot = c->matrix + i * c->stride + i;
        *pivot += c->floors[i] = own_curvature(n->p, i % n->p->d->size) + 1e-13 * *pivot;
    }
    svmc_cholesky_factor(c);
}

static void form_preconditioner(joint_newton *n)
{
    joint_problem *p = n->p;
    for (int64_t group = 0; group < n->groups; group++)
        memset(n->systems[group].matrix, 0,
               (size_t)(n->systems->size * n->systems->stride) * sizeof(double));
    for (int64_t at = 0; !n->groups && at < p->size; at++)
        n->diagonal[at] = 1;
    svmc_begin_sum(p->d, n->diagonal, n->groups ? 0 : p->size);
    for (int64_t at = 0; at < n->curved_count && (at % 8 || !svmc_pool_poll(p->d->threads)); at++)
        add_curved_row(n, at);
    for (const cholesky *c = n->systems; c < n->systems + n->groups; c++)
        svmc_end_sum(p->d, c->matrix, c->size * c->stride);
    if (!n->groups)
        svmc_end_sum(p->d, n->diagonal, p->size);
    svmc_pool_run(p->d->threads, factor_group, n, n->groups,
                  (double)n->groups * factor_cycles((double)p->d->size));
}

static void precondition(void *context, const double *vector, double *out)
{
    const joint_newton *n = context;
    int64_t classes = n->p->classes, columns = n->p->d->size;
    if (n->groups) {
        for (int64_t column = 0; column < columns; column++)
            for (int64_t k = 0; k < classes; k++)
                n->gathered[k * columns + column] = vector[column * classes + k];
        for (int64_t group = 0; group < n->groups; group++)
            svmc_cholesky_substitute(&n->systems[group], n->gathered + group * columns,
                                     n->gathered + group * columns);
    }
    /* A vector added to every class changes no margin, so none is ever added. */
    for (int64_t column = 0; column < columns; column++) {
        double *line = out + column * classes, mean = 0;
        for (int64_t k = 0; k < classes; k++)
            mean += line[k] =
                n->groups ? n->gathered[k * columns + column]
                          : vector[column * classes + k] / n->diagonal[column * classes + k];
        for (int64_t k = 0; k < classes; k++)
            line[k] -= mean / (double)classes;
    }
}

static void product_block(void *job, int64_t first, int count, totals *sums, double *out)
{
    const joint_newton *n = job;
    const joint_problem *p = n->p;
    for (int64_t at = first; at < first + count; at++) {
        int64_t row = n->curved[at], start = n->starts[at], end = n->starts[at + 1];
        double *scores = n->rates + row * p->classes, *factors = out + p->size, mean = 0;
        loops_of(p->d)->class_dots(p->d, row, n->vector, p->classes, scores);
        for (int64_t i = start; i < end; i++)
            mean += scores[n->free[i]] / (double)(end - start);
        memset(factors, 0, (size_t)p->classes * sizeof *factors);
        for (int64_t i = start; i < end; i++)
            factors[n->free[i]] = p->slope * row_cost(p->fit, row) * (scores[n->free[i]] - mean);
        loops_of(p->d)->class_add(p->d, row, factors, p->classes, out);
    }
}

static double class_row_cycles(const joint_problem *p)
{
    return (double)p->classes * (p->d->length / 3 + 3);
}

static void multiply(void *context, const double *vector, double *out)
{
    joint_newton *n = context;
    joint_problem *p = n->p;
    int64_t penalised = penalised_weights(p), size = p->size + p->classes;
    memcpy(p->gradient, vector, (size_t)penalised * sizeof *out);
    memset(p->gradient + penalised, 0, (size_t)(size - penalised) * sizeof *out);
    /* A class with no curved row would leave its free intercept without curvature. */
    for (int64_t at = penalised; at < p->size; at++)
        p->gradient[at] = own_curvature(p, p->d->size - 1) * vector[at];
    n->vector = vector;
    svmc_sum_over_rows(
        p->d, &p->passes,
        (row_pass){product_block, n, n->curved_count, 2 * class_row_cycles(p), p->gradient, size});
    memcpy(out, p->gradient, (size_t)p->size * sizeof *out);
}

/* Sets the rates. */
static void rate_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const joint_newton *n = job;
    const joint_problem *p = n->p;
    for (int64_t row = first; row < first + count; row++) {
        double *rates = n->rates + row * p->classes;
        loops_of(p->d)->class_dots(p->d, row, n->direction, p->classes, rates);
        double own = rates[p->fit->svm->classes[row]];
        for (int64_t k = 0; k < p->classes; k++)
            rates[k] -= own;
    }
}

static void probe_block(void *job, int64_t first, int count, totals *sums, double *duals)
{
    const joint_newton *n = job;
    const joint_problem *p = n->p;
    int64_t classes = p->classes;
    for (int64_t row = first; row < first + count; row++) {
        const double *restrict rates = n->rates + row * classes, *restrict margins =
                                                                     p->margins + row * classes;
        const double *restrict anchors = p->anchors + row * classes, *restrict before =
                                                                         p->duals + row * classes;
        int64_t own = p->fit->svm->classes[row];
        double cost = row_cost(p->fit, row), slope = p->slope, step = n->step, rise = 0, sum = 0,
               squares = 0;
        for (int64_t k = 0; k < classes; k++)
            duals[k] = anchors[k] + slope * (margins[k] + step * rates[k]);
        int64_t free = loops_of(p->d)->project(duals, classes, own);
        if (duals[own] == 0 && before[own] == 0)
            continue;
        for (int64_t k = 0; k < classes; k++) {
            double rate = duals[k] > 0 ? rates[k] : 0; /* the own class's rate is 0 */
            rise += (duals[k] - before[k]) * rates[k];
            sum += rate;
            squares += rate * rate;
        }
        sums->slope += cost * rise;
        sums->curvature += cost * slope * (squares - sum * sum / (double)MAX(free, 1));
    }
}

static totals probe(void *context, double step)
{
    joint_newton *n = context;
    joint_problem *p = n->p;
    double length = p->d->vector->dot(n->direction, n->direction, penalised_weights(p));
    n->step = step;
    totals here = svmc_sum_over_rows(
        p->d, &p->passes,
        (row_pass){probe_block, n, p->d->X.rows, 10 * (double)p->classes, n->work, p->classes});
    here.slope += n->first_slope + step * length;
    here.curvature += length;
    return here;
}

/* Returns the Newton decrement, and the length of the step in `step`. */
static double take_step(joint_newton *n)
{
    joint_problem *p = n->p;
    const design *d = p->d;
    n->step = 0;
    if (pool_failed(d->threads))
        return 0;
    double *gradient = memcpy(n->work + 3 * p->size, p->gradient, (size_t)p->size * sizeof(double));
    list_curved_rows(n);
    form_preconditioner(n);
    svmc_conjugate_gradients(&(linear_system){d, p->size, n, multiply, precondition, 0.05,
                                              MOST_PRODUCTS, p->fit->deadline, n->work},
                             gradient, n->direction);
    n->first_slope = d->vector->dot(gradient, n->direction, p->size);
    if (!(n->first_slope < 0) || pool_failed(d->threads))
        return 0;
    svmc_run_pass(d->threads, NULL, (row_pass){rate_block, n, d->X.rows, class_row_cycles(p)});
    n->step = svmc_line_search(probe, n, n->first_slope);
    d->vector->add_scaled(p->weights, n->step, n->direction, p->size);
    return -n->first_slope;
}

/* As its namesake in newton.c. */
static void tighten_bound(joint_newton *n)
{
    joint_problem *p = n->p;
    for (int steps = 0; steps < 2 && take_step(n) > 0 && !pool_failed(p->d->threads); steps++) {
        for (int64_t at = 0; at < p->d->X.rows * p->classes; at++)
            n->rates[at] *= n->step;
        p->shifts = n->rates;
        svmc_joint_evaluate(p);
        p->shifts = NULL;
        svmc_joint_measure(p);
    }
    svmc_joint_evaluate(p);
}

static bool reserve(joint_newton *n)
{
    joint_problem *p = n->p;
    const design *d = p->d;
    scope *memory = &p->memory;
    int64_t rows = d->X.rows, cells = rows * p->classes;
    p->duals = NULL;
    if (p->size <= largest_order(p->fit, 8))
        n->groups = 1;
    else if (d->size <= largest_order(p->fit, 8 * (double)p->classes))
        n->groups = p->classes;
    n->together = n->groups == 1 ? p->classes : 1;
    bool has_room =
        RESERVE(memory, p->duals, cells) && RESERVE(memory, n->rates, cells) &&
        RESERVE(memory, n->free, cells + 1) && RESERVE(memory, n->curved, rows) &&
        RESERVE(memory, n->starts, rows + 1) && RESERVE(memory, n->direction, p->size) &&
        RESERVE(memory, n->work, 4 * p->size) && RESERVE(memory, n->gathered, p->size) &&
        RESERVE(memory, n->columns, d->longest) && RESERVE(memory, n->values, d->longest) &&
        RESERVE_ZEROS(memory, n->dense, d->size) && RESERVE(memory, n->systems, n->groups);
    n->diagonal = n->gathered;
    for (int64_t group = 0; has_room && group < n->groups; group++)
        has_room =
            svmc_cholesky_reserve(&n->systems[group], memory, d->threads, n->together * d->size);
    return has_room;
}

void svmc_joint_newton(joint_problem *p)
{
    const svmc_svm *svm = p->fit->svm;
    joint_newton n = {p};
    if (!reserve(&n))
        return;
    p->slope = FIRST_SLOPE;
    svmc_joint_evaluate(p);
    /* A start that is worse than none is dropped. */
    if (!(p->sums.loss <= p->fit->mean_cost * (double)p->d->all_rows)) {
        memset(p->weights, 0, (size_t)p->size * sizeof(double));
        svmc_joint_evaluate(p);
    }
    stall so_far = {0};
    stages plan = {.steepest = STEEPEST};
    while (!svmc_joint_ends(p)) {
        double decrement = take_step(&n), objective = p->report->objective;
        p->report->newton_steps++;
        svmc_joint_evaluate(p);
        stage_turn turn =
            svmc_after_step(&plan, p->slope, n.step, decrement, p->sums, objective, svm->tol);
        if ((!turn.new_anchors || p->slope >= STEEPEST) &&
            !(decrement * n.step > 1e-15 * objective)) {
            tighten_bound(&n);
            if (svmc_joint_ends(p))
                return;
            if (svmc_has_stalled(&so_far, p->report->gap)) {
                p->report->status = SVMC_SVM_PRECISION_LIMIT;
                return;
            }
        }
        if (turn.new_anchors)
            memcpy(p->anchors, p->duals, (size_t)(p->d->X.rows * p->classes) * sizeof(double));
        if (turn.new_anchors || turn.slope != p->slope) {
            p->slope = turn.slope;
            svmc_joint_evaluate(p);
        }
    }
}
