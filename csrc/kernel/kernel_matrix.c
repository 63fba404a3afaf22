/* The life of a kernel matrix, and its gradient. */
#include "kernel/remote.h"
#include "kernel/state.h"

enum { SAMPLED_ROWS = 512, ROWS_TOGETHER = 1024, BYTES_A_ROW = 100 };

void svmc_dual_weights(const dual *d, pool *threads, double sign, double *weights)
{
    for (int64_t k = 0; k < d->data->layout->features; k++)
        weights[k] = d->base_weights ? sign * d->base_weights[k] : 0;
    for (int64_t id = 0; id < d->count && !(id && svmc_pool_poll(threads));) {
        int32_t rows[ROWS_TOGETHER], count = 0;
        double factors[ROWS_TOGETHER];
        for (; id < d->count && count < ROWS_TOGETHER; id++) {
            rows[count] = d->data_row[id];
            factors[count] = sign * summed_coefficient(d, id);
            count += factors[count] != 0;
        }
        svmc_add_packed_rows(d->data, threads->runtime.isa, rows, factors, count, weights);
    }
}

kernel_matrix *svmc_kernel_create(scope *memory, pool *threads, const dual *problem,
                                  double cache_bytes, double planned_bytes)
{
    kernel_matrix *K = NULL;
    if (RESERVE(memory, K, 1))
        *K = (kernel_matrix){threads, problem, cache_bytes, planned_bytes, .memory = {0}};
    return K;
}

void svmc_kernel_begin(kernel_matrix *K, rows_mode mode)
{
    K->status = (kernel_status){.mode = mode};
    K->shrinking.rows_added = 0;
    K->shrinking.shrinkable_since = INT64_MAX;
}

void svmc_kernel_release(kernel_matrix *K)
{
    kernel_healthy(K);
    svmc_rows_close(&K->rows);
    svmc_rows_close(&K->exact_rows);
    svmc_scope_release(&K->memory);
    *K = (kernel_matrix){K->threads,       K->problem, K->cache_bytes,
                         K->planned_bytes, K->status,  .shrinking.shrinkable_since = INT64_MAX};
}

const kernel_status *svmc_kernel_status_of(const kernel_matrix *K) { return &K->status; }
bool svmc_kernel_is_active(const kernel_matrix *K, int32_t id)
{
    return K->by.position[id] < K->status.active;
}
const int32_t *svmc_kernel_active_ids(const kernel_matrix *K) { return K->by.id; }

static bool reserve(kernel_matrix *K)
{
    scope *m = &K->memory;
    int64_t n = round_up(K->problem->count + 1, TILE), set = MIN(2 * n, MAX_WORKING_SET);
    /* Deep buckets keep their number to a few for each place in the largest working set. */
    int64_t bucket_room = MIN(n, MAX(16 * MAX_WORKING_SET, n / 128));
    svmc_scope_expect(m, BYTES_A_ROW * (double)n);
    for (int group = 0; group < K->problem->groups; group++)
        for (int direction = 0; direction < 2; direction++)
            if (!RESERVE(m, K->by.offset[group][direction], n) ||
                !RESERVE(m, K->scan.winners[group][direction].best, bucket_room) ||
                !RESERVE(m, K->scan.winners[group][direction].where, bucket_room))
                return false;
    return RESERVE(m, K->by.id, n) && RESERVE(m, K->by.data_row, n) &&
           RESERVE(m, K->by.position, n) && RESERVE_ZEROS(m, K->by.gradient, n) &&
           RESERVE_ZEROS(m, K->by.diagonal, K->status.mode == ROW_BY_ROW ? n : 0) &&
           RESERVE(m, K->shrinking.coefficients, n) && RESERVE_ZEROS(m, K->errors.exact_at, n) &&
           RESERVE(m, K->some_ids, 2 * n) && RESERVE(m, K->some_rows, n) &&
           RESERVE(m, K->some_values, n) && RESERVE(m, K->some_flags, n) &&
           RESERVE(m, K->terms.rows, 2 * n) && RESERVE(m, K->terms.weights, n) &&
           RESERVE(m, K->terms.keys, set) && RESERVE(m, K->terms.recurs, set);
}

