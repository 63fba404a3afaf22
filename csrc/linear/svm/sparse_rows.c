/* The check of a sparse matrix as the caller has it, and predictions from one. */
#include "base/matrix.h"
#include "linear/svm/loops.h"

typedef struct {
    const svmc_rows *X;
    design d;
    const double *weights;
    int64_t count;
    bool by_column;
    double *scores;
} rows_job;

/* An index that is out of range fails the call. */
static svmc_csr_form check_indices(const rows_job *job, bool checks_order, int64_t first, int count)
{
    svmc_csr_form form =
        svmc_check_indices(&job->X->matrix, job->d.wide, checks_order, first, first + count);
    if (form == SVMC_CSR_MALFORMED)
        svmc_pool_fail(job->d.threads, SVMC_BAD_ARGUMENT);
    return form;
}

static void check_block(void *job, int64_t first, int count, totals *unsorted, double *unused)
{
    unsorted->count += check_indices(job, true, first, count) == SVMC_CSR_UNSORTED;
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
    if (!svmc_has_sound_offsets(&X->matrix, stored))
        return SVMC_OK;
    pool threads;
    scope memory = {0};
    uint8_t *seen = NULL;
    svmc_pool_open(&threads, runtime);
    rows_job job = {X, svmc_design(X, 0, &threads)};
    const design *d = &job.d;
    totals unsorted =
        svmc_run_pass(&threads, NULL, (row_pass){check_block, &job, d->X.rows, 4 + d->length / 2});
    if (!pool_failed(&threads)) {
        bool repeats = unsorted.count && RESERVE_ZEROS(&memory, seen, d->size / 8 + 1) &&
                       repeats_an_index(d, seen);
        *form = repeats ? SVMC_ROWS_REPEAT : SVMC_ROWS_SOUND;
    }
    svmc_error error = pool_finish(&threads, &memory);
    return error == SVMC_BAD_ARGUMENT ? SVMC_OK : error;
}

static void score_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const rows_job *job = argument;
    if (check_indices(job, false, first, count) == SVMC_CSR_MALFORMED)
        return;
    for (int64_t row = first; row < first + count; row++)
        loops_of(&job->d)->scores(&job->d, row, job->weights, job->count, job->by_column,
                                  job->scores + row * job->count);
}

svmc_error svmc_sparse_scores(const svmc_runtime *runtime, const svmc_rows *X, int64_t stored,
                              const double *weights, int64_t count, bool by_column, double *scores)
{
    if (!svmc_has_sound_offsets(&X->matrix, stored))
        return SVMC_BAD_ARGUMENT;
    pool threads;
    svmc_pool_open(&threads, runtime);
    rows_job job = {X, svmc_design(X, 0, &threads), weights, count, by_column, scores};
    double cycles = row_cycles(&job.d) * (by_column ? 1 + (double)count / 8 : (double)count);
    svmc_run_pass(&threads, NULL, (row_pass){score_block, &job, X->matrix.rows, cycles});
    return svmc_pool_close(&threads);
}
