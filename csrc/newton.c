/* The unknowns are the change in the weight vector, then each group's level. For given unknowns a
 * variable's value is its `position`, anchor + reach * (gradient - level), clipped to its bounds.
 */
#include "newton.h"

#include <math.h>
#include <string.h>

#include "cholesky.h"

static const double GROWTH = 5; /* of the reach, from stage to stage */
enum {
    MOST_STAGES = 40,
    MOST_ITERATIONS = 400,
    SEARCH_TURNS = 30,
    PARTS = 8,
    SETTLED_TOGETHER = 2048
};

typedef struct {
    solver *s;
    gram *features;
    scope memory;
    int64_t dimension, size, stride; /* features; unknowns; a row of the matrices */
    int64_t count, sides;            /* variables, as `sides` runs of `run` */
    int64_t run;
    double reach;
    ramps line; /* `origin` is the current value */
    double *anchor, *products;
    uint8_t *group, *counted; /* counted: the variable is in `curvature` */
    double *curvature; /* sum of ff' over unclipped variables, with f extended by its group */
    cholesky system;
    double *weights, *slope, *direction, *part_slopes;
    int32_t *switched; /* by part: variables that reached or left a bound */
    int64_t switch_counts[PARTS];
    double *batch, *transposed;
    int batch_count;
    source *sources;
    void **rows;
    double step, pulls[PARTS], stiffnesses[PARTS];
} newton;

double newton_cost(double variables, double features, double row_terms)
{
    double iteration =
        variables * (20 + row_terms / 2) + features * features * (3 + features / 120);
    return 60 * iteration + variables * row_terms * row_terms / 6;
}

static bool reserve(newton *n)
{
    scope *m = &n->memory;
    double **by_variable[] = {&n->line.position, &n->line.rate, &n->line.lower, &n->line.upper,
                              &n->line.origin,   &n->anchor,    &n->products};
    for (size_t at = 0; at < sizeof by_variable / sizeof *by_variable; at++)
        if (RESERVE(m, *by_variable[at], n->count))
            memset(*by_variable[at], 0, (size_t)n->count * sizeof(double));
    return !m->failed && RESERVE(m, n->group, n->count) && RESERVE(m, n->counted, n->count) &&
           RESERVE(m, n->curvature, n->size * n->stride) &&
           cholesky_reserve(&n->system, m, n->s->threads, n->size) &&
           RESERVE(m, n->switched, n->count) && RESERVE(m, n->part_slopes, PARTS * n->stride) &&
           RESERVE(m, n->slope, n->stride) && RESERVE(m, n->direction, n->stride) &&
           RESERVE(m, n->batch, TILE * n->stride) && RESERVE(m, n->transposed, TILE * n->size) &&
           RESERVE(m, n->sources, n->size) && RESERVE(m, n->rows, n->size);
}

/* Only the lower triangle is read. */
static void add_band(void *argument, int64_t band, int worker)
{
    (void)worker;
    newton *n = argument;
    int64_t first = band * CHUNK, end = MIN(first + CHUNK, n->size);
    n->features->loops->multiply(n->sources + first, (int)(end - first), n->batch, n->stride,
                                 n->batch_count, (int)end, true, n->rows + first);
}

static void flush_batch(newton *n)
{
    pool_run(n->s->threads, add_band, n, divide_up(n->size, CHUNK),
             (double)(n->batch_count * n->size * n->size) / 24);
    n->batch_count = 0;
}

/* Adds a variable to the curvature, or takes it out. */
static void count_in(newton *n, int32_t row, int group, double sign)
{
    const points *p = n->features->points;
    int64_t level = n->dimension + group;
    if (p->frame->sparse) {
        for (int64_t at = p->indptr[row]; at < p->indptr[row + 1]; at++) {
            for (int64_t other = p->indptr[row]; other <= at; other++)
                n->curvature[MAX(p->indices[at], p->indices[other]) * n->stride +
                             MIN(p->indices[at], p->indices[other])] +=
                    sign * p->values[at] * p->values[other];
            n->curvature[level * n->stride + p->indices[at]] += sign * p->values[at];
        }
        n->curvature[level * n->stride + level] += sign;
        return;
    }
    double *point = n->batch + n->batch_count * n->stride;
    n->features->loops->load(p, row, point);
    point[n->dimension] = point[n->size - 1] = 0;
    point[level] = 1;
    for (int64_t k = 0; k < n->size; k++)
        n->transposed[k * TILE + n->batch_count] = sign * point[k];
    if (++n->batch_count == TILE)
        flush_batch(n);
}

