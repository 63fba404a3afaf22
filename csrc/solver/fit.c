/* Runs a set of problems on one copy of the packed rows: side by side, or each on all the threads.
 */
#include "kernel/duplicates.h"
#include "kernel/remote.h"
#include "solver/class_blocks.h"
#include "solver/solver.h"

struct svmc_support {
    scope memory, by_worker[MAX_THREADS];
    int64_t count;
    support_list *lists;
};

typedef struct {
    const svmc_problems *problems;
    const int32_t *duplicates;
    class_blocks blocks;
    svmc_report *reports;
    svmc_support *support;
    solver *solvers;
    int64_t paused[MAX_THREADS]; /* by solver: one more than its unfinished problem, or zero */
    double deadline, workers;
    _Atomic int64_t waiting, done;
} fit_job;

/* Once half of the threads have no problem left, a large one does better with them all. */
static bool should_pause(const fit_job *job, const solver *s)
{
    int threads = s->threads->runtime.threads;
    return svmc_pool_width(s->threads) < threads &&
           2 * (job->problems->count - job->done) <= threads && s->dual.count >= 1000 * threads &&
           !isfinite(job->deadline);
}

static void run_rounds(fit_job *job, int64_t index, int worker)
{
    solver *s = &job->solvers[worker];
    while (svmc_solver_iterate(s))
        if (!job->waiting && should_pause(job, s)) {
            job->paused[worker] = index + 1;
            return;
        }
    svmc_end_problem(s, &job->support->by_worker[worker], &job->support->lists[index],
                     &job->reports[index]);
    int64_t done = ++job->done;
    if (s->progress && pool_on_owner(s->threads))
        s->progress->problems_done = done;
}

static void run_problem(void *argument, int64_t index, int worker)
{
    fit_job *job = argument;
    solver *s = &job->solvers[worker];
    if (job->support->lists[index].rows && job->reports[index].status != SVMC_MAX_TIME)
        return;
    /* Each problem gets an equal share of the time that is left. */
    double now = svmc_monotonic_seconds(), left = (double)job->waiting--;
    s->deadline = now + (job->deadline - now) * fmin(1, job->workers / left);
    for (int side = 0; job->blocks.by_start && side < 2; side++)
        s->dual.class_blocks[side] =
            job->blocks.by_start[job->problems->spans[4 * index + 2 * side]];
    svmc_begin_problem(s, job->problems, job->duplicates, index, &job->support->lists[index]);
    s->state.steps = job->support->lists[index].rows ? job->reports[index].steps : 0;
    run_rounds(job, index, worker);
}

/* Problems go side by side when there are enough to keep the threads busy, and their packed rows
 * and blocks fit in memory together. Returns the cycles that sharing them out would spread, or
 * zero. */
static double plan_side_by_side(const svmc_problems *problems, const layout *f, int threads,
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
    double row_bytes = problems->remote ? 0
                                        : (f->integral ? 2 : 8) * (double)f->lines +
                                              (f->sparse ? 24 * f->mean_terms : 0);
    double each = largest * (row_bytes + 100) + 4 * pow(fmin(largest / 2, MAX_WORKING_SET), 2);
    double excess =
        fmax(0, workers * each - (double)problems->matrix.rows * (2 * row_bytes + 100) - 40e6);
    bool enough = 2 * problems->count > threads || largest < 1000 * workers;
    if (workers < 2 || !enough || excess > *cache_bytes / 2 || f->inner == CALLBACK)
        return 0;
    *cache_bytes = (*cache_bytes - excess) / workers;
    return total * value_cost(f, true) + 3e4 * (double)problems->count;
}

/* Solves two pairs of classes, and shares the classes' blocks if both would have gained by that.
 * Returns the bytes that the largest pair's whole matrix then takes, or zero. */
static double probe_pairs(fit_job *job, scope *memory, const packed_rows *p)
{
    const svmc_problems *problems = job->problems;
    solver *s = job->solvers;
    job->blocks = svmc_plan_class_blocks(problems, s->settings, p->layout);
    for (int probe = 0; probe < 2; probe++) {
        int64_t index = job->blocks.probes[probe];
        if (!job->blocks.bytes)
            return 0;
        run_problem(job, index, 0);
        if (pool_failed(s->threads) || !s->kernel_status->single ||
            !svmc_class_blocks_pay(problems, p->layout, index, job->reports[index].support_count))
            return 0;
    }
    svmc_kernel_release(s->kernel);
    svmc_compute_class_blocks(&job->blocks, memory, s->threads, problems, p);
    job->duplicates = NULL;
    job->reports[job->blocks.probes[0]].kernel_evaluations += (int64_t)job->blocks.bytes / 4;
    return job->blocks.pair_bytes;
}

