/* The Newton direction for Crammer and Singer's problem. */
#pragma once

#include "linear/svm/crammer_singer.h"

/* Starts zeroed, but for `p`. */
typedef struct {
    joint_problem *p;
    double *work; /* four vectors */
    int32_t *curved;
    int64_t curved_count;
    /* The preconditioner: one system for all classes, one for each, or none and a diagonal. */
    cholesky *systems;
    int64_t groups;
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
