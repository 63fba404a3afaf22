#include "kernel/kernel_rows.h"

#include <string.h>

#include "kernel/remote.h"
#include "kernel/sweep.h"

/* Linear kernel: the terms collapse into one weight vector. */
static void add_linear(kernel_rows *k, const terms *t, const int32_t *columns, int64_t count,
                       double *sums)
{
    if (!t->count || !RESERVE_ZEROS(&k->memory, k->direction, k->data->layout->features)) {
        rows_healthy(k);
        return;
    }
    for (int64_t at = 0; at < t->count && !(at && svmc_pool_poll(k->threads)); at += 1024)
        svmc_add_packed_rows(k->term_data, k->threads->runtime.isa, t->rows + at, t->weights + at,
                             MIN(1024, t->count - at), k->direction);
    svmc_rows_project(k, k->direction, columns, count, sums);
}

bool svmc_rows_add_uncached(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                            int64_t count, double deadline, double *sums)
{
    if (k->data->remote)
        return svmc_remote_add(k, single, t, columns, count, deadline, sums);
    if (is_linear(k->data->layout)) {
        add_linear(k, t, columns, count, sums);
        return true;
    }
    if (k->data->helpers && isinf(deadline) && !t->negligible &&
        svmc_helpers_add(k, single, t, columns, count, sums))
        return true;
    sweep p = {.loops = tile_loops_for(k->threads->runtime.isa, single),
               .negligible = t->negligible};
    /* The columns are packed again for each batch, so with no clock to look at, batches are longer.
     * Not so where they need memory: for mirrored sums, or for a callable kernel's values. */
    bool is_unhurried = isinf(deadline) && !t->mirrored && !is_precomputed(k->data->layout);
    int64_t batch =
        svmc_batch_size(k, single, t->negligible > 0 || is_unhurried ? count / 8 : count);
    k->other_boxes.strips = 0;
    for (int64_t start = 0; start < t->count; start += p.count) {
        if (start && svmc_monotonic_seconds() > deadline)
            return false;
        /* Earlier batches have given the earlier columns their share of these terms. */
        p.mirrored = MAX(t->mirrored - start, 0);
        int64_t skipped = p.mirrored ? start : 0,
                part = round_up(MAX(t->mirrored / 8, 2 * k->data->layout->strip), CHUNK);
        p.count = p.missing_count =
            MIN(batch, p.mirrored ? MIN(p.mirrored, part) : t->count - start);
        p.columns = columns + skipped, p.column_count = count - skipped;
        p.sums = sums + skipped, p.weights = t->weights + start;
        svmc_run_sweep(k, p, t->rows + start);
    }
    return true;
}

static bool make_term_room(kernel_rows *k, int64_t count)
{
    (void)(RESERVE(&k->memory, k->lines, count) && RESERVE(&k->memory, k->missing, count) &&
           RESERVE(&k->memory, k->missing_rows, count));
    return rows_healthy(k);
}

static void note_missing(kernel_rows *k, sweep *p, int64_t term, int32_t row)
{
    k->missing[p->missing_count] = (int32_t)term;
    k->missing_rows[p->missing_count++] = row;
}

enum { SHORT_ROW_BYTES = 8192 };

bool svmc_rows_are_cached(const kernel_rows *k, bool recurs)
{
    const layout *f = k->data->layout;
    double cost = readings(f, k->single) * (k->single ? 1 : 0.5);
    bool stays_near = k->column_count * k->loops->width <= SHORT_ROW_BYTES;
    return k->status->mode != LOCAL && cost > (!recurs      ? BOUNDED_ROW_READINGS
                                               : stays_near ? SHORT_ROW_READINGS
                                                            : LONG_ROW_READINGS);
}

