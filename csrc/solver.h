/* One quadratic program for all five formulations, over signed coefficients b:
 *
 *     minimise  b'Kb / 2 - linear'b + epsilon * sum|b|    within bounds, with sum(b) fixed.
 *
 * A row has a positive variable in [0, bound], a negative one in [-bound, 0], or both, and b is
 * their sum. With two groups, the positive and the negative variables each keep their own sum.
 * `gradient` is linear - Kb. The violation is its largest value where a variable can rise, less its
 * smallest where one can fall, in the worse group.
 *
 * A row keeps its `id` for the whole solve. Its `position` changes: active rows come first. */
#ifndef SVMC_SOLVER_H
#define SVMC_SOLVER_H

#include "gram.h"

enum { POSITIVE, NEGATIVE }; /* sides; a variable is numbered 2 * id + side */
enum { UP, DOWN };           /* ends */

/* In a certified gradient, as a share of the tolerance: the true violation is within 1.4 times it.
 */
#define ALLOWED_ERROR 0.2

/* Cycles for a kernel value, past which keeping rows beats any other saving. */
#define DEAR_KERNEL 2.0

enum { TINY_ROWS = 128 }; /* a problem this small is float64 throughout */

/* What the rows of a group show: each end's best variable, and all its bucket winners. */
typedef struct {
    buckets ends[2];
    double best[2]; /* largest gradient that can rise; minus the smallest that can fall */
    double level;   /* where the two meet */
} ranking;

typedef struct {
    int32_t *variables, *next; /* youngest first */
    int size, wanted;
    block problem;
    terms rows;
    int32_t *positions;
    uint8_t *chosen;  /* by id, a bit for each side; zero between rounds */
    double *diagonal; /* textbook SMO: by position */
} working_set;

/* Rows that left together, and the coefficients that changed since, with their values before. */
typedef struct departure {
    struct departure *earlier;
    int64_t first, end, change_count;
    int32_t *changed;
    double *before;
} departure;

/* Starts zeroed, and serves one problem after another. */
typedef struct {
    /* Set by the caller. Solvers that run side by side share no cache line. */
    _Alignas(64) pool *threads;
    const points *points;
    const svmc_settings *settings;
    svmc_progress *progress;
    double cache_bytes, deadline;
    bool is_one_of_many; /* others may share the cache budget, whatever the threads now are */

    /* The problem, by id, set by the formulation. */
    int64_t count;
    int groups, set_size;
    int32_t *data_row;
    int32_t *id_of_member, *id_of_twin; /* the formulation's own: rows that repeat share an id */
    uint8_t *sides;                     /* a bit for each */
    double *bound, *linear, *value[2];
    double sums[2]; /* by group */
    double epsilon, tolerance, typical_magnitude;
    double least_margin; /* if positive, the gap between the groups' levels must be resolved */
    bool hard_margin, hit_ceiling; /* bounds stand for infinity; and one was reached */

    /* By position. `offset` turns a row's gradient into that of its variable that can rise, or
     * fall, and is infinite where there is none. */
    int64_t active;
    int32_t *id, *row, *position;
    double *gradient, *offset[2][2]; /* [group][end] */

    gram kernel;
    const scan_loops *scan;
    ranking ranks[2];
    int64_t bucket_count;
    int bucket_depth;
    double violation;
    working_set set;
    departure *departures; /* the latest */
    double *settled;       /* by id: b when the latest rows left */
    float *doubt;          /* by id: a bound on the gradient's rounding error, over `tolerance` */
    double moved,
        moved_squares;      /* of magnitude * change in b, since `doubt` was brought up to date */
    double noise;           /* the error of a fresh float64 gradient, where it matters */
    double objective, work; /* work: cycles by the cost model, whatever was cached */
    int64_t steps, rows_swept, shrinkable_since;

    /* Linear kernel, where rounding in the sum of b * x would hide the weight vector: Newton's own
     * weights, and by id the b that they stand for. Only changes from that b are summed. */
    bool may_keep_weights;
    double *base_weights, *base;

    scope memory;
    terms scratch_terms;
    int32_t *scratch_ids, *scratch_rows;
    double *scratch_values;
    uint8_t *scratch_flags;
} solver;

