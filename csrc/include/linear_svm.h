/* Linear SVMs, solved to a duality gap: all that their binding may call. */
#pragma once

#include "linear.h"

/* A matrix as the caller has it. The indices of a sparse row may come in any order. */
typedef struct {
    svmc_matrix matrix;
    bool wide_indices; /* `matrix.indices` points at int64_t */
} svmc_rows;

typedef enum { SVMC_ROWS_SOUND, SVMC_ROWS_REPEAT, SVMC_ROWS_MALFORMED } svmc_rows_form;

/* Whether sparse rows, with `stored` values and indices, may be fitted: each index must be in
 * range, and no row may repeat one. */
svmc_error svmc_check_rows(const svmc_runtime *runtime, const svmc_rows *X, int64_t stored,
                           svmc_rows_form *form);

/* scores[row * count + model], for sparse rows that need no check beforehand. Weights are stored
 * model by model, or else `by_column`. SVMC_BAD_ARGUMENT if the rows are malformed. */
svmc_error svmc_sparse_scores(const svmc_runtime *runtime, const svmc_rows *X, int64_t stored,
                              const double *weights, int64_t count, bool by_column, double *scores);

/* Several solvers that each have some of the rows. They take the same steps, since every choice
 * rests on sums over all rows, and all end with the same weights and reports. */
typedef struct {
    bool is_first; /* for exactly one of them */
    /* Replaces `values`, and then `more`, with their sums over the solvers, or with their largest.
     * Sets `is_late` for all alike, in place of `max_seconds`. Non-zero interrupts. */
    int (*combine)(void *context, bool largest, double *values, int64_t count, double *more,
                   int64_t more_count);
    void *context;
    bool is_late;
} svmc_peers;

typedef struct {
    svmc_rows X;
    svmc_loss loss;
    bool l1;             /* the penalty; only with the squared hinge */
    bool crammer_singer; /* one joint problem, with the hinge, L2 and `classes` */
    double constant;     /* a last column with this value gives the intercept; 0 for none */
    bool free_intercept; /* that column's weight is not penalised */
    int64_t count;       /* of models */
    /* One of these three. With `classes`, model m sets class `first_class + m` against the rest. */
    const double *targets;
    const int32_t *classes;
    const uint8_t *labels; /* rows x count, each 0 or 1 */
    int32_t first_class;
    const double *costs;          /* by row: C times its weight */
    bool has_one_cost;            /* the first serves every row */
    const double *positive_costs; /* by model: a factor on the costs of its own class, or NULL */
    double tol, max_seconds;
    int64_t max_iter;
    bool warm;               /* start from the weights given, and not from zero */
    const svmc_peers *peers; /* NULL if X has all the rows */
} svmc_svm;

typedef enum {
    SVMC_SVM_CONVERGED,
    SVMC_SVM_MAX_ITER,
    SVMC_SVM_MAX_TIME,
    SVMC_SVM_PRECISION_LIMIT,
    SVMC_SVM_NOT_FINITE,
} svmc_svm_status;

typedef struct {
    int64_t status, passes, newton_steps; /* passes: of coordinate descent */
    double objective, gap;                /* the objective less a lower bound on its minimum */
} svmc_svm_report;

/* Written on the calling thread only, so `poll` may read it. */
typedef struct {
    int64_t problems_done;
    double relative_gap;
} svmc_svm_progress;

/* `weights` is (columns + 1) x count. There is a report for each model, or one for Crammer and
 * Singer's problem. A value of X that is not finite gives SVMC_SVM_NOT_FINITE. */
svmc_error svmc_fit_svm(const svmc_runtime *runtime, const svmc_svm *svm, double *weights,
                        svmc_svm_report *reports, svmc_svm_progress *progress);
