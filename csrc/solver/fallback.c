/* When and how a solve turns to Newton's method. The linear kernel has its features at hand; any
 * other gets them from a pivoted Cholesky factor, of as many columns as the work so far pays for.
 * The pair steps then finish and check the answer, so a poor one costs time and nothing else. */
#include <float.h>

#include "solver/newton.h"

static const double FACTOR_BYTES = 16 << 20;
/* Pair steps for each row, past which a solve is crawling and not merely large. */
static const double CRAWL = 30;
/* Newton's method on a factor may cost this many times the work so far. The factor itself may turn
 * out too rough to use, so it gets less. */
static const double NEWTON_SHARE = 2, FACTOR_SHARE = 0.8;
/* A factor's error is to be FINE_ERROR of the tolerance. That is only an estimate, so each later
 * factor's is smaller by as much again. One is used if its error is ROUGH_ERROR of the violation.
 */
static const double FINE_ERROR = 0.3, ROUGH_ERROR = 0.1;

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

/* A pivoted Cholesky factor F of the active rows' kernel matrix. */
typedef struct {
    double *values;   /* by row, with room for `most` columns */
    double *residual; /* the diagonal of K - FF' */
    int64_t rank, most;
    double error; /* about how far K - FF' moves a gradient as variables go from bound to bound */
} factor;

/* Adds columns until the error is well within the tolerance, or there is no more room. False if the
 * factor is too rough to be of use. */
static bool factorise(solver *s, kernel_rows *K, factor *F)
{
    double goal = pow(FINE_ERROR, 1 + s->state.factors) * svmc_wanted_violation(s);
    double most_error = ROUGH_ERROR * s->kkt.violation;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    int64_t count = K->column_count;
    double largest = 0, first_error = 0, *column = s->some_values, *residual = F->residual;
    for (int64_t at = 0; at < count; at++) {
        residual[at] =
            svmc_scales_of(&layout_of(s)->kernel, K->data->norms[K->columns[at]]).diagonal;
        largest = fmax(largest, residual[at]);
    }
    for (;; F->rank++) {
        int64_t pivot = 0, rank = F->rank;
        double squares = 0;
        for (int64_t at = 0; at < count; at++) {
            pivot = residual[at] > residual[pivot] ? at : pivot;
            squares += MAX(residual[at], 0) * pow(s->dual.bound[ids[at]], 2);
        }
        double rounding = 8 * DBL_EPSILON * sqrt((double)rank + 1) * largest;
        F->error = residual[pivot] > rounding ? sqrt(residual[pivot] * squares) : 0;
        if (F->error <= goal || rank == F->most)
            return rank && F->error <= MAX(goal, most_error);
        /* The error seldom falls faster than it did at first, unless every row gets a column. */
        first_error = rank ? first_error : F->error;
        bool is_hopeless =
            F->most < count && rank >= F->most / 3 &&
            first_error * pow(F->error / first_error, (double)F->most / (double)rank) > most_error;
        if (is_hopeless || svmc_pool_poll(s->threads) || svmc_monotonic_seconds() > s->deadline)
            return false;
        memset(column, 0, (size_t)count * sizeof *column);
        terms one = {.count = 1, .rows = &(int32_t){K->columns[pivot]}, .weights = &(double){1}};
        svmc_rows_add_uncached(K, false, &one, K->columns, count, INFINITY, column);
        double scale = 1 / sqrt(residual[pivot]);
        for (int64_t at = 0; at < count; at++) {
            double *row = F->values + at * F->most;
            row[rank] = (column[at] - LOOPS_FOR(vector, s->threads->runtime.isa)
                                          ->dot(row, F->values + pivot * F->most, rank)) *
                        scale;
            residual[at] -= row[rank] * row[rank];
        }
        residual[pivot] = 0;
    }
}

/* The most columns that a factor of the active rows is worth, and has room for. */
static int64_t affordable_rank(const solver *s)
{
    double spent = WHOLE_STEP_CYCLES * (double)s->state.steps + s->state.factor_work;
    if (spent < svmc_restart_cycles(s, false) / 4) /* a restart follows it */
        return 0;
    double count = (double)s->kernel_status->active;
    double room = FACTOR_BYTES + s->settings->cache_bytes / 16;
    double most = MIN(MIN(count, SVMC_MOST_PRIMAL_FEATURES), room / 8 / count);
    while (most > 16 && (svmc_newton_cost(count, most, most) > NEWTON_SHARE * spent ||
                         (most < count && count * most * (40 + most / 4) > FACTOR_SHARE * spent)))
        most *= 0.75;
    return (int64_t)most;
}

/* Solves for the active rows. False if they have no factor that is worth finding. */
static bool solve_on_factor(solver *s, scope *memory)
{
    int64_t count = s->kernel_status->active;
    factor F = {.most = affordable_rank(s)};
    if (!F.most || !RESERVE(memory, F.values, count * F.most) ||
        !RESERVE(memory, F.residual, count))
        return false;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    int32_t *rows = s->some_ids;
    for (int64_t at = 0; at < count; at++)
        rows[at] = s->dual.data_row[ids[at]];
    plain_rows plain;
    open_plain(&plain, s->threads, s->dual.data, rows, count);
    int64_t rank = factorise(s, &plain.rows, &F) ? F.rank : 0;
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