static inline double coefficient(const solver *s, int64_t id)
{
    return s->value[POSITIVE][id] + s->value[NEGATIVE][id];
}
/* The part of b that the gradient is summed from. */
static inline double summed_coefficient(const solver *s, int64_t id)
{
    return coefficient(s, id) - (s->base_weights ? s->base[id] : 0);
}
static inline bool has_side(const solver *s, int64_t id, int side)
{
    return s->sides[id] >> side & 1;
}
static inline double lower_bound(const solver *s, int64_t id, int side)
{
    return side ? -s->bound[id] : 0;
}
static inline double upper_bound(const solver *s, int64_t id, int side)
{
    return side ? 0 : s->bound[id];
}
static inline double side_offset(const solver *s, int side)
{
    return side ? s->epsilon : -s->epsilon;
}
static inline int group_of(const solver *s, int side) { return s->groups == 2 ? side : 0; }
static inline bool is_free(const solver *s, int64_t id, int side)
{
    return s->value[side][id] != 0 && s->value[side][id] != (side ? -s->bound[id] : s->bound[id]);
}
static inline double magnitude_of(const solver *s, int64_t id)
{
    return s->points->magnitudes[s->data_row[id]];
}
static inline bool is_textbook(const solver *s) { return s->set_size == 2; }

static inline bool solver_healthy(solver *s) { return pool_survives(s->threads, &s->memory); }

/* workspace.c */
bool solver_reserve(solver *s, int64_t count); /* room for a problem of this many rows */
void solver_release(solver *s);

/* solver.c: the rounds, from the feasible start in `value`. */
svmc_status solver_run(solver *s);

/* gradient.c: the gradient and offsets, apart from the rounds. Functions that take time return
 * false if the deadline cut them short. */
void set_offsets(solver *s, int64_t position);
void activate(solver *s, int64_t count); /* the first `count` positions; sets their offsets */
void note_move(solver *s, int64_t id, double change);
void add_term(const solver *s, terms *t, int32_t id, double weight);
const double *negated_weights(solver *s); /* linear kernel; NULL after a failure */
void forget_base(solver *s);
/* The gradient of `count` rows from nothing, into scratch_values. */
bool fresh_gradient(solver *s, bool single, const int32_t *ids, int64_t count, double deadline);
bool restart(solver *s, bool single); /* every row active, with a fresh gradient */
double current_objective(const solver *s);

/* feasible.c: clips `value` to the bounds, then moves as few as it can to give each group its sum.
 */
void make_feasible(solver *s);
/* Values that were once far larger leave their rounding in the sums. */
bool sums_drifted(const solver *s);

/* survey.c */
void survey(solver *s); /* sets `ranks` and `violation` from the active rows */
void find_levels(solver *s);

/* working_set.c: choose, solve and sweep one working set. False if nothing moved. */
bool run_round(solver *s, double tolerance, int64_t max_steps);
int first_set_size(const solver *s);

/* shrinking.c */
bool shrink(solver *s); /* true if rows left */
bool restore(solver *s);
double restore_cost(const solver *s); /* cycles, for each time that rows are brought back */
void forget_departures(solver *s);

/* certify.c: replaces with float64 values each gradient whose rounding could hide a violation.
 * Needs every row active and surveyed. Returns how many, or -1 at the deadline. */
int64_t certify(solver *s, double tolerance);
void estimate_noise(solver *s);
bool starts_single(const solver *s);
bool outgrew_single(const solver *s);

/* rescue.c: where pair steps crawl, moves far towards the optimum by Newton's method. */
double rescue_cost(const solver *s); /* the work that pair steps get first; may be infinite */
bool rescue(solver *s, double tolerance);
bool can_keep_weights(const solver *s);

/* ending.c: what becomes of the last coefficients. All need every row active and surveyed. */
void snap_to_bounds(solver *s);
void keep_best_multiple(solver *s);
bool order_boundary_rows(solver *s); /* true if the rounds must go on */
double outlier_level(solver *s);

#endif
