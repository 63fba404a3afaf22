/* The unknowns are the change in the weight vector, then each group's bias. For given unknowns a
 * variable's value is its `position`, anchor + proximal_step * (gradient - bias), clipped to its
 * bounds.
 */
#include "newton.h"

#include "cholesky.h"

static const double GROWTH = 5;                /* of the proximal_step, from stage to stage */
static const double LARGEST_KEPT_TRACE = 1e12; /* beside the identity */
enum {
    MOST_STAGES = 40,
    MOST_ITERATIONS = 400,
    SEARCH_ITERATIONS = 30,
    PARTS = 8,
    CLIPPED_TOGETHER = 2048
};

typedef struct {
    solver *s;
    const int32_t *ids; /* of the features' columns */
    int64_t active;
    const vector_loops *vector;
    kernel_rows *features;
    scope memory;
    int64_t dimension, size, stride; /* features; unknowns; a row of the matrices */
    int64_t count, sides;            /* variables, as `sides` runs of `run` */
    int64_t run;
    double proximal_step, norms; /* norms: the sum of the rows' squared lengths */
    ramps line;                  /* `origin` is the current value */
    double *anchor;
    uint8_t *group, *counted; /* counted: the variable is in `hessian` */
    double *hessian; /* sum of ff' over unclipped variables, with f extended by its group */
    cholesky system;
    double *weights, *slope, *direction, *part_slopes;
    int32_t *switched; /* by part: variables that reached or left a bound */
    int64_t switch_counts[PARTS];
    double *batch, *transposed;
    int batch_count;
    source *sources;
    void **rows;
    double step, line_slopes[PARTS], line_curvatures[PARTS];
} newton;

double svmc_newton_cost(double variables, double features, double row_terms)
{
    double iteration =
        variables * (20 + row_terms / 2) + features * features * (3 + features / 120);
    return 60 * iteration + variables * row_terms * row_terms / 6;
}

static bool reserve(newton *n)
{
    scope *m = &n->memory;
    double **by_variable[] = {&n->line.position, &n->line.rate,   &n->line.lower,
                              &n->line.upper,    &n->line.origin, &n->anchor};
    svmc_scope_expect(m, (double)n->count * 7 * sizeof(double));
    for (size_t at = 0; at < sizeof by_variable / sizeof *by_variable; at++)
        (void)RESERVE_ZEROS(m, *by_variable[at], n->count);
    return !m->failed && RESERVE_ZEROS(m, n->group, n->count) &&
           RESERVE_ZEROS(m, n->counted, n->count) &&
           RESERVE_ZEROS(m, n->hessian, n->size * n->stride) &&
           svmc_cholesky_reserve(&n->system, m, n->s->threads, n->size) &&
           RESERVE(m, n->switched, n->count) && RESERVE(m, n->part_slopes, PARTS * n->stride) &&
           RESERVE_ZEROS(m, n->slope, n->stride) && RESERVE(m, n->direction, n->stride) &&
           RESERVE_ZEROS(m, n->batch, TILE * n->stride) &&
           RESERVE(m, n->transposed, TILE * n->size) && RESERVE(m, n->sources, n->size) &&
           RESERVE(m, n->rows, n->size);
}

/* Only the lower triangle is read. */
static void add_band(void *argument, int64_t band, int worker)
{
    newton *n = argument;
    int64_t first = band * CHUNK, end = MIN(first + CHUNK, n->size);
    n->features->loops->multiply(n->sources + first, (int)(end - first), n->batch, n->stride,
                                 n->batch_count, (int)end, true, n->rows + first);
}

static void flush_batch(newton *n)
{
    svmc_pool_run(n->s->threads, add_band, n, divide_up(n->size, CHUNK),
                  (double)(n->batch_count * n->size * n->size) / 24);
    n->batch_count = 0;
}

