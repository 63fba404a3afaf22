/* One vector pass over the active rows finds the KKT violation, and the best candidate in each
 * bucket of rows. Working sets are drawn from those. */
#include "kernel/state.h"

enum { MAX_DEPTH = 256, TASK_POSITIONS = 2048, PARTNER_PARTS = 32, PARTNER_POSITIONS = 1024 };

static const scan_loops *scans(const kernel_matrix *K)
{
    return LOOPS_FOR(scan, K->threads->runtime.isa);
}

typedef struct {
    const kernel_matrix *K;
    int64_t task_positions, end;
} scan_job;

static void rank_positions(void *argument, int64_t task, int worker)
{
    const scan_job *job = argument;
    const kernel_matrix *K = job->K;
    int64_t from = task * job->task_positions, to = MIN(from + job->task_positions, job->end);
    for (int group = 0; group < K->problem->groups; group++)
        scans(K)->rank(K->by.gradient, K->by.offset[group][UP], K->by.offset[group][DOWN], from, to,
                       K->scan.depth, K->scan.winners[group], from / K->scan.depth);
}

/* The variable behind a row's offset. */
static int32_t variable_at(const kernel_matrix *K, int64_t position, int group, int direction)
{
    const dual *d = K->problem;
    int32_t id = K->by.id[position];
    if (d->sides[id] != BOTH_SIDES)
        return 2 * id + (d->sides[id] >> 1);
    if (d->groups == 2)
        return 2 * id + group;
    return 2 * id + (direction == UP ? d->value[NEGATIVE][id] < 0 : d->value[POSITIVE][id] == 0);
}

static int64_t worst_position(const kernel_matrix *K, int group, int direction)
{
    buckets winners = K->scan.winners[group][direction];
    double best = direction == UP ? K->scan.found.top[group] : -K->scan.found.bottom[group];
    int64_t bucket = K->scan.bucket_count - 1;
    while (bucket > 0 && winners.best[bucket] != best)
        bucket--;
    return winners.where[bucket];
}

int32_t svmc_kernel_worst(const kernel_matrix *K, int group, int direction)
{
    return variable_at(K, K->scan.worst[group][direction], group, direction);
}

/* Under a local kernel, violators from all over would hardly interact, and each would take one step
 * for its sweep. So the candidates come from around the two ends of the worst pair. */
static void rank_neighbours(kernel_matrix *K, int wanted)
{
    int64_t width = round_up(wanted, TILE), end = round_up(K->status.active, TILE);
    if (2 * width > end || !width)
        return;
    const kkt *k = &K->scan.found;
    const int64_t *worst =
        K->scan
            .worst[K->problem->groups == 2 && k->top[1] - k->bottom[1] > k->top[0] - k->bottom[0]];
    int64_t from[2] = {MIN(worst[UP], worst[DOWN]), MAX(worst[UP], worst[DOWN])};
    from[0] = MIN(MAX(from[0] - width / 2, 0) / TILE * TILE, end - 2 * width);
    from[1] = MIN(MAX((from[1] - width / 2) / TILE * TILE, from[0] + width), end - width);
    for (int group = 0; group < K->problem->groups; group++)
        for (int part = 0; part < 2; part++) {
            const buckets *all = K->scan.winners[group];
            int64_t at = part * width;
            scans(K)->rank(K->by.gradient, K->by.offset[group][UP], K->by.offset[group][DOWN],
                           from[part], from[part] + width, 1, all, at);
        }
    K->scan.bucket_count = 2 * width;
    K->scan.depth = 0;
}

void svmc_kernel_scan(kernel_matrix *K, int wanted, kkt *found)
{
    /* With several buckets for each place in the working set, few good candidates share one. */
    int64_t active = K->status.active, lanes = scans(K)->lanes;
    K->scan.depth = (int)MAX(1, MIN(active / (2 * wanted), MAX_DEPTH));
    scan_job job = {K, round_up(TASK_POSITIONS, K->scan.depth * lanes), round_up(active, lanes)};
    K->scan.bucket_count = divide_up(job.end, K->scan.depth * lanes) * lanes;
    svmc_pool_run(K->threads, rank_positions, &job, divide_up(job.end, job.task_positions),
                  (double)active);
    K->status.work += (double)active;

    *found = (kkt){0};
    for (int group = 0; group < K->problem->groups && kernel_healthy(K); group++) {
        double best[2];
        for (int direction = 0; direction < 2; direction++)
            LOOPS_FOR(vector, K->threads->runtime.isa)
                ->extremes(K->scan.winners[group][direction].best, K->scan.bucket_count,
                           &(double){0}, &best[direction]);
        double top = found->top[group] = best[UP], bottom = found->bottom[group] = -best[DOWN];
        if (isfinite(top) || isfinite(bottom))
            found->bias[group] = !isfinite(top)      ? bottom
                                 : !isfinite(bottom) ? top
                                                     : top / 2 + bottom / 2;
        found->violation = fmax(found->violation, top - bottom);
    }
    K->scan.found = *found;
    for (int list = 0; list < 2 * K->problem->groups && kernel_healthy(K); list++)
        K->scan.worst[list / 2][list % 2] = worst_position(K, list / 2, list % 2);
    if (K->status.mode == LOCAL && kernel_healthy(K))
        rank_neighbours(K, wanted);
}

