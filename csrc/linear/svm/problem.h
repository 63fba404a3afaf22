/* One model's problem, and the state of its solve:
 *
 *     minimise  penalty(w) + sum over rows of |cost| * loss(residual)
 *
 * Any duals within their bounds give a lower bound. For L2 the gap to it is |gradient|^2 / 2 plus
 * the rows' slack, where gradient = w - sum(cost * dual * row). Every term is at least zero, so
 * nothing cancels. */
#pragma once

#include "linear/svm/gram.h"
#include "solver/cholesky.h"

/* What all the problems of a fit share. Solves only read it, but for the first two fields. */
typedef struct {
    _Atomic int64_t next_problem, problems_done;
    const svmc_svm *svm;
    design d;
    double deadline;
    svmc_svm_progress *progress;
    double spare_bytes;            /* for matrices and copies */
    double mean_square, mean_cost; /* of a sample of rows, and of all */
    double mean_entries;           /* non-zeros in a row of that sample */
    double typical_square;         /* of one non-zero; 0 with peers */
    double newton_cycles;          /* a guess at one problem's solve by Newton's method */
    triangle first_hessian;        /* of all rows, if every problem starts with it */
    triangle row_products;         /* if there are few rows, and more columns */

    /* For coordinate descent; see rates.c. */
    double *squares; /* by row, at the rates below; NULL if descent is not to be tried */
    float *rates;    /* by column, or NULL for ones */
    double intercept_rate;
    int32_t *slow_columns; /* those whose rate is below 1, and then the intercept's */
    int64_t slow_count;
} fit_state;

static inline double rate_of(const fit_state *fit, int64_t column)
{
    return column == fit->d.size - 1 ? fit->intercept_rate : fit->rates[column];
}

static inline double row_cost(const fit_state *fit, int64_t row)
{
    return fit->svm->costs[fit->svm->has_one_cost ? 0 : row];
}

/* A row's squared length, if it had no huge columns. */
static inline double typical_row_square(const fit_state *fit)
{
    return fit->typical_square * fit->mean_entries;
}

/* How a Newton step's linear system is solved. The Hessians are remedies for the method before
 * them, and the products of few rows fall back on one of the others. */
typedef enum {
    BY_DIAGONAL,
    BY_FLOAT_HESSIAN,
    BY_HESSIAN,
    BY_REFINED_HESSIAN,
    BY_ROW_PRODUCTS
} system_method;

enum { LARGEST_BLOCK = 256 }; /* see preconditioner.c */

typedef struct {
    fit_state *fit;
    const design *d;
    int64_t model;
    scope memory;
    pass_scratch passes;
    gram_scratch batches;
    svmc_svm_report report;
    double lower_bound; /* on the objective, from duals that the weights no longer give */

    ramp shape;
    active_rows active;
    int64_t in_play;     /* their count, with those of any peers */
    double *anchor_room; /* what `active.anchor` points at, once it is not NULL */
    int8_t *held;        /* by row: the dual of one that is out of play */
    double *weights;
    double *gradient; /* for L1, of the loss alone */
    double *direction;
    double *predicted;  /* room for a gradient */
    double *checkpoint; /* Newton's method: the weights when all rows were last in play */
    totals sums;        /* of the active rows */
    double held_loss;   /* of the others, when they left */

    system_method method;
    triangle hessian;     /* sum of |cost| x x' over the rows that are `counted` */
    uint8_t *counted;     /* by row */
    double hessian_terms; /* added or removed since it was last zero */
    double *peaks;        /* the most that each cell of its diagonal has held since then */
    bool hessian_is_valid;
    cholesky factor;
    int32_t block_columns[LARGEST_BLOCK];
    double *work;  /* four vectors */
    double room;   /* how much further scores may move before rows out of play could matter */
    double cycles; /* spent since all rows were last evaluated, or some first left */
    struct lasso *lasso;
    double penalty; /* the factor on the penalty that steps suppose: 1, unless lasso.c raises it */
    double decrement; /* of the last step */
} problem;

/* ---- problem.c ---- */

/* The weight of a coordinate in the penalty. */
static inline double penalty_of(const problem *p, int64_t column)
{
    return column < p->d->size - 1 || !p->fit->svm->free_intercept ? p->penalty : 0;
}

/* The coordinates that have one come first. */
static inline int64_t penalised_size(const problem *p)
{
    return p->d->size - p->fit->svm->free_intercept;
}

bool svmc_problem_reserve(problem *p);
/* Puts every row in play, with zero anchors. */
void svmc_problem_start(problem *p, int64_t model);
/* Comes before any anchor is set. */
void svmc_problem_store_anchors(problem *p);
/* Puts every row in play again, and computes residuals, gradient and sums from the weights. */
void svmc_problem_evaluate(problem *p);
/* Moves the active rows, and takes the changes that `how` asks for out of the gradient. */
void svmc_problem_move(problem *p, const move *how);
/* Drops rows that are further than `reach` from being curved, if they are many; true if so. */
bool svmc_problem_shrink(problem *p, double reach);
double svmc_problem_objective(const problem *p);
/* The gap as the running sums have it. */
double svmc_problem_gap(const problem *p);
/* With every row in play: the gap at feasible duals. Uses `direction` as scratch. `rounding` is
 * NULL, or what svmc_gradient_rounding gave. */
double svmc_problem_feasible_gap(problem *p, const double *rounding);
/* Straight after an evaluation: fills the report, and says whether the solve is over. */
bool svmc_problem_ends(problem *p);

/* ---- rates.c ---- */