/* Adds a variable to the hessian, or takes it out. */
static void update_hessian(newton *n, int32_t row, int group, double sign)
{
    const packed_rows *p = n->features->data;
    int64_t bias = n->dimension + group;
    if (p->layout->sparse) {
        for (int64_t at = p->indptr[row]; at < p->indptr[row + 1]; at++) {
            for (int64_t other = p->indptr[row]; other <= at; other++)
                n->hessian[MAX(p->indices[at], p->indices[other]) * n->stride +
                           MIN(p->indices[at], p->indices[other])] +=
                    sign * p->values[at] * p->values[other];
            n->hessian[bias * n->stride + p->indices[at]] += sign * p->values[at];
        }
        n->hessian[bias * n->stride + bias] += sign;
        return;
    }
    double *features = n->batch + n->batch_count * n->stride;
    n->features->loops->load(p, row, features);
    features[n->dimension] = features[n->size - 1] = 0;
    features[bias] = 1;
    for (int64_t k = 0; k < n->size; k++)
        n->transposed[k * TILE + n->batch_count] = sign * features[k];
    if (++n->batch_count == TILE)
        flush_batch(n);
}

/* Clips one part of the variables, summing their changes into that part's own slope. */
static void clip_part(void *argument, int64_t part, int worker)
{
    newton *n = argument;
    const ramps *line = &n->line;
    double *slope = n->part_slopes + part * n->stride;
    memset(slope, 0, (size_t)n->size * sizeof *slope);
    int64_t active = n->active, end = active * (part + 1) / PARTS;
    n->switch_counts[part] = 0;
    for (int64_t side = 0; side < n->sides; side++)
        for (int64_t first = active * part / PARTS; first < end && !svmc_pool_poll(n->s->threads);
             first += CLIPPED_TOGETHER) {
            int32_t rows[CLIPPED_TOGETHER];
            double changes[CLIPPED_TOGETHER];
            int count = 0;
            for (int64_t position = first; position < MIN(first + CLIPPED_TOGETHER, end);
                 position++) {
                int64_t at = side * n->run + position;
                double value = MIN(MAX(line->position[at], line->lower[at]), line->upper[at]);
                if (value != line->origin[at]) {
                    rows[count] = n->features->columns[position];
                    slope[n->dimension + n->group[at]] += changes[count++] =
                        value - line->origin[at];
                    line->origin[at] = value;
                }
                if (((line->lower[at] < value) & (value < line->upper[at])) != n->counted[at])
                    n->switched[n->sides * (active * part / PARTS) + n->switch_counts[part]++] =
                        (int32_t)at;
            }
            svmc_add_packed_rows(n->features->data, n->s->threads->runtime.isa, rows, changes,
                                 count, slope);
        }
}

/* Brings the values, the slope and the hessian into line with the positions. Returns how many
 * variables reached or left a bound. */
static int64_t clip_variables(newton *n)
{
    int64_t switched = 0;
    svmc_pool_run(n->s->threads, clip_part, n, PARTS, 5 * (double)n->count);
    for (int part = 0; part < PARTS && !pool_failed(n->s->threads); part++) {
        n->vector->add_scaled(n->slope, 1, n->part_slopes + part * n->stride, n->size);
        const int32_t *listed = n->switched + n->sides * (n->active * part / PARTS);
        for (int64_t k = 0;
             k < n->switch_counts[part] && (++switched % 256 || !svmc_pool_poll(n->s->threads));
             k++) {
            int32_t at = listed[k];
            if (k + 8 < n->switch_counts[part])
                prefetch_row(n->features->data, n->features->columns[listed[k + 8] % n->run]);
            n->counted[at] = !n->counted[at];
            update_hessian(n, n->features->columns[at % n->run], n->group[at],
                           n->counted[at] ? 1 : -1);
        }
    }
    if (n->batch_count)
        flush_batch(n);
    return switched;
}

/* Solves (I + proximal_step * hessian) direction = slope, where the biases have no share of I. The
 * diagonal is raised by more than its rounding, which only shortens the step. */
static void find_direction(newton *n)
{
    for (int64_t i = 0; i < n->size; i++) {
        double *row = n->system.matrix + i * n->system.stride;
        const double *sums = n->hessian + i * n->stride;
        memset(row, 0, (size_t)n->system.stride * sizeof *row);
        n->vector->add_scaled(row, n->proximal_step, sums, i);
        double own = i < n->dimension ? 1 : sums[i] < 0.5 ? n->proximal_step : 0;
        double curvature = n->proximal_step * fabs(sums[i]);
        n->system.floors[i] = own + 1e-14 * curvature;
        row[i] = n->system.floors[i] + curvature;
    }
    svmc_cholesky_solve(&n->system, n->slope, n->direction);
}