static void set_offsets(kernel_matrix *K, int64_t position)
{
    const dual *d = K->problem;
    for (int group = 0; group < d->groups; group++) {
        K->by.offset[group][UP][position] = -INFINITY;
        K->by.offset[group][DOWN][position] = INFINITY;
    }
    for (int side = 0; side < 2 && position < K->status.active; side++) {
        int32_t id = K->by.id[position];
        if (!has_side(d, id, side))
            continue;
        double *up = &K->by.offset[group_of(d, side)][UP][position];
        double *down = &K->by.offset[group_of(d, side)][DOWN][position];
        if (d->value[side][id] < upper_bound(d, id, side))
            *up = MAX(*up, side_offset(d, side));
        if (d->value[side][id] > lower_bound(d, id, side))
            *down = MIN(*down, side_offset(d, side));
    }
}

void svmc_activate_rows(kernel_matrix *K, int64_t count)
{
    const packed_rows *data = K->problem->data;
    K->status.active = count;
    K->gradient_place = HERE_ONLY;
    for (int64_t position = 0; position < round_up(count, TILE); position++)
        set_offsets(K, position);
    for (int64_t position = 0; K->status.mode == ROW_BY_ROW && position < count; position++)
        K->by.diagonal[position] =
            svmc_scales_of(&data->layout->kernel, data->norms[K->by.data_row[position]]).diagonal;
}

static void note_move(kernel_matrix *K, int32_t id, double change)
{
    const dual *d = K->problem;
    double size = unit_roundoff(K->status.single) * fabs(change);
    /* No error scale is below 1, so `negligible` counts in full. */
    K->errors.total += size * error_scale_of(d, id) + d->negligible;
    K->errors.of_sums += size * SUM_ROUNDINGS;
    K->status.move_squares += pow(change * magnitude_of(d, id), 2);
}

static bool fresh_gradients(kernel_matrix *K, bool single, const int32_t *ids, int64_t count,
                            double deadline, double *gradients)
{
    const dual *d = K->problem;
    for (int64_t at = 0; at < count; at++) {
        K->some_rows[at] = d->data_row[ids[at]];
        gradients[at] = d->linear[ids[at]];
    }
    const int32_t *rows = ids == K->by.id ? K->by.data_row : K->some_rows;
    /* A value between two rows that are both terms and columns serves twice. */
    uint8_t *listed = K->some_flags;
    memset(listed, 0, (size_t)d->count);
    K->terms.count = 0;
    bool mirrors = !single && !d->negligible && !is_precomputed(d->data->layout);
    for (int64_t at = 0; mirrors && at < count && summed_coefficient(d, ids[at]) != 0; at++) {
        add_term(K, ids[at], -summed_coefficient(d, ids[at]));
        listed[ids[at]] = 1;
    }
    K->terms.mirrored = K->terms.count;
    for (int32_t id = 0; id < d->count; id++)
        if (summed_coefficient(d, id) != 0 && !listed[id])
            add_term(K, id, -summed_coefficient(d, id));
    K->terms.negligible = d->negligible / (single ? 1 : 0.01 * (double)K->terms.count + 1);
    if (!is_linear(d->data->layout))
        K->status.work +=
            (double)K->terms.count * (double)count * value_cost(d->data->layout, single);
    if (!d->base_weights)
        return svmc_rows_add_uncached(&K->rows, single, &K->terms, rows, count, deadline,
                                      gradients);
    if (RESERVE(&K->memory, K->weights, d->data->layout->features)) {
        svmc_dual_weights(d, K->threads, -1, K->weights);
        svmc_rows_project(&K->rows, K->weights, rows, count, gradients);
    }
    return kernel_healthy(K);
}

bool svmc_kernel_exact_gradients(kernel_matrix *K, const int32_t *ids, int64_t count,
                                 double deadline, double *gradients)
{
    return fresh_gradients(K, false, ids, count, deadline, gradients);
}

void svmc_kernel_gradients(kernel_matrix *K, double *by_id)
{
    svmc_fetch_gradient(K);
    for (int64_t position = 0; position < K->status.active; position++)
        by_id[K->by.id[position]] = K->by.gradient[position];
}

/* Flags evenly spaced rows, and about as many free ones, which set the bias. Returns how many. */
static int64_t flag_sample(kernel_matrix *K)
{
    const dual *d = K->problem;
    int64_t count = 0, spacing = divide_up(2 * d->count, SAMPLED_ROWS);
    for (int32_t id = 0; id < d->count; id++)
        count += K->some_flags[id] =
            id % spacing == 0 || (count - id / spacing < SAMPLED_ROWS / 2 && has_free_side(d, id));
    return count;
}

