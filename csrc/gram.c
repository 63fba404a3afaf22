#include "gram.h"

#include <math.h>
#include <string.h>

/* A batch of terms is loaded together, and is short enough to look at the clock between two. */
static const double BATCH_BYTES = 4 << 20, BATCH_CYCLES = 4e8;
static const double TASK_CYCLES = 2e4;

/* One pass of some terms over some columns. Terms are summed CHUNK at a time, in their order. */
typedef struct {
    gram *g;
    const tile_loops *loops;
    const points *points; /* of the columns */
    const int32_t *columns;
    int64_t column_count, task_strips;
    bool kept, packed; /* the panels are the gram's, not packed on the bench; and they are ready */
    int64_t count, missing_count;
    char *const *lines;     /* by term: where its whole row is, or goes; NULL if nowhere */
    const int32_t *missing; /* the terms to compute, rising; one source each */
    const source *sources;
    const double *weights; /* NULL: only compute */
    double *sums;
} pass;

static panel strip_of(const pass *p, int64_t strip)
{
    int64_t width = p->points->frame->strip, first = strip * width;
    return (panel){p->points, p->columns + first, (int)MIN(width, p->column_count - first), NULL};
}

static void run_strip(const pass *p, int64_t strip, workbench *bench, const uint8_t *in_order)
{
    const tile_loops *loops = p->loops;
    int64_t first = strip * p->points->frame->strip, next = 0;
    panel columns = strip_of(p, strip);
    if (p->kept)
        columns.values = p->g->panels + p->g->panel_starts[strip];
    if (p->missing_count && !p->packed && !panel_pack(&columns, bench, loops)) {
        pool_fail(p->g->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t start = 0; start < p->count; start += CHUNK) {
        int count = (int)MIN(CHUNK, p->count - start), wanted = 0;
        void *lines[CHUNK], *out[CHUNK];
        for (int at = 0; at < count; at++) {
            char *line = p->lines ? p->lines[start + at] : NULL;
            lines[at] = line ? line + first * loops->width : bench_line(bench, loops, at);
            /* The hardware cannot follow this many rows at once. */
            for (int ahead = 0; line && columns.count <= 2 * TILE && ahead < columns.count * loops->width; ahead += 64)
                __builtin_prefetch(line + (first + columns.count) * loops->width + ahead, 0, 2);
        }
        if (p->missing_count == p->count) {
            loops->evaluate(p->g->points, p->sources + start, count, &columns, lines);
        } else {
            for (; next < p->missing_count && p->missing[next] < start + count; next++)
                out[wanted++] = lines[p->missing[next] - start];
            if (wanted)
                loops->evaluate(p->g->points, p->sources + next - wanted, wanted, &columns, out);
        }
        if (p->weights)
            loops->accumulate(lines, in_order, p->weights + start, count, columns.count, p->sums + first);
    }
}

static int64_t strip_count(const pass *p) { return divide_up(p->column_count, p->points->frame->strip); }

static void run_strips(void *argument, int64_t task, int worker)
{
    const pass *p = argument;
    uint8_t in_order[CHUNK];
    for (int at = 0; at < CHUNK; at++)
        in_order[at] = (uint8_t)at;
    int64_t end = MIN((task + 1) * p->task_strips, strip_count(p));
    for (int64_t strip = task * p->task_strips; strip < end; strip++)
        run_strip(p, strip, &p->g->benches[worker], in_order);
}

static void share_out(pass *p, pool_task *task, double column_cycles)
{
    p->task_strips = 1 + (int64_t)(TASK_CYCLES / (p->points->frame->strip * column_cycles));
    pool_run(p->g->threads, task, p, divide_up(strip_count(p), p->task_strips), column_cycles * (double)p->column_count);
}

static bool healthy(gram *g)
{
    if (g->memory.failed)
        pool_fail(g->threads, SVMC_NO_MEMORY);
    return !pool_failed(g->threads);
}

/* Asks a callable kernel for the missing rows, which the pass then reads as a precomputed matrix. */
static bool fetch(gram *g, pass *p, const int32_t *rows, points *fetched)
{
    const svmc_kernel *kernel = &g->points->frame->kernel;
    int64_t count = p->missing_count, width = p->column_count;
    if (!RESERVE(&g->memory, g->fetched, count * width) || !RESERVE(&g->memory, g->numbers, width))
        return healthy(g);
    if (kernel->evaluate(kernel->context, rows, count, p->columns, width, g->fetched))
        pool_fail(g->threads, SVMC_INTERRUPTED);
    for (int64_t at = 0; at < width; at++)
        g->numbers[at] = (int32_t)at;
    *fetched = (points){.frame = g->points->frame, .matrix = {count, width, g->fetched, false, NULL, NULL}};
    p->points = fetched;
    p->columns = g->numbers;
    return healthy(g);
}

/* The active columns are packed once and kept. */
static void use_kept_panels(gram *g, pass *p)
{
    if (p->columns != g->columns || p->column_count != g->column_count || p->loops != g->loops ||
        frame_is_given(g->points->frame))
        return;
    if (!g->packed) {
        int64_t strips = strip_count(p), bytes = 0;
        if (!RESERVE(&g->memory, g->panel_starts, strips))
            return;
        for (int64_t strip = 0; strip < strips; strip++) {
            panel columns = strip_of(p, strip);
            g->panel_starts[strip] = bytes;
            bytes += panel_bytes(&columns, g->loops);
        }
        if (!RESERVE(&g->memory, g->panels, bytes))
            return;
    }
    p->kept = true;
    p->packed = g->packed;
    g->packed = true;
}

/* `rows` are those of the missing terms. */
static void run_pass(gram *g, pass p, const int32_t *rows)
{
    const frame *f = g->points->frame;
    points fetched;
    if (!p.count || !p.column_count || !healthy(g))
        return;
    p.g = g;
    p.points = g->points;
    if (p.missing_count) {
        use_kept_panels(g, &p);
        bool callable = f->kernel.kind == SVMC_CALLABLE;
        if ((callable && !fetch(g, &p, rows, &fetched)) ||
            !sources_load(&g->sources, &g->memory, g->threads, p.loops, g->points,
                          callable ? NULL : rows, p.missing_count) || !healthy(g))
            return;
        p.sources = g->sources.items;
        g->evaluations += p.missing_count * p.column_count;
    }
    double computed = p.missing_count ? (double)p.missing_count + (p.packed ? 2 : 20) : 0;
    double cost = frame_is_given(f) ? 2 : frame_cost(f, p.loops->width == 4);
    share_out(&p, run_strips, 1 + computed * cost + 0.3 * (double)(p.count - p.missing_count));
}

static int64_t batch_size(const gram *g, bool single, int64_t columns)
{
    const frame *f = g->points->frame;
    double count = BATCH_CYCLES / (frame_cost(f, single) * (double)(columns + 1));
    if (f->kernel.kind == SVMC_CALLABLE)
        return CHUNK * (1 + (int64_t)MIN(BATCH_BYTES / 8 / CHUNK / (double)(columns + 1), 4));
    count = MIN(count, BATCH_BYTES / (f->mean_terms * (single ? 4 : 8) * (f->sparse ? 2 : 1) + 64));
    return CHUNK * MAX(2, (int64_t)count / CHUNK);
}

static void project_sparse(void *argument, int64_t task, int worker)
{
    (void)worker;
    const pass *p = argument;
    int64_t end = MIN((task + 1) * p->task_strips * p->points->frame->strip, p->column_count);
    for (int64_t column = task * p->task_strips * p->points->frame->strip; column < end; column++) {
        const points *from = p->points;
        const double *direction = p->sources->values;
        double sum = 0;
        for (int64_t at = from->indptr[p->columns[column]]; at < from->indptr[p->columns[column] + 1]; at++)
            sum += from->values[at] * direction[from->indices[at]];
        p->sums[column] += sum;
    }
}

static void project(gram *g, const double *direction, const int32_t *columns, int64_t count, double *sums)
{
    const frame *f = g->points->frame;
    source along = {.values = direction};
    pass p = {.g = g, .loops = tile_loops_for(g->threads->runtime.isa, false), .points = g->points, .columns = columns, .column_count = count,
              .count = 1, .missing_count = 1, .sources = &along, .weights = &(double){1}, .sums = sums};
    if (!f->sparse)
        use_kept_panels(g, &p);
    if (healthy(g))
        share_out(&p, f->sparse ? project_sparse : run_strips, 2 + f->mean_terms * (p.packed ? 0.3 : 2));
}

void gram_project(gram *g, const double *direction, double *sums)
{
    project(g, direction, g->columns, g->column_count, sums);
}

const double *gram_direction(gram *g, const terms *t)
{
    int64_t features = g->points->frame->features;
    if (RESERVE(&g->memory, g->direction, features))
        memset(g->direction, 0, (size_t)features * sizeof *g->direction);
    for (int64_t at = 0; at < t->count && healthy(g) && !(at && pool_poll(g->threads)); at += 1024)
        points_add(g->points, g->threads->runtime.isa, t->rows + at, t->weights + at, MIN(1024, t->count - at), g->direction);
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
    pass p = {.loops = tile_loops_for(g->threads->runtime.isa, single), .columns = columns,
              .column_count = count, .sums = sums};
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

/* Reading a value back from main memory costs about as much as a kernel of 30 features. */
bool gram_caches(const gram *g, bool recurs)
{
    const frame *f = g->points->frame;
    if (f->kernel.kind == SVMC_PRECOMPUTED)
        return false;
    double cost = frame_cost(f, g->single) * (g->single ? 1 : 0.5);
    bool stays_near = g->column_count * g->loops->width <= 8192;
    return cost > (recurs ? (stays_near ? 1.1 : 1.5) : 12);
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
        pass p = {.loops = g->loops, .columns = g->columns, .column_count = g->column_count,
                  .count = MIN(batch, t->count - start), .lines = g->lines + start,
                  .missing = g->missing, .weights = t->weights + start, .sums = sums};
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
        run_pass(g, (pass){.loops = g->loops, .columns = g->columns, .column_count = g->column_count,
                           .count = 1, .missing_count = 1, .lines = &line}, &row);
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

/* A block's missing rows cost a panel of its own. Where whole rows cost little more, and most will
 * be swept anyway, they go to the cache first and the block is picked out of them. */
static void cache_ahead(gram *g, const terms *t)
{
    const frame *f = g->points->frame;
    int64_t missing = 0, batch = batch_size(g, g->single, g->column_count);
    for (int64_t at = 0; at < t->count; at++)
        missing += !cache_peek(&g->cached, t->keys[at]);
    double packing = f->sparse ? 100 : 30, wasted = 0.4 * (double)missing;
    if (!gram_caches(g, true) || (double)(g->cached.count + missing) * (double)g->cached.row_stride > 0.8 * (double)g->cached.budget ||
        wasted * (double)g->column_count > (double)t->count * ((double)missing + packing))
        return;
    for (int64_t at = 0; at < t->count;) {
        pass p = {.loops = g->loops, .columns = g->columns, .column_count = g->column_count, .lines = g->lines};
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
    /* Picking values out of a long row costs a cache miss each. */
    double pick_cost = MIN(12, 1.2 + 0.08 * (double)g->column_count / (double)t->count);
    bool gathers = g->mode == ROW_BY_ROW || frame_cost(g->points->frame, g->single) > pick_cost;
    g->early_rows = 0;
    if (gathers && g->mode != ROW_BY_ROW)
        cache_ahead(g, t);
    int64_t batch = batch_size(g, g->single, t->count), gathered = t->count;
    for (int64_t start = 0; start < t->count; start += batch) {
        pass p = {.loops = g->loops, .columns = t->rows, .column_count = t->count,
                  .count = MIN(batch, t->count - start), .lines = g->lines + start, .missing = g->missing};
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
        pool_run(g->threads, gather_rows, &(gather_job){g, t, positions}, divide_up(t->count, GATHER_ROWS),
                 (double)(gathered * t->count) * pick_cost);
}

static int64_t row_bytes(const gram *g) { return round_up(g->column_count, TILE) * g->loops->width; }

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
    cache_compact(&g->cached, g->threads, row_bytes(g), shorten_row, &(shrink_job){g, kept, position_of_key});
    healthy(g);
}

void gram_open(gram *g, pool *threads, const points *p, int64_t keys, double cache_bytes, gram_mode mode)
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
    workbenches_release(g->benches, g->bench_count);
    scope_release(&g->memory);
}
