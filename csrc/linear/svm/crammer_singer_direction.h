/* The Newton direction for Crammer and Singer's problem. */
#pragma once

#include "linear/svm/crammer_singer.h"

/* Starts zeroed, but for `p`. */
typedef struct {
    joint_problem *p;
    double *work; /* four vectors */
    int32_t *curved;
    int64_t curved_count;
    /* The preconditioner: one system for all classes, or one for each. Where they have no room for
     * all columns they cover those of svmc_choose_block, if any, and a diagonal covers the rest. */
    cholesky *systems;
    int64_t groups;
    double *diagonal;                        /* NULL if they cover all */
    int32_t columns[LARGEST_BLOCK], *places; /* those covered; and by column, its place or -1 */
    /* One block of it is summed from some of the curved rows. */
    triangle block;
    gram_scratch batches;
    int32_t *rows;
    double *factors;
    bool is_ill_conditioned; /* the factor of the last direction */
} joint_system;

/* Straight after an evaluation. */
void svmc_joint_direction(joint_system *s, double *direction);
/* As svmc_correction. Only after a direction from an ill-conditioned factor. */
void svmc_joint_correction(joint_system *s, double *direction);
