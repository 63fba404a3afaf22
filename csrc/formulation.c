#include "formulation.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What the read-out needs to know of the set-up. */
typedef struct {
    svmc_formulation kind;
    const svmc_problems *problems;
    const int64_t *span;
    int64_t members;
    double C, mean_target;
    double *weights;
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

/* `id_of_twin` needs no clearing: an entry counts only if the row that it names agrees. */
static void list_rows(solver *s, const setup *made, const int32_t *twins)
{
    s->count = 0;
    for (int64_t member = 0, side_start = 0; member < made->members; member++) {
        int side = member >= made->span[1] - made->span[0];
        if (member == made->span[1] - made->span[0])
            side_start = s->count;
        int32_t row = member_row(made, member), id = twins ? s->id_of_twin[twins[row]] : -1;
        if (!twins || id < side_start || id >= s->count || twins[s->data_row[id]] != twins[row]) {
            id = (int32_t)s->count++;
            if (twins)
                s->id_of_twin[twins[row]] = id;
            s->data_row[id] = row;
            s->sides[id] = is_regression(made->kind) ? 3 : (uint8_t)(1 << side);
            s->linear[id] = is_regression(made->kind)  ? made->problems->targets[row]
                            : made->kind == SVMC_C_SVC ? 1 - 2 * side
                                                       : 0;
            s->bound[id] = s->value[POSITIVE][id] = s->value[NEGATIVE][id] = 0;
        }
        s->bound[id] += row_bound(made, row);
        s->id_of_member[member] = id;
    }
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
    double *squares = s->scratch_values;
    made->mean_target = rough_median(s->linear, s->count);
    for (int64_t id = 0; id < s->count; id++)
        s->linear[id] -= made->mean_target;
    for (int64_t member = 0; member < made->members; member++)
        squares[member] = pow(s->linear[s->id_of_member[member]], 2);
    return sqrt(robust_mean(squares, made->members));
}

/* Roughly how much the kernel varies between rows. */
static double kernel_spread(const solver *s)
{
    const frame *f = s->points->frame;
    for (int64_t id = 0; id < s->count; id++) {
        double norm = s->points->norms[s->data_row[id]];
        if (f->kernel.kind == SVMC_RBF)
            s->scratch_values[id] = fmin(1, norm * (f->direct ? f->kernel.gamma : 1));
        else
            s->scratch_values[id] = fabs(frame_diagonal(f, norm) - frame_diagonal(f, 0));
    }
    return robust_mean(s->scratch_values, s->count);
}

/* Past this size a coefficient's rounding alone would exceed the tolerance. */
static void set_ceilings(solver *s)
{
    double typical = s->typical_magnitude;
    for (int64_t id = 0; id < s->count; id++)
        s->bound[id] = fmin(
            1e100, s->tolerance / (DBL_EPSILON * typical * fmax(typical, magnitude_of(s, id))));
}

/* The nu forms take a start at any scale. Its largest values, if several agree, were at their
 * bounds and go back there; if not, it is scaled to its sum. */
static void scale_start(solver *s)
{
    double top = 0, sum = 0;
    int64_t at_top = 0;
    for (int64_t id = 0; id < s->count; id++) {
        top = fmax(top, fabs(coefficient(s, id)) / s->bound[id]);
        sum += s->value[POSITIVE][id] - s->value[NEGATIVE][id];
    }
    for (int64_t id = 0; id < s->count; id++)
        at_top += fabs(coefficient(s, id)) > top * s->bound[id] * (1 - 1e-13);
    double factor = !(sum > 0)   ? 0
                    : at_top > 1 ? 1 / top
                                 : (s->sums[POSITIVE] - s->sums[NEGATIVE]) / sum;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < s->count; id++)
            s->value[side][id] *= factor;
}

/* A nu-SVR whose tube has no width spends the rest of its sums on both sides of its free rows,
 * which leaves b as it is. False, with nothing changed, if a start is not of that kind. */
