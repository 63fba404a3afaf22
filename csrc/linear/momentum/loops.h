/* What the driver shares with the loops that are compiled for each instruction set. */
#pragma once

#include "lazy_update.h"
#include "linear/loss.h"
#include "simd/dispatch.h"
#include "base/pool.h"

enum { LOOKAHEAD = 16, BATCH = 4 };

/* A run of steps, throughout which each learner keeps one step size. */
typedef struct {
    const int32_t *order; /* its rows, followed by LOOKAHEAD more valid row numbers */
    int64_t length;
    int64_t mean_length; /* of a row */
    double center_square;
    double alpha;    /* the whole L2 strength; see store_column */
    double share;    /* its part in the average once it is over */
    double *scratch; /* of scratch_size() */
    /* For run_with_timestamps: the table of the learner's step size. */
    const lazy_update *updates_by_lag;
    const pair *readings;
    /* For run_in_eigenbasis: the least that svmc_find_modes returned for a member. */
    int64_t window;
} segment;

/* A learner with its step sizes for one segment. */
typedef struct {
    svmc_learner *learner;
    double step, intercept_step;
    modes basis;
} member;

static inline int64_t scratch_size(int64_t columns, int batch_size)
{
    return (batch_size > 1 ? 3 * BATCH : 4) * (columns + 8);
}

typedef struct {
    void (*run_with_timestamps)(pool *threads, svmc_linear_problem problem, svmc_descent descent,
                                segment part, const member *one);
    void (*run_in_eigenbasis)(pool *threads, svmc_linear_problem problem, svmc_descent descent,
                              segment part, const member *batch, int size);
    double (*total_loss)(const svmc_linear_problem *problem, const double *model, double positive,
                         int64_t start, int64_t end);
    void (*measure)(const svmc_linear_problem *problem, int64_t start, int64_t end,
                    double *along_center, double *squares);
} momentum_loops;

DECLARE_LOOPS(momentum_loops, momentum);
