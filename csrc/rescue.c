/* When and how a solve turns to Newton's method. The linear kernel has its features at hand; any
 * other gets them from a pivoted Cholesky factor, if its rank is low or its rows are few. The pair
 * steps then finish and check the answer, so a poor one costs time and nothing else. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "newton.h"

static const double FACTOR_BYTES = 16 << 20;
/* Pair steps for each row, past which a solve is crawling and not merely large. */
static const double CRAWL = 30;
static const double STEP_CYCLES = 500; /* with its share of blocks and sweeps */

bool can_keep_weights(const solver *s)
{
    return s->may_keep_weights && s->points->frame->features <= NEWTON_FEATURES;
}

static bool rounding_hides_weights(const solver *s)
{
    return can_keep_weights(s) && (s->base_weights || 8 * s->noise > s->tolerance);
}

static bool has_features(const solver *s)
{
    return rounding_hides_weights(s) ||
           (gram_is_linear(&s->kernel) &&
            s->points->frame->features <= MIN(NEWTON_FEATURES, 2 * s->count));
}

static int64_t highest_rank(const solver *s)
{
    return (int64_t)MIN(NEWTON_FEATURES,
                        (FACTOR_BYTES + s->settings->cache_bytes / 16) / 8 / (double)s->active);
}

double rescue_cost(const solver *s)
{
    const frame *f = s->points->frame;
    /* A tight max_iter asks for pair steps, and a count of them. */
    if (is_textbook(s) || f->kernel.kind == SVMC_SIGMOID ||
        (s->settings->max_steps >= 0 && s->settings->max_steps < s->count))
        return INFINITY;
    if ((!has_features(s) || s->kernel.mode != COLLAPSED) &&
        (double)s->steps < CRAWL * (double)s->active)
        return INFINITY;
    double variables = (double)s->count * (s->sides[0] == 3 ? 2 : 1);
    /* Pair steps get a head start, which is enough for an easy problem. */
    if (has_features(s))
        return 1e6 + (s->kernel.mode == COLLAPSED ? 0.05 : 0.5) *
                         newton_cost(variables, (double)f->features, f->mean_terms);
    return 1e7;
}

/* Fills `factor`, active rows x `most`, until FF' matches the kernel to rounding. Returns the rank,
 * or 0 if that takes more columns. */
static int64_t factorise(solver *s, double *factor, int64_t most, double *residual, double *column)
{
    int64_t count = s->active;
    double largest = 0;
    for (int64_t at = 0; at < count; at++) {
        residual[at] = frame_diagonal(s->points->frame, s->points->norms[s->row[at]]);
        largest = fmax(largest, residual[at]);
    }
    for (int64_t rank = 0; !pool_poll(s->threads); rank++) {
        int64_t pivot = 0;
        for (int64_t at = 1; at < count; at++)
            pivot = residual[at] > residual[pivot] ? at : pivot;
        if (!(residual[pivot] > 8 * DBL_EPSILON * sqrt((double)rank + 1) * largest))
            return rank;
        if (rank == most || monotonic_seconds() > s->deadline)
            return 0;
        memset(column, 0, (size_t)count * sizeof *column);
        terms one = {.count = 1, .rows = &s->row[pivot], .weights = &(double){1}};
        gram_sum(&s->kernel, false, &one, s->row, count, INFINITY, column);
        double scale = 1 / sqrt(residual[pivot]);
        for (int64_t at = 0; at < count; at++) {
            double *row = factor + at * most;
            row[rank] = (column[at] - s->scan->dot(row, factor + pivot * most, rank)) * scale;
            residual[at] -= row[rank] * row[rank];
        }
        residual[pivot] = 0;
    }
    return 0;
}

