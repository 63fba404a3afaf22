#include "gram.h"

#include <string.h>

#include "pass.h"

void gram_project(gram *g, const double *direction, const int32_t *columns, int64_t count, double *sums)
{
    project(g, direction, columns, count, sums);
}

double *gram_direction(gram *g, const terms *t)
{
    int64_t features = g->points->frame->features;
    if (RESERVE(&g->memory, g->direction, features))
        memset(g->direction, 0, (size_t)features * sizeof *g->direction);
    for (int64_t at = 0; at < t->count && healthy(g) && !(at && pool_poll(g->threads)); at += 1024)
        points_add(g->points, g->threads->runtime.isa, t->rows + at, t->weights + at,
                   MIN(1024, t->count - at), g->direction);
    return healthy(g) ? g->direction : NULL;
}

static void sum_linear(gram *g, const terms *t, const int32_t *columns, int64_t count, double *sums)
{
    if (t->count && gram_direction(g, t))
        project(g, g->direction, columns, count, sums);
}

bool gram_sum(gram *g, bool single, const terms *t, const int32_t *columns, int64_t count,
              double deadline, double *sums)
{
    if (gram_is_linear(g))
        sum_linear(g, t, columns, count, sums);
    pass p = {.loops = tile_loops_for(g->threads->runtime.isa, single),
              .columns = columns,
              .column_count = count,
              .sums = sums};
    int64_t batch = batch_size(g, single, count);
    for (int64_t start = 0; !gram_is_linear(g) && start < t->count; start += batch) {
        if (start && monotonic_seconds() > deadline)
            return false;
        p.count = p.missing_count = MIN(batch, t->count - start);
        p.weights = t->weights + start;
        run_pass(g, p, t->rows + start);
    }
    return true;
}

static bool make_term_room(gram *g, int64_t count)
{
    (void)(RESERVE(&g->memory, g->lines, count) && RESERVE(&g->memory, g->missing, count) &&
           RESERVE(&g->memory, g->missing_rows, count));
    return healthy(g);
}

static void note_missing(gram *g, pass *p, int64_t term, int32_t row)
{
    g->missing[p->missing_count] = (int32_t)term;
    g->missing_rows[p->missing_count++] = row;
}

/* Cycles that a value must cost before storing it pays: for a free variable's short row, which
 * stays in the processor's caches; for its long one; and for a variable at its bound, which seldom
 * moves. */
static const double SHORT_ROW_COST = 1.1, LONG_ROW_COST = 1.5, RESTING_COST = 12;
enum { SHORT_ROW_BYTES = 8192 };

bool gram_caches(const gram *g, bool recurs)
{
    const frame *f = g->points->frame;
    double cost = frame_cost(f, g->single) * (g->single ? 1 : 0.5);
    bool stays_near = g->column_count * g->loops->width <= SHORT_ROW_BYTES;
    return cost > (!recurs ? RESTING_COST : stays_near ? SHORT_ROW_COST : LONG_ROW_COST);
}

void gram_sweep(gram *g, const terms *t, double *sums)
{
    if (g->mode == COLLAPSED) {
        sum_linear(g, t, g->columns, g->column_count, sums);
        return;
    }
    int64_t batch = batch_size(g, g->single, g->column_count), pinned = 0;
    if (!make_term_room(g, t->count))
        return;
    for (int64_t at = 0; at < t->count; at++)
        pinned += (g->lines[at] = cache_use(&g->cached, t->keys[at])) != NULL;
    if (g->mode != ROW_BY_ROW)
        g->hits += MAX(pinned - g->early_rows, 0), g->misses += t->count - pinned;
    bool admits[2] = {gram_caches(g, false), gram_caches(g, true)};
    for (int64_t start = 0; start < t->count; start += batch) {
        pass p = {.loops = g->loops,
                  .columns = g->columns,
                  .column_count = g->column_count,
                  .count = MIN(batch, t->count - start),
                  .lines = g->lines + start,
                  .missing = g->missing,
                  .weights = t->weights + start,
                  .sums = sums};
        for (int64_t at = start; at < start + p.count; at++) {
            if (g->lines[at])
                continue;
            note_missing(g, &p, at - start, t->rows[at]);
            if (admits[t->recurs[at]])
                pinned += (g->lines[at] = cache_admit(&g->cached, t->keys[at], pinned)) != NULL;
        }
        run_pass(g, p, g->missing_rows);
    }
}

const void *gram_row(gram *g, int32_t row, int32_t key)
{
    char *line = cache_use(&g->cached, key);
    *(line ? &g->hits : &g->misses) += 1;
    if (!line && (line = cache_admit(&g->cached, key, 1)))
        run_pass(g,
                 (pass){.loops = g->loops,
                        .columns = g->columns,
                        .column_count = g->column_count,
                        .count = 1,
                        .missing_count = 1,
                        .lines = &line},
                 &row);
    return healthy(g) ? line : NULL;
}

typedef struct {
    gram *g;
    const terms *t;
    const int32_t *positions;
} gather_job;

enum { GATHER_ROWS = 16 };

static void gather_rows(void *argument, int64_t task, int worker)
{
    (void)worker;
    const gather_job *job = argument;
    for (int64_t at = task * GATHER_ROWS; at < MIN((task + 1) * GATHER_ROWS, job->t->count); at++) {
        const void *line = cache_peek(&job->g->cached, job->t->keys[at]);
        if (line)
            job->g->loops->gather(line, job->positions, job->t->count, job->g->lines[at]);
    }
}