void svmc_rows_add(kernel_rows *k, const terms *t, double *sums)
{
    if (k->status->mode == WEIGHT_VECTOR || k->status->mode == LOCAL) {
        svmc_rows_add_uncached(k, k->single, t, k->columns, k->column_count, INFINITY, sums);
        return;
    }
    int64_t batch = svmc_batch_size(k, k->single, k->column_count), pinned = 0;
    if (!make_term_room(k, t->count))
        return;
    for (int64_t at = 0; at < t->count; at++)
        pinned += (k->lines[at] = svmc_cache_use(&k->cached, t->keys[at])) != NULL;
    if (k->status->mode != ROW_BY_ROW)
        k->status->hits += MAX(pinned - k->early_rows, 0), k->status->misses += t->count - pinned;
    bool admits[2] = {svmc_rows_are_cached(k, false), svmc_rows_are_cached(k, true)};
    for (int64_t start = 0; start < t->count; start += batch) {
        sweep p = {.loops = k->loops,
                   .columns = k->columns,
                   .column_count = k->column_count,
                   .count = MIN(batch, t->count - start),
                   .lines = k->lines + start,
                   .missing = k->missing,
                   .weights = t->weights + start,
                   .sums = sums};
        for (int64_t at = start; at < start + p.count; at++) {
            if (k->lines[at])
                continue;
            note_missing(k, &p, at - start, t->rows[at]);
            if (admits[t->recurs[at]])
                pinned +=
                    (k->lines[at] = svmc_cache_admit(&k->cached, t->keys[at], pinned)) != NULL;
        }
        svmc_run_sweep(k, p, k->missing_rows);
    }
}

void svmc_rows_compute(kernel_rows *k, const int32_t *rows, int64_t count, char *const *lines)
{
    sweep p = {.loops = k->loops,
               .columns = k->columns,
               .column_count = k->column_count,
               .count = count,
               .missing_count = count,
               .lines = lines};
    svmc_run_sweep(k, p, rows);
}

const void *svmc_rows_fetch(kernel_rows *k, int32_t row, int32_t key)
{
    char *line = svmc_cache_use(&k->cached, key);
    k->status->hits += line != NULL;
    k->status->misses += line == NULL;
    if (!line && (line = svmc_cache_admit(&k->cached, key, 1)))
        svmc_rows_compute(k, &row, 1, &line);
    return rows_healthy(k) ? line : NULL;
}

typedef struct {
    kernel_rows *k;
    const terms *t;
    const int32_t *positions;
} gather_job;

enum { GATHER_ROWS = 16 };

static void gather_rows(void *argument, int64_t task, int worker)
{
    const gather_job *job = argument;
    for (int64_t at = task * GATHER_ROWS; at < MIN((task + 1) * GATHER_ROWS, job->t->count); at++) {
        const void *line = svmc_cache_peek(&job->k->cached, job->t->keys[at]);
        /* Where most of a row's memory lines will be picked from, reading it in order is faster. */
        for (int64_t byte = 0, bytes = job->k->column_count * job->k->loops->width;
             line && bytes <= 64 * job->t->count && byte < bytes; byte += 64)
            __builtin_prefetch((const char *)line + byte);
        if (line)
            job->k->loops->gather(line, job->positions, job->t->count, job->k->lines[at]);
    }
}

/* What a block's missing rows cost if computed for it alone, in kernel values. Beside the values
 * there is a call into Python, or a panel to pack and, if sparse, its index to search. */
static double block_cost(const layout *f, double size, double missing)
{
    if (is_precomputed(f))
        return size * missing + (f->inner == CALLBACK ? 3e4 : 0);
    return f->sparse ? size * (missing + 100) + missing * f->strip / 2 : size * (missing + 30);
}

/* Most of a block's missing rows will move, and be swept. Where whole rows for the others cost less
 * than the block would, all go to the cache first and the block is picked out of them. */
static void cache_ahead(kernel_rows *k, const terms *t)
{
    static const double RESTING_SHARE = 0.4, FULLEST = 0.8;
    int64_t missing = 0, batch = svmc_batch_size(k, k->single, k->column_count);
    for (int64_t at = 0; at < t->count; at++)
        missing += !svmc_cache_peek(&k->cached, t->keys[at]);
    double bytes = (double)(k->cached.count + missing) * (double)k->cached.row_stride;
    double wasted = RESTING_SHARE * (double)missing * (double)k->column_count;
    if (!svmc_rows_are_cached(k, true) || bytes > FULLEST * (double)k->cached.budget ||
        wasted > block_cost(k->data->layout, (double)t->count, (double)missing))
        return;
    for (int64_t at = 0; at < t->count;) {
        sweep p = {.loops = k->loops,
                   .columns = k->columns,
                   .column_count = k->column_count,
                   .lines = k->lines};
        for (; at < t->count && p.count < batch; at++)
            if (!svmc_cache_peek(&k->cached, t->keys[at]) &&
                (k->lines[p.count] = svmc_cache_admit(&k->cached, t->keys[at], p.count)))
                note_missing(k, &p, p.count++, t->rows[at]);
        k->status->misses += p.count;
        k->early_rows += p.count;
        svmc_run_sweep(k, p, k->missing_rows);
    }
}

