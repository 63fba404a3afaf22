#include "trainer.h"

#include <string.h>

svmc_trainer *svmc_trainer_open(const svmc_task *task, svmc_weights weights,
                                const svmc_feasible_sets *sets, const svmc_runtime *runtime)
{
    scope own = {0};
    svmc_trainer *trainer = NULL;
    if (!RESERVE(&own, trainer, 1))
        return NULL;
    *trainer = (svmc_trainer){
        .memory = own,
        .runtime = *runtime,
        .model = {*task, weights, LOOPS_FOR(structured, runtime->isa),
                  LOOPS_FOR(vector, runtime->isa), NULL},
        .amortized = sets != NULL,
    };
    scope *memory = &trainer->memory;
    /* Most hashed features are never used. */
    trainer->scratch.zeros = svmc_scope_untouched_zeros(memory, task->rows.columns, sizeof(double));
    int64_t parts = svmc_most_parts(task);
    if (!trainer->scratch.zeros || !RESERVE(memory, trainer->working_sets, task->examples) ||
        !RESERVE(memory, trainer->scores, svmc_count_scores(task, parts)) ||
        !RESERVE(memory, trainer->structure, parts) ||
        !RESERVE(memory, trainer->psi.terms, svmc_most_terms(task, parts)) ||
        (sets &&
         !svmc_solution_cache_open(&trainer->cache, memory, sets, task->examples, runtime->isa))) {
        svmc_trainer_close(trainer);
        return NULL;
    }
    memset(trainer->working_sets, 0, (size_t)task->examples * sizeof *trainer->working_sets);
    return trainer;
}

void svmc_trainer_close(svmc_trainer *trainer)
{
    if (trainer)
        svmc_scope_release(&trainer->memory);
}

svmc_tally svmc_trainer_tally(const svmc_trainer *trainer) { return trainer->tally; }

cached_answer svmc_ask_cache(svmc_trainer *trainer, int64_t example, double epsilon)
{
    if (!trainer->amortized)
        return (cached_answer){0};
    const svmc_task *task = &trainer->model.task;
    const int32_t *gold = task->gold + task->offsets[example];
    cached_answer answer =
        svmc_solution_cache_find(&trainer->cache, example, trainer->scores, gold, epsilon);
    if (answer.z) {
        for (int64_t part = 0; part < count_parts(task, example); part++)
            trainer->structure[part] = (int32_t)answer.z[part];
        svmc_find_difference(task, example, trainer->structure, &trainer->psi);
    }
    return answer;
}

bool svmc_ask_solver(svmc_trainer *trainer, int64_t example)
{
    const svmc_task *task = &trainer->model.task;
    svmc_solve_example(&trainer->model, example, trainer->scores, trainer->structure);
    if (pool_failed(trainer->model.threads))
        return false;
    trainer->tally.solver_calls++;
    if (trainer->amortized)
        svmc_expand_structure(task, count_parts(task, example), trainer->structure,
                              svmc_solution_cache_add(&trainer->cache, example, trainer->scores));
    svmc_find_difference(task, example, trainer->structure, &trainer->psi);
    return true;
}

void svmc_count_hit(svmc_trainer *trainer, cached_answer answer)
{
    trainer->tally.cache_hits++;
    trainer->tally.guesses += answer.slack > 0;
}

svmc_error svmc_visit_examples(svmc_trainer *trainer, svmc_pass pass, visitor *visit, void *job)
{
    pool threads;
    svmc_pool_open(&threads, &trainer->runtime);
    trainer->model.threads = &threads;
    for (int64_t at = 0; at < pass.count && !(at % 8 ? pool_failed : svmc_pool_poll)(&threads);
         at++)
        visit(trainer, pass.order[at], job);
    trainer->model.threads = NULL;
    return svmc_pool_close(&threads);
}