/* What a block's missing rows cost if computed for it alone, in kernel values. Beside the values
 * there is a call into Python, or a panel to pack and, if sparse, its index to search. */
static double block_cost(const frame *f, double size, double missing)
{
    if (frame_is_given(f))
        return size * missing + (f->kernel.kind == SVMC_CALLABLE ? 3e4 : 0);
    return f->sparse ? size * (missing + 100) + missing * f->strip / 2 : size * (missing + 30);
}

/* Most of a block's missing rows will move, and be swept. Where whole rows for the others cost less
 * than the block would, all go to the cache first and the block is picked out of them. */
static void cache_ahead(gram *g, const terms *t)
{
    static const double RESTING_SHARE = 0.4, FULLEST = 0.8;
    int64_t missing = 0, batch = batch_size(g, g->single, g->column_count);
    for (int64_t at = 0; at < t->count; at++)
        missing += !cache_peek(&g->cached, t->keys[at]);
    double bytes = (double)(g->cached.count + missing) * (double)g->cached.row_stride;
    double wasted = RESTING_SHARE * (double)missing * (double)g->column_count;
    if (!gram_caches(g, true) || bytes > FULLEST * (double)g->cached.budget ||
        wasted > block_cost(g->points->frame, (double)t->count, (double)missing))
        return;
    for (int64_t at = 0; at < t->count;) {
        pass p = {.loops = g->loops,
                  .columns = g->columns,
                  .column_count = g->column_count,
                  .lines = g->lines};
        for (; at < t->count && p.count < batch; at++)
            if (!cache_peek(&g->cached, t->keys[at]) &&
                (g->lines[p.count] = cache_admit(&g->cached, t->keys[at], p.count)))
                note_missing(g, &p, p.count++, t->rows[at]);
        g->misses += p.count;
        g->early_rows += p.count;
        run_pass(g, p, g->missing_rows);
    }
}

void gram_block(gram *g, const terms *t, const int32_t *positions, void *out, int64_t stride)
{
    if (!make_term_room(g, t->count))
        return;
    /* The longer the row, the more of the values picked out of it miss the processor's caches. */
    double pick_cost = MIN(12, 1.2 + 0.08 * (double)g->column_count / (double)t->count);
    bool gathers = g->mode == ROW_BY_ROW || frame_cost(g->points->frame, g->single) > pick_cost;
    g->early_rows = 0;
    if (gathers && g->mode != ROW_BY_ROW)
        cache_ahead(g, t);
    int64_t batch = batch_size(g, g->single, t->count), gathered = t->count;
    for (int64_t start = 0; start < t->count; start += batch) {
        pass p = {.loops = g->loops,
                  .columns = t->rows,
                  .column_count = t->count,
                  .count = MIN(batch, t->count - start),
                  .lines = g->lines + start,
                  .missing = g->missing};
        for (int64_t at = start; at < start + p.count; at++) {
            g->lines[at] = (char *)out + at * stride * g->loops->width;
            if (!gathers || !cache_peek(&g->cached, t->keys[at]))
                note_missing(g, &p, at - start, t->rows[at]);
        }
        gathered -= p.missing_count;
        if (p.missing_count)
            run_pass(g, p, g->missing_rows);
    }
    if (gathered)
        pool_run(g->threads, gather_rows, &(gather_job){g, t, positions},
                 divide_up(t->count, GATHER_ROWS), (double)(gathered * t->count) * pick_cost);
}

static int64_t row_bytes(const gram *g)
{
    return round_up(g->column_count, TILE) * g->loops->width;
}

void gram_set_columns(gram *g, bool single, const int32_t *columns, int64_t count)
{
    g->single = single;
    g->loops = tile_loops_for(g->threads->runtime.isa, single);
    g->columns = columns;
    g->column_count = count;
    g->packed = false;
    cache_reset(&g->cached, g->keys, row_bytes(g));
}

typedef struct {
    const gram *g;
    const int32_t *kept, *position_of_key;
} shrink_job;

static bool shorten_row(void *context, int32_t key, const void *from, void *to)
{
    const shrink_job *job = context;
    bool stays = job->position_of_key[key] < job->g->column_count;
    if (stays)
        job->g->loops->gather(from, job->kept, job->g->column_count, to);
    return stays;
}

void gram_shrink(gram *g, const int32_t *kept, int64_t count, const int32_t *position_of_key)
{
    g->column_count = count;
    g->packed = false;
    cache_compact(&g->cached, g->threads, row_bytes(g), shorten_row,
                  &(shrink_job){g, kept, position_of_key});
    healthy(g);
}

void gram_open(gram *g, pool *threads, const points *p, int64_t keys, double cache_bytes,
               gram_mode mode)
{
    g->threads = threads;
    g->points = p;
    g->keys = keys;
    g->mode = mode;
    g->hits = g->misses = g->evaluations = 0;
    g->cached.memory = &g->memory;
    g->cached.budget = (int64_t)MIN(cache_bytes, 0x1p62);
    if (!g->benches) {
        g->bench_count = pool_width(threads);
        g->benches = workbenches_create(&g->memory, g->bench_count, p->frame);
    }
    healthy(g);
}

void gram_close(gram *g)
{
    cache_discard(&g->cached, g->threads);
    workbenches_release(g->benches, g->bench_count);
    scope_release(&g->memory);
}
