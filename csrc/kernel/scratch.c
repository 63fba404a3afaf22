#include "kernel/scratch.h"

#define EIGHT(at) at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6, at + 7
const uint8_t svmc_in_order[] = {EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24), EIGHT(32), EIGHT(40)};

thread_scratch *svmc_scratch_create(scope *memory, int count, const layout *f)
{
    /* Long lines are padded, so that they fall in different cache sets. */
    int64_t pitch = 8 * f->strip + (f->strip > TILE ? 128 : 0);
    /* A processor fetches ahead past the end of its own lines, and must not take another's. */
    int64_t spacing = CHUNK * pitch + 8192;
    thread_scratch *scratches = NULL;
    char *lines = NULL;
    if (!RESERVE(memory, scratches, count) || !RESERVE(memory, lines, count * spacing))
        return NULL;
    for (int at = 0; at < count; at++)
        scratches[at] = (thread_scratch){.lines = lines + at * spacing, .pitch = pitch};
    return scratches;
}

void svmc_scratch_release(thread_scratch *scratches, int count)
{
    for (int at = 0; scratches && at < count; at++)
        svmc_scope_release(&scratches[at].memory);
}

int64_t svmc_panel_bytes(const panel *columns, const tile_loops *loops)
{
    const layout *f = columns->data->layout;
    int64_t bytes =
        tile_lines(columns->data, loops->width) * round_up(columns->count, TILE) * loops->width +
        panel_line_bytes(columns);
    if (f->sparse)
        bytes += 4 * (panel_buckets(columns) + 4) + 2 * loops->width * panel_rare_values(columns);
    /* The index counts in 32 bits. Past that, ask for a size that will be refused. */
    return f->sparse && panel_rare_values(columns) > UINT32_MAX ? (int64_t)1 << 47
                                                                : round_up(bytes, 64);
}

bool svmc_panel_pack(panel *columns, thread_scratch *scratch, const tile_loops *loops)
{
    if (is_precomputed(columns->data->layout))
        return true;
    if (!columns->values) {
        if (!RESERVE(&scratch->memory, scratch->panel_values, svmc_panel_bytes(columns, loops)))
            return false;
        columns->values = scratch->panel_values;
    }
    loops->pack(columns);
    return true;
}

typedef struct {
    const source *items;
    const tile_loops *loops;
    const packed_rows *p;
    int64_t count, task_rows;
} load_job;

static void load_sources(void *argument, int64_t task, int worker)
{
    const load_job *job = argument;
    for (int64_t at = task * job->task_rows; at < MIN(job->count, (task + 1) * job->task_rows);
         at++)
        job->loops->load(job->p, job->items[at].row, (void *)job->items[at].values);
}

static int64_t source_bytes(const packed_rows *p, const tile_loops *loops, int32_t row)
{
    if (p->layout->sparse)
        return 2 * loops->width * (p->indptr[row + 1] - p->indptr[row]);
    /* An odd number of cache lines, so that long rows fall in different cache sets. */
    int64_t bytes = is_precomputed(p->layout) ? 0 : p->layout->features * loops->width;
    if (p->as_integers)
        bytes = (tile_lines(p, loops->width) - 1) * loops->width;
    return bytes < 256 ? bytes : 64 * (divide_up(bytes, 64) | 1);
}

bool svmc_sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                       const packed_rows *p, const int32_t *rows, int64_t count)
{
    int64_t bytes = 0;
    for (int64_t at = 0; at < count; at++)
        bytes += source_bytes(p, loops, rows ? rows[at] : (int32_t)at);
    if (!RESERVE(memory, list->items, count) || !RESERVE(memory, list->values, bytes)) {
        svmc_pool_fail(threads, SVMC_NO_MEMORY);
        return false;
    }
    char *values = list->values;
    for (int64_t at = 0; at < count; at++) {
        int32_t row = rows ? rows[at] : (int32_t)at;
        source *item = &list->items[at];
        *item = (source){
            .values = values, .row = row, .norm = is_precomputed(p->layout) ? 0 : p->norms[row]};
        if (p->layout->sparse) {
            item->frequent = (int32_t)(p->rare_starts[row] - p->indptr[row]);
            item->count = (int32_t)(p->indptr[row + 1] - p->indptr[row]);
        }
        values += source_bytes(p, loops, row);
    }
    if (bytes) {
        int64_t cycles = 20 * count + bytes / 4;
        load_job job = {list->items, loops, p, count, 1 + 20000 * count / cycles};
        svmc_pool_run(threads, load_sources, &job, divide_up(count, job.task_rows), (double)cycles);
    }
    return !pool_failed(threads);
}

void svmc_add_packed_rows(const packed_rows *p, svmc_isa isa, const int32_t *rows,
                          const double *weights, int64_t count, double *sum)
{
    svmc_matrix sparse = sparse_view(p);
    for (int64_t term = 0; term < count; term++) {
        prefetch_row(p, rows[MIN(term + 8, count - 1)]);
        if (p->layout->sparse)
            LOOPS_FOR(vector, isa)->add_row(&sparse, rows[term], weights[term], sum, 1);
        else
            LOOPS_FOR(scan, isa)->add_packed_row(p, rows[term], weights[term], sum);
    }
}
