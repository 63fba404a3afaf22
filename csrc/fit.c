/* Runs a set of problems on one copy of the points: side by side, or each on all the threads. */
#include <math.h>
#include <string.h>

#include "formulation.h"
#include "twins.h"

struct svmc_support {
    scope memory, by_worker[MAX_THREADS];
    int64_t count;
    support_list *lists;
};

typedef struct {
    const svmc_problems *problems;
    const int32_t *twins;
    svmc_report *reports;
    svmc_support *support;
    solver *solvers;
    double deadline, workers;
    _Atomic int64_t started, done;
} fit_job;

static void run_problem(void *argument, int64_t index, int worker)
{
    fit_job *job = argument;
    solver *s = &job->solvers[worker];
    /* Each problem gets an equal share of the time that is left. */
    double now = monotonic_seconds(), left = (double)(job->problems->count - job->started++);
    s->deadline = now + (job->deadline - now) * fmin(1, job->workers / left);
    solve_problem(s, job->problems, job->twins, index, &job->support->by_worker[worker],
                  &job->support->lists[index], &job->reports[index]);
    int64_t done = ++job->done;
    if (s->progress && pool_on_owner(s->threads))
        s->progress->problems_done = done;
}

/* Problems go side by side when they would keep the threads evenly busy and their packed rows and
 * blocks fit in memory together. Returns the cycles that sharing them out would spread, or zero. */
static double plan_side_by_side(const svmc_problems *problems, const frame *f, int threads,
                                double *cache_bytes)
{
    double total = 0, largest = 0;
    for (int64_t index = 0; index < problems->count; index++) {
        const int64_t *span = problems->spans + 4 * index;
        double rows = (double)(span[1] - span[0] + span[3] - span[2]);
        total += rows * rows;
        largest = fmax(largest, rows);
    }
    double workers = fmin(threads, (double)problems->count);
    double row_bytes = 8 * (double)f->lines + (f->sparse ? 24 * f->mean_terms : 0);
    double each = largest * (row_bytes + 100) + 4 * pow(fmin(largest / 2, MAX_WORKING_SET), 2);
    double excess =
        fmax(0, workers * each - (double)problems->matrix.rows * (2 * row_bytes + 100) - 40e6);
    bool even = total >= 1.9 * threads * largest * largest || largest < 1000 * workers;
    if (workers < 2 || !even || excess > *cache_bytes / 2 || f->kernel.kind == SVMC_CALLABLE)
        return 0;
    *cache_bytes = (*cache_bytes - excess) / workers;
    return total * frame_cost(f, true) + 3e4 * (double)problems->count;
}

static void run_problems(pool *threads, scope *memory, fit_job *job, const svmc_settings *settings,
                         svmc_progress *progress)
{
    const svmc_problems *problems = job->problems;
    double deadline = monotonic_seconds() + settings->max_seconds,
           cache_bytes = settings->cache_bytes;
    if (settings->cache_share > 0)
        cache_bytes *= settings->cache_share;
    int width = pool_width(threads);
    frame f;
    points p;
    if (!points_create(&p, &f, memory, threads, &problems->matrix, problems->nonzeros,
                       &problems->kernel, settings->formulation != SVMC_ONE_CLASS) ||
        !RESERVE(memory, job->solvers, width) ||
        !RESERVE(&job->support->memory, job->support->lists, problems->count))
        return;
    memset(job->support->lists, 0, (size_t)problems->count * sizeof *job->support->lists);
    /* Textbook SMO is asked for by name, and Newton's method costs hardly more than this search. */
    if (settings->working_set_size != 2 && (f.kernel.kind != SVMC_LINEAR || f.sparse))
        job->twins = find_twins(memory, threads, &p, problems->targets);
    double cycles = plan_side_by_side(problems, &f, width, &cache_bytes);
    for (int worker = 0; worker < width; worker++)
        job->solvers[worker] = (solver){.threads = threads,
                                        .points = &p,
                                        .settings = settings,
                                        .progress = progress,
                                        .cache_bytes = cache_bytes,
                                        .is_one_of_many = problems->count > 1};
    job->deadline = deadline, job->workers = cycles > 0 ? width : 1;
    pool_run(threads, run_problem, job, problems->count, cycles);
    for (int worker = 0; worker < width; worker++)
        solver_release(&job->solvers[worker]);
}

svmc_error svmc_fit(const svmc_runtime *runtime, const svmc_problems *problems,
                    const svmc_settings *settings, svmc_progress *progress, svmc_report *reports,
                    svmc_support **support)
{
    scope memory = {0}, own = {0};
    fit_job job = {.problems = problems, .reports = reports};
    *support = NULL;
    if (!RESERVE(&own, job.support, 1))
        return SVMC_NO_MEMORY;
    *job.support = (svmc_support){.memory = own, .count = problems->count};

    pool threads;
    pool_open(&threads, runtime);
    run_problems(&threads, &memory, &job, settings, progress);
    if (memory.failed || job.support->memory.failed)
        pool_fail(&threads, SVMC_NO_MEMORY);
    svmc_error error = pool_close(&threads);
    scope_release(&memory);
    if (error == SVMC_OK)
        *support = job.support;
    else
        svmc_support_free(job.support);
    return error;
}

void svmc_support_copy(const svmc_support *support, int32_t *rows, double *coefficients)
{
    for (const support_list *list = support->lists; list < support->lists + support->count; list++)
        for (int64_t at = 0; at < list->count; at++) {
            *rows++ = list->rows[at];
            *coefficients++ = list->coefficients[at];
        }
}

void svmc_support_free(svmc_support *support)
{
    if (!support)
        return;
    for (int worker = 0; worker < MAX_THREADS; worker++)
        scope_release(&support->by_worker[worker]);
    scope own = support->memory;
    scope_release(&own);
}
