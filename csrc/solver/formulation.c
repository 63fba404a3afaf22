/* Each formulation is a short set-up and read-out around the one solver. */
#include "solver/solver.h"

#include <float.h>
#include <stdlib.h>

#include "kernel/locality.h"

/* Of the tolerance: a term of a gradient that is smaller may be left to the refinement. */
static const double SKIPPED_SHARE = 1e-4;

/* What the read-out needs to know of the set-up. */
typedef struct setup {
    svmc_formulation kind;
    const svmc_problems *problems;
    const int32_t *duplicates;
    const int64_t *span;
    int64_t index, members;
    double C, target_shift;
    const double *targets;
    double *weights;
    const support_list *last;
} setup;

static bool is_regression(svmc_formulation kind)
{
    return kind == SVMC_EPSILON_SVR || kind == SVMC_NU_SVR;
}
static bool has_two_groups(svmc_formulation kind)
{
    return kind == SVMC_NU_SVC || kind == SVMC_NU_SVR;
}

static int32_t member_row(const setup *made, int64_t member)
{
    int64_t positives = made->span[1] - made->span[0];
    return made->problems
        ->members[member < positives ? made->span[0] + member : made->span[2] + member - positives];
}

static double row_bound(const setup *made, int32_t row)
{
    return MIN(made->C * made->problems->weights[row], 1e100);
}

/* `id_of_duplicate` needs no clearing: an entry counts only if the row that it names agrees. */
static void list_rows(solver *s, const setup *made)
{
    const int32_t *duplicates = made->duplicates;
    dual *d = &s->dual;
    d->count = 0;
    for (int64_t member = 0, side_start = 0; member < made->members; member++) {
        int side = member >= made->span[1] - made->span[0];
        if (member == made->span[1] - made->span[0])
            side_start = d->count;
        int32_t row = member_row(made, member),
                id = duplicates ? s->id_of_duplicate[duplicates[row]] : -1;
        if (!duplicates || id < side_start || id >= d->count ||
            duplicates[d->data_row[id]] != duplicates[row]) {
            id = (int32_t)d->count++;
            if (duplicates)
                s->id_of_duplicate[duplicates[row]] = id;
            d->data_row[id] = row;
            d->sides[id] = is_regression(made->kind) ? BOTH_SIDES : (uint8_t)(1 << side);
            d->linear[id] = is_regression(made->kind)  ? made->targets[row]
                            : made->kind == SVMC_C_SVC ? 1 - 2 * side
                                                       : 0;
            d->bound[id] = d->value[POSITIVE][id] = d->value[NEGATIVE][id] = 0;
        }
        d->bound[id] += row_bound(made, row);
        s->id_of_member[member] = id;
    }
}

static void permute(void *items, size_t size, const int32_t *order, int64_t count, void *room)
{
    memcpy(room, items, (size_t)count * size);
    for (int64_t at = 0; at < count; at++)
        memcpy((char *)items + (size_t)at * size, (char *)room + (size_t)order[at] * size, size);
}

/* Renumbers the rows so that neighbours are together, if that lets the sweeps skip enough. */
static bool order_rows(solver *s, const setup *made)
{
    dual *d = &s->dual;
    int32_t *order = NULL;
    bool local = !s->strategy->row_by_row && !d->data->remote &&
                 svmc_order_by_locality(d->data, &s->memory, d->data_row, d->count, &order);
    if (local) {
        permute(d->data_row, sizeof *d->data_row, order, d->count, s->some_values);
        permute(d->sides, sizeof *d->sides, order, d->count, s->some_values);
        permute(d->bound, sizeof *d->bound, order, d->count, s->some_values);
        permute(d->linear, sizeof *d->linear, order, d->count, s->some_values);
        for (int32_t id = 0; id < d->count; id++)
            s->some_ids[order[id]] = id;
        for (int64_t member = 0; member < made->members; member++)
            s->id_of_member[member] = s->some_ids[s->id_of_member[member]];
    }
    svmc_scope_free(&s->memory, order);
    return local;
}