/* Activates `count` rows: all, or those that are flagged. */
static bool start_from(kernel_matrix *K, bool single, int64_t count, double deadline)
{
    const dual *d = K->problem;
    for (int32_t id = 0, next[2] = {(int32_t)count, 0}; id < d->count; id++) {
        int32_t position = K->by.position[id] = next[count == d->count || K->some_flags[id]]++;
        K->by.id[position] = id;
        K->by.data_row[position] = d->data_row[id];
    }
    K->status.single = single;
    svmc_activate_rows(K, count);
    svmc_rows_set_columns(&K->rows, single, K->by.data_row, count);
    if (holds_whole_matrix(K)) {
        svmc_cache_whole_matrix(K);
        if (kernel_healthy(K))
            svmc_sum_whole_matrix(K);
        memset(K->errors.exact_at, 0, (size_t)d->count * sizeof(double));
        K->errors.summed_at = 0;
        return true;
    }
    return fresh_gradients(K, single, K->by.id, count, deadline, K->by.gradient);
}

static void restart_error_bounds(kernel_matrix *K)
{
    const dual *d = K->problem;
    K->errors.total = K->errors.of_sums = K->status.move_squares = 0;
    for (int32_t id = 0; id < d->count; id++)
        if (summed_coefficient(d, id) != 0)
            note_move(K, id, summed_coefficient(d, id));
}

bool svmc_kernel_restart(kernel_matrix *K, bool single, double deadline)
{
    const dual *d = K->problem;
    svmc_forget_shrinking(K);
    reserve(K);
    svmc_rows_open(&K->rows, K->threads, d->data, d->count, K->cache_bytes, &K->status);
    if (!kernel_healthy(K))
        return true;
    bool in_time = start_from(K, single, d->count, deadline);
    if (!in_time && kernel_healthy(K))
        start_from(K, false, flag_sample(K), INFINITY);
    restart_error_bounds(K);
    return in_time;
}

void svmc_kernel_restart_on(kernel_matrix *K, const int32_t *ids, int64_t count)
{
    const dual *d = K->problem;
    assert(K->status.single && K->status.active == d->count);
    memset(K->some_flags, 0, (size_t)d->count);
    for (int64_t at = 0; at < count; at++)
        K->some_flags[ids[at]] = 1;
    if (!svmc_record_shrink(K, count))
        return;
    K->shrinking.latest->unknown = true;
    start_from(K, true, count, INFINITY);
    for (int64_t at = 0; at < count; at++)
        K->shrinking.coefficients[ids[at]] = coefficient(d, ids[at]);
    restart_error_bounds(K);
}

void svmc_kernel_block(kernel_matrix *K, const int32_t *ids, int count, void *block, int64_t stride,
                       double *gradients)
{
    int32_t *positions = K->some_ids;
    K->terms.count = count;
    for (int at = 0; at < count; at++) {
        assert(svmc_kernel_is_active(K, ids[at]));
        positions[at] = K->by.position[ids[at]];
        gradients[at] = K->by.gradient[positions[at]];
        K->terms.rows[at] = K->problem->data_row[ids[at]];
        K->terms.keys[at] = ids[at];
    }
    if (K->problem->data->remote)
        svmc_remote_block(K, positions, count, block, stride);
    else
        svmc_rows_block(&K->rows, &K->terms, positions, block, stride);
    K->status.work += count * count * current_cost(K);
}

static double terms_times_gradient(const kernel_matrix *K)
{
    double sum = 0;
    for (int64_t at = 0; at < K->terms.count; at++)
        sum += K->terms.weights[at] * K->by.gradient[K->by.position[K->terms.keys[at]]];
    return sum;
}

double svmc_kernel_update(kernel_matrix *K, const int32_t *ids, const double *changes, int count)
{
    terms *t = &K->terms;
    clear_terms(K);
    for (int at = 0; at < count; at++) {
        set_offsets(K, K->by.position[ids[at]]);
        if (changes[at] == 0)
            continue;
        note_move(K, ids[at], changes[at]);
        t->keys[t->count] = ids[at];
        t->recurs[t->count] = has_free_side(K->problem, ids[at]);
        add_term(K, ids[at], -changes[at]);
    }
    double before = terms_times_gradient(K);
    if (K->problem->data->remote)
        svmc_remote_update(K, ids, count);
    else
        svmc_rows_add(&K->rows, t, K->by.gradient);
    K->shrinking.rows_added += t->count;
    K->status.work += (double)((K->status.mode == WEIGHT_VECTOR ? WEIGHT_VECTOR_ROWS : t->count) *
                               K->status.active) *
                      current_cost(K);
    return (before + terms_times_gradient(K)) / 2;
}