static bool overlap_start(solver *s)
{
    double missing = s->sums[POSITIVE], room = 0;
    int64_t inside = 0;
    for (int64_t id = 0; id < s->count; id++) {
        double size = fabs(coefficient(s, id));
        missing -= size / 2;
        room += size > 0 ? fmax(s->bound[id] - size, 0) : 0;
        inside += size == 0;
    }
    if (!(missing > 0 && missing <= room) || inside > s->count / 20)
        return false;
    for (int64_t id = 0; id < s->count; id++) {
        double size = fabs(coefficient(s, id));
        double share = size > 0 ? fmax(s->bound[id] - size, 0) * missing / room : 0;
        s->value[POSITIVE][id] += share;
        s->value[NEGATIVE][id] -= share;
    }
    return true;
}

static void take_start(solver *s, const setup *made, int64_t index)
{
    for (int64_t member = 0; member < made->members; member++) {
        double b = matrix_cell(made->problems->starts, index, member_row(made, member));
        int32_t id = s->id_of_member[member];
        if (isfinite(b) && has_side(s, id, b < 0))
            s->value[b < 0][id] += b;
    }
    if (s->sums[POSITIVE] != 0 && !(made->kind == SVMC_NU_SVR && overlap_start(s)))
        scale_start(s);
    for (int side = 0; side < 2; side++) {
        for (int64_t id = 0; id < s->count; id++)
            if (fabs(s->value[side][id]) > s->bound[id] * (1 - 1e-13))
                s->value[side][id] = copysign(s->bound[id], s->value[side][id]);
    }
}

static setup pose(solver *s, setup made, const int32_t *twins, int64_t index)
{
    const svmc_settings *settings = s->settings;
    made.C = made.kind == SVMC_NU_SVC || made.kind == SVMC_ONE_CLASS ? 1 : settings->C;
    s->hard_margin = isinf(made.C);
    list_rows(s, &made, twins);
    s->epsilon = made.kind == SVMC_EPSILON_SVR ? settings->epsilon : 0;
    s->least_margin = s->sums[POSITIVE] = s->sums[NEGATIVE] = 0;

    double share = 0, scale = 1;
    s->typical_magnitude = 0;
    for (int64_t id = 0; id < s->count; id++) {
        share += s->bound[id];
        s->typical_magnitude += magnitude_of(s, id);
    }
    s->typical_magnitude /= (double)s->count;
    share *= settings->nu;
    if (has_two_groups(made.kind))
        s->sums[POSITIVE] = share / 2, s->sums[NEGATIVE] = -share / 2;
    if (is_regression(made.kind))
        scale = centre_targets(s, &made);
    if (made.kind == SVMC_ONE_CLASS) {
        s->sums[POSITIVE] = share;
        scale = share * fmin(1, kernel_spread(s));
        s->least_margin = 1e-5 * fmin(1, scale) * fmin(1, share / settings->nu / (double)made.members);
    }
    if (made.kind == SVMC_NU_SVC) {
        double weight = share / settings->nu / (double)made.members;
        s->least_margin = fmax(1e-8 * fmin(share, weight) * fmin(1, kernel_spread(s)), DBL_MIN);
    }
    s->tolerance = settings->tolerance * (scale > 0 ? fmin(1, scale) : 1);
    if (s->hard_margin)
        set_ceilings(s);
    if (made.problems->starts)
        take_start(s, &made, index);
    make_feasible(s);
    return made;
}