static int compare_doubles(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* The median of an evenly spaced sample. */
static double rough_median(const double *values, int64_t count)
{
    double sample[31] = {0};
    int64_t size = MIN(count, 31);
    for (int64_t at = 0; at < size; at++)
        sample[at] = values[(2 * at + 1) * count / (2 * size)];
    qsort(sample, (size_t)size, sizeof *sample, compare_doubles);
    return sample[MAX(size - 1, 0) / 2];
}

/* The mean of sizes, in which none counts for over 100 times the median of those above zero, so
 * that an outlier cannot set it. Overwrites them. */
static double robust_mean(double *sizes, int64_t count)
{
    int64_t positive = 0;
    for (int64_t at = 0; at < count; at++)
        if (sizes[at] > 0)
            sizes[positive++] = sizes[at];
    double most = 100 * rough_median(sizes, positive), sum = 0;
    for (int64_t at = 0; at < positive; at++)
        sum += MIN(sizes[at], most);
    return sum / (double)count;
}

/* Centres the targets on their median, and returns how much they vary. */
static double centre_targets(solver *s, setup *made)
{
    dual *d = &s->dual;
    double *squares = s->some_values;
    made->target_shift = rough_median(d->linear, d->count);
    for (int64_t id = 0; id < d->count; id++)
        d->linear[id] -= made->target_shift;
    for (int64_t member = 0; member < made->members; member++)
        squares[member] = pow(d->linear[s->id_of_member[member]], 2);
    return sqrt(robust_mean(squares, made->members));
}

/* Roughly how much the kernel varies between rows. */
static double kernel_spread(const solver *s)
{
    const dual *d = &s->dual;
    for (int64_t id = 0; id < d->count; id++)
        s->some_values[id] = svmc_row_spread(d->data, d->data_row[id]);
    return robust_mean(s->some_values, d->count);
}

/* Past this size a coefficient's rounding alone would exceed the tolerance. */
static void set_ceilings(solver *s)
{
    dual *d = &s->dual;
    double typical = s->wanted.typical_magnitude;
    for (int64_t id = 0; id < d->count; id++)
        d->bound[id] = fmin(1e100, s->wanted.tolerance / (DBL_EPSILON * typical *
                                                          fmax(typical, magnitude_of(d, id))));
}

/* From the caller's start, or from where the time ran out before. False if there is neither. */
static bool read_start(solver *s, const setup *made)
{
    const svmc_problems *p = made->problems;
    const support_list *last = made->last;
    for (int64_t member = 0, at = 0; (last->count || p->starts) && member < made->members;
         member++) {
        int32_t row = member_row(made, member), id = s->id_of_member[member];
        double b = 0;
        if (at < last->count && last->rows[at] == row)
            b = last->coefficients[at++];
        else if (!last->count && p->start_columns[row] >= 0)
            b = matrix_cell(p->starts,
                            p->start_lines[2 * made->index + (s->dual.sides[id] == 1 << NEGATIVE)],
                            p->start_columns[row]);
        if (isfinite(b) && has_side(&s->dual, id, b < 0))
            s->dual.value[b < 0][id] += b;
    }
    return last->count || p->starts;
}

static void build_dual(solver *s, setup *made)
{
    dual *d = &s->dual;
    const svmc_settings *settings = s->settings;
    made->C = made->kind == SVMC_NU_SVC || made->kind == SVMC_ONE_CLASS ? 1 : settings->C;
    s->wanted = (criteria){.hard_margin = isinf(made->C), .may_keep_weights = made->weights};
    list_rows(s, made);
    d->epsilon = made->kind == SVMC_EPSILON_SVR ? settings->epsilon : 0;
    d->sums[POSITIVE] = d->sums[NEGATIVE] = 0;

    double share = 0, scale = 1;
    for (int64_t id = 0; id < d->count; id++) {
        share += d->bound[id];
        s->wanted.typical_magnitude += magnitude_of(d, id);
    }
    s->wanted.typical_magnitude /= (double)d->count;
    share *= settings->nu;
    if (has_two_groups(made->kind))
        d->sums[POSITIVE] = share / 2, d->sums[NEGATIVE] = -share / 2;
    if (is_regression(made->kind))
        scale = centre_targets(s, made);
    if (made->kind == SVMC_ONE_CLASS) {
        d->sums[POSITIVE] = share;
        scale = share * fmin(1, kernel_spread(s));
        s->wanted.least_margin =
            1e-5 * fmin(1, scale) * fmin(1, share / settings->nu / (double)made->members);
    }
    if (made->kind == SVMC_NU_SVC) {
        double weight = share / settings->nu / (double)made->members;
        s->wanted.least_margin =
            fmax(1e-8 * fmin(share, weight) * fmin(1, kernel_spread(s)), DBL_MIN);
    }
    s->wanted.tolerance = settings->tolerance * (scale > 0 ? fmin(1, scale) : 1);
    d->negligible =
        order_rows(s, made)
            ? SKIPPED_SHARE * fmin(s->wanted.tolerance,
                                   s->wanted.least_margin > 0 ? 1e3 * s->wanted.least_margin : 1)
            : 0;
    if (s->wanted.hard_margin)
        set_ceilings(s);
    s->wanted.warm = read_start(s, made);
    if (s->wanted.warm)
        svmc_take_start(s);
    svmc_make_feasible(d);
}

/* Returns the factor on the coefficients. */
static double read_out(solver *s, const setup *made, svmc_report *report)
{
    dual *d = &s->dual;
    double first = s->kkt.bias[0], last = s->kkt.bias[d->groups - 1];
    bool rescales = made->kind == SVMC_NU_SVC && report->status != SVMC_MARGIN_COLLAPSED &&
                    margin(s) > s->wanted.least_margin;
    double factor = rescales ? 1 / margin(s) : 1;
    report->intercept = (first / 2 + last / 2) * factor + made->target_shift;
    if (made->kind == SVMC_ONE_CLASS && report->status == SVMC_CONVERGED)
        report->intercept = svmc_outlier_bias(s);

    const layout *f = layout_of(s);
    double *weights = NULL;
    if (is_linear(f) && (f->centred_count || d->base_weights) &&
        RESERVE(&s->memory, weights, f->features)) {
        svmc_dual_weights(d, s->threads, factor, weights);
        report->intercept -=
            LOOPS_FOR(vector, s->threads->runtime.isa)->dot(weights, f->centre, f->features);
        if (d->base_weights)
            memcpy(made->weights, weights, (size_t)f->features * sizeof *weights);
        svmc_scope_free(&s->memory, weights);
    }
    report->has_weights = d->base_weights != NULL;
    report->objective = s->state.objective;
    report->violation = s->kkt.violation;
    report->steps = s->state.steps;
    report->cache_hits = s->kernel_status->hits;
    report->cache_misses = s->kernel_status->misses;
    report->kernel_evaluations = s->kernel_status->evaluations;
    return factor;
}

/* Lists the support rows. A merged coefficient is split over its duplicate rows, filling each to
 * its bound, so that at most one is free. Empties the solver's values. */
static void list_support(solver *s, const setup *made, double factor, scope *kept,
                         support_list *support)
{
    dual *d = &s->dual;
    double *shares = s->some_values;
    int32_t *at_bound = s->some_ids;
    support->count = 0;
    for (int64_t id = 0; id < d->count; id++)
        at_bound[id] = fabs(coefficient(d, id)) == d->bound[id];
    for (int64_t member = 0; member < made->members; member++) {
        int32_t id = s->id_of_member[member];
        if ((shares[member] = coefficient(d, id)) == 0)
            continue;
        double left = coefficient(d, id), bound = row_bound(made, member_row(made, member));
        bool fills = at_bound[id] || fabs(left) >= bound * (1 - 1e-14);
        shares[member] = fills ? copysign(bound, left) : left;
        left -= shares[member];
        d->value[POSITIVE][id] = at_bound[id]                    ? shares[member]
                                 : left / shares[member] > 1e-12 ? left
                                                                 : 0;
        d->value[NEGATIVE][id] = 0;
        support->count++;
    }
    support->rows = NULL, support->coefficients = NULL; /* another thread may own the last ones */
    if (!RESERVE(kept, support->rows, support->count) ||
        !RESERVE(kept, support->coefficients, support->count)) {
        svmc_pool_fail(s->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t member = 0, at = 0; member < made->members; member++)
        if (shares[member] != 0) {
            support->rows[at] = member_row(made, member);
            support->coefficients[at++] = shares[member] * factor;
        }
}

void svmc_begin_problem(solver *s, const svmc_problems *problems, const int32_t *duplicates,
                        int64_t index, const support_list *last)
{
    dual *d = &s->dual;
    const int64_t *span = problems->spans + 4 * index;
    setup made = {s->settings->formulation,
                  problems,
                  duplicates,
                  span,
                  index,
                  span[1] - span[0] + span[3] - span[2],
                  .last = last};
    if (problems->targets)
        made.targets = problems->targets + index * problems->matrix.rows;
    if (problems->primal_weights)
        made.weights = problems->primal_weights + index * problems->matrix.columns;
    scope *m = &s->memory;
    int64_t n = made.members;
    svmc_scope_expect(m, (double)n * 7 * sizeof(double));
    if (duplicates && !s->id_of_duplicate)
        (void)RESERVE_ZEROS(m, s->id_of_duplicate, problems->matrix.rows);
    (void)(RESERVE(m, s->setup, 1) && RESERVE(m, s->id_of_member, n) &&
           RESERVE(m, s->some_ids, n) && RESERVE(m, s->some_values, n) &&
           RESERVE(m, d->data_row, n) && RESERVE(m, d->sides, n) && RESERVE(m, d->bound, n) &&
           RESERVE(m, d->linear, n) && RESERVE(m, d->value[0], n) && RESERVE(m, d->value[1], n));
    d->groups = has_two_groups(made.kind) ? 2 : 1;
    s->strategy =
        s->settings->working_set_size == 2 ? &svmc_textbook_strategy : &svmc_block_strategy;
    if (!solver_healthy(s))
        return;
    *s->setup = made;
    build_dual(s, s->setup);
    svmc_solver_begin(s);
}

void svmc_end_problem(solver *s, scope *kept, support_list *support, svmc_report *report)
{
    *report = (svmc_report){.status = svmc_solver_finish(s)};
    /* Blocks spend several cheap steps where textbook SMO takes one. So a problem that a low cap on
     * steps cuts short is solved again in that way, which gets further. */
    if (solver_healthy(s) && report->status == SVMC_MAX_ITER && !s->settings->working_set_size &&
        s->state.steps <= 2 * s->setup->members && !s->setup->problems->starts &&
        !isfinite(s->deadline) && !s->dual.data->remote) {
        s->strategy = &svmc_textbook_strategy;
        build_dual(s, s->setup);
        svmc_solver_begin(s);
        while (svmc_solver_iterate(s))
            continue;
        report->status = svmc_solver_finish(s);
    }
    if (!solver_healthy(s) || report->status == SVMC_OVERFLOW)
        return;
    list_support(s, s->setup, read_out(s, s->setup, report), kept, support);
    solver_healthy(s);
    report->support_count = support->count;
}