/* Clips one part of the variables, summing their changes into that part's own slope. */
static void settle_part(void *argument, int64_t part, int worker)
{
    (void)worker;
    newton *n = argument;
    const ramps *line = &n->line;
    double *slope = n->part_slopes + part * n->stride;
    memset(slope, 0, (size_t)n->size * sizeof *slope);
    int64_t active = n->s->active, end = active * (part + 1) / PARTS;
    n->switch_counts[part] = 0;
    for (int64_t side = 0; side < n->sides; side++)
        for (int64_t first = active * part / PARTS; first < end && !pool_poll(n->s->threads);
             first += SETTLED_TOGETHER) {
            int32_t rows[SETTLED_TOGETHER];
            double changes[SETTLED_TOGETHER];
            int count = 0;
            for (int64_t position = first; position < MIN(first + SETTLED_TOGETHER, end);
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
            points_add(n->features->points, n->s->threads->runtime.isa, rows, changes, count,
                       slope);
        }
}

/* Brings the values, the slope and the curvature into line with the positions. Returns how many
 * variables reached or left a bound. */
static int64_t settle(newton *n)
{
    int64_t switched = 0;
    pool_run(n->s->threads, settle_part, n, PARTS, 5 * (double)n->count);
    for (int part = 0; part < PARTS && !pool_failed(n->s->threads); part++) {
        n->s->scan->add_scaled(n->slope, 1, n->part_slopes + part * n->stride, n->size);
        const int32_t *listed = n->switched + n->sides * (n->s->active * part / PARTS);
        for (int64_t k = 0;
             k < n->switch_counts[part] && (++switched % 256 || !pool_poll(n->s->threads)); k++) {
            int32_t at = listed[k];
            if (k + 8 < n->switch_counts[part])
                point_prefetch(n->features->points, n->features->columns[listed[k + 8] % n->run]);
            n->counted[at] = !n->counted[at];
            count_in(n, n->features->columns[at % n->run], n->group[at], n->counted[at] ? 1 : -1);
        }
    }
    if (n->batch_count)
        flush_batch(n);
    return switched;
}

/* Solves (I + reach * curvature) direction = slope, where the levels have no share of I. A pivot
 * lost to rounding is raised, which only shortens the step. */
static void find_direction(newton *n)
{
    for (int64_t i = 0; i < n->size; i++) {
        double *row = n->system.matrix + i * n->system.stride;
        const double *given = n->curvature + i * n->stride;
        memset(row, 0, (size_t)n->system.stride * sizeof *row);
        n->s->scan->add_scaled(row, n->reach, given, i);
        double own = i < n->dimension ? 1 : given[i] < 0.5 ? n->reach : 0;
        row[i] = own + n->reach * fabs(given[i]);
        n->system.floors[i] = fmax(own, 1e-14 * row[i]);
    }
    cholesky_solve(&n->system, n->slope, n->direction);
}

static void sum_part(void *argument, int64_t part, int worker)
{
    (void)worker;
    newton *n = argument;
    int64_t tiles = n->count / TILE;
    n->pulls[part] = n->stiffnesses[part] = 0;
    n->s->scan->ramp_sums(&n->line, tiles * part / PARTS * TILE, tiles * (part + 1) / PARTS * TILE,
                          n->step * n->reach, &n->pulls[part], &n->stiffnesses[part]);
}

/* The derivative along the direction is piecewise linear and rising; this finds its zero. */
static double search_line(newton *n)
{
    const scan_loops *scan = n->s->scan;
    double descent = scan->dot(n->direction, n->slope, n->size);
    double length = scan->dot(n->direction, n->direction, n->dimension), low = 0, high = INFINITY;
    n->step = 1;
    for (int turn = 0; turn < SEARCH_TURNS && descent > 0; turn++) {
        pool_run(n->s->threads, sum_part, n, PARTS, (double)n->count);
        double derivative = n->step * length - descent, second = length;
        for (int part = 0; part < PARTS; part++)
            derivative -= n->pulls[part], second += n->reach * n->stiffnesses[part];
        if (fabs(derivative) <= 0.05 * descent)
            return n->step;
        *(derivative < 0 ? &low : &high) = n->step;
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
    memset(n->products, 0, (size_t)n->run * sizeof *n->products);
    gram_project(n->features, n->direction, n->features->columns, n->s->active, n->products);
    if (pool_failed(n->s->threads))
        return 0;
    const double levels[2] = {n->direction[n->dimension], n->direction[n->size - 1]};
    for (int64_t side = 0; side < n->sides; side++)
        for (int64_t position = 0, at = side * n->run; position < n->run; position++, at++)
            n->line.rate[at] = n->products[position] + (n->group[at] ? levels[1] : levels[0]);
    double step = search_line(n), low, high;
    n->s->scan->add_scaled(n->line.position, -step * n->reach, n->line.rate, n->count);
    n->s->scan->add_scaled(n->slope, -step, n->direction, n->dimension);
    if (n->weights)
        n->s->scan->add_scaled(n->weights, step, n->direction, n->dimension);
    n->s->scan->extremes(n->line.rate, n->count, &low, &high);
    *largest_shift = fmax(high, -low);
    return step;
}

static int side_at(const newton *n, int64_t side, int32_t id)
{
    return n->sides == 2 ? (int)side : n->s->sides[id] >> 1;
}

static void pose(newton *n)
{
    const solver *s = n->s;
    double bounds = 0, norms = 0;
    for (int64_t position = 0; position < s->active; position++) {
        bounds += s->bound[s->id[position]];
        norms += n->features->points->norms[n->features->columns[position]];
    }
    /* At first a typical variable crosses its range over a few times the violation. */
    n->reach =
        fmin(0.3 * bounds / s->violation, 1e4 * (double)s->active * (double)s->active / norms) /
        (double)s->active;
    memset(n->group, 0, (size_t)n->count);
    memset(n->counted, 0, (size_t)n->count);
    for (int64_t run = 0; run < n->sides; run++)
        for (int64_t position = 0, at = run * n->run; position < s->active; position++, at++) {
            int32_t id = s->id[position], side = side_at(n, run, id);
            n->group[at] = (uint8_t)group_of(s, side);
            n->line.lower[at] = lower_bound(s, id, side);
            n->line.upper[at] = upper_bound(s, id, side);
            n->line.origin[at] = n->anchor[at] = s->value[side][id];
            double gap =
                s->gradient[position] + side_offset(s, side) - s->ranks[n->group[at]].level;
            n->line.position[at] = n->anchor[at] + n->reach * gap;
        }
    memset(n->curvature, 0, (size_t)(n->size * n->stride) * sizeof *n->curvature);
    memset(n->batch, 0, (size_t)(TILE * n->stride) * sizeof *n->batch);
    memset(n->slope, 0, (size_t)n->size * sizeof *n->slope);
    for (int64_t k = 0; k < n->size; k++) {
        n->sources[k] = (source){.values = n->transposed + k * TILE};
        n->rows[k] = n->curvature + k * n->stride;
    }
}

/* At the end of a stage, a variable's distance from its anchor is reach times its violation. */
static double stage_violation(const newton *n)
{
    double farthest = 0;
    for (int64_t at = 0; at < n->count; at++)
        n->products[at] = fabs(n->line.origin[at] - n->anchor[at]);
    n->s->scan->extremes(n->products, n->count, &(double){0}, &farthest);
    return 2 * farthest / n->reach;
}

static void run_stages(newton *n, double tolerance)
{
    solver *s = n->s;
    double violation = s->violation;
    for (int stage = 0, iterations = 0; stage < MOST_STAGES; stage++) {
        settle(n);
        for (bool solved = false; !solved; iterations++) {
            if (iterations == MOST_ITERATIONS || pool_poll(s->threads) ||
                monotonic_seconds() > s->deadline)
                return;
            double shift = 0, step = iterate(n, &shift);
            int64_t switched = settle(n);
            violation = stage_violation(n);
            /* Only the last stage is solved exactly. */
            solved = step == 0 || (step == 1 && !switched) ||
                     (violation > tolerance && shift < 0.1 * violation);
        }
        if (!(violation > tolerance))
            return;
        for (int64_t at = 0; at < n->count; at++) {
            n->line.position[at] =
                n->line.origin[at] + GROWTH * (n->line.position[at] - n->anchor[at]);
            n->anchor[at] = n->line.origin[at];
        }
        n->reach *= GROWTH;
    }
}

void newton_solve(solver *s, gram *features, double tolerance, double *weights)
{
    newton n = {.s = s, .weights = weights, .features = features, .dimension = features->points->frame->features};
    n.size = n.dimension + s->groups;
    n.stride = 8 * (divide_up(n.size, 8) | 1);
    n.sides = s->sides[0] == 3 ? 2 : 1;
    n.run = round_up(s->active, TILE);
    n.count = n.sides * n.run;
    if (reserve(&n)) {
        pose(&n);
        run_stages(&n, tolerance / 2);
        for (int64_t run = 0; run < n.sides; run++)
            for (int64_t position = 0; position < s->active; position++)
                s->value[side_at(&n, run, s->id[position])][s->id[position]] =
                    n.line.origin[run * n.run + position];
    } else {
        pool_fail(s->threads, SVMC_NO_MEMORY);
    }
    scope_release(&n.memory);
}
