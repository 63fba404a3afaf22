#include "kernel/whole_matrix.h"

#include "kernel/state.h"
#include "kernel/sweep.h"

enum { BATCH = 4 * CHUNK, TASK_COLUMNS = 128 };

/* A block of the matrix, and where its values go: K(rows[r], columns[c]) to lines[r][first + c]
 * and, unless `mirror` is NULL, to mirror[c][r]. */
typedef struct {
    const int32_t *rows, *columns;
    int64_t count, width, first;
    float *const *lines, *const *mirror;
    char *exact[BATCH]; /* the float64 lines of rows `from` to `to` */
    int64_t from, to;
} block_job;

static void round_columns(void *argument, int64_t task, int worker)
{
    const block_job *job = argument;
    int64_t start = task * TASK_COLUMNS, end = MIN(start + TASK_COLUMNS, job->width);
    for (int64_t row = job->from; row < job->to; row++)
        for (int64_t column = start; column < end; column++)
            job->lines[row][job->first + column] =
                (float)((double *)job->exact[row - job->from])[column];
    for (int64_t column = start; job->mirror && column < end; column++)
        for (int64_t row = job->from; row < job->to; row++)
            job->mirror[column][row] = (float)((double *)job->exact[row - job->from])[column];
}

/* `k` is open, and its columns are lost. */
static void compute_block(kernel_rows *k, block_job job)
{
    int64_t pitch = 64 * (round_up(job.width, TILE) / 8 | 1);
    svmc_rows_set_columns(k, false, job.columns, job.width);
    if (!RESERVE(&k->memory, k->fetched, BATCH * pitch / 8))
        rows_healthy(k);
    for (; job.from < job.count && !svmc_pool_poll(k->threads); job.from = job.to) {
        job.to = MIN(job.from + BATCH, job.count);
        int64_t count = job.to - job.from;
        for (int at = 0; at < count; at++)
            job.exact[at] = (char *)k->fetched + at * pitch;
        svmc_rows_compute(k, job.rows + job.from, count, job.exact);
        svmc_pool_run(k->threads, round_columns, &job, divide_up(job.width, TASK_COLUMNS),
                      (double)(2 * count * job.width));
    }
}

void svmc_class_block(pool *threads, const packed_rows *p, const int32_t *rows, int64_t count,
                      float *block)
{
    kernel_rows k = {0};
    kernel_status status = {0};
    float **lines = NULL;
    svmc_rows_open(&k, threads, p, 0, 0, &status);
    if (RESERVE(&k.memory, lines, count)) {
        for (int64_t row = 0; row < count; row++)
            lines[row] = block + row * count;
        compute_block(&k, (block_job){rows, rows, count, count, 0, lines});
    }
    rows_healthy(&k);
    svmc_rows_close(&k);
}

typedef struct {
    const kernel_matrix *K;
    int64_t positives;
} copy_job;

static void copy_own_line(void *argument, int64_t id, int worker)
{
    const copy_job *job = argument;
    const dual *d = job->K->problem;
    bool side = id >= job->positives;
    int64_t first = side * job->positives, count = side ? d->count - first : job->positives;
    float *line = job->K->whole_lines[id];
    memcpy(line + first, d->class_blocks[side] + (id - first) * count,
           (size_t)count * sizeof *line);
    memset(line + d->count, 0, (size_t)(round_up(d->count, TILE) - d->count) * sizeof *line);
}

void svmc_cache_whole_matrix(kernel_matrix *K)
{
    const dual *d = K->problem;
    kernel_rows *k = &K->rows;
    if (!RESERVE(&K->memory, K->whole_lines, d->count))
        return;
    /* The budget was checked for the whole fit, so that the threads cannot change a result. */
    k->cached.budget = INT64_MAX;
    int64_t positives = 0;
    for (int32_t id = 0; id < d->count; id++) {
        K->whole_lines[id] = svmc_cache_admit(&k->cached, id, id);
        positives += has_side(d, id, POSITIVE);
    }
    if (!rows_healthy(k))
        return;
    svmc_pool_run(K->threads, copy_own_line, &(copy_job){K, positives}, d->count,
                  (double)(d->count * d->count) / 4);
    svmc_rows_open(&K->exact_rows, K->threads, d->data, 0, 0, &K->status);
    compute_block(&K->exact_rows,
                  (block_job){d->data_row, d->data_row + positives, positives, d->count - positives,
                              positives, K->whole_lines, K->whole_lines + positives});
}

enum { SUMMED_COLUMNS = 1024 };

static void sum_columns(void *argument, int64_t task, int worker)
{
    kernel_matrix *K = argument;
    const dual *d = K->problem;
    int64_t first = task * SUMMED_COLUMNS, count = MIN(SUMMED_COLUMNS, d->count - first);
    double *gradient = K->by.gradient + first, *sizes = K->some_values + first;
    memcpy(gradient, d->linear + first, (size_t)count * sizeof *gradient);
    memset(sizes, 0, (size_t)count * sizeof *sizes);
    for (int64_t id = 0; id < d->count; id++)
        if (coefficient(d, id) != 0)
            LOOPS_FOR(scan, K->threads->runtime.isa)
                ->add_line(K->whole_lines[id] + first, -coefficient(d, id), count, gradient, sizes);
}

void svmc_sum_whole_matrix(kernel_matrix *K)
{
    const dual *d = K->problem;
    svmc_pool_run(K->threads, sum_columns, K, divide_up(d->count, SUMMED_COLUMNS),
                  (double)(d->count * d->count) / 2);
    /* Each value has been rounded once. */
    for (int64_t id = 0; id < d->count; id++)
        K->errors.exact_at[id] =
            K->errors.total - unit_roundoff(true) * K->some_values[id] / error_scale_of(d, id);
    K->errors.summed_at = K->errors.total;
}
