/* Screening, after Portnoy and Koenker (1997). Where most support vectors lie at their bounds, the
 * solution for a sample of the rows tells on which side of the margin nearly every row falls. Those
 * rows start at their bounds and shrunk, and only a band around the margin is solved for. The check
 * of all rows finds any wrong guess, so one costs time and nothing else. */
#include "solver/solver.h"

enum { FEWEST_ROWS = 8000, SAMPLE_RATIO = 8, FEWEST_SAMPLE_VECTORS = 150, STEPS_A_ROW = 60 };
/* Bounds that stood for all the rows would overfit the sample, and take it far more steps. */
static const double SOFTENING = 0.35;
static const double SAMPLE_TOLERANCE = 0.1;
/* The sample's error grows as the root of the share of its support vectors that are free. This
 * many times that error is left on the two sides of the margin together. */
static const double BAND_ERRORS = 3;
static const double MOST_FREE_SHARE = 0.65;

typedef struct {
    scope memory;
    dual sample;
    int32_t *sample_ids, *band;
    double *gradient;
    int64_t band_size;
} screening;

/* A row is drawn in proportion to its bound, and its bound grows to stand for those left out. */
static bool draw_sample(screening *sc, const dual *d, double softening)
{
    dual *sample = &sc->sample;
    *sample =
        (dual){d->data, .groups = d->groups,
               .sums = {softening * d->sums[0], softening * d->sums[1]}, .epsilon = d->epsilon};
    int64_t n = d->count;
    double step = 0;
    for (int64_t id = 0; id < n; id++)
        step += d->bound[id] * SAMPLE_RATIO / (double)n;
    scope *m = &sc->memory;
    if (!RESERVE(m, sc->sample_ids, n))
        return false;
    for (int32_t id = 0; id < n; id++) {
        double draw = (uint32_t)id * 0x9E3779B9u * 0x1p-32; /* multiples of the golden ratio */
        sc->sample_ids[sample->count] = id;
        sample->count += draw * step < d->bound[id];
    }
    n = sample->count;
    if (!RESERVE(m, sample->data_row, n) || !RESERVE(m, sample->sides, n) ||
        !RESERVE(m, sample->bound, n) || !RESERVE(m, sample->linear, n) ||
        !RESERVE_ZEROS(m, sample->value[POSITIVE], n) ||
        !RESERVE_ZEROS(m, sample->value[NEGATIVE], n))
        return false;
    for (int64_t at = 0; at < n; at++) {
        int32_t id = sc->sample_ids[at];
        sample->data_row[at] = d->data_row[id], sample->sides[at] = d->sides[id];
        sample->bound[at] = softening * MAX(step, d->bound[id]), sample->linear[at] = d->linear[id];
    }
    svmc_make_feasible(sample);
    return n >= FEWEST_SAMPLE_VECTORS;
}

/* False if the problem needs so many steps that screening would not pay. */
static bool solve_roughly(solver *s)
{
    double unit = s->wanted.tolerance / s->settings->tolerance;
    svmc_kernel_restart(s->kernel, true, INFINITY);
    while (solver_healthy(s) && !svmc_pool_poll(s->threads) &&
           s->state.steps < STEPS_A_ROW * s->dual.count) {
        scan(s);
        double tolerance = SAMPLE_TOLERANCE * (s->wanted.least_margin > 0 ? margin(s) : unit);
        tolerance = fmin(tolerance, SAMPLE_TOLERANCE * unit);
        if (!solver_healthy(s) || !isfinite(s->kkt.violation))
            return false;
        if (s->kkt.violation <= tolerance)
            return true;
        if (!svmc_kernel_shrink(s->kernel, &s->kkt) && !svmc_run_round(s, fmax(tolerance, 0)))
            return false;
    }
    return false;
}

/* How many rows the band needs, or zero if it would not pay. */
static int64_t plan_band(const dual *sample, int64_t rows)
{
    double vectors = 0, free_vectors = 0;
    for (int64_t at = 0; at < sample->count; at++)
        vectors += coefficient(sample, at) != 0, free_vectors += has_free_side(sample, at);
    double size = BAND_ERRORS * sqrt(free_vectors * vectors) * (double)rows / (double)sample->count;
    size = fmax(size, MAX_WORKING_SET);
    bool pays = vectors >= FEWEST_SAMPLE_VECTORS && free_vectors <= MOST_FREE_SHARE * vectors;
    /* Cached rows make the rounds cheap, so then the band must leave out most of them. */
    pays &= readings(sample->data->layout, true) < EXPENSIVE_KERNEL || 2 * size < (double)rows;
    return pays ? (int64_t)size : 0;
}

