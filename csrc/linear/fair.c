/* Shares sites among threads, and hands each the weights of its own columns. */
#include "linear/fair.h"

typedef struct {
    pool *threads;
    svmc_site *sites;
    svmc_models models;
    svmc_loss loss;
} sweep_job;

static void sweep_site(void *argument, int64_t index, int worker)
{
    const sweep_job *job = argument;
    svmc_site *site = &job->sites[index];
    svmc_models models = job->models;
    scope memory = {0};
    if (site->columns) {
        int64_t columns = site->X.columns;
        double *own = NULL;
        if (!RESERVE(&memory, own, models.count * (columns + 1))) {
            svmc_pool_fail(job->threads, SVMC_NO_MEMORY);
            return;
        }
        for (int64_t model = 0; model < models.count; model++) {
            const double *weights = models.values + model * (models.features + 1);
            for (int64_t column = 0; column < columns; column++)
                own[model * (columns + 1) + column] = weights[site->columns[column]];
            own[model * (columns + 1) + columns] = weights[models.features];
        }
        models = (svmc_models){own, models.count, columns};
    }
    LOOPS_FOR(fair, job->threads->runtime.isa)->sweep(job->threads, site, models, job->loss);
    svmc_scope_release(&memory);
}

svmc_error svmc_sweep_sites(const svmc_runtime *runtime, svmc_site *sites, int64_t count,
                            svmc_models models, svmc_loss loss)
{
    double cycles = 0;
    for (int64_t site = 0; site < count; site++)
        cycles += 2 * pass_cycles(&sites[site].X) * (double)models.count;
    pool threads;
    svmc_pool_open(&threads, runtime);
    svmc_pool_run(&threads, sweep_site, &(sweep_job){&threads, sites, models, loss}, count, cycles);
    return svmc_pool_close(&threads);
}

/* This much of a long vector stays in the cache while every row meets it. */
enum { BLOCK_COLUMNS = 8192 };

void svmc_multiply_rows(svmc_isa isa, const svmc_matrix *X, bool transposed, const double *vector,
                        double *out)
{
    const vector_loops *loops = LOOPS_FOR(vector, isa);
    memset(out, 0, (size_t)(transposed ? X->columns : X->rows) * sizeof *out);
    for (int64_t start = 0; start < X->columns; start += BLOCK_COLUMNS)
        for (int64_t row = 0; row < X->rows; row++) {
            const double *values = (const double *)X->values + row * X->columns + start;
            int64_t count = MIN(BLOCK_COLUMNS, X->columns - start);
            if (transposed)
                loops->add_scaled(out + start, vector[row], values, count);
            else
                out[row] += loops->dot(values, vector + start, count);
        }
}