static void run_problems(pool *threads, scope *memory, fit_job *job, const svmc_settings *settings,
                         svmc_progress *progress)
{
    const svmc_problems *problems = job->problems;
    double deadline = svmc_monotonic_seconds() + settings->max_seconds,
           cache_bytes = settings->cache_bytes;
    if (settings->cache_share > 0)
        cache_bytes *= settings->cache_share;
    int width = svmc_pool_width(threads);
    layout f;
    packed_rows p;
    if (problems->remote)
        p = svmc_remote_rows(problems->remote, &f, problems->matrix.rows);
    else
        svmc_pack_rows(&p, &f, memory, threads, &problems->matrix, problems->nonzeros,
                       &problems->kernel, settings->formulation != SVMC_ONE_CLASS);
    if (pool_failed(threads) || !RESERVE(memory, job->solvers, width) ||
        !RESERVE_ZEROS(&job->support->memory, job->support->lists, problems->count))
        return;
    svmc_use_integers(&p);
    p.helpers = problems->helpers;
    /* Textbook SMO is asked for by name, and Newton's method costs hardly more than this search. */
    bool one_target = !problems->targets || problems->count == 1;
    if (settings->working_set_size != 2 && (!is_linear(&f) || f.sparse) && one_target && !p.remote)
        job->duplicates = svmc_find_duplicates(memory, threads, &p, problems->targets);
    double cycles = plan_side_by_side(problems, &f, width, &cache_bytes);
    /* Choices may not depend on the threads, so many problems assume that they share the cache. */
    double planned_bytes = settings->cache_bytes * (problems->count > 1 ? 0.5 : 1);
    for (solver *s = job->solvers; s < job->solvers + width; s++) {
        *s = (solver){
            .threads = threads, .settings = settings, .progress = progress, .dual.data = &p};
        s->kernel = svmc_kernel_create(memory, threads, &s->dual, cache_bytes, planned_bytes);
        if (!s->kernel)
            return;
        s->kernel_status = svmc_kernel_status_of(s->kernel);
    }
    job->deadline = deadline;
    job->workers = cycles > 0 ? width : 1;
    job->waiting = problems->count;
    double pair_bytes = probe_pairs(job, memory, &p);
    if (pair_bytes && job->blocks.bytes + width * pair_bytes > settings->cache_bytes)
        cycles = 0;
    /* Time that easy problems did not need goes to those that ran out of it. */
    do {
        job->done = problems->count - job->waiting;
        svmc_pool_run(threads, run_problem, job, problems->count, cycles);
        for (int worker = 0; worker < width; worker++)
            if (job->paused[worker])
                run_rounds(job, job->paused[worker] - 1, worker);
        for (int64_t index = 0; index < problems->count && !pool_failed(threads); index++)
            job->waiting += job->reports[index].status == SVMC_MAX_TIME;
    } while (job->waiting && !pool_failed(threads) &&
             deadline - svmc_monotonic_seconds() > 0.05 * settings->max_seconds);
    for (solver *s = job->solvers; s < job->solvers + width; s++) {
        svmc_kernel_release(s->kernel);
        svmc_scope_release(&s->memory);
    }
}

static bool are_valid_problems(const svmc_problems *p, const svmc_settings *settings)
{
    int64_t rows = p->matrix.rows;
    if (!is_valid_kernel(&p->kernel) || rows >= 1 << 30 || settings->working_set_size == 1 ||
        settings->working_set_size < 0 ||
        (settings->formulation >= SVMC_EPSILON_SVR && !p->targets) ||
        (p->kernel.kind == KERNEL_CALLABLE && !p->kernel.evaluate) ||
        (p->kernel.kind == KERNEL_PRECOMPUTED && (p->matrix.indptr || p->matrix.columns != rows)) ||
        (p->primal_weights && !(svmc_kernels[p->kernel.kind].flags & IS_LINEAR)) ||
        (p->remote && (p->primal_weights || settings->working_set_size == 2)) ||
        (p->starts && p->starts->indptr))
        return false;
    bool valid = true;
    for (int64_t at = 0; at < p->member_count; at++)
        valid &= 0 <= p->members[at] && p->members[at] < rows;
    for (const int64_t *span = p->spans; span < p->spans + 4 * p->count; span += 4)
        valid &= 0 <= span[0] && span[0] < span[1] && span[1] <= p->member_count && 0 <= span[2] &&
                 span[2] <= span[3] && span[3] <= p->member_count;
    for (int64_t row = 0; p->starts && row < rows; row++)
        valid &= p->start_columns[row] < p->starts->columns;
    for (int64_t at = 0; p->starts && at < 2 * p->count; at++)
        valid &= 0 <= p->start_lines[at] && p->start_lines[at] < p->starts->rows;
    return valid;
}

svmc_error svmc_fit(const svmc_runtime *runtime, const svmc_problems *problems,
                    const svmc_settings *settings, svmc_progress *progress, svmc_report *reports,
                    svmc_support **support)
{
    scope memory = {0}, own = {0};
    fit_job job = {.problems = problems, .reports = reports};
    *support = NULL;
    if (!are_valid_problems(problems, settings))
        return SVMC_BAD_ARGUMENT;
    if (!RESERVE(&own, job.support, 1))
        return SVMC_NO_MEMORY;
    *job.support = (svmc_support){.memory = own, .count = problems->count};

    pool threads;
    svmc_pool_open(&threads, runtime);
    if (problems->count)
        run_problems(&threads, &memory, &job, settings, progress);
    pool_survives(&threads, &job.support->memory);
    svmc_error error = pool_finish(&threads, &memory);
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
        svmc_scope_release(&support->by_worker[worker]);
    svmc_scope_release(&support->memory);
}