/* How far a row with this gradient is from the margin, given each group's bias. */
static double distance_from_bias(const dual *d, int64_t id, double gradient, const double *bias)
{
    double distance = INFINITY;
    for (int side = 0; side < 2; side++)
        if (has_side(d, id, side))
            distance =
                MIN(distance, fabs(gradient + side_offset(d, side) - bias[group_of(d, side)]));
    return distance;
}

/* Lists about `size` rows that are nearest to the margin, and returns how far they reach. */
static double find_band(screening *sc, solver *s, int64_t size)
{
    const dual *d = &s->dual;
    double *distance = s->some_values, low = 0, high = 0;
    for (int64_t id = 0; id < d->count; id++) {
        distance[id] = distance_from_bias(d, id, sc->gradient[id], s->kkt.bias);
        high = MAX(high, distance[id]);
    }
    for (int halving = 0; halving < 30 && high - low > 0.01 * high; halving++) {
        double middle = low / 2 + high / 2;
        int64_t within = 0;
        for (int64_t id = 0; id < d->count; id++)
            within += distance[id] <= middle;
        if (within > size)
            high = middle;
        else
            low = middle;
    }
    for (int32_t id = 0; id < d->count; id++)
        if (distance[id] <= high || has_free_side(d, id))
            sc->band[sc->band_size++] = id;
    return high;
}

/* Puts a group's variables at the bounds that `bias` gives them, and returns their sum. */
static double send_to_bounds(dual *d, const double *gradient, int group, double bias)
{
    double sum = 0;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; group_of(d, side) == group && id < d->count; id++) {
            bool rises = gradient[id] + side_offset(d, side) > bias;
            sum += d->value[side][id] =
                has_side(d, id, side) * (lower_bound(d, id, side) + rises * d->bound[id]);
        }
    return sum;
}

/* Does that at the bias that gives the group its sum, and returns it. */
static double balance(dual *d, const double *gradient, int group)
{
    double low = INFINITY, high = -INFINITY;
    for (int64_t id = 0; id < d->count; id++)
        low = MIN(low, gradient[id] - d->epsilon - 1), high = MAX(high, gradient[id] + d->epsilon);
    for (int halving = 0; halving < 24; halving++) {
        double middle = low / 2 + high / 2;
        if (send_to_bounds(d, gradient, group, middle) > d->sums[group])
            low = middle;
        else
            high = middle;
    }
    /* The variables between the two biases make up the rest. */
    double missing = d->sums[group] - send_to_bounds(d, gradient, group, high);
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; group_of(d, side) == group && id < d->count && missing > 0; id++)
            if (has_side(d, id, side) && gradient[id] + side_offset(d, side) > low) {
                double rise = MIN(missing, upper_bound(d, id, side) - d->value[side][id]);
                d->value[side][id] += rise, missing -= rise;
            }
    return high;
}

static bool start_on_band(screening *sc, solver *s, int64_t size)
{
    dual *d = &s->dual;
    if (!RESERVE(&sc->memory, sc->gradient, d->count) || !RESERVE(&sc->memory, sc->band, d->count))
        return false;
    for (int side = 0; side < 2; side++) {
        memset(d->value[side], 0, (size_t)d->count * sizeof(double));
        for (int64_t at = 0; at < sc->sample.count; at++)
            d->value[side][sc->sample_ids[at]] = sc->sample.value[side][at];
    }
    svmc_kernel_restart(s->kernel, true, INFINITY);
    if (!solver_healthy(s))
        return false;
    svmc_kernel_gradients(s->kernel, sc->gradient);
    for (int group = 0; group < d->groups; group++)
        s->kkt.bias[group] = balance(d, sc->gradient, group);
    svmc_make_feasible(d);
    s->state.band_reach = find_band(sc, s, size);
    svmc_kernel_restart_on(s->kernel, sc->band, sc->band_size);
    return true;
}

bool svmc_screen(solver *s)
{
    /* Costly kernels have many features, which leave most support vectors free. An early stop
     * could come before the band makes up for the guesses. */
    if (s->dual.count < FEWEST_ROWS || s->kernel_status->mode != TILED ||
        readings(layout_of(s), true) > 2 * EXPENSIVE_KERNEL || !s->settings->shrinking ||
        s->wanted.hard_margin || s->state.max_steps < INT64_MAX || isfinite(s->deadline))
        return false;
    screening sc = {0};
    int64_t size = 0;
    bool has_C = s->wanted.least_margin == 0;
    if (draw_sample(&sc, &s->dual, has_C ? SOFTENING : 1)) {
        dual whole = s->dual;
        working_set *set = &s->set;
        int wanted = set->wanted;
        s->dual = sc.sample;
        if (solve_roughly(s))
            size = plan_band(&s->dual, whole.count);
        s->dual = whole;
        set->size = 0, set->wanted = wanted;
    }
    bool screened = size && start_on_band(&sc, s, size);
    pool_survives(s->threads, &sc.memory);
    svmc_scope_release(&sc.memory);
    return screened;
}