/* Returns the factor on the coefficients. */
static double read_out(solver *s, const setup *made, svmc_report *report)
{
    double first = s->ranks[0].level, last = s->ranks[s->groups - 1].level;
    double margin = (last - first) / 2;
    bool rescales = made->kind == SVMC_NU_SVC && report->status != SVMC_MARGIN_COLLAPSED &&
                    margin > s->least_margin;
    double factor = rescales ? 1 / margin : 1;
    report->intercept = (first / 2 + last / 2) * factor + made->mean_target;
    if (made->kind == SVMC_ONE_CLASS && report->status == SVMC_CONVERGED)
        report->intercept = outlier_level(s);

    const frame *f = s->points->frame;
    if (f->kernel.kind == SVMC_LINEAR && (f->centred_count || s->base_weights)) {
        const double *negated = negated_weights(s);
        if (negated)
            report->intercept += s->scan->dot(negated, f->centre, f->features) * factor;
        report->has_weights = negated && s->base_weights;
        for (int64_t k = 0; report->has_weights && k < f->features; k++)
            made->weights[k] = -negated[k] * factor;
    }
    report->objective = s->objective;
    report->violation = s->violation;
    report->steps = s->steps;
    report->cache_hits = s->kernel.hits;
    report->cache_misses = s->kernel.misses;
    report->kernel_evaluations = s->kernel.evaluations;
    return factor;
}

/* Twins fill up in turn, so that at most one of them is free. Empties the solver's values. */
static void share_out(solver *s, const setup *made, double factor, scope *kept,
                      support_list *support)
{
    double *shares = s->scratch_values;
    for (int64_t id = 0; id < s->count; id++)
        s->scratch_flags[id] = fabs(coefficient(s, id)) == s->bound[id];
    for (int64_t member = 0; member < made->members; member++) {
        int32_t id = s->id_of_member[member];
        if ((shares[member] = coefficient(s, id)) == 0)
            continue;
        double left = coefficient(s, id), bound = row_bound(made, member_row(made, member));
        bool fills = s->scratch_flags[id] || fabs(left) >= bound * (1 - 1e-14);
        shares[member] = fills ? copysign(bound, left) : left;
        left -= shares[member];
        s->value[POSITIVE][id] = s->scratch_flags[id]            ? shares[member]
                                 : left / shares[member] > 1e-12 ? left
                                                                 : 0;
        s->value[NEGATIVE][id] = 0;
        support->count++;
    }
    if (!RESERVE(kept, support->rows, support->count) ||
        !RESERVE(kept, support->coefficients, support->count)) {
        pool_fail(s->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t member = 0, at = 0; member < made->members; member++)
        if (shares[member] != 0) {
            support->rows[at] = member_row(made, member);
            support->coefficients[at++] = shares[member] * factor;
        }
}

void solve_problem(solver *s, const svmc_problems *problems, const int32_t *twins, int64_t index,
                   scope *kept, support_list *support, svmc_report *report)
{
    const int64_t *span = problems->spans + 4 * index;
    setup made = {.kind = s->settings->formulation,
                  .problems = problems,
                  .span = span,
                  .members = span[1] - span[0] + span[3] - span[2]};
    if (problems->primal_weights)
        made.weights = problems->primal_weights + index * problems->matrix.columns;
    s->may_keep_weights = made.weights;
    s->groups = has_two_groups(made.kind) ? 2 : 1;
    if (twins && !s->id_of_twin && RESERVE(&s->memory, s->id_of_twin, problems->matrix.rows))
        memset(s->id_of_twin, 0, (size_t)problems->matrix.rows * sizeof *s->id_of_twin);
    (void)RESERVE(&s->memory, s->id_of_member, made.members);
    /* Blocks spend several cheap steps where textbook SMO takes one. So a problem that a low cap on
     * steps cuts short is solved again in that way, which gets further. */
    for (s->set_size = s->settings->working_set_size;; s->set_size = 2) {
        if (!solver_reserve(s, made.members))
            return;
        made = pose(s, made, twins, index);
        *report = (svmc_report){.status = solver_run(s)};
        if (report->status != SVMC_MAX_ITER || s->set_size || s->steps > 2 * made.members ||
            problems->starts || isfinite(s->deadline) || !solver_healthy(s))
            break;
    }
    if (!solver_healthy(s))
        return;
    share_out(s, &made, read_out(s, &made, report), kept, support);
    report->support_count = support->count;
}
