#include "pass.h"

/* A batch of terms is loaded together, and is short enough to look at the clock between two. */
static const double BATCH_BYTES = 4 << 20, BATCH_CYCLES = 4e8;
static const double TASK_CYCLES = 2e4;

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
            for (int ahead = 0;
                 line && columns.count <= 2 * TILE && ahead < columns.count * loops->width;
                 ahead += 64)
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
            loops->accumulate(lines, in_order, p->weights + start, count, columns.count,
                              p->sums + first);
    }
}

static int64_t strip_count(const pass *p)
{
    return divide_up(p->column_count, p->points->frame->strip);
}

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
    pool_run(p->g->threads, task, p, divide_up(strip_count(p), p->task_strips),
             column_cycles * (double)p->column_count);
}

/* Asks a callable kernel for the missing rows, which the pass then reads as a precomputed matrix.
 */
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
    *fetched = (points){.frame = g->points->frame,
                        .matrix = {count, width, g->fetched, false, NULL, NULL}};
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

void run_pass(gram *g, pass p, const int32_t *rows)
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
                          callable ? NULL : rows, p.missing_count) ||
            !healthy(g))
            return;
        p.sources = g->sources.items;
        g->evaluations += p.missing_count * p.column_count;
    }
    double computed = p.missing_count ? (double)p.missing_count + (p.packed ? 2 : 20) : 0;
    double cost = frame_is_given(f) ? 2 : frame_cost(f, p.loops->width == 4);
    share_out(&p, run_strips, 1 + computed * cost + 0.3 * (double)(p.count - p.missing_count));
}

int64_t batch_size(const gram *g, bool single, int64_t columns)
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
        for (int64_t at = from->indptr[p->columns[column]];
             at < from->indptr[p->columns[column] + 1]; at++)
            sum += from->values[at] * direction[from->indices[at]];
        p->sums[column] += sum;
    }
}

void project(gram *g, const double *direction, const int32_t *columns, int64_t count, double *sums)
{
    const frame *f = g->points->frame;
    source along = {.values = direction};
    pass p = {.g = g,
              .loops = tile_loops_for(g->threads->runtime.isa, false),
              .points = g->points,
              .columns = columns,
              .column_count = count,
              .count = 1,
              .missing_count = 1,
              .sources = &along,
              .weights = &(double){1},
              .sums = sums};
    if (!f->sparse)
        use_kept_panels(g, &p);
    if (healthy(g))
        share_out(&p, f->sparse ? project_sparse : run_strips,
                  2 + f->mean_terms * (p.packed ? 0.3 : 2));
}