/* Sets the rates and `squares`. False if a row's length is not finite. */
bool svmc_prepare_descent(fit_state *fit, scope *memory);
/* The sum of the rows' squared lengths, which also go to any `squares`. */
double svmc_sum_row_squares(fit_state *fit);

/* ---- progress.c ---- */

/* Sets the report's status, shows progress, and says whether the solve is over. */
bool svmc_judge(fit_state *fit, svmc_svm_report *report, double lower_bound);
/* Whether `max_iter`, `max_time` or a failure forbids another iteration. */
bool svmc_must_stop(const fit_state *fit, const svmc_svm_report *report);
/* Raises a lower bound to objective - gap, unless that difference is mostly rounding. */
static inline double raised_bound(double bound, double objective, double gap)
{
    return gap < objective / 2 ? MAX(bound, objective - gap) : bound;
}
void svmc_show_gap(fit_state *fit, double relative_gap);

/* When Newton's method takes new anchors, and with what slope. Starts zeroed, but for `steepest`.
 */
typedef struct {
    double steepest, last_slack;
    int short_steps, softenings;
} stages;
typedef struct {
    bool new_anchors;
    double slope;
} stage_turn;
static const double STEEPEST = 1e10; /* for the hinge, over the first slope */
static const double SOFTENING = 100; /* what a slope that proves too steep is divided by */

double svmc_first_slope_limit(const fit_state *fit);
stage_turn svmc_after_step(stages *plan, double slope, double length, double decrement, totals sums,
                           double objective, double tol);

/* A step that gains less may only be following rounding, which an ill-conditioned factor shows to
 * be large.
 */
static inline double least_gain(const fit_state *fit, double objective, bool is_ill_conditioned)
{
    return MAX(is_ill_conditioned ? 1e-3 * fit->svm->tol : 0, 1e-15) * objective;
}

enum { MOST_TIGHTENING_STEPS = 4 }; /* see tighten_bound in newton.c */

/* At rounding's limit, neither the gap nor the objective falls any more. Starts zeroed. */
typedef struct {
    double gap, objective; /* when one of them last fell */
    int failures;
} stall;
/* The rounding of the duals grows with the slope, so a gentler one is tried before giving up. */
enum { FAILURES_TO_SOFTEN = 4 };
bool svmc_has_stalled(stall *so_far, const svmc_svm_report *report);

/* The same orders on every run. */
void svmc_shuffle(int32_t *rows, int64_t count, uint64_t *state);

/* ---- The solvers. Each leaves its result in `weights` and `report`. ---- */

/* False if it gave up, for Newton's method to finish. */
bool svmc_coordinate_descent(problem *p);
void svmc_newton(problem *p, bool has_anchors, bool is_evaluated);
void svmc_crammer_singer(fit_state *fit, double *weights, svmc_svm_report *report);

/* The quadratic model knows only the rows that are curved now. True if `direction` brings in so
 * many others that less than half of it will be taken, so that it is not worth refining. Overwrites
 * the rates of the active rows. */
bool svmc_overshoots(problem *p);
enum { PRODUCTS_BETWEEN_CHECKS = 16 }; /* of that */

/* ---- direction.c and lasso.c ---- */

static inline double factor_cycles(double size) { return size * size * (size / 30 + 8); }
/* The order of the largest system that there is room for, at these bytes for each cell. */
static inline int64_t largest_order(const fit_state *fit, double bytes)
{
    return (int64_t)sqrt(fit->spare_bytes / bytes) - 64;
}
enum { HESSIAN_CELL_BYTES = 20 }; /* the Hessian, its factor, and products in float32 */

system_method svmc_first_method(const fit_state *fit);
/* Rounding has spoiled a direction, so the next come from a safer method, if there is one. */
void svmc_distrust_method(problem *p);
/* Brings `hessian` up to the rows that are curved now. */
void svmc_update_hessian(problem *p);
/* Sets `hessian` from the curved rows, on these columns. `places` is scratch, by column. */
bool svmc_form_partial_hessian(problem *p, const int32_t *columns, int64_t count, int32_t *places);
/* Sets `factor` from `hessian` and the penalty. `columns` lists those of a partial one. */
void svmc_factor_hessian(problem *p, const int32_t *columns);
/* Of the loss alone, from the curved rows. */
void svmc_add_hessian_product(problem *p, const double *vector, double *out);
/* Set `direction`. True if it solves the Newton system exactly, but for rounding. */
bool svmc_newton_direction(problem *p);
void svmc_lasso_direction(problem *p);
/* Conjugate gradients chase the rounding of columns that repeat each other, and so leave a gradient
 * along the largest curvatures. This sets a direction that removes it, from the last factor alone.
 * False if the last direction was of another kind. */
bool svmc_correction(problem *p);
void svmc_lasso_correction(problem *p); /* its part for L1, on the factor's support */

/* ---- preconditioner.c ---- */

static inline double *diagonal_of(const problem *p) { return p->work + 3 * p->d->size; }

/* Lists the places of the loss's largest `curvatures`, and returns their number, which is 0 unless
 * some column has large values. `slopes` is the slope times the number of curved rows. */
int32_t svmc_choose_block(const fit_state *fit, double slopes, const double *curvatures,
                          int64_t count, int32_t *chosen);
/* Uses `work`, `hessian` and `factor`. */
void svmc_form_preconditioner(problem *p);
void svmc_precondition(void *problem, const double *vector, double *out);
/* For `scale` times the vector. Sets only the block's columns of `out`. */
void svmc_solve_on_block(const problem *p, const double *vector, double scale, double *out);