static bool solve_on_factor(solver *s, scope *memory, double tolerance)
{
    /* Newton's method may take as long as the pair steps have had. A factor that may well run out
     * of columns gets far less. */
    double spent = STEP_CYCLES * (double)s->steps;
    int64_t count = s->active, most = MIN(count, highest_rank(s));
    while (most > 16 &&
           (newton_cost((double)count, (double)most, (double)most) > spent ||
            (most < count && (double)(count * most) * (40 + (double)most / 4) > 0.1 * spent)))
        most = most * 3 / 4;
    double *factor = NULL, *residual = NULL, *column = NULL;
    int32_t *rows = NULL;
    if (most < 1 || !RESERVE(memory, factor, count * most) || !RESERVE(memory, residual, count) ||
        !RESERVE(memory, column, count) || !RESERVE(memory, rows, count))
        return false;
    int64_t rank = factorise(s, factor, most, residual, column);
    for (int64_t at = 0; rank && at < count; at++) {
        memmove(factor + at * rank, factor + at * most, (size_t)rank * sizeof *factor);
        rows[at] = (int32_t)at;
    }
    frame f;
    points p;
    svmc_matrix matrix = {.rows = count, .columns = rank, .values = factor};
    if (!rank || !points_create(&p, &f, memory, s->threads, &matrix, count * rank,
                                &(svmc_kernel){.kind = SVMC_LINEAR}, true))
        return false;
    gram features = {0};
    gram_open(&features, s->threads, &p, 0, 0, COLLAPSED);
    gram_set_columns(&features, false, rows, count);
    /* The rounded gradient of float32 tiles would be solved for exactly, and wrongly. */
    if (s->kernel.single && fresh_gradient(s, false, s->id, count, INFINITY))
        memcpy(s->gradient, s->scratch_values, (size_t)count * sizeof *s->gradient);
    if (solver_healthy(s))
        newton_solve(s, &features, tolerance, NULL);
    gram_close(&features);
    return true;
}

/* Makes `weights` the base, if the coefficients agree with them: half the squared distance between
 * the two is a part of the duality gap. */
static void keep_weights(solver *s, const double *weights, double tolerance)
{
    int64_t features = s->points->frame->features;
    forget_base(s);
    const double *negated = negated_weights(s);
    double distance = 0, size = 0;
    for (int64_t k = 0; negated && k < features; k++)
        distance += pow(weights[k] + negated[k], 2);
    for (int64_t id = 0; id < s->count; id++)
        size += fabs(coefficient(s, id));
    if (!negated || !(distance <= 0.01 * tolerance * size) ||
        !RESERVE(&s->memory, s->base, s->count) || !RESERVE(&s->memory, s->base_weights, features))
        return;
    memcpy(s->base_weights, weights, (size_t)features * sizeof *weights);
    for (int64_t id = 0; id < s->count; id++)
        s->base[id] = coefficient(s, id);
}

static bool try_newton(solver *s, scope *memory, double tolerance)
{
    double *before[2] = {0}, *weights = NULL;
    for (int side = 0; side < 2; side++) {
        if (!RESERVE(memory, before[side], s->count))
            return true;
        memcpy(before[side], s->value[side], (size_t)s->count * sizeof(double));
    }
    if (gram_is_linear(&s->kernel)) {
        if (!restart(s, false))
            return false;
        survey(s);
    }
    double objective = s->objective;
    if (has_features(s) && can_keep_weights(s)) {
        int64_t features = s->points->frame->features;
        const double *negated = negated_weights(s);
        if (!negated || !RESERVE(memory, weights, features))
            return true;
        for (int64_t k = 0; k < features; k++)
            weights[k] = -negated[k];
    }
    if (!solver_healthy(s))
        return true;
    if (has_features(s))
        newton_solve(s, &s->kernel, tolerance, weights);
    else if (!solve_on_factor(s, memory, tolerance))
        return true;

    make_feasible(s);
    forget_base(s);
    bool in_time = restart(s, false);
    if (in_time && weights) {
        survey(s);
        estimate_noise(s);
        if (rounding_hides_weights(s)) {
            keep_weights(s, weights, tolerance);
            in_time = restart(s, false);
        }
    }
    if (in_time && (s->base_weights || s->objective <= objective + 1e-6 * fabs(objective))) {
        for (int64_t id = 0; s->hard_margin && id < s->count; id++)
            s->hit_ceiling |= fabs(coefficient(s, id)) == s->bound[id];
        return true;
    }
    for (int side = 0; side < 2; side++)
        memcpy(s->value[side], before[side], (size_t)s->count * sizeof(double));
    s->objective = objective;
    return restart(s, false);
}

bool rescue(solver *s, double tolerance)
{
    scope memory = {0};
    bool in_time = try_newton(s, &memory, tolerance);
    pool_survives(s->threads, &memory);
    scope_release(&memory);
    return in_time;
}