static void sum_part(void *argument, int64_t part, int worker)
{
    newton *n = argument;
    int64_t tiles = n->count / TILE;
    n->line_slopes[part] = n->line_curvatures[part] = 0;
    LOOPS_FOR(double_smo, n->s->threads->runtime.isa)
        ->ramp_sums(&n->line, tiles * part / PARTS * TILE, tiles * (part + 1) / PARTS * TILE,
                    n->step * n->proximal_step, &n->line_slopes[part], &n->line_curvatures[part]);
}

/* The derivative along the direction is piecewise linear and rising; this finds its zero. */
static double search_line(newton *n)
{
    double descent = n->vector->dot(n->direction, n->slope, n->size);
    double length = n->vector->dot(n->direction, n->direction, n->dimension), low = 0,
           high = INFINITY;
    n->step = 1;
    for (int iteration = 0; iteration < SEARCH_ITERATIONS && descent > 0; iteration++) {
        svmc_pool_run(n->s->threads, sum_part, n, PARTS, (double)n->count);
        double derivative = n->step * length - descent, second = length;
        for (int part = 0; part < PARTS; part++)
            derivative -= n->line_slopes[part],
                second += n->proximal_step * n->line_curvatures[part];
        if (fabs(derivative) <= 0.05 * descent)
            return n->step;
        if (derivative < 0)
            low = n->step;
        else
            high = n->step;
        double next = n->step - derivative / second;
        if (!(low < next && next < high))
            next = low == 0 ? high / 8 : (low + high) / 2;
        n->step = fmin(next, 16 * n->step);
    }
    return low;
}

/* One Newton step. Returns its length, as a share of the full one. */
static double iterate(newton *n, double *largest_shift)
{
    find_direction(n);
    double *products = n->line.rate + n->count - n->run; /* which the last side overwrites */
    memset(products, 0, (size_t)n->run * sizeof *products);
    svmc_rows_project(n->features, n->direction, n->features->columns, n->active, products);
    if (pool_failed(n->s->threads))
        return 0;
    const double biases[2] = {n->direction[n->dimension], n->direction[n->size - 1]};
    for (int64_t side = 0; side < n->sides; side++)
        for (int64_t position = 0, at = side * n->run; position < n->run; position++, at++)
            n->line.rate[at] = products[position] + (n->group[at] ? biases[1] : biases[0]);
    double step = search_line(n), low, high;
    if (!(step > 0)) /* the direction may not be finite */
        return 0;
    n->vector->add_scaled(n->line.position, -step * n->proximal_step, n->line.rate, n->count);
    n->vector->add_scaled(n->slope, -step, n->direction, n->dimension);
    for (int group = 0; group < n->s->dual.groups; group++)
        n->s->kkt.bias[group] += step * biases[group];
    if (n->weights)
        n->vector->add_scaled(n->weights, step, n->direction, n->dimension);
    n->vector->extremes(n->line.rate, n->count, &low, &high);
    *largest_shift = fmax(high, -low);
    return step;
}

static int side_at(const newton *n, int64_t side, int32_t id)
{
    return n->sides == 2 ? (int)side : n->s->dual.sides[id] >> 1;
}

