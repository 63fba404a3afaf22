/* The inside of a kernel_matrix, for the files that implement it. */
#pragma once

#include <assert.h>

#include "kernel/kernel_rows.h"

enum {
    WEIGHT_VECTOR_ROWS = 8
}; /* a pass with a weight vector costs as much as so many kernel rows */

/* Active rows have the first positions. `offset` turns a row's gradient into that of its variable
 * that can rise, or fall. It is infinite where there is none, and from `active` to a whole tile. */
typedef struct {
    int32_t *id, *data_row;          /* by position */
    int32_t *position;               /* by id; the inverse of `id` */
    double *gradient, *offset[2][2]; /* by position; [group][direction] */
    double *diagonal;                /* by position; ROW_BY_ROW only */
} row_state;

/* The latest scan. A bucket is one vector lane of `depth` vectors of positions. */
typedef struct {
    kkt found;
    buckets winners[2][2]; /* [group][direction] */
    int64_t bucket_count, worst[2][2];
    int depth; /* zero if the buckets are single rows near the worst pair */
} scan_state;

/* The positions that were shrunk together, and the coefficients that changed between then and the
 * next shrink, with their values before. */
typedef struct shrink_record {
    struct shrink_record *earlier;
    int64_t first, end, change_count;
    int32_t *changed;
    double *before;
    bool unknown; /* these rows have never had a gradient */
} shrink_record;

typedef struct {
    shrink_record *latest;                /* NULL while every row is active */
    double *coefficients;                 /* by id: b at the latest shrink */
    int64_t rows_added, shrinkable_since; /* counts of kernel rows added to the gradient */
} shrink_state;

/* A gradient is off by at most error_scale(row) * (total - exact_at[id]). */
typedef struct {
    double total, *exact_at;
    double of_sums;   /* for a kernel of size 1, the most that weighting and adding have lost */
    double summed_at; /* `total` at the latest svmc_sum_whole_matrix */
} error_bounds;

struct kernel_matrix {
    _Alignas(64) pool *threads; /* matrices of different threads share no cache line */
    const dual *problem;
    double cache_bytes, planned_bytes;
    kernel_status status;
    kernel_rows rows;
    row_state by;
    scan_state scan;
    shrink_state shrinking;
    error_bounds errors;
    enum { HERE_ONLY, ON_BOTH_SIDES, ON_WORKERS } gradient_place; /* see remote.h */
    float **whole_lines;    /* by id, in the cache, while it holds the whole matrix */
    kernel_rows exact_rows; /* which computes that */

    /* Room for a value for each row. Nothing in it outlasts a call. */
    scope memory;
    terms terms;
    int32_t *some_ids, *some_rows;
    double *some_values, *weights;
    uint8_t *some_flags;
};

static inline bool kernel_healthy(kernel_matrix *K)
{
    return pool_survives(K->threads, &K->memory);
}
static inline double current_cost(const kernel_matrix *K)
{
    return value_cost(K->problem->data->layout, K->status.single);
}

static inline bool holds_whole_matrix(const kernel_matrix *K)
{
    return K->status.mode == WHOLE_MATRIX && K->status.single;
}

static inline void clear_terms(kernel_matrix *K)
{
    K->terms.count = K->terms.mirrored = 0;
    K->terms.negligible = K->problem->negligible;
}

static inline void add_term(kernel_matrix *K, int32_t id, double weight)
{
    K->terms.rows[K->terms.count] = K->problem->data_row[id];
    K->terms.weights[K->terms.count++] = weight;
}

void svmc_activate_rows(kernel_matrix *K, int64_t count); /* the first `count` positions */
/* Sets aside the positions from `count` to the active ones' end. False when memory runs out. */
bool svmc_record_shrink(kernel_matrix *K, int64_t count);
/* Computes the gradients at positions from `first` to the last. */
bool svmc_first_gradients(kernel_matrix *K, int64_t first, double deadline);
void svmc_forget_shrinking(kernel_matrix *K);
void svmc_fetch_gradient(kernel_matrix *K); /* if the workers have it */
void svmc_cache_whole_matrix(kernel_matrix *K);
void svmc_sum_whole_matrix(kernel_matrix *K); /* sets every gradient, and its error bound */
