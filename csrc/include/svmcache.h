/* Kernel SVMs: all that their binding may call. No function keeps a pointer to its arguments unless
 * it says so. Sizes and indices that disagree give SVMC_BAD_ARGUMENT. */
#pragma once

#include "runtime.h"

/* ---- Data ---- */

typedef struct {
    int64_t nonzeros;
    double shift, sum, squares; /* of value - shift, over the non-zero values; NaN spreads */
} svmc_profile;

/* A matrix has the same profile, bit for bit, whether it is dense or CSR. */
svmc_error svmc_profile_matrix(const svmc_runtime *runtime, const svmc_matrix *matrix,
                               svmc_profile *profile);

typedef struct {
    double largest, asymmetry; /* the largest |K[i][j]|, NaN if any is, and |K[i][j] - K[j][i]| */
} svmc_symmetry;

svmc_error svmc_measure_symmetry(const svmc_runtime *runtime, const svmc_matrix *square,
                                 svmc_symmetry *symmetry);

enum {
    SVMC_USES_DEGREE = 1,
    SVMC_USES_GAMMA = 2,
    SVMC_USES_COEF0 = 4,
    SVMC_NO_NEGATIVES = 8, /* in its rows, which the caller checks */
    SVMC_SUMS_SIZES = 16,  /* a row's norm is the sum of its values' sizes, not of their squares */
};
/* The name of kernel number `kind`, or NULL past the last, and its traits as the bits above. */
const char *svmc_kernel_name(int kind, int *traits);

typedef struct {
    int kind;
    int64_t degree;
    double gamma, coef0;
    /* A callable kernel: fills a row-major block, on the calling thread; non-zero interrupts. */
    int (*evaluate)(void *context, const int32_t *rows, int64_t row_count, const int32_t *columns,
                    int64_t column_count, double *block);
    void *context;
} svmc_kernel;

/* ---- Training ---- */

typedef enum {
    SVMC_C_SVC,
    SVMC_NU_SVC,
    SVMC_ONE_CLASS,
    SVMC_EPSILON_SVR,
    SVMC_NU_SVR
} svmc_formulation;

typedef struct {
    svmc_formulation formulation;
    double C, nu, epsilon, tolerance;
    int64_t max_steps; /* for each problem; negative for no limit */
    double max_seconds, cache_bytes;
    double cache_share;   /* of cache_bytes, for a caller that runs other fits too; never changes a
                             result */
    int working_set_size; /* 0 adapts it; 2 is textbook SMO */
    bool shrinking, force_double;
} svmc_settings;

enum { SVMC_MOST_PRIMAL_FEATURES = 1600 }; /* for Newton's method, and for `primal_weights` */

typedef struct svmc_remote svmc_remote; /* see shard.h */

/* Problems over subsets of one matrix: the pairs of a multiclass fit, or a regression's targets. */
typedef struct {
    svmc_matrix matrix;         /* a callable kernel or `remote` needs only its `rows` */
    const svmc_remote *remote;  /* NULL, unless other processes hold the rows */
    const svmc_remote *helpers; /* NULL, unless others have copies of the rows: see shard.h */
    int64_t nonzeros;
    svmc_kernel kernel;
    const double *weights; /* by row */
    const double *targets; /* regression: problems x rows */
    int64_t count, member_count;
    /* Problem p holds members[spans[4p] .. spans[4p+1]) as its positive class, or as all its rows,
     * and members[spans[4p+2] .. spans[4p+3]) as its negative class. Their weights are positive,
     * and nu is feasible for them. */
    const int32_t *members;
    const int64_t *spans;
    /* NULL, or dense coefficients to start from, feasible or not. A row's are in column
     * start_columns[row], unless that is negative. Problem p takes those of its positive class from
     * line start_lines[2p], and those of its negative class from line start_lines[2p + 1]. */
    const svmc_matrix *starts;
    const int32_t *start_columns, *start_lines;
    /* NULL, or for the linear kernel room for count x columns values. A problem whose coefficients
     * cannot carry its weight vector in float64 writes it there, and reports `has_weights`. */
    double *primal_weights;
} svmc_problems;

/* How a solve ended. The last two leave no usable model. */
typedef enum {
    SVMC_CONVERGED,
    SVMC_MAX_ITER,
    SVMC_MAX_TIME,
    SVMC_STALLED,
    SVMC_PRECISION_LIMIT,
    SVMC_MARGIN_COLLAPSED,
    SVMC_OVERFLOW,
    SVMC_NO_HARD_MARGIN
} svmc_status;

