/* The gradient is a running sum of rounded kernel rows. Each row carries a worst-case bound on its
 * error, and one that could hide a violation is computed afresh in float64. The rounds then go on
 * from the corrected values, usually still in float32: small changes make small errors. */
#include <float.h>

#include "kernel/state.h"

/* How far a row's gradient is from widening the violation. */
static double slack_at(const kernel_matrix *K, int64_t position)
{
    double slack = INFINITY, gradient = K->by.gradient[position];
    for (int group = 0; group < K->problem->groups; group++) {
        double rise = K->scan.found.top[group] - (gradient + K->by.offset[group][UP][position]);
        double fall = gradient + K->by.offset[group][DOWN][position] - K->scan.found.bottom[group];
        slack = rise < slack ? rise : slack;
        slack = fall < slack ? fall : slack;
    }
    return slack;
}

/* A kernel value has the same error each time, so a coefficient that moves back takes that error
 * back. For a row that was never refined, only the sums' rounding then depends on the path. */
static double net_error(const kernel_matrix *K)
{
    const dual *d = K->problem;
    if (!(d->data->layout->flags & IS_POWER_OF_TWO) || d->negligible)
        return INFINITY;
    double sum = 0;
    for (int32_t id = 0; id < d->count; id++)
        sum += fabs(coefficient(d, id)) * error_scale_of(d, id);
    return unit_roundoff(K->status.single) * sum;
}

/* Makes the flagged rows' gradients exact. Returns how many there were, or -1 at the deadline. */
static int64_t refine_flagged(kernel_matrix *K, double deadline)
{
    const dual *d = K->problem;
    int64_t count = 0;
    /* Support vectors go first, where their kernel values among each other are mirrored. */
    for (int pass = 0; pass < 2; pass++)
        for (int32_t id = 0; id < d->count; id++)
            if (K->some_flags[id] && pass == (coefficient(d, id) == 0 && !d->negligible))
                K->some_ids[count++] = id;
    K->status.move_squares = 0;
    if (count && !svmc_kernel_exact_gradients(K, K->some_ids, count, deadline, K->some_values))
        return -1;
    if (count)
        K->gradient_place = HERE_ONLY;
    for (int64_t at = 0; at < count; at++) {
        K->by.gradient[K->by.position[K->some_ids[at]]] = K->some_values[at];
        K->errors.exact_at[K->some_ids[at]] = K->errors.total;
    }
    return count;
}

/* Gradients in float32, and in `some_values` their error bounds in the unit of `errors.total`. The
 * terms of each sign are summed apart, which also gives the sum of their sizes. For a power of two
 * that is a far tighter bound, since each term's error is relative. */
static bool bounded_gradients(kernel_matrix *K, const int32_t *ids, int64_t count, double deadline,
                              double *gradients)
{
    const dual *d = K->problem;
    double *sums[2] = {gradients, K->some_values}, size = 0, scaled_size = 0;
    for (int64_t at = 0; at < count; at++)
        K->some_rows[at] = d->data_row[ids[at]], sums[POSITIVE][at] = sums[NEGATIVE][at] = 0;
    for (int side = 0; side < 2; side++) {
        clear_terms(K);
        for (int32_t id = 0; id < d->count; id++) {
            double b = coefficient(d, id);
            if (b == 0 || (b < 0) != side)
                continue;
            add_term(K, id, -b);
            size += fabs(b), scaled_size += fabs(b) * error_scale_of(d, id);
        }
        K->status.work += (double)(K->terms.count * count) * current_cost(K);
        if (!svmc_rows_add_uncached(&K->rows, true, &K->terms, K->some_rows, count, deadline,
                                    sums[side]))
            return false;
    }
    /* What a term's scale has above a typical one counts as if its kernel value were 1. */
    double typical = size > 0 ? 1.1 * scaled_size / size : 0, rest = POWER_ERROR_FLOOR * size;
    for (int32_t id = 0; id < d->count; id++)
        rest += fabs(coefficient(d, id)) * MAX(error_scale_of(d, id) - typical, 0);
    for (int64_t at = 0; at < count; at++) {
        double sizes = sums[NEGATIVE][at] - sums[POSITIVE][at];
        double bound = d->data->layout->flags & IS_POWER_OF_TWO
                           ? unit_roundoff(true) * (1.05 * typical * sizes + rest)
                           : INFINITY;
        gradients[at] += sums[NEGATIVE][at] + d->linear[ids[at]];
        K->some_values[at] = MIN(bound, K->errors.total);
    }
    return true;
}

bool svmc_first_gradients(kernel_matrix *K, int64_t first, double deadline)
{
    const dual *d = K->problem;
    if (!bounded_gradients(K, K->by.id + first, d->count - first, deadline, K->by.gradient + first))
        return false;
    for (int64_t position = first; position < d->count; position++)
        K->errors.exact_at[K->by.id[position]] = K->errors.total - K->some_values[position - first];
    return true;
}

int64_t svmc_kernel_refine(kernel_matrix *K, double allowed, double deadline)
{
    const dual *d = K->problem;
    assert(K->status.active == d->count);
    svmc_fetch_gradient(K);
    if (holds_whole_matrix(K) && K->errors.summed_at < K->errors.total) {
        svmc_sum_whole_matrix(K);
        K->status.move_squares = 0;
        return d->count;
    }
    double net = net_error(K);
    for (int32_t id = 0; id < d->count; id++) {
        double error = error_scale_of(d, id) * (K->errors.total - K->errors.exact_at[id]);
        if (K->errors.exact_at[id] == 0)
            error = MIN(error, error_scale_of(d, id) * net + K->errors.of_sums);
        K->some_flags[id] = error > allowed && error - allowed > slack_at(K, K->by.position[id]);
    }
    return refine_flagged(K, deadline);
}

double svmc_kernel_noise(kernel_matrix *K)
{
    svmc_fetch_gradient(K);
    const dual *d = K->problem;
    /* A saturating kernel is flat wherever its argument is large enough to round badly. */
    double most = d->data->layout->flags & IS_SATURATING ? 10 : INFINITY, squares = 0, noise = 0;
    /* Where the kernel is nearly constant, the terms of each sign add up to large partial sums. */
    double constant = fabs(svmc_scales_of(&d->data->layout->kernel, 0).diagonal), partial_sums = 0;
    for (int64_t id = 0; id < d->count; id++) {
        double b = summed_coefficient(d, id);
        if (b == 0)
            continue;
        squares += pow(b * MIN(magnitude_of(d, id), most), 2);
        if (constant > 0)
            partial_sums += fabs(b) * fmax(constant - svmc_row_spread(d->data, d->data_row[id]), 0);
    }
    double rate = svmc_typical_roundoff(d->data->layout, false) * sqrt(squares) / 2;
    for (int64_t position = 0; position < K->status.active; position++) {
        int32_t id = K->by.id[position];
        double error = rate * MIN(magnitude_of(d, id), most);
        if (d->base_weights) /* the row's product with them */
            error += DBL_EPSILON * (fabs(K->by.gradient[position]) + fabs(d->linear[id]));
        if (error > noise && error + K->scan.found.violation >= slack_at(K, position))
            noise = error;
    }
    return fmax(noise, DBL_EPSILON / 2 * partial_sums);
}
