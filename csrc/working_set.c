/* One round: choose a working set, solve its block, and sweep what moved into the gradient. */
#include <math.h>
#include <string.h>

#include "solver.h"

enum { SMALLEST_SET = 16, ONE_BLOCK = 64, STEPS_A_VARIABLE = 40 };
static const double GROW_SHARE = 0.4, DROP_SHARE = 0.15; /* of the set, that moved */
static const double BLOCK_SHARE = 0.15;                  /* of the violation */
static const double ROUND_CYCLES = 3e7;                  /* of steps, between looks for Ctrl-C */

/* The variable behind a row's offset. */
static int32_t variable_at(const solver *s, int64_t position, int group, int end)
{
    int32_t id = s->id[position];
    if (s->sides[id] != 3)
        return 2 * id + (s->sides[id] >> 1);
    if (s->groups == 2)
        return 2 * id + group;
    return 2 * id + (end == UP ? s->value[NEGATIVE][id] < 0 : s->value[POSITIVE][id] == 0);
}

static void enlist(working_set *set, int *size, int32_t variable)
{
    if (set->chosen[variable / 2] >> variable % 2 & 1)
        return;
    set->chosen[variable / 2] |= (uint8_t)(1 << variable % 2);
    set->next[(*size)++] = variable;
}

static int64_t worst_position(const solver *s, int group, int end)
{
    const ranking *ranks = &s->ranks[group];
    int64_t bucket = s->bucket_count - 1;
    while (ranks->ends[end].best[bucket] != ranks->best[end])
        bucket--;
    return ranks->ends[end].where[bucket];
}

static double group_violation(const solver *s, int group)
{
    return s->ranks[group].best[UP] + s->ranks[group].best[DOWN];
}

static int worst_group(const solver *s)
{
    return s->groups == 2 && !(group_violation(s, 0) >= group_violation(s, 1));
}

/* Enlists up to `quota` of the best bucket winners, found by bisecting on a threshold. */
static void enlist_best(solver *s, int *size, int group, int end, int quota)
{
    buckets candidates = s->ranks[group].ends[end];
    int lanes = s->scan->lanes, limit = *size + quota;
    for (int at = 0; at < *size; at++) {
        uint32_t position = (uint32_t)s->position[s->set.next[at] / 2];
        uint32_t bucket =
            position / (uint32_t)(s->bucket_depth * lanes) * lanes + (position & (lanes - 1));
        if (candidates.where[bucket] == position &&
            variable_at(s, position, group, end) == s->set.next[at])
            candidates.best[bucket] = -INFINITY;
    }
    double low, high;
    s->scan->extremes(candidates.best, s->bucket_count, &low, &high);
    if (quota <= 0 || !(low <= high))
        return;
    /* At most `quota` lie above `high`, and enough at or above `low`. */
    int64_t above = 0;
    for (int turn = 0; turn < 20 && low < high && above < quota - quota / 16; turn++) {
        double middle = low / 2 + high / 2;
        int64_t count = s->scan->count_above(candidates.best, s->bucket_count, middle);
        if (count > quota)
            low = middle;
        else
            high = middle, above = count;
    }
    int32_t *picked = s->scratch_ids;
    int64_t count = 0;
    for (int64_t bucket = 0; bucket < s->bucket_count; bucket++) {
        picked[count] = (int32_t)bucket;
        count += candidates.best[bucket] > high;
    }
    for (int64_t bucket = 0;
         above < quota - quota / 16 && bucket < s->bucket_count && count < quota; bucket++)
        if (candidates.best[bucket] >= low && candidates.best[bucket] <= high)
            picked[count++] = (int32_t)bucket;
    for (int64_t at = 0; at < count && *size < limit; at++)
        enlist(&s->set, size, variable_at(s, candidates.where[picked[at]], group, end));
}

static int choose_everything(solver *s)
{
    int size = 0;
    for (int64_t position = 0; position < s->active; position++)
        for (int side = 0; side < 2; side++)
            if (has_side(s, s->id[position], side))
                enlist(&s->set, &size, 2 * s->id[position] + side);
    return size;
}

/* The worst pair, the youngest free variables of the last set, then the worst from every end. */
static int choose_violators(solver *s)
{
    working_set *set = &s->set;
    int size = 0, group = worst_group(s);
    for (int end = 0; end < 2; end++)
        enlist(set, &size, variable_at(s, worst_position(s, group, end), group, end));
    for (int at = 0; at < set->size && size < set->wanted / 2; at++) {
        int32_t variable = set->variables[at];
        if (s->position[variable / 2] < s->active && is_free(s, variable / 2, variable % 2))
            enlist(set, &size, variable);
    }
    int kept = size;
    for (int turn = 0, turns = 2 * s->groups; turn < turns; turn++)
        enlist_best(s, &size, turn / 2, turn % 2, (set->wanted - size) / (turns - turn));

    /* Newcomers go first, with the ends mixed so that they grow old together. */
    int fresh = size - kept, ends = 2 * s->groups, at = 0, each = (int)divide_up(fresh, ends);
    for (int rank = 0; rank < each; rank++)
        for (int from = rank; from < fresh; from += each)
            set->variables[at++] = set->next[kept + from];
    memcpy(set->variables + at, set->next, (size_t)kept * sizeof *set->next);
    memcpy(set->next, set->variables, (size_t)size * sizeof *set->next);
    return size;
}