/* The decision function is sum(coefficient * K(row, x)) + intercept, positive for the positive
 * class. Every field is eight bytes wide, so that an array of these is a NumPy record array. */
typedef struct {
    int64_t status, support_count, steps, cache_hits, cache_misses, kernel_evaluations;
    int64_t has_weights;
    double intercept, objective, violation;
} svmc_report;

/* Written on the calling thread only, so `poll` may read it. */
typedef struct {
    int64_t problems_done, steps, active_rows, cache_hits, cache_misses;
    double violation, tolerance;
} svmc_progress;

typedef struct svmc_support svmc_support;

/* Fills one report for each problem, and on success `*support`, which the caller frees. */
svmc_error svmc_fit(const svmc_runtime *runtime, const svmc_problems *problems,
                    const svmc_settings *settings, svmc_progress *progress, svmc_report *reports,
                    svmc_support **support);
/* Every problem's support rows and their coefficients, one problem after another. */
void svmc_support_copy(const svmc_support *support, int32_t *rows, double *coefficients);
void svmc_support_free(svmc_support *support);

/* ---- Prediction ---- */

/* A fitted model in LIBSVM's layout. With one class it has a decision function for each line of
 * coefficients; with more, one for each pair (0, 1), (0, 2), ..., (1, 2), ... */
typedef struct {
    svmc_kernel kernel;          /* not a callable one: pass its values as precomputed */
    svmc_matrix vectors;         /* grouped by class; a precomputed kernel needs only its shape */
    const int32_t *support;      /* precomputed: each vector's column in the matrix to predict */
    int64_t classes, lines;      /* with several classes, a line for each but one */
    const int64_t *class_starts; /* classes + 1 */
    const double *coefficients;  /* lines x vectors */
    const double *intercepts;    /* by function */
    const double *weights;       /* NULL, or a linear model's own weight vector for each function */
    const int32_t *ranks;        /* for each class, and at least two: see svmc_vote */
    bool for_kernel_values;      /* the predictor is to serve svmc_kernel_values */
} svmc_model;

/* Keeps pointers into the model's arrays. Several threads may predict with one at once. */
typedef struct svmc_predictor svmc_predictor;

svmc_error svmc_predictor_create(const svmc_runtime *runtime, const svmc_model *model,
                                 svmc_predictor **predictor);
void svmc_predictor_free(svmc_predictor *predictor);

static inline int64_t svmc_functions(int64_t classes, int64_t lines)
{
    return classes > 1 ? classes * (classes - 1) / 2 : lines;
}

/* Fills rows x functions decision values, computed in float64. */
svmc_error svmc_decide(const svmc_runtime *runtime, svmc_predictor *predictor,
                       const svmc_matrix *rows, double *decisions);
/* Fills rows x vectors kernel values, computed in float64. If `rows` is NULL they are the vectors,
 * and each value is computed once. */
svmc_error svmc_kernel_values(const svmc_runtime *runtime, svmc_predictor *predictor,
                              const svmc_matrix *rows, double *values);
/* Fills the class that the decision values elect, or -1 where one of them is NaN. A value above
 * zero votes for the first class of its pair, and zero itself for the one of higher rank. The
 * lowest rank wins a tie. One class counts as a pair: 0 for above zero, and 1 for below. */
svmc_error svmc_vote(const svmc_runtime *runtime, svmc_predictor *predictor,
                     const svmc_matrix *rows, int32_t *winners);
/* Linear kernel: fills the weight vectors of `count` decision functions from `first` on. */
void svmc_linear_weights(const svmc_predictor *predictor, int64_t first, int64_t count,
                         double *weights);

/* ---- Probabilities ---- */

/* Fits 1 / (1 + exp(slope * value + offset)), with a negative slope, for each pair of classes. The
 * values of pair p's first class begin at starts[2p], and those of its second at starts[2p + 1].
 * The prior is worth `prior_rows` on each side: 1 gives Platt's targets. */
svmc_error svmc_fit_sigmoids(const svmc_runtime *runtime, const double *values,
                             const int64_t *starts, int64_t pairs, double prior_rows,
                             double *slopes, double *offsets);
/* From rows x pairs values of slope * decision + offset to rows x classes probabilities. */
svmc_error svmc_couple(const svmc_runtime *runtime, const double *logits, int64_t rows,
                       int64_t classes, double *probabilities);
