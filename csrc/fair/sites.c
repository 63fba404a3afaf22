/* Shares sites among threads, and hands each the weights of its own columns. */
#include "linear/dispatch.h"
#include "loops.h"
#include "memory.h"

typedef struct {
    pool *threads;
    svmc_site *sites;
    svmc_models models;
    svmc_loss loss;
} sweep_job;

static void sweep_site(void *argument, int64_t index, int worker)
{
    (void)worker;
    const sweep_job *job = argument;
    svmc_site *site = &job->sites[index];
    svmc_models models = job->models;
    scope memory = {0};
    if (site->columns) {
        int64_t columns = site->X.columns;
        double *own = NULL;
        if (!RESERVE(&memory, own, models.count * (columns + 1))) {
            pool_fail(job->threads, SVMC_NO_MEMORY);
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
    scope_release(&memory);
}

svmc_error svmc_sweep_sites(const svmc_runtime *runtime, svmc_site *sites, int64_t count,
                            svmc_models models, svmc_loss loss)
{
    double cycles = 0;
    for (int64_t site = 0; site < count; site++)
        cycles += 2 * pass_cycles(&sites[site].X) * (double)models.count;
    pool threads;
    pool_open(&threads, runtime);
    pool_run(&threads, sweep_site, &(sweep_job){&threads, sites, models, loss}, count, cycles);
    return pool_close(&threads);
}

void svmc_dot_rows(svmc_isa isa, const svmc_matrix *X, const double *vector, double *products)
{
    LOOPS_FOR(fair, isa)->dot_rows(X, vector, products);
}

void svmc_combine_rows(svmc_isa isa, const svmc_matrix *X, const double *factors, double *sums)
{
    LOOPS_FOR(fair, isa)->combine_rows(X, factors, sums);
}