enum { PARTNER_PARTS = 32, PARTNER_POSITIONS = 1024 };

typedef struct {
    solver *s;
    int group;
    const void *line;
    int64_t first, part_positions, found[PARTNER_PARTS];
    double gains[PARTNER_PARTS];
} partner_job;

static void search_part(void *argument, int64_t part, int worker)
{
    (void)worker;
    partner_job *job = argument;
    const solver *s = job->s;
    int64_t from = part * job->part_positions, to = MIN(from + job->part_positions, s->active);
    job->found[part] = s->scan->partner(
        s->gradient, s->offset[job->group][DOWN], s->set.diagonal, job->line, s->kernel.single,
        from, to, s->ranks[job->group].best[UP], s->set.diagonal[job->first], &job->gains[part]);
}

/* Textbook SMO: the worst violator, and its partner by the second-order rule over all active rows.
 */
static int choose_pair(solver *s)
{
    partner_job job = {.s = s, .group = worst_group(s)};
    job.first = worst_position(s, job.group, UP);
    job.line = gram_row(&s->kernel, s->row[job.first], s->id[job.first]);
    job.part_positions =
        MAX(PARTNER_POSITIONS, round_up(divide_up(s->active, PARTNER_PARTS), TILE));
    int64_t parts = divide_up(s->active, job.part_positions), best = 0;
    pool_run(s->threads, search_part, &job, parts, (double)s->active);
    if (pool_failed(s->threads))
        return 0;
    for (int64_t part = 1; part < parts; part++)
        if (job.gains[part] > job.gains[best])
            best = part;
    int64_t second = job.found[best] >= 0 ? job.found[best] : worst_position(s, job.group, DOWN);
    gram_row(&s->kernel, s->row[second], s->id[second]);
    int size = 0;
    enlist(&s->set, &size, variable_at(s, job.first, job.group, UP));
    enlist(&s->set, &size, variable_at(s, second, job.group, DOWN));
    return size;
}

static double step_cycles(const solver *s, int size)
{
    return 130 + (s->kernel.single ? 0.3 : 0.6) * size;
}

/* Each round may call Python, so there are to be few; but no block is the whole matrix. */
static int callable_set_size(const solver *s)
{
    return (int)MAX(SMALLEST_SET, MIN(s->count / 3, MAX_WORKING_SET / 8));
}

/* A set starts small, in case few variables ever move; smaller still where a block is very dear. */
int first_set_size(const solver *s)
{
    if (s->set_size)
        return MIN(s->set_size, MAX_WORKING_SET);
    if (s->points->frame->kernel.kind == SVMC_CALLABLE)
        return callable_set_size(s);
    return frame_cost(s->points->frame, true) > 50 * DEAR_KERNEL ? SMALLEST_SET : ONE_BLOCK;
}

/* A larger set makes each sweep count for more, until its block leaves the processor's caches.
 * Where a sweep is cheap, because it collapses or its rows are cached, the block is the cost to
 * keep low. */
static int largest_set(const solver *s)
{
    double rows = (double)s->active, size = rows;
    double most = (rows > 8 * MAX_WORKING_SET ? MAX_WORKING_SET : MAX_WORKING_SET / 2) /
                  (s->kernel.single ? 1 : M_SQRT2);
    if (s->points->frame->kernel.kind == SVMC_CALLABLE)
        size = callable_set_size(s);
    else if (s->kernel.mode == COLLAPSED)
        size = 4 * sqrt(rows);
    else if (frame_cost(s->points->frame, s->kernel.single) > DEAR_KERNEL &&
             rows * rows * s->kernel.loops->width < 8 * s->settings->cache_bytes)
        size = MIN(rows / 8, MAX_WORKING_SET / 8);
    return (int)MAX(ONE_BLOCK, MIN(size, most));
}

static void adapt_size(solver *s, int64_t moved)
{
    working_set *set = &s->set;
    if (s->set_size)
        return;
    if (moved > GROW_SHARE * set->size)
        set->wanted *= 2;
    else if (moved < DROP_SHARE * set->size)
        set->wanted /= 2;
    set->wanted = (int)round_up(MAX(SMALLEST_SET, MIN(set->wanted, largest_set(s))), 16);
}

/* The violation at which the block's steps end. A block of every variable has no others to wait
 * for, and a textbook pair takes its step however narrow its own gap is. */
static double block_target(const solver *s, bool whole, double tolerance)
{
    double share = !whole ? BLOCK_SHARE : s->kernel.single ? 1e-2 : 1e-6;
    return is_textbook(s) ? 0 : MAX(share * s->violation, 0.8 * tolerance);
}

