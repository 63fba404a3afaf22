/* Shrinking: rows that stay at a bound leave the active set. Their gradient then stands still, and
 * they come back by one update with the coefficients that changed since they left. Shrinking rows
 * that are only nearly at rest is slower. */
#include "kernel/state.h"
#include "shard.h"

enum { FEWEST_ROWS = 128 };
static const double LEAVING_SHARE = 0.22; /* fewer are not worth repacking for */

/* Lists in the latest record the active rows that have changed since it. */
static bool record_changes(kernel_matrix *K)
{
    const dual *d = K->problem;
    shrink_record *latest = K->shrinking.latest;
    int64_t count = 0;
    for (int64_t position = 0; position < K->status.active; position++) {
        int32_t id = K->some_ids[count] = K->by.id[position];
        count += coefficient(d, id) != K->shrinking.coefficients[id];
    }
    if (!RESERVE(&K->memory, latest->changed, count) || !RESERVE(&K->memory, latest->before, count))
        return kernel_healthy(K);
    latest->change_count = count;
    for (int64_t at = 0; at < count; at++) {
        latest->changed[at] = K->some_ids[at];
        latest->before[at] = K->shrinking.coefficients[K->some_ids[at]];
    }
    return true;
}

bool svmc_record_shrink(kernel_matrix *K, int64_t count)
{
    shrink_record *leaving = NULL;
    if ((K->shrinking.latest && !record_changes(K)) || !RESERVE(&K->memory, leaving, 1))
        return kernel_healthy(K);
    *leaving =
        (shrink_record){.earlier = K->shrinking.latest, .first = count, .end = K->status.active};
    K->shrinking.latest = leaving;
    return true;
}

/* A row may leave if it can pair with no other. Letting nearer rows go too was measured to cost
 * more steps than it saves columns. */
static int64_t mark_needed(kernel_matrix *K, const kkt *ends, uint8_t *keep)
{
    const dual *d = K->problem;
    int64_t kept = 0;
    memset(keep, 0, (size_t)K->status.active);
    for (int group = 0; group < d->groups; group++) {
        double top = ends->top[group], bottom = ends->bottom[group];
        kept =
            LOOPS_FOR(scan, K->threads->runtime.isa)
                ->mark_needed(K->by.gradient, K->by.offset[group][UP], K->by.offset[group][DOWN],
                              K->status.active, fmax(bottom, -0x1p1023), fmin(top, 0x1p1023), keep);
    }
    return kept;
}

static double free_rows(const kernel_matrix *K)
{
    const dual *d = K->problem;
    int64_t count = 0;
    for (int64_t position = 0; position < K->status.active; position++)
        count += has_free_side(d, K->by.id[position]);
    return (double)count;
}

/* While the free variables' rows are all cached, a column costs only their reading to keep, and
 * their computing to bring back. So it stays until the first has cost as much as the second would.
 */
static bool pays_to_shrink(kernel_matrix *K)
{
    if (!svmc_rows_are_cached(&K->rows, true) || K->status.mode == WEIGHT_VECTOR)
        return true;
    double rows = free_rows(K), width = K->rows.loops->width;
    K->shrinking.shrinkable_since = MIN(K->shrinking.shrinkable_since, K->shrinking.rows_added);
    return 1.1 * rows * (double)K->status.active * width > K->planned_bytes ||
           (double)(K->shrinking.rows_added - K->shrinking.shrinkable_since) * width / 4 >=
               rows * readings(K->problem->data->layout, K->status.single);
}

double svmc_kernel_unshrink_cost(const kernel_matrix *K)
{
    double rows = K->status.mode == WEIGHT_VECTOR ? WEIGHT_VECTOR_ROWS : free_rows(K);
    return (double)K->problem->count * (100 + rows * current_cost(K));
}

