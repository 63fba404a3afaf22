#include "workbench.h"

#include <stddef.h>
#include <string.h>

workbench *workbenches_create(scope *memory, int count)
{
    workbench *benches = scope_reserve(memory, NULL, count, sizeof *benches);
    for (int at = 0; benches && at < count; at++)
        memset(&benches[at].memory, 0, sizeof *benches - offsetof(workbench, memory));
    return benches;
}

void workbenches_release(workbench *benches, int count)
{
    for (int at = 0; benches && at < count; at++)
        scope_release(&benches[at].memory);
}

static bool make_sparse_room(const panel *columns, workbench *bench, const tile_loops *loops)
{
    const points *p = columns->points;
    int64_t features = p->frame->features, stored = 0;
    for (int at = 0; at < columns->count; at++)
        stored += p->indptr[columns->rows[at] + 1] - p->indptr[columns->rows[at]];
    int64_t line_bytes = TILE * loops->width;
    if ((MIN(stored, features) + 2) * line_bytes > bench->zeroed_bytes) {
        bench->zeroed_bytes = (MIN(stored + stored / 4, features) + 2) * line_bytes;
        if (!RESERVE(&bench->memory, bench->panel_values, bench->zeroed_bytes))
            return false;
        memset(bench->panel_values, 0, (size_t)bench->zeroed_bytes);
    }
    if (features > bench->zeroed_slots) {
        if (!RESERVE(&bench->memory, bench->slots, features))
            return false;
        memset(bench->slots, 0, (size_t)features * sizeof *bench->slots);
        bench->zeroed_slots = features;
    }
    return true;
}

bool panel_open(panel *columns, workbench *bench, const tile_loops *loops)
{
    const frame *f = columns->points->frame;
    if (frame_is_given(f))
        return true;
    if (!columns->values) {
        if (bench->memory.failed ||
            !(f->sparse ? make_sparse_room(columns, bench, loops)
                        : RESERVE(&bench->memory, bench->panel_values, dense_panel_bytes(f, loops))))
            return false;
        columns->values = bench->panel_values;
        columns->slots = bench->slots;
    }
    loops->pack(columns);
    return true;
}

void panel_close(const panel *columns, const tile_loops *loops)
{
    if (columns->points->frame->sparse)
        loops->unpack(columns);
}

typedef struct {
    const source_list *list;
    const tile_loops *loops;
    const points *p;
    const int32_t *rows;
    int64_t count, stride, task_rows;
} load_job;

static void load_sources(void *argument, int64_t task, int worker)
{
    (void)worker;
    const load_job *job = argument;
    const points *p = job->p;
    for (int64_t at = task * job->task_rows; at < MIN(job->count, (task + 1) * job->task_rows); at++) {
        int32_t row = job->rows ? job->rows[at] : (int32_t)at;
        source item = {.row = row};
        if (p->frame->sparse) {
            int64_t start = p->indptr[row];
            item.indices = p->indices + start;
            item.values = job->loops->width == 4 ? (void *)(p->single_values + start) : p->values + start;
            item.count = (int32_t)(p->indptr[row + 1] - start);
        } else if (job->stride) {
            item.values = job->list->values + at * job->stride;
            job->loops->load(p, row, 0, p->frame->features, job->list->values + at * job->stride);
        }
        item.norm = frame_is_given(p->frame) ? 0 : p->norms[row];
        job->list->items[at] = item;
    }
}

bool sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                  const points *p, const int32_t *rows, int64_t count)
{
    int64_t features = p->frame->sparse || frame_is_given(p->frame) ? 0 : p->frame->features;
    int64_t stride = features * loops->width;
    if (stride >= 256) /* an odd number of cache lines, so that rows fall in different cache sets */
        stride = 64 * (divide_up(stride, 64) | 1);
    if (RESERVE(memory, list->items, count) && RESERVE(memory, list->values, count * stride)) {
        int64_t row_cycles = 20 + features;
        load_job job = {list, loops, p, rows, count, stride, 1 + 20000 / row_cycles};
        pool_run(threads, load_sources, &job, divide_up(count, job.task_rows), (double)(count * row_cycles));
    } else {
        pool_fail(threads, SVMC_NO_MEMORY);
    }
    return !pool_failed(threads);
}

void point_add(const points *p, svmc_isa isa, int32_t row, double weight, double *sum)
{
    if (p->frame->sparse) {
        for (int64_t at = p->indptr[row]; at < p->indptr[row + 1]; at++)
            sum[p->indices[at]] += weight * p->values[at];
    } else {
        scan_loops_for(isa)->add_point(p, row, weight, sum);
    }
}
