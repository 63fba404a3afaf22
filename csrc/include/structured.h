/* Structured prediction: all that the binding may call.
 *
 * A structure gives each part of an example a small integer: a label to each token of a chain, 0 or
 * 1 to each label of a set or to each variable of a program. */
#pragma once

#include "runtime.h"

typedef enum { SVMC_CHAIN, SVMC_LABEL_SET, SVMC_LABEL_TREE, SVMC_PROGRAM } svmc_task_kind;

enum {
    SVMC_SPARE_WEIGHTS = 8,      /* vector loads may run this far past the last constant weight */
    SVMC_ALWAYS_ENUMERATED = 32, /* a label set with more labels needs `solve` */
    SVMC_MOST_ENUMERATED = 64,
};

typedef struct {
    svmc_task_kind kind;
    svmc_matrix rows; /* double; one for each token, label set or variable */
    int64_t examples;
    int64_t width;          /* labels; 1 for a program */
    const int64_t *offsets; /* example i has parts offsets[i] to offsets[i + 1] - 1 */
    const int32_t *gold;    /* by part; training only */
    const double *loss;     /* by part; training a program only */
    /* Writes the structure that maximises the coefficients; non-zero stops the call. A label set's
     * variables are its labels and then their pairs. NULL selects the kind's own inference. */
    int (*solve)(void *context, int64_t example, const double *coefficients, int64_t variables,
                 int32_t *structure);
    void *context;
    /* A label tree is a label set with only these pairs: a child, then its parent. A label's own
     * pair comes after those of its children. */
    const int32_t *edges;
    int64_t n_edges;
} svmc_task;

typedef struct {
    /* width x features for dense rows and features x width for sparse ones, so that either is read
     * in whole vectors. */
    double *features;
    /* A chain's transitions, (width + 1) squared, whose last state stands for both ends of the
     * sequence, and then its intercepts; or one for each variable of a label set. A forbidden
     * transition is minus infinity, and stays so if no gold sequence takes it. */
    double *constants;
} svmc_weights;

/* The distinct feasible sets of a task. Variables of which at most one can be 1 form a group. */
typedef struct {
    int64_t count;
    const int64_t *of_example;
    const int64_t *capacity; /* solutions to keep, by set; at least 1 */
    const int64_t *offsets;  /* where each set's variables start in the next two arrays */
    const int32_t *leader;   /* the variable that stands for this one's group */
    const uint8_t *required; /* set on the leader of a group that cannot be all 0 */
    /* For a program's local search; all zero without it. The constraints of all sets, as CSR with a
     * row for each variable, and their limits. */
    svmc_matrix by_variable;
    const double *lower, *upper;
} svmc_feasible_sets;

typedef struct {
    int64_t solver_calls, cache_hits;
    int64_t guesses;         /* hits that were not proved optimal */
    int64_t mistakes, steps; /* of the perceptron */
    int64_t misses;          /* its mistakes that only the solver found */
    double dual;             /* of the SVM */
} svmc_tally;

/* One pass over some examples. The cache answers when an entry passes the reuse test at `epsilon`:
 * at 0 only with a proved optimum, at infinity whenever it holds anything. */
typedef struct {
    const int64_t *order;
    int64_t count;
    double epsilon;
} svmc_pass;

typedef struct svmc_trainer svmc_trainer;

/* Writes every example's best structure. */
svmc_error svmc_decode(const svmc_task *task, svmc_weights weights, int32_t *structures,
                       const svmc_runtime *runtime);

/* Enumerates up to SVMC_MOST_ENUMERATED labels, giving up where an integer program would be
 * quicker. */
typedef struct {
    bool found;
    uint64_t mask;
} svmc_subset;
svmc_error svmc_best_subset(const double *coefficients, int64_t width, svmc_subset *best,
                            const svmc_runtime *runtime);

/* Trains `weights`, which start at zero unless forbidden, in place. `sets` is NULL for no cache.
 * All arrays must outlive the trainer. Returns NULL when out of memory. */
svmc_trainer *svmc_trainer_open(const svmc_task *task, svmc_weights weights,
                                const svmc_feasible_sets *sets, const svmc_runtime *runtime);
void svmc_trainer_close(svmc_trainer *trainer);
svmc_tally svmc_trainer_tally(const svmc_trainer *trainer);

/* Adds each example's most violated structure to its working set, in place of those whose
 * multiplier has stayed at zero for over `patience` updates, and updates the multipliers unless
 * `frozen`. The example's share of the duality gap on arrival lies between `low` and `high`, by
 * example. */
svmc_error svmc_svm_infer(svmc_trainer *trainer, svmc_pass pass, double C, int64_t patience,
                          bool frozen, double *low, double *high);

/* Updates the multipliers without inference. `gaps` is like `low`, within the working sets. */
svmc_error svmc_svm_sweep(svmc_trainer *trainer, svmc_pass pass, double C, double *gaps);

/* One epoch. `lag` gathers each update times the steps before it, so that the average of the
 * weights over all steps is weights - lag / steps. */
svmc_error svmc_perceptron_epoch(svmc_trainer *trainer, svmc_pass pass, svmc_weights lag);