int svmc_kernel_candidates(kernel_matrix *K, int group, int direction, const int32_t *taken,
                           int taken_count, int quota, int32_t *variables)
{
    buckets winners = K->scan.winners[group][direction];
    uint32_t lanes = (uint32_t)scans(K)->lanes, span = (uint32_t)K->scan.depth * lanes;
    for (int at = 0; span && at < taken_count; at++) {
        uint32_t position = (uint32_t)K->by.position[taken[at] / 2];
        uint32_t bucket = position / span * lanes + (position & (lanes - 1));
        if (winners.where[bucket] == position &&
            variable_at(K, position, group, direction) == taken[at])
            winners.best[bucket] = -INFINITY;
    }
    double low, high;
    int64_t buckets = K->scan.bucket_count, above = 0, enough = quota - quota / 16;
    LOOPS_FOR(vector, K->threads->runtime.isa)->extremes(winners.best, buckets, &low, &high);
    if (quota <= 0 || !(low <= high))
        return 0;
    /* Bisects on a threshold. At most `quota` lie above `high`, and enough at or above `low`. */
    for (int halving = 0; halving < 20 && low < high && above < enough; halving++) {
        double middle = low / 2 + high / 2;
        int64_t count = scans(K)->count_above(winners.best, buckets, middle);
        if (count > quota)
            low = middle;
        else
            high = middle, above = count;
    }
    int32_t *picked = K->some_ids, count = 0;
    for (int32_t bucket = 0; bucket < buckets; bucket++) {
        picked[count] = bucket;
        count += winners.best[bucket] > high;
    }
    for (int32_t bucket = 0; above < enough && bucket < buckets && count < quota; bucket++)
        if (winners.best[bucket] >= low && winners.best[bucket] <= high)
            picked[count++] = bucket;
    assert(count <= quota);
    for (int at = 0; at < count; at++)
        variables[at] = variable_at(K, winners.where[picked[at]], group, direction);
    return count;
}

typedef struct {
    const kernel_matrix *K;
    int group;
    const void *line;
    int64_t first, part_positions, found[PARTNER_PARTS];
    double gains[PARTNER_PARTS];
} partner_job;

static void search_part(void *argument, int64_t part, int worker)
{
    partner_job *job = argument;
    const kernel_matrix *K = job->K;
    int64_t from = part * job->part_positions,
            to = MIN(from + job->part_positions, K->status.active);
    job->found[part] = scans(K)->partner(
        K->by.gradient, K->by.offset[job->group][DOWN], K->by.diagonal, job->line, K->status.single,
        from, to, K->scan.found.top[job->group], K->by.diagonal[job->first], &job->gains[part]);
}

int32_t svmc_kernel_partner(kernel_matrix *K, int group)
{
    assert(K->status.mode == ROW_BY_ROW);
    int32_t first = svmc_kernel_worst(K, group, UP) / 2, second = svmc_kernel_worst(K, group, DOWN);
    partner_job job = {K, group, svmc_rows_fetch(&K->rows, K->problem->data_row[first], first),
                       .first = K->by.position[first]};
    job.part_positions =
        MAX(PARTNER_POSITIONS, round_up(divide_up(K->status.active, PARTNER_PARTS), TILE));
    int64_t parts = divide_up(K->status.active, job.part_positions), best = 0;
    svmc_pool_run(K->threads, search_part, &job, parts, (double)K->status.active);
    for (int64_t part = 1; part < parts; part++)
        if (job.gains[part] > job.gains[best])
            best = part;
    if (job.found[best] >= 0 && !pool_failed(K->threads))
        second = variable_at(K, job.found[best], group, DOWN);
    svmc_rows_fetch(&K->rows, K->problem->data_row[second / 2], second / 2);
    return second;
}
