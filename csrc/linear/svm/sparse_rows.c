/* The check of a sparse matrix as the caller has it, and predictions from one. */
#include "linear/svm/loops.h"

static bool has_sound_offsets(const svmc_matrix *X, int64_t stored)
{
    bool falls = false;
    for (int64_t row = 0; row < X->rows; row++)
        falls |= X->indptr[row + 1] < X->indptr[row];
    return !falls && X->indptr[0] == 0 && X->indptr[X->rows] <= stored;
}

static void check_block(void *job, int64_t first, int count, totals *faults, double *unused)
{
    const design *d = job;
    for (int64_t row = first; row < first + count; row++) {
        bool rising;
        if (!loops_of(d)->in_range(d, row, &rising))
            svmc_pool_fail(d->threads, SVMC_BAD_ARGUMENT);
        faults->count += !rising;
    }
}

/* `seen` has a bit for each column, and all are clear between rows. */
static bool repeats_an_index(const design *d, uint8_t *seen)
{
    int repeats = 0;
    for (int64_t row = 0; row < d->X.rows && !repeats; row++) {
        int64_t first = d->X.indptr[row] << d->wide, end = d->X.indptr[row + 1] << d->wide;
        for (int64_t at = first; at < end; at += 1 + d->wide) {
            uint32_t column = (uint32_t)d->X.indices[at];
            repeats |= seen[column / 8] & 1 << column % 8;
            seen[column / 8] |= (uint8_t)(1 << column % 8);
        }
        for (int64_t at = first; at < end; at += 1 + d->wide)
            seen[d->X.indices[at] / 8] = 0;
        if (row % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            break;
    }
    return repeats;
}

svmc_error svmc_check_rows(const svmc_runtime *runtime, const svmc_rows *X, int64_t stored,
                           svmc_rows_form *form)
{
    *form = SVMC_ROWS_MALFORMED;
    if (!has_sound_offsets(&X->matrix, stored))
        return SVMC_OK;
    pool threads;
    scope memory = {0};
    uint8_t *seen = NULL;
    svmc_pool_open(&threads, runtime);
    design d = svmc_design(X, 0, &threads);
    totals unsorted =
        svmc_run_pass(&threads, NULL, (row_pass){check_block, &d, d.X.rows, 20 + d.length / 2});
    if (!pool_failed(&threads)) {
        bool repeats = unsorted.count && RESERVE_ZEROS(&memory, seen, d.size / 8 + 1) &&
                       repeats_an_index(&d, seen);
        *form = repeats ? SVMC_ROWS_REPEAT : SVMC_ROWS_SOUND;
    }
    svmc_error error = pool_finish(&threads, &memory);
    return error == SVMC_BAD_ARGUMENT ? SVMC_OK : error;
}

typedef struct {
    design d;
    const double *weights;
    int64_t count;
    bool by_column;
    double *scores;
} scores_job;

static void score_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const scores_job *job = argument;
    const svm_loops *loops = loops_of(&job->d);
    for (int64_t row = first; row < first + count; row++)
        if (loops->in_range(&job->d, row, NULL))
            loops->scores(&job->d, row, job->weights, job->count, job->by_column,
                          job->scores + row * job->count);
        else
            svmc_pool_fail(job->d.threads, SVMC_BAD_ARGUMENT);
}

svmc_error svmc_sparse_scores(const svmc_runtime *runtime, const svmc_rows *X, int64_t stored,
                              const double *weights, int64_t count, bool by_column, double *scores)
{
    if (!has_sound_offsets(&X->matrix, stored))
        return SVMC_BAD_ARGUMENT;
    pool threads;
    svmc_pool_open(&threads, runtime);
    scores_job job = {svmc_design(X, 0, &threads), weights, count, by_column, scores};
    double cycles = row_cycles(&job.d) * (by_column ? 1 + (double)count / 8 : (double)count);
    svmc_run_pass(&threads, NULL, (row_pass){score_block, &job, X->matrix.rows, cycles});
    return svmc_pool_close(&threads);
}
