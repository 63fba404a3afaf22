#include "kernel/remote.h"

#include "kernel/state.h"

packed_rows svmc_remote_rows(const svmc_remote *remote, layout *f, int64_t rows)
{
    *f = remote->layout->layout;
    f->centred_count = 0; /* the caller corrects a linear model's intercepts */
    double *scales = (double *)remote->scales;
    return (packed_rows){f,
                         {rows, f->features},
                         .remote = remote,
                         .norms = scales,
                         .magnitudes = scales + rows,
                         .error_scales = scales + 2 * rows};
}

/* Returns the request as it was answered. */
static svmc_request ask(kernel_rows *k, svmc_request request)
{
    const svmc_remote *remote = k->data->remote ? k->data->remote : k->data->helpers;
    if (!pool_failed(k->threads) && remote->answer(remote->context, &request))
        svmc_pool_fail(k->threads, SVMC_INTERRUPTED);
    k->status->hits += request.hits, k->status->misses += request.misses;
    k->status->evaluations += request.evaluations;
    return request;
}

static svmc_request sum_request(bool single, const terms *t, const int32_t *columns, int64_t count,
                                double deadline, double *sums)
{
    return (svmc_request){SVMC_ADD_TERMS,
                          .single = single,
                          .column_count = count,
                          .columns = columns,
                          .sums = sums,
                          .term_count = t->count,
                          .rows = t->rows,
                          .weights = t->weights,
                          .mirrored = t->mirrored,
                          .seconds = deadline - svmc_monotonic_seconds()};
}

bool svmc_remote_add(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                     int64_t count, double deadline, double *sums)
{
    return !t->count || !count ||
           !ask(k, sum_request(single, t, columns, count, deadline, sums)).is_late;
}

bool svmc_helpers_add(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                      int64_t count, double *sums)
{
    static const double WORTH_TWO_ROUND_TRIPS = 1e8; /* cycles on each thread */
    double cycles = (double)(t->count * count) * value_cost(k->data->layout, single);
    return cycles > WORTH_TWO_ROUND_TRIPS * svmc_pool_width(k->threads) &&
           ask(k, sum_request(single, t, columns, count, INFINITY, sums)).evaluations > 0;
}

static svmc_request about_active_rows(kernel_matrix *K, svmc_request_kind kind)
{
    svmc_request r = {kind,
                      K,
                      K->status.single,
                      K->status.active,
                      .columns = K->by.data_row,
                      .sums = K->by.gradient,
                      .cache_bytes = K->cache_bytes,
                      .collapses = K->status.mode == WEIGHT_VECTOR};
    for (int list = 0; list < 2 * K->problem->groups; list++)
        r.offsets[list] = K->by.offset[list / 2][list % 2];
    return r;
}

static void load_active_rows(kernel_matrix *K)
{
    if (K->gradient_place == HERE_ONLY) {
        ask(&K->rows, about_active_rows(K, SVMC_LOAD_ACTIVE));
        K->gradient_place = ON_BOTH_SIDES;
    }
}

void svmc_remote_block(kernel_matrix *K, const int32_t *positions, int count, void *block,
                       int64_t stride)
{
    load_active_rows(K);
    svmc_request r = about_active_rows(K, SVMC_BLOCK);
    r.positions = positions, r.position_count = count, r.block = block, r.stride = stride;
    ask(&K->rows, r);
    K->status.evaluations += count * count;
}

void svmc_remote_update(kernel_matrix *K, const int32_t *ids, int count)
{
    load_active_rows(K);
    for (int at = 0; at < count; at++)
        K->some_ids[at] = K->by.position[ids[at]];
    svmc_request r = about_active_rows(K, SVMC_UPDATE);
    r.positions = K->some_ids, r.position_count = count;
    r.term_count = K->terms.count, r.rows = K->terms.rows, r.weights = K->terms.weights,
    r.recurs = K->terms.recurs;
    ask(&K->rows, r);
    K->gradient_place = ON_WORKERS;
}

void svmc_fetch_gradient(kernel_matrix *K)
{
    if (K->gradient_place == ON_WORKERS) {
        ask(&K->rows, about_active_rows(K, SVMC_FETCH_GRADIENT));
        K->gradient_place = ON_BOTH_SIDES;
    }
}
