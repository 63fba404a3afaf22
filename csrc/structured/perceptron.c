/* The averaged structured perceptron. */
#include "trainer.h"

typedef struct {
    double epsilon;
    svmc_weights lag;
} epoch;

static void learn_from(svmc_trainer *trainer, int64_t example, void *argument)
{
    const epoch *job = argument;
    const scorer *model = &trainer->model;
    const difference *psi = &trainer->psi;
    svmc_score_example(model, example, false, trainer->scores);
    cached_answer answer = svmc_ask_cache(trainer, example, job->epsilon);
    bool wrong = answer.z && psi->loss > 0,
         beats_gold = wrong && svmc_difference_dot(model, psi) < 0;
    /* Any answer that beats gold makes a valid update, hit or not. A wrong optimum that only ties
     * with gold is left to the solver, which breaks the tie as it will in prediction. */
    if (beats_gold || (answer.hit && (!wrong || answer.slack > 0))) {
        svmc_count_hit(trainer, answer);
        wrong = beats_gold;
    } else {
        wrong = svmc_ask_solver(trainer, example) && psi->loss > 0;
        trainer->tally.misses += wrong;
    }
    if (wrong) {
        svmc_difference_add(model, psi, 1, model->weights);
        svmc_difference_add(model, psi, (double)trainer->tally.steps, job->lag);
        trainer->tally.mistakes++;
    }
    trainer->tally.steps++;
}

svmc_error svmc_perceptron_epoch(svmc_trainer *trainer, svmc_pass pass, svmc_weights lag)
{
    return svmc_visit_examples(trainer, pass, learn_from, &(epoch){pass.epsilon, lag});
}
