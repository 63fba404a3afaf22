/* Passes over all rows in their stored order, shared among threads in blocks. */
#include "loops.h"

static const double BLOCK_CYCLES = 2e5;

typedef struct {
    const momentum_loops *loops;
    const svmc_linear_problem *problem;
    const double *models, *positives;
    int64_t blocks;
    double *sums, *along_center, *squares;
} pass_job;

/* Set by the matrix alone, so that sums do not depend on the number of threads. */
static int64_t count_blocks(const svmc_matrix *X, int64_t models)
{
    double most = (double)MIN(X->rows, INT32_MAX / MAX(models, 1));
    return (int64_t)MIN(1 + pass_cycles(X) / BLOCK_CYCLES, most);
}

static int64_t block_start(const pass_job *job, int64_t block)
{
    return job->problem->X.rows * block / job->blocks;
}

static void sum_block(void *argument, int64_t index, int worker)
{
    pass_job *job = argument;
    int64_t model = index / job->blocks, block = index % job->blocks;
    job->sums[index] = job->loops->total_loss(
        job->problem, job->models + model * (job->problem->X.columns + 1), job->positives[model],
        block_start(job, block), block_start(job, block + 1));
}

svmc_error svmc_total_losses(const svmc_runtime *runtime, const svmc_linear_problem *problem,
                             const double *models, const double *positives, int64_t count,
                             double *totals)
{
    scope memory = {0};
    pass_job job = {
        .loops = LOOPS_FOR(momentum, runtime->isa),
        .problem = problem,
        .models = models,
        .positives = positives,
        .blocks = count_blocks(&problem->X, count),
    };
    if (!RESERVE(&memory, job.sums, count * job.blocks))
        return SVMC_NO_MEMORY;
    pool threads;
    svmc_pool_open(&threads, runtime);
    svmc_pool_run(&threads, sum_block, &job, count * job.blocks,
                  pass_cycles(&problem->X) * (double)count);
    svmc_error error = svmc_pool_close(&threads);
    for (int64_t model = 0; model < count && error == SVMC_OK; model++) {
        totals[model] = 0;
        for (int64_t block = 0; block < job.blocks; block++)
            totals[model] += job.sums[model * job.blocks + block];
    }
    svmc_scope_release(&memory);
    return error;
}

static void measure_block(void *argument, int64_t block, int worker)
{
    pass_job *job = argument;
    job->loops->measure(job->problem, block_start(job, block), block_start(job, block + 1),
                        job->along_center, job->squares);
}

svmc_error svmc_measure_rows(const svmc_runtime *runtime, const svmc_matrix *X,
                             const double *center, const double *preconditioner,
                             double *along_center, double *squares)
{
    pass_job job = {
        .loops = LOOPS_FOR(momentum, runtime->isa),
        .problem =
            &(svmc_linear_problem){.X = *X, .center = center, .preconditioner = preconditioner},
        .blocks = count_blocks(X, 1),
        .along_center = along_center,
        .squares = squares,
    };
    pool threads;
    svmc_pool_open(&threads, runtime);
    svmc_pool_run(&threads, measure_block, &job, job.blocks, pass_cycles(X));
    return svmc_pool_close(&threads);
}
