/* The kernel matrix of one problem, and all that is kept for each of its rows: the gradient
 * linear - Kb, the cache, and which rows shrinking has set aside. A round of the solver is
 *
 *     svmc_kernel_scan, svmc_kernel_candidates, svmc_kernel_block, change b, svmc_kernel_update,
 *
 * and passes only as much data as its working set holds. So the rows may lie in other
 * processes: see remote.h.
 *
 * After a failure, which the pool records, every call returns soon with its outputs undefined. A
 * call with a deadline returns false if that cut it short. */
#pragma once

#include "kernel/dual.h"

enum { MAX_WORKING_SET = 2048 };

typedef enum {
    TILED,
    ROW_BY_ROW,    /* whole rows through the cache, as svmc_kernel_partner needs them */
    WEIGHT_VECTOR, /* linear kernel: an update is one pass with a weight vector */
    LOCAL,         /* far strips are skipped, and nothing is cached */
    WHOLE_MATRIX,  /* see whole_matrix.h; as TILED once the values are float64 */
} rows_mode;

typedef struct kernel_matrix kernel_matrix;

typedef struct {
    rows_mode mode;
    bool single;    /* kernel values are float32 */
    int64_t active; /* rows that are not shrunk */
    int64_t hits, misses, evaluations;
    double work;         /* cycles by the cost model, whatever was cached */
    double move_squares; /* of magnitude * change in b, since the latest refinement */
} kernel_status;

/* The KKT conditions on the active rows, by group. They hold where `top`, the largest gradient of a
 * variable that can rise, is at most `bottom`, the smallest of one that can fall. */
typedef struct {
    double top[2], bottom[2], bias[2];
    double violation; /* top - bottom in the worse group, and at least zero */
} kkt;

/* It keeps reading `problem`, which may be posed anew before each svmc_kernel_begin. NULL when
 * memory runs out. `cache_bytes` never changes a result; `planned_bytes` is what its choices
 * assume. */
kernel_matrix *svmc_kernel_create(scope *memory, pool *threads, const dual *problem,
                                  double cache_bytes, double planned_bytes);
void svmc_kernel_begin(kernel_matrix *K, rows_mode mode);
/* Frees the state of the rows, until svmc_kernel_restart. The status stays. */
void svmc_kernel_release(kernel_matrix *K);
const kernel_status *svmc_kernel_status_of(const kernel_matrix *K);

/* Makes every row active, with a gradient computed from b. If the deadline cuts that short, a
 * sample of the rows is active instead. */
bool svmc_kernel_restart(kernel_matrix *K, bool single, double deadline);
/* After a restart in float32, and any change to b: only these rows, in rising order, are active
 * and get a gradient. The others count as shrunk. */
void svmc_kernel_restart_on(kernel_matrix *K, const int32_t *ids, int64_t count);

/* ---- A round ---- */

/* Prepares for a working set of `wanted` variables. The bias is the middle of top and bottom. */
void svmc_kernel_scan(kernel_matrix *K, int wanted, kkt *found);
/* From the latest scan: the variable at the top (UP) or bottom (DOWN); and up to `quota` of those
 * nearest to it, other than the `taken`. Returns how many it wrote. */
int32_t svmc_kernel_worst(const kernel_matrix *K, int group, int direction);
int svmc_kernel_candidates(kernel_matrix *K, int group, int direction, const int32_t *taken,
                           int taken_count, int quota, int32_t *variables);
/* ROW_BY_ROW: the variable to lower with the top one, by the second-order rule. */
int32_t svmc_kernel_partner(kernel_matrix *K, int group);
/* K(ids, ids) in the current width, with lines `stride` values apart, and the rows' gradients. */
void svmc_kernel_block(kernel_matrix *K, const int32_t *ids, int count, void *block, int64_t stride,
                       double *gradients);
/* These rows' variables have moved, and their b by `changes`, which may be zero. Returns the change
 * in b'Kb / 2 - linear'b. */
double svmc_kernel_update(kernel_matrix *K, const int32_t *ids, const double *changes, int count);

/* ---- Shrinking ---- */

/* Sets aside the rows that could pair with no variable at these ends. True if that was worth it. */
bool svmc_kernel_shrink(kernel_matrix *K, const kkt *ends);
bool svmc_kernel_unshrink(kernel_matrix *K, double deadline);
double svmc_kernel_unshrink_cost(const kernel_matrix *K);
bool svmc_kernel_is_active(const kernel_matrix *K, int32_t id);
const int32_t *svmc_kernel_active_ids(const kernel_matrix *K);

/* ---- Gradients ---- */

/* Those of the active rows, each at its id. */
void svmc_kernel_gradients(kernel_matrix *K, double *by_id);
/* Those of any rows, computed afresh in float64, in the order of `ids`. */
bool svmc_kernel_exact_gradients(kernel_matrix *K, const int32_t *ids, int64_t count,
                                 double deadline, double *gradients);
/* After a scan of all rows: makes exact each gradient whose rounding could widen the violation by
 * more than `allowed`. Returns how many there were, or -1 at the deadline. */
int64_t svmc_kernel_refine(kernel_matrix *K, double allowed, double deadline);
/* After a scan: the typical error of an exact gradient, on the rows where it matters. */
double svmc_kernel_noise(kernel_matrix *K);
