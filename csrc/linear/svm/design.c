#include "linear/svm/design.h"

enum { MOST_PARTS = 32, PREFETCHED_BYTES = 448 };
static const double PART_CYCLES = 1e5, BLOCK_CYCLES = 4096, CYCLES_BETWEEN_POLLS = 1e6;
/* A part must do this much work for each number of the vector that it clears and hands in. */
static const double CYCLES_FOR_A_SUM = 15;

design svmc_design(const svmc_rows *X, double constant, pool *threads)
{
    const svmc_matrix *matrix = &X->matrix;
    design d = {
        .X = *matrix,
        .wide = matrix->indptr && X->wide_indices,
        .constant = constant,
        .size = matrix->columns + 1,
        .longest = matrix->columns + 1,
        .length = (double)matrix->columns + 1,
        .all_rows = matrix->rows,
        .threads = threads,
        .vector = LOOPS_FOR(vector, threads->runtime.isa),
    };
    if (matrix->indptr) {
        d.X.indices += d.wide && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
        d.length = 1 + (double)matrix->indptr[matrix->rows] / (double)matrix->rows;
        d.longest = 1;
        for (int64_t row = 0; row < matrix->rows; row++)
            d.longest = MAX(d.longest, matrix->indptr[row + 1] - matrix->indptr[row] + 1);
    }
    d.prefetched = MIN((int64_t)d.length - 1, PREFETCHED_BYTES / (matrix->single ? 4 : 8));
    return d;
}

typedef struct {
    pool *threads;
    row_pass pass;
    int64_t part_items, block_items, stride;
    double *vectors; /* of the parts after the first */
    totals sums[MOST_PARTS];
} pass_job;

static void run_part(void *argument, int64_t part, int worker)
{
    pass_job *job = argument;
    const row_pass *pass = &job->pass;
    double *vector = pass->vector, unpolled = 0;
    if (vector && part) {
        vector = job->vectors + (part - 1) * job->stride;
        memset(vector, 0, (size_t)pass->size * sizeof *vector);
    }
    totals sums = {0};
    int64_t end = MIN((part + 1) * job->part_items, pass->count);
    for (int64_t first = part * job->part_items; first < end; first += job->block_items) {
        pass->task(pass->job, first, (int)MIN(job->block_items, end - first), &sums, vector);
        unpolled += pass->cycles * (double)job->block_items;
        if (unpolled > CYCLES_BETWEEN_POLLS) {
            unpolled = 0;
            if (svmc_pool_poll(job->threads))
                break;
        }
    }
    job->sums[part] = sums;
}

totals svmc_run_pass(pool *threads, pass_scratch *scratch, row_pass pass)
{
    totals sums = {0};
    if (!pass.count)
        return sums;
    double cycles = pass.cycles * (double)pass.count;
    double affordable = cycles / (PART_CYCLES + CYCLES_FOR_A_SUM * (double)pass.size);
    int64_t parts = 1;
    while (parts < MOST_PARTS && 2 * (double)parts <= affordable)
        parts *= 2;
    pass_job job = {
        .threads = threads,
        .pass = pass,
        .part_items = round_up(divide_up(pass.count, parts), PADDING),
        .block_items =
            round_up(1 + (int64_t)MIN(BLOCK_CYCLES / pass.cycles, MOST_BLOCK - 1), PADDING),
        .stride = round_up(pass.size, PADDING) + 2 * PADDING,
    };
    parts = divide_up(pass.count, job.part_items);
    if (pass.vector && parts > 1 &&
        !RESERVE(scratch->memory, scratch->vectors, (parts - 1) * job.stride)) {
        svmc_pool_fail(threads, SVMC_NO_MEMORY);
        return sums;
    }
    job.vectors = pass.vector ? scratch->vectors : NULL;
    svmc_pool_run(threads, run_part, &job, parts, cycles);
    for (int64_t part = 0; part < parts && !pool_failed(threads); part++) {
        sums.loss += job.sums[part].loss;
        sums.slack += job.sums[part].slack;
        sums.proximal += job.sums[part].proximal;
        sums.slope += job.sums[part].slope;
        sums.curvature += job.sums[part].curvature;
        sums.count += job.sums[part].count;
        if (pass.vector && part)
            LOOPS_FOR(vector, threads->runtime.isa)
                ->add_scaled(pass.vector, 1, job.vectors + (part - 1) * job.stride, pass.size);
    }
    return sums;
}

static void combine(const design *d, bool largest, double *values, int64_t count, double *more,
                    int64_t more_count)
{
    if (d->peers && !pool_failed(d->threads) &&
        d->peers->combine(d->peers->context, largest, values, count, more, more_count))
        svmc_pool_fail(d->threads, SVMC_INTERRUPTED);
}

void svmc_begin_sum(const design *d, double *values, int64_t count)
{
    if (d->peers && !d->peers->is_first && count)
        memset(values, 0, (size_t)count * sizeof *values);
}

void svmc_end_sum(const design *d, double *values, int64_t count)
{
    combine(d, false, values, count, NULL, 0);
}

void svmc_take_largest(const design *d, double *values, int64_t count)
{
    combine(d, true, values, count, NULL, 0);
}

totals svmc_sum_over_rows(const design *d, pass_scratch *scratch, row_pass pass)
{
    svmc_begin_sum(d, pass.vector, pass.size);
    totals sums = svmc_run_pass(d->threads, scratch, pass);
    combine(d, false, (double *)&sums, sizeof sums / sizeof(double), pass.vector, pass.size);
    return sums;
}
