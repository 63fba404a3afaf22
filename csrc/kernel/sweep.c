#include "kernel/sweep.h"

/* A batch of terms is loaded together, and is short enough to look at the clock between two. */
static const double BATCH_BYTES = 4 << 20, BATCH_CYCLES = 4e8;
static const double TASK_CYCLES = 2e4;

static panel strip_of(const sweep *p, int64_t strip)
{
    int64_t width = p->data->layout->strip, first = strip * width;
    return (panel){p->data, p->columns + first, (int)MIN(width, p->column_count - first), NULL};
}

static void run_strip(const sweep *p, int64_t strip, thread_scratch *scratch)
{
    const tile_loops *loops = p->loops;
    int64_t first = strip * p->data->layout->strip, next = 0;
    panel columns = strip_of(p, strip);
    if (p->kept)
        columns.values = p->k->panels + p->k->panel_starts[strip];
    if ((p->missing_count || p->kept) && !p->packed && !svmc_panel_pack(&columns, scratch, loops)) {
        svmc_pool_fail(p->k->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t start = 0; start < p->count; start += CHUNK) {
        int count = (int)MIN(CHUNK, p->count - start), wanted = 0;
        void *lines[CHUNK], *out[CHUNK];
        for (int at = 0; at < count; at++) {
            char *line = p->lines ? p->lines[start + at] : NULL;
            lines[at] = line ? line + first * loops->width : scratch_line(scratch, loops, at);
            /* The hardware cannot follow this many rows at once. */
            for (int ahead = 0;
                 line && columns.count <= 2 * TILE && ahead < columns.count * loops->width;
                 ahead += 64)
                __builtin_prefetch(line + (first + columns.count) * loops->width + ahead, 0, 2);
        }
        if (p->missing_count == p->count) {
            loops->evaluate(p->k->term_data, p->sources + start, count, &columns, lines);
        } else {
            for (; next < p->missing_count && p->missing[next] < start + count; next++)
                out[wanted++] = lines[p->missing[next] - start];
            if (wanted)
                loops->evaluate(p->k->term_data, p->sources + next - wanted, wanted, &columns, out);
        }
        if (p->weights)
            loops->accumulate(lines, svmc_in_order, p->weights + start, count, columns.count,
                              p->sums + first);
        int64_t from = MAX(first, p->count), to = MIN(first + columns.count, p->mirrored);
        for (int at = 0; at < count && from < to; at++)
            p->k->mirrored_sums[strip * p->count + start + at] =
                LOOPS_FOR(vector, p->k->threads->runtime.isa)
                    ->dot((double *)lines[at] + from - first, p->weights + from, to - from);
    }
}

static int64_t strip_count(const sweep *p)
{
    return divide_up(p->column_count, p->data->layout->strip);
}

static void run_strips(void *argument, int64_t task, int worker)
{
    const sweep *p = argument;
    int64_t end = MIN((task + 1) * p->task_strips, strip_count(p));
    for (int64_t strip = task * p->task_strips; strip < end; strip++)
        run_strip(p, strip, &p->k->scratches[worker]);
}

typedef struct {
    const sweep *whole;
    thread_scratch *scratch;
} near_job;

static void run_near_strip(void *argument, int64_t strip, const int32_t *near, int count)
{
    const near_job *job = argument;
    thread_scratch *scratch = job->scratch;
    sweep own = *job->whole;
    for (int at = 0; at < count; at++)
        scratch->sources.items[at] = own.sources[near[at]],
        scratch->sums[at] = own.weights[near[at]];
    own.sources = scratch->sources.items, own.weights = scratch->sums;
    own.count = own.missing_count = count;
    scratch->evaluations += count * strip_of(&own, strip).count;
    run_strip(&own, strip, scratch);
}

static void run_group(void *argument, int64_t group, int worker)
{
    const sweep *p = argument;
    const kernel_rows *k = p->k;
    thread_scratch *own = &k->scratches[worker];
    if (RESERVE(&own->memory, own->near, 2 * p->count) &&
        RESERVE(&own->memory, own->sources.items, p->count) &&
        RESERVE(&own->memory, own->sums, p->count))
        svmc_visit_near(p->kept ? &k->column_boxes : &k->other_boxes, group, &k->term_boxes,
                        p->data->layout, k->threads->runtime.isa, own->near, run_near_strip,
                        &(near_job){p, own});
    pool_survives(k->threads, &own->memory);
}

static void run_local_sweep(kernel_rows *k, sweep *p, const int32_t *rows)
{
    strip_boxes *strips = p->kept ? &k->column_boxes : &k->other_boxes;
    if (p->kept ? !p->packed : !strips->strips)
        svmc_enclose_strips(strips, &k->memory, k->threads, k->data, p->columns, p->column_count);
    svmc_enclose_sources(&k->term_boxes, &k->memory, k->threads, k->data, rows, (int)p->count);
    if (!rows_healthy(k))
        return;
    for (int64_t at = 0; at < p->count; at++)
        k->term_boxes.cuts[at] = (float)log2(fabs(p->weights[at]) / p->negligible);
    svmc_pool_run(k->threads, run_group, p, strips->groups,
                  0.3 * (double)(p->count * p->column_count));
    for (thread_scratch *own = k->scratches; own < k->scratches + svmc_pool_width(k->threads);
         own++)
        k->status->evaluations += own->evaluations, own->evaluations = 0;
}

static void share_out(sweep *p, pool_task *task, double column_cycles)
{
    p->task_strips = 1 + (int64_t)(TASK_CYCLES / (p->data->layout->strip * column_cycles));
    svmc_pool_run(p->k->threads, task, p, divide_up(strip_count(p), p->task_strips),
                  column_cycles * (double)p->column_count);
}

/* Asks a callable kernel for the missing rows, which the sweep then reads as a precomputed matrix.
 */
static bool fetch(kernel_rows *k, sweep *p, const int32_t *rows, packed_rows *fetched)
{
    const svmc_kernel *kernel = &k->data->layout->kernel;
    int64_t count = p->missing_count, width = p->column_count;
    if (!RESERVE(&k->memory, k->fetched, count * width) || !RESERVE(&k->memory, k->numbers, width))
        return rows_healthy(k);
    if (kernel->evaluate(kernel->context, rows, count, p->columns, width, k->fetched))
        svmc_pool_fail(k->threads, SVMC_INTERRUPTED);
    for (int64_t at = 0; at < width; at++)
        k->numbers[at] = (int32_t)at;
    *fetched = (packed_rows){.layout = k->data->layout,
                             .matrix = {count, width, k->fetched, false, NULL, NULL}};
    p->data = fetched;
    p->columns = k->numbers;
    return rows_healthy(k);
}

/* The active columns are packed once and kept. */
static void use_kept_panels(kernel_rows *k, sweep *p)
{
    if (p->columns != k->columns || p->column_count != k->column_count || p->loops != k->loops ||
        is_precomputed(k->data->layout))
        return;
    if (!k->packed) {
        int64_t strips = strip_count(p), bytes = 0;
        if (!RESERVE(&k->memory, k->panel_starts, strips))
            return;
        for (int64_t strip = 0; strip < strips; strip++) {
            panel columns = strip_of(p, strip);
            k->panel_starts[strip] = bytes;
            bytes += svmc_panel_bytes(&columns, k->loops);
        }
        if (!RESERVE(&k->memory, k->panels, bytes))
            return;
    }
    p->kept = true;
    p->packed = k->packed;
    k->packed = true;
}

/* A solve that began on one thread may go on with all. */
static bool has_scratches(kernel_rows *k)
{
    if (k->scratch_count < svmc_pool_width(k->threads)) {
        svmc_scratch_release(k->scratches, k->scratch_count);
        k->scratch_count = svmc_pool_width(k->threads);
        k->scratches = svmc_scratch_create(&k->memory, k->scratch_count, k->data->layout);
    }
    return rows_healthy(k);
}

void svmc_run_sweep(kernel_rows *k, sweep p, const int32_t *rows)
{
    const layout *f = k->data->layout;
    packed_rows fetched;
    if (!p.count || !p.column_count || !has_scratches(k))
        return;
    p.k = k;
    p.data = k->data;
    if (p.missing_count) {
        use_kept_panels(k, &p);
        bool callable = f->inner == CALLBACK;
        if ((callable && !fetch(k, &p, rows, &fetched)) ||
            !svmc_sources_load(&k->sources, &k->memory, k->threads, p.loops, k->term_data,
                               callable ? NULL : rows, p.missing_count) ||
            !rows_healthy(k))
            return;
        p.sources = k->sources.items;
        if (p.negligible > 0) {
            run_local_sweep(k, &p, rows);
            return;
        }
        k->status->evaluations += p.missing_count * p.column_count;
    }
    double computed = p.missing_count ? (double)p.missing_count + (p.packed ? 2 : 20) : 0;
    double cost = is_precomputed(f) ? 2 : value_cost(f, p.loops->width == 4);
    int64_t mirrored_strips = p.mirrored > p.count ? divide_up(p.mirrored, f->strip) : 0;
    if (mirrored_strips && !RESERVE(&k->memory, k->mirrored_sums, mirrored_strips * p.count)) {
        rows_healthy(k);
        return;
    }
    share_out(&p, run_strips, 1 + computed * cost + 0.3 * (double)(p.count - p.missing_count));
    for (int64_t strip = p.count / f->strip; strip < mirrored_strips && rows_healthy(k); strip++)
        LOOPS_FOR(vector, k->threads->runtime.isa)
            ->add_scaled(p.sums, 1, k->mirrored_sums + strip * p.count, p.count);
}

int64_t svmc_batch_size(const kernel_rows *k, bool single, int64_t columns)
{
    const layout *f = k->data->layout;
    double count = BATCH_CYCLES / (value_cost(f, single) * (double)(columns + 1));
    if (f->inner == CALLBACK)
        return CHUNK * (1 + (int64_t)MIN(BATCH_BYTES / 8 / CHUNK / (double)(columns + 1), 4));
    count = MIN(count, BATCH_BYTES / (f->mean_terms * (single ? 4 : 8) * (f->sparse ? 2 : 1) + 64));
    return CHUNK * MAX(2, (int64_t)count / CHUNK);
}

static void project_sparse(void *argument, int64_t task, int worker)
{
    const sweep *p = argument;
    const vector_loops *vector = LOOPS_FOR(vector, p->k->threads->runtime.isa);
    svmc_matrix sparse = sparse_view(p->data);
    int64_t span = p->task_strips * p->data->layout->strip;
    for (int64_t at = task * span; at < MIN((task + 1) * span, p->column_count); at++)
        p->sums[at] += vector->row_dot(&sparse, p->columns[at], p->sources->values, 1);
}

void svmc_rows_project(kernel_rows *k, const double *direction, const int32_t *columns,
                       int64_t count, double *sums)
{
    const layout *f = k->data->layout;
    source along = {.values = direction};
    sweep p = {.k = k,
               .loops = tile_loops_for(k->threads->runtime.isa, false),
               .data = k->data,
               .columns = columns,
               .column_count = count,
               .count = 1,
               .missing_count = 1,
               .sources = &along,
               .weights = &(double){1},
               .sums = sums};
    if (!f->sparse)
        use_kept_panels(k, &p);
    if (has_scratches(k))
        share_out(&p, f->sparse ? project_sparse : run_strips,
                  2 + f->mean_terms * (p.packed ? 0.3 : 2));
}
