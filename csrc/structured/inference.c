#include "inference.h"

#include <math.h>

#include "base/memory.h"

enum { TOKENS_BETWEEN_POLLS = 32, EXAMPLES_PER_TASK = 16 };

static int64_t token_stride(const svmc_task *task)
{
    return round_up(task->width, SVMC_SPARE_WEIGHTS);
}

static bool stopped_at(const scorer *model, int64_t token)
{
    return (token + 1) % TOKENS_BETWEEN_POLLS == 0 && svmc_pool_poll(model->threads);
}

int64_t svmc_most_parts(const svmc_task *task)
{
    int64_t most = 0;
    for (int64_t example = 0; example < task->examples; example++)
        most = MAX(most, count_parts(task, example));
    return most;
}

int64_t svmc_count_scores(const svmc_task *task, int64_t parts)
{
    return task->kind == SVMC_CHAIN ? parts * token_stride(task) : count_variables(task, parts);
}

void svmc_score_example(const scorer *model, int64_t example, bool with_loss, double *scores)
{
    const svmc_task *task = &model->task;
    const double *weights = model->weights.features;
    int64_t first = task->offsets[example], parts = count_parts(task, example), width = task->width;
    if (task->kind == SVMC_CHAIN) {
        int64_t stride = token_stride(task);
        for (int64_t token = 0; token < parts && !stopped_at(model, token);
             token++, scores += stride) {
            for (int lane = 1; lane <= SVMC_SPARE_WEIGHTS; lane++)
                scores[stride - lane] = 0;
            model->loops->score_row(&task->rows, first + token, weights, width, scores);
            model->vector->add_scaled(scores, 1, model->weights.constants + first_intercept(task),
                                      stride);
            if (with_loss)
                scores[task->gold[first + token]] -= 1;
        }
        return;
    }
    if (task->kind != SVMC_PROGRAM) {
        model->loops->score_row(&task->rows, example, weights, width, scores);
        for (int64_t at = 0, end = count_variables(task, parts); at < end; at++)
            scores[at] = model->weights.constants[at] + (at < width ? scores[at] : 0);
    } else {
        for (int64_t part = 0; part < parts; part++)
            model->loops->score_row(&task->rows, first + part, weights, 1, scores + part);
    }
    for (int64_t part = 0; with_loss && part < parts; part++)
        scores[part] +=
            (1 - 2 * task->gold[first + part]) * (task->loss ? task->loss[first + part] : 1);
}

/* The forward pass keeps no back pointers: finding the one that matters again costs less. */
static void viterbi(const scorer *model, int64_t tokens, double *scores, int32_t *labels)
{
    const double *transitions = model->weights.constants;
    int64_t width = model->task.width, stride = token_stride(&model->task);
    for (int64_t label = 0; tokens && label < width; label++)
        scores[label] += transitions[width * (width + 1) + label];
    for (int64_t token = 1; token < tokens; token++) {
        if (stopped_at(model, token))
            return;
        model->loops->advance(scores + (token - 1) * stride, transitions, width,
                              scores + token * stride);
    }
    for (int64_t token = tokens - 1, next = width; token >= 0; next = labels[token--]) {
        double best = -INFINITY;
        int32_t choice = 0;
        for (int32_t label = 0; label < width; label++) {
            double score = scores[token * stride + label] + transitions[label * (width + 1) + next];
            choice = score > best ? label : choice;
            best = MAX(score, best);
        }
        labels[token] = choice;
    }
}

/* Max-product. A label's score becomes what its subtree gains if it is on rather than off. */
static void best_in_tree(const svmc_task *task, double *scores, int32_t *labels)
{
    const double *pairs = scores + task->width;
    for (int64_t edge = 0; edge < task->n_edges; edge++) {
        double gain = scores[task->edges[2 * edge]];
        scores[task->edges[2 * edge + 1]] += MAX(gain + pairs[edge], 0) - MAX(gain, 0);
    }
    for (int64_t label = 0; label < task->width; label++)
        labels[label] = scores[label] > 0;
    for (int64_t edge = task->n_edges - 1; edge >= 0; edge--) {
        int32_t child = task->edges[2 * edge], parent = task->edges[2 * edge + 1];
        labels[child] = scores[child] + labels[parent] * pairs[edge] > 0;
    }
}

void svmc_solve_example(const scorer *model, int64_t example, double *scores, int32_t *structure)
{
    const svmc_task *task = &model->task;
    int64_t parts = count_parts(task, example);
    if (svmc_pool_poll(model->threads))
        return;
    if (task->solve) {
        if (task->solve(task->context, example, scores, count_variables(task, parts), structure))
            svmc_pool_fail(model->threads, SVMC_INTERRUPTED);
    } else if (task->kind == SVMC_CHAIN) {
        viterbi(model, parts, scores, structure);
    } else if (task->kind == SVMC_LABEL_TREE) {
        best_in_tree(task, scores, structure);
    } else {
        uint64_t mask = model->loops->best_subset(scores, parts, model->threads).mask;
        for (int64_t label = 0; label < parts; label++)
            structure[label] = mask >> label & 1;
    }
}

svmc_error svmc_best_subset(const double *coefficients, int64_t width, svmc_subset *best,
                            const svmc_runtime *runtime)
{
    pool threads;
    svmc_pool_open(&threads, runtime);
    *best = LOOPS_FOR(structured, runtime->isa)->best_subset(coefficients, width, &threads);
    return svmc_pool_close(&threads);
}

void svmc_expand_structure(const svmc_task *task, int64_t parts, const int32_t *structure,
                           double *z)
{
    for (int64_t part = 0; part < parts; part++)
        *z++ = structure[part];
    for (int64_t label = 0; task->kind == SVMC_LABEL_SET && label < parts; label++)
        for (int64_t other = 0; other < label; other++)
            *z++ = structure[label] & structure[other];
}

typedef struct {
    scorer model;
    double *scores;
    int64_t scores_per_worker;
    int32_t *structures;
} decoding;

static void decode_some(void *argument, int64_t index, int worker)
{
    const decoding *job = argument;
    const svmc_task *task = &job->model.task;
    double *scores = job->scores + worker * job->scores_per_worker;
    int64_t end = MIN(task->examples, (index + 1) * EXAMPLES_PER_TASK);
    for (int64_t example = index * EXAMPLES_PER_TASK; example < end; example++) {
        svmc_score_example(&job->model, example, false, scores);
        svmc_solve_example(&job->model, example, scores, job->structures + task->offsets[example]);
    }
}

svmc_error svmc_decode(const svmc_task *task, svmc_weights weights, int32_t *structures,
                       const svmc_runtime *runtime)
{
    pool threads;
    scope memory = {0};
    int64_t tasks = divide_up(task->examples, EXAMPLES_PER_TASK);
    svmc_runtime allowed = *runtime;
    allowed.threads = task->solve ? 1 : (int)MIN(runtime->threads, tasks);
    svmc_pool_open(&threads, &allowed);
    decoding job = {
        .model = {*task, weights, LOOPS_FOR(structured, runtime->isa),
                  LOOPS_FOR(vector, runtime->isa), &threads},
        .scores_per_worker =
            round_up(svmc_count_scores(task, svmc_most_parts(task)), SVMC_SPARE_WEIGHTS),
        .structures = structures,
    };
    double cycles = 30.0 * (double)task->offsets[task->examples] * (double)task->width;
    if (RESERVE(&memory, job.scores, job.scores_per_worker * svmc_pool_width(&threads)))
        svmc_pool_run(&threads, decode_some, &job, tasks, cycles);
    return pool_finish(&threads, &memory);
}