static bool pose_block(solver *s)
{
    working_set *set = &s->set;
    block *b = &set->problem;
    b->size = set->rows.count = set->size;
    b->groups = s->groups;
    b->stride = 16 * ((int)divide_up(round_up(b->size, b->size > 16 ? TILE : 16), 16) | 1);
    b->kernel =
        scope_reserve(&s->memory, b->kernel, (int64_t)b->size * b->stride, s->kernel.loops->width);
    b->scale = ldexp(1, ilogb(s->violation));
    if (!solver_healthy(s))
        return false;
    for (int at = 0; at < b->size; at++) {
        int32_t id = set->variables[at] / 2, side = set->variables[at] % 2,
                group = group_of(s, side);
        set->rows.rows[at] = s->data_row[id];
        set->rows.keys[at] = id;
        set->positions[at] = s->position[id];
        b->group[at] = (uint8_t)group;
        b->gradient[at] =
            (s->gradient[s->position[id]] + side_offset(s, side) - s->ranks[group].level) /
            b->scale;
        b->coefficients[at] = s->value[side][id];
        b->lower[at] = lower_bound(s, id, side);
        b->upper[at] = upper_bound(s, id, side);
    }
    gram_block(&s->kernel, &set->rows, set->positions, b->kernel, b->stride);
    return solver_healthy(s);
}

/* Takes the block's answer, and lists the rows whose coefficient changed as the terms to sweep. */
static bool commit_block(solver *s)
{
    working_set *set = &s->set;
    double *before = set->problem.gradient;
    bool any = false;
    for (int at = 0; at < set->size; at++)
        before[at] = coefficient(s, set->variables[at] / 2);
    for (int at = 0; at < set->size; at++) {
        double *value = &s->value[set->variables[at] % 2][set->variables[at] / 2];
        any |= *value != set->problem.coefficients[at];
        *value = set->problem.coefficients[at];
    }
    terms *t = &set->rows;
    t->count = 0;
    for (int at = 0; at < set->size; at++) {
        int32_t id = set->variables[at] / 2;
        if (!set->chosen[id])
            continue;
        set->chosen[id] = 0;
        double b = coefficient(s, id), change = b - before[at];
        if (s->groups == 1) /* epsilon makes it wasteful for both sides to be non-zero */
            s->value[POSITIVE][id] = MAX(b, 0), s->value[NEGATIVE][id] = MIN(b, 0);
        if (change == 0 && s->sides[id] != 3)
            continue;
        set_offsets(s, s->position[id]);
        if (change == 0)
            continue;
        s->hit_ceiling |= s->hard_margin && fabs(b) == s->bound[id];
        s->objective += s->epsilon * (fabs(b) - fabs(before[at]));
        note_move(s, id, change);
        t->keys[t->count] = id;
        t->recurs[t->count] = is_free(s, id, POSITIVE) || is_free(s, id, NEGATIVE);
        add_term(s, t, id, -change);
    }
    return any;
}

/* Half of the objective's change comes from the gradient before the sweep, and half from after. */
static void credit_objective(solver *s)
{
    const terms *t = &s->set.rows;
    for (int64_t at = 0; at < t->count; at++)
        s->objective += 0.5 * t->weights[at] * s->gradient[s->position[t->keys[at]]];
}

bool run_round(solver *s, double tolerance, int64_t max_steps)
{
    working_set *set = &s->set;
    int64_t variables = s->active * (s->sides[0] == 3 ? 2 : 1);
    int room = s->set_size ? set->wanted : MAX(set->wanted, ONE_BLOCK);
    bool whole = !is_textbook(s) && variables <= room;
    set->size = is_textbook(s) ? choose_pair(s)
                : whole        ? choose_everything(s)
                               : choose_violators(s);
    memcpy(set->variables, set->next, (size_t)set->size * sizeof *set->next);
    if (!set->size || !pose_block(s))
        return false;

    double target = block_target(s, whole, tolerance);
    int64_t limit = is_textbook(s) ? 1
                                   : (int64_t)MIN(STEPS_A_VARIABLE * set->size,
                                                  ROUND_CYCLES / step_cycles(s, set->size));
    int64_t steps =
        s->kernel.loops->smo(&set->problem, target / set->problem.scale, MIN(limit, max_steps));
    bool any = commit_block(s);
    s->steps += steps;
    s->rows_swept += set->rows.count;
    credit_objective(s);
    gram_sweep(&s->kernel, &set->rows, s->gradient);
    credit_objective(s);

    double swept = (s->kernel.mode == COLLAPSED ? 8 : (double)set->rows.count) * (double)s->active;
    s->work += (swept + set->size * set->size) * frame_cost(s->points->frame, s->kernel.single) +
               (double)steps * step_cycles(s, set->size);
    adapt_size(s, set->rows.count);
    return any;
}