static void start_variables(newton *n)
{
    const solver *s = n->s;
    const dual *d = &s->dual;
    double bounds = 0;
    for (int64_t position = 0; position < n->active; position++) {
        bounds += d->bound[n->ids[position]];
        n->norms += n->features->data->norms[n->features->columns[position]];
    }
    /* At first a typical variable crosses its range over a few times the violation. */
    n->proximal_step = fmin(0.3 * bounds / s->kkt.violation,
                            1e4 * (double)n->active * (double)n->active / n->norms) /
                       (double)n->active;
    for (int64_t run = 0; run < n->sides; run++)
        for (int64_t position = 0, at = run * n->run; position < n->active; position++, at++) {
            int32_t id = n->ids[position], side = side_at(n, run, id);
            n->group[at] = (uint8_t)group_of(d, side);
            n->line.lower[at] = lower_bound(d, id, side);
            n->line.upper[at] = upper_bound(d, id, side);
            n->line.origin[at] = n->anchor[at] = d->value[side][id];
            double gap =
                s->some_values[position] + side_offset(d, side) - s->kkt.bias[n->group[at]];
            n->line.position[at] = n->anchor[at] + n->proximal_step * gap;
        }
    for (int64_t k = 0; k < n->size; k++) {
        n->sources[k] = (source){.values = n->transposed + k * TILE};
        n->rows[k] = n->hessian + k * n->stride;
    }
}

/* At the end of a stage, a variable's distance from its anchor is proximal_step times its
 * violation. */
static double stage_violation(const newton *n)
{
    double farthest = 0;
    for (int64_t at = 0; at < n->count; at++)
        n->line.rate[at] = fabs(n->line.origin[at] - n->anchor[at]);
    n->vector->extremes(n->line.rate, n->count, &(double){0}, &farthest);
    return 2 * farthest / n->proximal_step;
}

static void run_stages(newton *n, double error)
{
    solver *s = n->s;
    double violation = s->kkt.violation, tolerance = 0;
    /* Only the end of a stage is sure to be better than its anchor. */
    for (int stage = 0, iterations = 0; stage < MOST_STAGES && iterations < MOST_ITERATIONS;
         stage++) {
        /* Variables that have left the hessian leave their rounding, which the step multiplies. */
        if (n->proximal_step * n->norms > LARGEST_KEPT_TRACE) {
            memset(n->counted, 0, (size_t)n->count);
            memset(n->hessian, 0, (size_t)(n->size * n->stride) * sizeof *n->hessian);
        }
        clip_variables(n);
        int last = iterations + MOST_ITERATIONS;
        for (bool solved = false, was_exact = false; !solved; iterations++) {
            if (iterations == last || svmc_pool_poll(s->threads) ||
                svmc_monotonic_seconds() > s->deadline)
                return;
            double shift = 0, step = iterate(n, &shift);
            int64_t switched = clip_variables(n);
            violation = stage_violation(n);
            tolerance = fmax(svmc_wanted_violation(s) / 2, error); /* it may follow the margin */
            /* Only the last stage is solved exactly. One more step confirms that, since a variable
             * that passed from one bound to the other does not count as switched. */
            bool is_exact = step == 1 && !switched;
            solved = step == 0 || (violation > tolerance ? is_exact || shift < 0.1 * violation
                                                         : was_exact && !switched);
            was_exact = is_exact;
        }
        if (!(violation > tolerance))
            return;
        for (int64_t at = 0; at < n->count; at++) {
            n->line.position[at] =
                n->line.origin[at] + GROWTH * (n->line.position[at] - n->anchor[at]);
            n->anchor[at] = n->line.origin[at];
        }
        n->proximal_step *= GROWTH;
    }
}

void svmc_newton_solve(solver *s, kernel_rows *features, const int32_t *ids, double error,
                       double *weights)
{
    newton n = {.s = s,
                .ids = ids,
                .active = features->column_count,
                .vector = LOOPS_FOR(vector, s->threads->runtime.isa),
                .features = features,
                .weights = weights,
                .dimension = features->data->layout->features};
    n.size = n.dimension + s->dual.groups;
    n.stride = 8 * (divide_up(n.size, 8) | 1);
    n.sides = s->dual.sides[0] == BOTH_SIDES ? 2 : 1;
    n.run = round_up(n.active, TILE);
    n.count = n.sides * n.run;
    if (reserve(&n)) {
        start_variables(&n);
        run_stages(&n, error);
        for (int64_t run = 0; run < n.sides; run++)
            for (int64_t at = 0; at < n.active; at++)
                s->dual.value[side_at(&n, run, ids[at])][ids[at]] = n.line.origin[run * n.run + at];
    }
    pool_survives(s->threads, &n.memory);
    svmc_scope_release(&n.memory);
}