void svmc_rows_block(kernel_rows *k, const terms *t, const int32_t *positions, void *out,
                     int64_t stride)
{
    if (!make_term_room(k, t->count))
        return;
    /* The longer the row, the more of the values picked out of it miss the processor's caches. */
    double pick_cost =
        k->data->layout->reading * MIN(30, 3 + 0.2 * (double)k->column_count / (double)t->count);
    bool gathers =
        k->status->mode == ROW_BY_ROW || value_cost(k->data->layout, k->single) > pick_cost;
    k->early_rows = 0;
    if (gathers && k->status->mode != ROW_BY_ROW)
        cache_ahead(k, t);
    int64_t batch = svmc_batch_size(k, k->single, t->count), gathered = t->count;
    for (int64_t start = 0; start < t->count; start += batch) {
        sweep p = {.loops = k->loops,
                   .columns = t->rows,
                   .column_count = t->count,
                   .count = MIN(batch, t->count - start),
                   .lines = k->lines + start,
                   .missing = k->missing};
        for (int64_t at = start; at < start + p.count; at++) {
            k->lines[at] = (char *)out + at * stride * k->loops->width;
            if (!gathers || !svmc_cache_peek(&k->cached, t->keys[at]))
                note_missing(k, &p, at - start, t->rows[at]);
        }
        gathered -= p.missing_count;
        if (p.missing_count)
            svmc_run_sweep(k, p, k->missing_rows);
    }
    if (gathered)
        svmc_pool_run(k->threads, gather_rows, &(gather_job){k, t, positions},
                      divide_up(t->count, GATHER_ROWS), (double)(gathered * t->count) * pick_cost);
}

static int64_t row_bytes(const kernel_rows *k)
{
    return round_up(k->column_count, TILE) * k->loops->width;
}

void svmc_rows_set_columns(kernel_rows *k, bool single, const int32_t *columns, int64_t count)
{
    k->single = single;
    k->loops = tile_loops_for(k->threads->runtime.isa, single);
    k->columns = columns;
    k->column_count = count;
    k->packed = false;
    svmc_cache_reset(&k->cached, k->keys, row_bytes(k));
}

typedef struct {
    const kernel_rows *k;
    const int32_t *kept, *position_of_key;
} shrink_job;

static bool shorten_row(void *context, int32_t key, const void *from, void *to)
{
    const shrink_job *job = context;
    bool stays = !job->position_of_key || job->position_of_key[key] < job->k->column_count;
    if (stays)
        job->k->loops->gather(from, job->kept, job->k->column_count, to);
    return stays;
}

void svmc_rows_shrink(kernel_rows *k, const int32_t *kept, int64_t count,
                      const int32_t *position_of_key)
{
    k->column_count = count;
    k->packed = false;
    svmc_cache_compact(&k->cached, k->threads, row_bytes(k), shorten_row,
                       &(shrink_job){k, kept, position_of_key});
    rows_healthy(k);
}

void svmc_rows_open(kernel_rows *k, pool *threads, const packed_rows *p, int64_t keys,
                    double cache_bytes, kernel_status *status)
{
    k->threads = threads;
    k->data = k->term_data = p;
    k->keys = keys;
    k->status = status;
    k->cached.memory = &k->memory;
    k->cached.budget = (int64_t)MIN(cache_bytes, 0x1p62);
}

void svmc_rows_close(kernel_rows *k)
{
    svmc_scratch_release(k->scratches, k->scratch_count);
    svmc_scope_release(&k->memory);
}
