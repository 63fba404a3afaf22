#include "formulation.h"

#include <float.h>
#include <math.h>

/* What the read-out needs to know of the set-up. */
typedef struct {
    svmc_formulation kind;
    double mean_target, sums[2];
} setup;

static bool is_regression(svmc_formulation kind) { return kind == SVMC_EPSILON_SVR || kind == SVMC_NU_SVR; }
static bool has_two_groups(svmc_formulation kind) { return kind == SVMC_NU_SVC || kind == SVMC_NU_SVR; }

static void list_rows(solver *s, const svmc_problems *problems, const int64_t *span, svmc_formulation kind)
{
    double C = kind == SVMC_NU_SVC || kind == SVMC_ONE_CLASS ? 1 : s->settings->C;
    s->hard_margin = isinf(C);
    s->count = 0;
    for (int side = 0; side < 2; side++)
        for (int64_t at = span[2 * side]; at < span[2 * side + 1]; at++) {
            int32_t row = problems->members[at];
            int64_t id = s->count++;
            s->data_row[id] = row;
            s->sides[id] = is_regression(kind) ? 3 : (uint8_t)(1 << side);
            s->bound[id] = MIN(C * problems->weights[row], 1e100);
            s->linear[id] = is_regression(kind) ? problems->targets[row] : kind == SVMC_C_SVC ? 1 - 2 * side : 0;
            s->value[POSITIVE][id] = s->value[NEGATIVE][id] = 0;
        }
}

/* Centres the targets, and returns their standard deviation. */
static double centre_targets(solver *s, setup *made)
{
    double first = s->linear[0], sum = 0, squares = 0;
    for (int64_t id = 0; id < s->count; id++)
        sum += s->linear[id] - first;
    made->mean_target = first + sum / (double)s->count;
    for (int64_t id = 0; id < s->count; id++) {
        s->linear[id] -= made->mean_target;
        squares += s->linear[id] * s->linear[id];
    }
    return sqrt(squares / (double)s->count);
}

/* Roughly how much the kernel varies between rows. */
static double kernel_spread(const solver *s)
{
    const frame *f = s->points->frame;
    double norms = 0;
    for (int64_t id = 0; id < s->count; id++)
        norms += s->points->norms[s->data_row[id]];
    double norm = norms / (double)s->count;
    if (f->kernel.kind == SVMC_RBF)
        return f->direct ? 1 : fmin(1, norm);
    return fabs(frame_diagonal(f, norm) - frame_diagonal(f, 0));
}

/* Past this size a coefficient's rounding alone would exceed the tolerance. */
static void set_ceilings(solver *s)
{
    double typical = 0;
    for (int64_t id = 0; id < s->count; id++)
        typical += magnitude_of(s, id) / (double)s->count;
    for (int64_t id = 0; id < s->count; id++)
        s->bound[id] = fmin(1e100, s->tolerance / (DBL_EPSILON * typical * fmax(typical, magnitude_of(s, id))));
}

/* A start has the shape of some earlier answer. Each side is scaled to the sum that it needs. */
static void take_start(solver *s, const svmc_matrix *starts, int64_t index, const setup *made)
{
    double sums[2] = {0};
    for (int64_t id = 0; id < s->count; id++) {
        double b = matrix_cell(starts, index, s->data_row[id]);
        int side = b < 0;
        if (isfinite(b) && has_side(s, id, side)) {
            bool scaled_later = made->kind == SVMC_NU_SVC;
            s->value[side][id] = scaled_later ? b : copysign(fmin(fabs(b), s->bound[id]), b);
            sums[side] += s->value[side][id];
        }
    }
    for (int side = 0; side < 2; side++) {
        double wanted = made->sums[side];
        if (made->kind == SVMC_C_SVC || made->kind == SVMC_EPSILON_SVR)
            continue;
        double factor = sums[side] != 0 ? wanted / sums[side] : 0;
        for (int64_t id = 0; id < s->count; id++) {
            double *value = &s->value[side][id];
            *value *= factor;
            if (fabs(*value) > s->bound[id] * (1 - 1e-9))
                *value = copysign(s->bound[id], *value);
        }
    }
}

