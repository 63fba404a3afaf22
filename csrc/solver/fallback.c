/* When and how a solve turns to Newton's method. The linear kernel has its features at hand; any
 * other gets them from a pivoted Cholesky factor, if its rank is low or its rows are few. The pair
 * steps then finish and check the answer, so a poor one costs time and nothing else. */
#include <float.h>

#include "solver/newton.h"

static const double FACTOR_BYTES = 16 << 20;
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
    if (!has_features(s))
        return 1e7;
    /* Pair steps get a head start, which is enough for an easy problem. */
    double variables = (double)s->dual.count * (s->dual.sides[0] == BOTH_SIDES ? 2 : 1);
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

/* Fills `factor`, columns x `most`, until FF' matches the kernel to rounding. Returns the rank, or
 * 0 if that takes more columns. */
static int64_t factorise(solver *s, kernel_rows *K, double *factor, int64_t most, double *residual)
{
    int64_t count = K->column_count;
    double largest = 0, *column = s->some_values;
    for (int64_t at = 0; at < count; at++) {
        residual[at] =
            svmc_scales_of(&layout_of(s)->kernel, K->data->norms[K->columns[at]]).diagonal;
        largest = fmax(largest, residual[at]);
    }
    for (int64_t rank = 0; !svmc_pool_poll(s->threads); rank++) {
        int64_t pivot = 0;
        for (int64_t at = 1; at < count; at++)
            pivot = residual[at] > residual[pivot] ? at : pivot;
        if (!(residual[pivot] > 8 * DBL_EPSILON * sqrt((double)rank + 1) * largest))
            return rank;
        if (rank == most || svmc_monotonic_seconds() > s->deadline)
            return 0;
        memset(column, 0, (size_t)count * sizeof *column);
        terms one = {.count = 1, .rows = &(int32_t){K->columns[pivot]}, .weights = &(double){1}};
        svmc_rows_add_uncached(K, false, &one, K->columns, count, INFINITY, column);
        double scale = 1 / sqrt(residual[pivot]);
        for (int64_t at = 0; at < count; at++) {
            double *row = factor + at * most;
            row[rank] = (column[at] - LOOPS_FOR(vector, s->threads->runtime.isa)
                                          ->dot(row, factor + pivot * most, rank)) *
                        scale;
            residual[at] -= row[rank] * row[rank];
        }
        residual[pivot] = 0;
    }
    return 0;
}

/* Solves for the active rows. False if they have no factor that is worth finding. */
static bool solve_on_factor(solver *s, scope *memory, double tolerance)
{
    /* Newton's method may take as long as the pair steps have had. A factor that may well run out
     * of columns gets far less. */
    double spent = WHOLE_STEP_CYCLES * (double)s->state.steps,
           room = FACTOR_BYTES + s->settings->cache_bytes / 16;
    if (spent < svmc_restart_cycles(s, false) / 4) /* a restart follows it */
        return false;
    int64_t count = s->kernel_status->active;
    int64_t most = (int64_t)MIN(MIN(count, SVMC_MOST_PRIMAL_FEATURES), room / 8 / (double)count);
    while (most > 16 &&
           (svmc_newton_cost((double)count, (double)most, (double)most) > spent ||
            (most < count && (double)(count * most) * (40 + (double)most / 4) > 0.1 * spent)))
        most = most * 3 / 4;
    double *factor = NULL, *residual = NULL;
    if (most < 1 || !RESERVE(memory, factor, count * most) || !RESERVE(memory, residual, count))
        return false;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    int32_t *rows = s->some_ids;
    for (int64_t at = 0; at < count; at++)
        rows[at] = s->dual.data_row[ids[at]];
    plain_rows plain;
    open_plain(&plain, s->threads, s->dual.data, rows, count);
    int64_t rank = factorise(s, &plain.rows, factor, most, residual);
    svmc_rows_close(&plain.rows);
    for (int32_t at = 0; rank && at < count; at++) {
        memmove(factor + at * rank, factor + at * most, (size_t)rank * sizeof *factor);
        rows[at] = at;
    }
    layout f;
    packed_rows features;
    svmc_matrix matrix = {.rows = count, .columns = rank, .values = factor};
    if (!rank || !svmc_pack_rows(&features, &f, memory, s->threads, &matrix, count * rank,
                                 &(svmc_kernel){.kind = KERNEL_LINEAR}, true))
        return false;
    open_plain(&plain, s->threads, &features, rows, count);
    /* The rounded gradient of float32 tiles would be solved for exactly, and wrongly. */
    svmc_kernel_exact_gradients(s->kernel, ids, count, INFINITY, s->some_values);
    if (solver_healthy(s))
        svmc_newton_solve(s, &plain.rows, ids, tolerance, NULL);
    svmc_rows_close(&plain.rows);
    return true;
}

/* Solves for all rows, in the memory that the kernel matrix gives up, and fills `weights`. */
static void solve_on_features(solver *s, double tolerance, double *weights)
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
        svmc_newton_solve(s, &plain.rows, s->some_ids, tolerance, weights);
    svmc_rows_close(&plain.rows);
}

/* Makes `weights` the base, if the coefficients agree with them: half the squared distance between
 * the two is a part of the duality gap. */
static void keep_weights(solver *s, const double *weights, double tolerance)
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
    if (!(distance <= 0.01 * tolerance * size))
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

static bool try_newton(solver *s, scope *memory, double tolerance)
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
        solve_on_features(s, tolerance, weights);
    else if (!solve_on_factor(s, memory, tolerance))
        return true;

    svmc_make_feasible(d);
    svmc_forget_base(s);
    bool in_time = restart_and_scan(s);
    if (in_time && weights && rounding_hides_weights(s)) {
        keep_weights(s, weights, tolerance);
        in_time = restart_and_scan(s);
    }
    if (in_time && !d->base_weights &&
        !(s->state.objective <= objective + 1e-6 * fabs(objective))) {
        for (int side = 0; side < 2; side++)
            memcpy(d->value[side], before[side], bytes);
        return restart_and_scan(s);
    }
    for (int64_t id = 0; s->wanted.hard_margin && id < d->count; id++)
        s->state.hit_ceiling |= fabs(coefficient(d, id)) == d->bound[id];
    return in_time;
}

bool svmc_newton_fallback(solver *s, double tolerance)
{
    scope memory = {0};
    bool in_time = try_newton(s, &memory, tolerance);
    pool_survives(s->threads, &memory);
    svmc_scope_release(&memory);
    return in_time;
}
