/* When and how a solve turns to Newton's method. The linear kernel has its features at hand; any
 * other gets them from a pivoted Cholesky factor, of as many columns as the work so far pays for.
 * The pair steps then finish and check the answer, so a poor one costs time and nothing else. */
#include "solver/newton.h"
#include "solver/pivoted_cholesky.h"

/* Pair steps for each row, past which a solve is crawling and not merely large. */
static const double CRAWL = 30;

bool svmc_can_keep_weights(const solver *s)
{
    return s->wanted.may_keep_weights && layout_of(s)->features <= SVMC_MOST_PRIMAL_FEATURES &&
           !s->strategy->plain;
}

void svmc_forget_base(solver *s)
{
    svmc_scope_free(&s->memory, s->dual.base_weights);
    s->dual.base_weights = NULL;
}

/* `noise` supposes terms of mixed signs. A model sums one class after the other, and the rounding
 * of those long partial sums grows faster with the rows. */
static bool rounding_hides_weights(const solver *s)
{
    double growth = 8 + (double)s->dual.count / 2;
    return svmc_can_keep_weights(s) &&
           (s->dual.base_weights || growth * s->state.noise > s->wanted.tolerance);
}

static bool has_features(const solver *s)
{
    const layout *f = layout_of(s);
    return rounding_hides_weights(s) ||
           (is_linear(f) && !s->dual.data->remote &&
            f->features <= MIN(SVMC_MOST_PRIMAL_FEATURES, 2 * s->dual.count));
}

double svmc_fallback_cost(const solver *s)
{
    const layout *f = layout_of(s);
    bool updates_are_cheap = s->kernel_status->mode == WEIGHT_VECTOR;
    /* A low cap on steps asks for pair steps, and a count of them. */
    if (s->strategy->plain || f->flags & IS_SATURATING || s->state.max_steps < s->dual.count)
        return INFINITY;
    if (!(has_features(s) && updates_are_cheap) &&
        (double)s->state.steps < CRAWL * (double)s->kernel_status->active)
        return INFINITY;
    double count = (double)s->dual.count;
    if (!has_features(s))
        return MIN(svmc_newton_cost(count, count, count), 1e7);
    /* Pair steps get a head start, which is enough for an easy problem. */
    double variables = count * (s->dual.sides[0] == BOTH_SIDES ? 2 : 1);
    return 1e6 + (updates_are_cheap ? 0.05 : 0.5) *
                     svmc_newton_cost(variables, (double)f->features, f->mean_terms);
}

/* Kernel rows over some columns, in float64 and with no cache. */
typedef struct {
    kernel_status status;
    kernel_rows rows;
} plain_rows;

static void open_plain(plain_rows *plain, pool *threads, const packed_rows *data,
                       const int32_t *columns, int64_t count)
{
    *plain = (plain_rows){0};
    svmc_rows_open(&plain->rows, threads, data, 0, 0, &plain->status);
    svmc_rows_set_columns(&plain->rows, false, columns, count);
}

/* Solves for the active rows. False if they have no factor that is worth finding. */
static bool solve_on_factor(solver *s, scope *memory)
{
    int64_t count = s->kernel_status->active;
    kernel_factor F = {.most = svmc_affordable_rank(s)};
    if (!F.most || !RESERVE(memory, F.values, count * F.most) ||
        !RESERVE(memory, F.residual, count))
        return false;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    int32_t *rows = s->some_ids;
    for (int64_t at = 0; at < count; at++)
        rows[at] = s->dual.data_row[ids[at]];
    plain_rows plain;
    open_plain(&plain, s->threads, s->dual.data, rows, count);
    int64_t rank = svmc_factorise(s, &plain.rows, &F) ? F.rank : 0;
    svmc_rows_close(&plain.rows);
    for (int32_t at = 0; rank && at < count; at++) {
        memmove(F.values + at * rank, F.values + at * F.most, (size_t)rank * sizeof(double));
        rows[at] = at;
    }
    layout f;
    packed_rows features;
    svmc_matrix matrix = {.rows = count, .columns = rank, .values = F.values};
    if (!rank || !svmc_pack_rows(&features, &f, memory, s->threads, &matrix, count * rank,
                                 &(svmc_kernel){.kind = KERNEL_LINEAR}, true))
        return false;
    open_plain(&plain, s->threads, &features, rows, count);
    /* The rounded gradient of float32 tiles would be solved for exactly, and wrongly. */
    svmc_kernel_exact_gradients(s->kernel, ids, count, INFINITY, s->some_values);
    if (solver_healthy(s))
        svmc_newton_solve(s, &plain.rows, ids, F.error, NULL);
    s->state.factors++;
    s->state.factor_work += svmc_newton_cost((double)count, (double)rank, (double)rank);
    svmc_rows_close(&plain.rows);
    return true;
}