static setup pose(solver *s, const svmc_problems *problems, int64_t index)
{
    const svmc_settings *settings = s->settings;
    setup made = {.kind = settings->formulation};
    list_rows(s, problems, problems->spans + 4 * index, made.kind);
    s->epsilon = made.kind == SVMC_EPSILON_SVR ? settings->epsilon : 0;
    s->least_margin = 0;

    double share = 0, scale = 1;
    for (int64_t id = 0; id < s->count; id++)
        share += s->bound[id];
    share *= settings->nu;
    if (has_two_groups(made.kind))
        made.sums[POSITIVE] = share / 2, made.sums[NEGATIVE] = -share / 2;
    if (is_regression(made.kind))
        scale = centre_targets(s, &made);
    if (made.kind == SVMC_ONE_CLASS) {
        made.sums[POSITIVE] = share;
        scale = share * fmin(1, kernel_spread(s));
    }
    if (made.kind == SVMC_NU_SVC) {
        double weight = share / settings->nu / (double)s->count;
        s->least_margin = fmax(1e-8 * fmin(share, weight) * fmin(1, kernel_spread(s)), DBL_MIN);
    }
    s->tolerance = settings->tolerance * (scale > 0 ? fmin(1, scale) : 1);
    if (s->hard_margin)
        set_ceilings(s);
    if (problems->starts)
        take_start(s, problems->starts, index, &made);
    make_feasible(s, made.sums);
    return made;
}

/* Returns the factor on the coefficients. */
static double read_out(const solver *s, const setup *made, svmc_report *report)
{
    double first = s->ranks[0].level, last = s->ranks[s->groups - 1].level;
    double margin = (last - first) / 2;
    bool rescales = made->kind == SVMC_NU_SVC && report->status != SVMC_MARGIN_COLLAPSED && margin > s->least_margin;
    double factor = rescales ? 1 / margin : 1;
    report->intercept = (first / 2 + last / 2) * factor + made->mean_target;
    /* Within the tolerance, the offset is set so that rows on the boundary are inliers. Then at most
     * a share nu of the rows is outside. */
    if (made->kind == SVMC_ONE_CLASS && report->status == SVMC_CONVERGED)
        report->intercept = fmax(first, s->ranks[0].best[UP]) + fmin(s->tolerance / 8, 64 * s->noise);

    const frame *f = s->points->frame;
    if (f->kernel.kind == SVMC_LINEAR && f->centred_count) {
        double shift = 0;
        for (int64_t id = 0; id < s->count; id++)
            if (coefficient(s, id) != 0)
                shift += coefficient(s, id) * point_dot(s->points, s->data_row[id], f->centre);
        report->intercept -= shift * factor;
    }
    report->objective = s->objective;
    report->violation = s->violation;
    report->steps = s->steps;
    report->cache_hits = s->kernel.hits;
    report->cache_misses = s->kernel.misses;
    report->kernel_evaluations = s->kernel.evaluations;
    return factor;
}

void solve_problem(solver *s, const svmc_problems *problems, int64_t index, scope *kept,
                   support_list *support, svmc_report *report)
{
    const int64_t *span = problems->spans + 4 * index;
    s->groups = has_two_groups(s->settings->formulation) ? 2 : 1;
    if (!solver_reserve(s, span[1] - span[0] + span[3] - span[2]))
        return;
    setup made = pose(s, problems, index);
    *report = (svmc_report){.status = solver_run(s)};
    if (!solver_healthy(s))
        return;
    double factor = read_out(s, &made, report);

    for (int64_t id = 0; id < s->count; id++)
        report->support_count += coefficient(s, id) != 0;
    if (!RESERVE(kept, support->rows, report->support_count) ||
        !RESERVE(kept, support->coefficients, report->support_count)) {
        pool_fail(s->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t id = 0; id < s->count; id++)
        if (coefficient(s, id) != 0) {
            support->rows[support->count] = s->data_row[id];
            support->coefficients[support->count++] = coefficient(s, id) * factor;
        }
}
