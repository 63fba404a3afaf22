/* Exact inference on one example. */
#pragma once

#include "loops.h"

/* A task under some weights, and the means to compute on it. */
typedef struct {
    svmc_task task;
    svmc_weights weights;
    const structured_loops *loops;
    const vector_loops *vector;
    pool *threads;
} scorer;

static inline int64_t count_parts(const svmc_task *task, int64_t example)
{
    return task->offsets[example + 1] - task->offsets[example];
}

/* Of a label set or program with this many parts. */
static inline int64_t count_variables(const svmc_task *task, int64_t parts)
{
    return task->kind == SVMC_LABEL_SET ? parts * (parts + 1) / 2 : parts + task->n_edges;
}

/* Where a chain's intercepts start among the constant weights. */
static inline int64_t first_intercept(const svmc_task *task)
{
    return (task->width + 1) * (task->width + 1);
}

int64_t svmc_most_parts(const svmc_task *task);
/* How many scores an example with this many parts needs. */
int64_t svmc_count_scores(const svmc_task *task, int64_t parts);

/* Scores each token's labels, or each variable. `with_loss` folds in the loss, less a constant. */
void svmc_score_example(const scorer *model, int64_t example, bool with_loss, double *scores);

/* Finds the structure with the highest score, or fails the pool. The scores of a chain or a tree
 * are overwritten. */
void svmc_solve_example(const scorer *model, int64_t example, double *scores, int32_t *structure);

/* The values of all variables under a structure, which is their prefix. */
void svmc_expand_structure(const svmc_task *task, int64_t parts, const int32_t *structure,
                           double *z);