bool svmc_kernel_shrink(kernel_matrix *K, const kkt *ends)
{
    const dual *d = K->problem;
    if (K->status.active < FEWEST_ROWS || holds_whole_matrix(K))
        return false;
    uint8_t *keep = K->some_flags;
    int64_t kept = mark_needed(K, ends, keep), active = K->status.active;
    if (K->gradient_place == ON_WORKERS) { /* a sample tells whether it is worth fetching */
        kept = 0;
        for (int64_t at = 0; at < SVMC_SAMPLED_ROWS; at++)
            kept += keep[at * active / SVMC_SAMPLED_ROWS];
        kept = (kept + 1) * active / SVMC_SAMPLED_ROWS;
    }
    if ((double)kept > (1 - LEAVING_SHARE) * (double)active || !pays_to_shrink(K))
        return false;
    if (K->gradient_place == ON_WORKERS) {
        svmc_fetch_gradient(K);
        kept = mark_needed(K, ends, keep);
    }
    if (!kept || kept == active)
        return false;
    K->shrinking.shrinkable_since = INT64_MAX;
    if (!svmc_record_shrink(K, kept))
        return false;

    int32_t *from = K->some_ids, *ids = K->some_rows;
    for (int64_t position = 0, next[2] = {kept, 0}; position < active; position++)
        from[next[keep[position]]++] = (int32_t)position;
    memcpy(ids, K->by.id, (size_t)active * sizeof *ids);
    memcpy(K->some_values, K->by.gradient, (size_t)active * sizeof *K->by.gradient);
    for (int64_t position = 0; position < active; position++) {
        int32_t id = K->by.id[position] = ids[from[position]];
        K->by.position[id] = (int32_t)position;
        K->by.data_row[position] = d->data_row[id];
        K->by.gradient[position] = K->some_values[from[position]];
    }
    for (int64_t position = 0; position < kept; position++)
        K->shrinking.coefficients[K->by.id[position]] = coefficient(d, K->by.id[position]);
    svmc_activate_rows(K, kept);
    svmc_rows_shrink(&K->rows, from, kept, K->by.position);
    K->status.work += 30 * (double)active;
    return true;
}

bool svmc_kernel_unshrink(kernel_matrix *K, double deadline)
{
    const dual *d = K->problem;
    if (!K->shrinking.latest || !record_changes(K))
        return true;
    svmc_fetch_gradient(K);
    /* Going back in time, `coefficients` holds each changed coefficient as a record last saw it. */
    uint8_t *listed = K->some_flags;
    int64_t changed = 0;
    memset(listed, 0, (size_t)d->count);
    for (const shrink_record *r = K->shrinking.latest; r; r = r->earlier) {
        if (r->unknown) {
            if (!svmc_first_gradients(K, r->first, deadline))
                return false;
            break;
        }
        for (int64_t at = 0; at < r->change_count; at++) {
            if (!listed[r->changed[at]])
                K->some_ids[changed++] = r->changed[at];
            listed[r->changed[at]] = 1;
            K->shrinking.coefficients[r->changed[at]] = r->before[at];
        }
        terms *t = &K->terms;
        clear_terms(K);
        for (int64_t at = 0; at < changed; at++) {
            int32_t id = K->some_ids[at];
            if (K->shrinking.coefficients[id] != coefficient(d, id))
                add_term(K, id, K->shrinking.coefficients[id] - coefficient(d, id));
        }
        if (!svmc_rows_add_uncached(&K->rows, K->status.single, t, K->by.data_row + r->first,
                                    r->end - r->first, deadline, K->by.gradient + r->first))
            return false;
    }
    svmc_forget_shrinking(K);
    K->status.active = d->count;
    svmc_kernel_gradients(K, K->some_values);
    for (int32_t id = 0; id < d->count; id++) {
        K->by.id[id] = K->by.position[id] = id;
        K->by.data_row[id] = d->data_row[id];
        K->by.gradient[id] = K->some_values[id];
    }
    svmc_activate_rows(K, d->count);
    svmc_rows_set_columns(&K->rows, K->status.single, K->by.data_row, d->count);
    return true;
}

void svmc_forget_shrinking(kernel_matrix *K)
{
    while (K->shrinking.latest) {
        shrink_record *r = K->shrinking.latest;
        K->shrinking.latest = r->earlier;
        svmc_scope_free(&K->memory, r->changed);
        svmc_scope_free(&K->memory, r->before);
        svmc_scope_free(&K->memory, r);
    }
}