/* Solves for all rows, in the memory that the kernel matrix gives up, and fills `weights`. */
static void solve_on_features(solver *s, double *weights)
{
    const dual *d = &s->dual;
    plain_rows plain;
    svmc_kernel_release(s->kernel);
    open_plain(&plain, s->threads, d->data, d->data_row, d->count);
    for (int32_t id = 0; id < d->count; id++) {
        s->some_ids[id] = id;
        s->some_values[id] = d->linear[id];
    }
    svmc_dual_weights(d, s->threads, -1, weights);
    svmc_rows_project(&plain.rows, weights, d->data_row, d->count, s->some_values);
    for (int64_t k = 0; k < layout_of(s)->features; k++)
        weights[k] = -weights[k];
    if (solver_healthy(s))
        svmc_newton_solve(s, &plain.rows, s->some_ids, 0, weights);
    svmc_rows_close(&plain.rows);
}

/* Makes `weights` the base, if the coefficients agree with them: half the squared distance between
 * the two is a part of the duality gap. */
static void keep_weights(solver *s, const double *weights)
{
    dual *d = &s->dual;
    double *summed = NULL, distance = 0, size = 0;
    if (!RESERVE(&s->memory, d->base, d->count) ||
        !RESERVE(&s->memory, summed, layout_of(s)->features))
        return;
    svmc_dual_weights(d, s->threads, 1, summed);
    for (int64_t k = 0; k < layout_of(s)->features; k++) {
        distance += pow(weights[k] - summed[k], 2);
        summed[k] = weights[k];
    }
    for (int64_t id = 0; id < d->count; id++)
        size += fabs(d->base[id] = coefficient(d, id));
    d->base_weights = summed;
    if (!(distance <= 0.01 * svmc_wanted_violation(s) * size))
        svmc_forget_base(s);
}

static bool restart_and_scan(solver *s)
{
    if (!svmc_solver_restart(s, false) || !solver_healthy(s))
        return false;
    scan(s);
    s->state.noise = svmc_kernel_noise(s->kernel);
    return true;
}

static bool swap_values(solver *s, double *others[2])
{
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < s->dual.count; id++) {
            double value = s->dual.value[side][id];
            s->dual.value[side][id] = others[side][id];
            others[side][id] = value;
        }
    return restart_and_scan(s);
}

static bool is_no_higher(double objective, double other)
{
    return objective <= other + 1e-6 * fabs(other);
}

/* Goes back to the values `before` if their objective is lower. A running sum of float32 terms
 * may only have made it seem so, and so it is computed afresh. */
static bool keep_the_better(solver *s, double *before[2])
{
    double found = s->state.objective;
    return swap_values(s, before) &&
           (!is_no_higher(found, s->state.objective) || swap_values(s, before));
}

static bool try_newton(solver *s, scope *memory)
{
    dual *d = &s->dual;
    double *before[2] = {0}, *weights = NULL,
           objective = s->state.screened ? INFINITY : s->state.objective;
    size_t bytes = (size_t)d->count * sizeof(double);
    if (!RESERVE(memory, before[0], d->count) || !RESERVE(memory, before[1], d->count) ||
        (has_features(s) && !RESERVE(memory, weights, layout_of(s)->features)))
        return true;
    for (int side = 0; side < 2; side++)
        memcpy(before[side], d->value[side], bytes);
    if (weights)
        solve_on_features(s, weights);
    else if (!solve_on_factor(s, memory))
        return true;

    svmc_make_feasible(d);
    svmc_forget_base(s);
    bool in_time = restart_and_scan(s);
    if (in_time && weights && rounding_hides_weights(s)) {
        keep_weights(s, weights);
        in_time = restart_and_scan(s);
    }
    /* Near the optimum, the objective's changes are rounding. */
    bool is_done = s->kkt.violation <= svmc_wanted_violation(s);
    if (in_time && !d->base_weights && !is_done && !is_no_higher(s->state.objective, objective))
        in_time = keep_the_better(s, before);
    for (int64_t id = 0; s->wanted.hard_margin && id < d->count; id++)
        s->state.hit_ceiling |= fabs(coefficient(d, id)) == d->bound[id];
    return in_time;
}

bool svmc_newton_fallback(solver *s)
{
    scope memory = {0};
    solve_state *state = &s->state;
    double work = total_work(s), factor_work = state->factor_work;
    bool in_time = try_newton(s, &memory);
    /* A finer factor soon follows one that has done well. Else pair steps get their turn. */
    state->next_fallback = 3 * (work + state->factor_work);
    if (state->factor_work > factor_work && s->kkt.violation < state->newton_violation / 2) {
        state->newton_violation = s->kkt.violation;
        state->next_fallback = total_work(s) + (state->factor_work - factor_work) / 10;
    }
    pool_survives(s->threads, &memory);
    svmc_scope_release(&memory);
    return in_time;
}
