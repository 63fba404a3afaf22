/* The decomposition method: rounds that each optimise a working set of the problem in dual.h. */
#pragma once

#include <assert.h>

#include "solver/loops.h"

enum { TINY_ROWS = 128 }; /* a problem this small is float64 throughout */

typedef struct solver solver;

/* How a round chooses its variables. */
typedef struct {
    /* Fills the working set, and says where its pair steps end: at a violation, or at a count. */
    void (*select)(solver *s, double tolerance, double *target, int64_t *most_steps);
    bool row_by_row; /* every kernel row goes through the cache */
    bool plain;      /* no step but a pair step, and none past the tolerance */
} strategy;
extern const strategy svmc_block_strategy, svmc_textbook_strategy;

typedef struct {
    int32_t *variables, *next; /* youngest first; and room to choose the next in */
    int size, wanted;
    uint8_t *chosen; /* by id, a bit for each side; zero between rounds */
    block problem;
    int32_t *ids;    /* of the block's rows, and then of those that moved */
    double *changes; /* in the b of those that moved */
} working_set;

/* What the formulation asks of a solution. */
typedef struct {
    double tolerance, typical_magnitude;
    double least_margin; /* if positive, the margin must be resolved, or else has collapsed */
    bool hard_margin;    /* the bounds stand for infinity */
    bool may_keep_weights;
    bool warm; /* b comes from an earlier solve */
} criteria;

/* Where a solve stands. It serves one problem after another. Thresholds are on total_work(). */
typedef struct {
    int64_t steps, max_steps, checked_at, corrected_at;
    double objective, work;  /* work: the cycles of pair steps */
    double factor_work;      /* the cycles of Newton's method on pivoted Cholesky factors */
    double newton_violation; /* the least that it has left */
    double band_reach;       /* of screening, on each side of the bias */
    double noise;            /* see svmc_kernel_noise */
    double whole_at;         /* when every row was last active */
    double next_check, next_shrink, next_fallback, next_noise;
    int corrections, last_resorts, factors;
    bool repaired, ordered, stuck;
    bool screened;    /* some rows have no gradient yet, so `objective` lacks a constant */
    bool hit_ceiling; /* a hard margin's coefficient reached its bound */
    svmc_status status;
} solve_state;

struct solver {
    _Alignas(64) pool *threads; /* solvers that run side by side share no cache line */
    const svmc_settings *settings;
    svmc_progress *progress;
    double deadline;
    const strategy *strategy;
    dual dual;
    criteria wanted;
    kernel_matrix *kernel;
    const kernel_status *kernel_status;
    kkt kkt; /* of the latest scan */
    working_set set;
    solve_state state;

    scope memory;
    struct setup *setup;
    int32_t *id_of_member, *id_of_duplicate; /* the formulation's: rows that repeat share an id */
    int32_t *some_ids; /* these two have room for each member; nothing in them outlasts a call */
    double *some_values;
};

static inline bool solver_healthy(solver *s) { return pool_survives(s->threads, &s->memory); }
static inline const layout *layout_of(const solver *s) { return s->dual.data->layout; }
static inline double total_work(const solver *s) { return s->state.work + s->kernel_status->work; }
static inline void scan(solver *s) { svmc_kernel_scan(s->kernel, s->set.wanted, &s->kkt); }
static inline int worst_group(const solver *s)
{
    const kkt *k = &s->kkt;
    return s->dual.groups == 2 && !(k->top[0] - k->bottom[0] >= k->top[1] - k->bottom[1]);
}

/* Half the gap between nu-SVC's two biases, or a one-class boundary's distance from the origin. */
static inline double margin(const solver *s)
{
    return s->dual.groups == 1 ? fabs(s->kkt.bias[0])
                               : (s->kkt.bias[NEGATIVE] - s->kkt.bias[POSITIVE]) / 2;
}

/* decomposition.c. A solve is svmc_solver_begin from a feasible b, svmc_solver_iterate until that
 * returns false, and svmc_solver_finish. `restart` returns false at the deadline. */
void svmc_solver_begin(solver *s);
bool svmc_solver_iterate(solver *s);
svmc_status svmc_solver_finish(solver *s);
bool svmc_solver_restart(solver *s, bool single);
double svmc_restart_cycles(const solver *s, bool single);
double svmc_wanted_violation(const solver *s); /* at the biases in `kkt` */
void svmc_find_bias(solver *s);
double svmc_dual_objective(solver *s); /* needs every row active */

/* working_set.c */
bool svmc_open_working_set(solver *s);
void svmc_enlist(working_set *set, int32_t variable);
bool svmc_run_round(solver *s, double tolerance); /* after a scan; false if nothing moved */

/* screening.c: starts a large solve in float32 from the solution for a sample of its rows. False,
 * with b as cold as it was, where that would not pay. */
bool svmc_screen(solver *s);

/* start.c */
/* Fits `value`, a solution to another problem, to this one's scale. */
void svmc_take_start(solver *s);
/* Clips the values, then moves as few as it can to give each group its sum. */
void svmc_make_feasible(dual *d);
/* Values that were once far larger leave their rounding in the sums. */
bool svmc_sums_drifted(const dual *d);

/* fallback.c: where pair steps crawl, moves far towards the optimum by Newton's method. */
double svmc_fallback_cost(const solver *s); /* the work that pair steps get first */
bool svmc_newton_fallback(solver *s);       /* false at the deadline */
bool svmc_can_keep_weights(const solver *s);
void svmc_forget_base(solver *s);

/* ending.c: what becomes of the last coefficients. All need a scan of every row. */
void svmc_snap_to_bounds(solver *s);
void svmc_keep_best_multiple(solver *s);
bool svmc_order_boundary_rows(solver *s); /* true if it changed the problem */
double svmc_outlier_bias(solver *s);

/* formulation.c */
typedef struct {
    int64_t count;
    int32_t *rows; /* in the order of the problem's members */
    double *coefficients;
} support_list;

/* Poses problem `index` and begins its solve, from `last` if that is not empty. */
void svmc_begin_problem(solver *s, const svmc_problems *problems, const int32_t *duplicates,
                        int64_t index, const support_list *last);
/* After the rounds: writes the report, and the support in memory of `kept`. */
void svmc_end_problem(solver *s, scope *kept, support_list *support, svmc_report *report);
