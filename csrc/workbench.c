#include "workbench.h"

workbench *workbenches_create(scope *memory, int count, const frame *f)
{
    /* Long lines are padded, so that they fall in different cache sets. */
    int64_t pitch = 8 * f->strip + (f->strip > TILE ? 128 : 0);
    /* A processor fetches ahead past the end of its own lines, and must not take another's. */
    int64_t spacing = CHUNK * pitch + 8192;
    workbench *benches = NULL;
    char *lines = NULL;
    if (!RESERVE(memory, benches, count) || !RESERVE(memory, lines, count * spacing))
        return NULL;
    for (int at = 0; at < count; at++)
        benches[at] = (workbench){.lines = lines + at * spacing, .pitch = pitch};
    return benches;
}

void workbenches_release(workbench *benches, int count)
{
    for (int at = 0; benches && at < count; at++)
        scope_release(&benches[at].memory);
}

int64_t panel_bytes(const panel *columns, const tile_loops *loops)
{
    const frame *f = columns->points->frame;
    int64_t bytes = (1 + f->lines) * round_up(columns->count, TILE) * loops->width;
    if (f->sparse)
        bytes += 4 * (panel_buckets(columns) + 4) + 2 * loops->width * panel_rare_values(columns);
    /* The index counts in 32 bits. Past that, ask for a size that will be refused. */
    return f->sparse && panel_rare_values(columns) > UINT32_MAX ? (int64_t)1 << 47
                                                                : round_up(bytes, 64);
}

bool panel_pack(panel *columns, workbench *bench, const tile_loops *loops)
{
    if (frame_is_given(columns->points->frame))
        return true;
    if (!columns->values) {
        if (!RESERVE(&bench->memory, bench->panel_values, panel_bytes(columns, loops)))
            return false;
        columns->values = bench->panel_values;
    }
    loops->pack(columns);
    return true;
}

typedef struct {
    const source *items;
    const tile_loops *loops;
    const points *p;
    int64_t count, task_rows;
} load_job;

static void load_sources(void *argument, int64_t task, int worker)
{
    (void)worker;
    const load_job *job = argument;
    for (int64_t at = task * job->task_rows; at < MIN(job->count, (task + 1) * job->task_rows);
         at++)
        job->loops->load(job->p, job->items[at].row, (void *)job->items[at].values);
}

static int64_t source_bytes(const points *p, const tile_loops *loops, int32_t row)
{
    if (p->frame->sparse)
        return 2 * loops->width * (p->indptr[row + 1] - p->indptr[row]);
    /* An odd number of cache lines, so that long rows fall in different cache sets. */
    int64_t bytes = frame_is_given(p->frame) ? 0 : p->frame->features * loops->width;
    return bytes < 256 ? bytes : 64 * (divide_up(bytes, 64) | 1);
}

bool sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                  const points *p, const int32_t *rows, int64_t count)
{
    int64_t bytes = 0;
    for (int64_t at = 0; at < count; at++)
        bytes += source_bytes(p, loops, rows ? rows[at] : (int32_t)at);
    if (!RESERVE(memory, list->items, count) || !RESERVE(memory, list->values, bytes)) {
        pool_fail(threads, SVMC_NO_MEMORY);
        return false;
    }
    char *values = list->values;
    for (int64_t at = 0; at < count; at++) {
        int32_t row = rows ? rows[at] : (int32_t)at;
        source *item = &list->items[at];
        *item = (source){
            .values = values, .row = row, .norm = frame_is_given(p->frame) ? 0 : p->norms[row]};
        if (p->frame->sparse) {
            item->frequent = (int32_t)(p->rare_starts[row] - p->indptr[row]);
            item->count = (int32_t)(p->indptr[row + 1] - p->indptr[row]);
        }
        values += source_bytes(p, loops, row);
    }
    if (bytes) {
        int64_t cycles = 20 * count + bytes / 4;
        load_job job = {list->items, loops, p, count, 1 + 20000 * count / cycles};
        pool_run(threads, load_sources, &job, divide_up(count, job.task_rows), (double)cycles);
    }
    return !pool_failed(threads);
}

void points_add(const points *p, svmc_isa isa, const int32_t *rows, const double *weights,
                int64_t count, double *sum)
{
    const scan_loops *scan = scan_loops_for(isa);
    for (int64_t term = 0; term < count; term++) {
        point_prefetch(p, rows[MIN(term + 8, count - 1)]);
        if (p->frame->sparse)
            for (int64_t at = p->indptr[rows[term]]; at < p->indptr[rows[term] + 1]; at++)
                sum[p->indices[at]] += weights[term] * p->values[at];
        else
            scan->add_point(p, rows[term], weights[term], sum);
    }
}
