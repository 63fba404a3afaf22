/* What a process of a cluster does with the rows that it holds. */
#include "kernel/remote.h"
#include "kernel/sweep.h"

static bool may_mirror(const svmc_request *r, bool single)
{
    return 0 <= r->mirrored && r->mirrored <= (single ? 0 : MIN(r->term_count, r->column_count));
}

static bool are_below(const int32_t *numbers, int64_t count, int64_t end)
{
    bool all = true;
    for (int64_t at = 0; at < count; at++)
        all &= 0 <= numbers[at] && numbers[at] < end;
    return all;
}

svmc_error svmc_layout_create(const svmc_runtime *runtime, const svmc_matrix *sample,
                              int64_t all_rows, const svmc_kernel *kernel, bool may_shift,
                              svmc_layout **made)
{
    scope own = {0};
    svmc_layout *l = *made = NULL;
    if (!is_valid_kernel(kernel) || svmc_kernels[kernel->kind].inner >= LOOKUP || sample->rows < 1)
        return SVMC_BAD_ARGUMENT;
    if (!RESERVE(&own, l, 1))
        return SVMC_NO_MEMORY;
    l->memory = own;
    pool threads;
    svmc_profile profile;
    svmc_pool_open(&threads, runtime);
    svmc_matrix_profile(&threads, sample, &profile);
    svmc_pack_sample(&l->sample, &l->layout, &l->memory, &threads, sample, profile.nonzeros,
                     all_rows, kernel, may_shift);
    svmc_error error = svmc_pool_close(&threads);
    if (error == SVMC_OK)
        *made = l;
    else
        svmc_layout_free(l);
    return error;
}

const double *svmc_layout_centre(const svmc_layout *l) { return l->layout.centre; }

void svmc_layout_free(svmc_layout *l)
{
    if (l)
        svmc_scope_release(&l->memory);
}

static bool pack(packed_rows *p, const layout *f, scope *memory, pool *threads,
                 const svmc_matrix *rows, bool integral)
{
    *p = (packed_rows){0};
    if (rows->columns != f->features)
        svmc_pool_fail(threads, SVMC_BAD_ARGUMENT);
    if (pool_failed(threads) || !svmc_pack_more_rows(p, f, memory, threads, rows))
        return false;
    p->as_integers = integral;
    if (integral && !p->integral)
        svmc_pool_fail(threads, SVMC_BAD_ARGUMENT);
    return !pool_failed(threads);
}

svmc_error svmc_row_scales(const svmc_runtime *runtime, const svmc_layout *l,
                           const svmc_matrix *rows, double *scales, bool *integral)
{
    pool threads;
    scope memory = {0};
    packed_rows p;
    svmc_pool_open(&threads, runtime);
    if (pack(&p, &l->layout, &memory, &threads, rows, false)) {
        const double *lines[] = {p.norms, p.magnitudes, p.error_scales};
        for (int line = 0; line < 3; line++)
            memcpy(scales + line * rows->rows, lines[line], (size_t)rows->rows * sizeof *scales);
        *integral = p.integral;
    }
    return pool_finish(&threads, &memory);
}

struct svmc_columns {
    scope memory;
    pool threads; /* open only during a call */
    packed_rows data;
    kernel_status status;
    kernel_rows rows;
    int32_t *numbers; /* of the rows that are columns now */
};

static int32_t *first_numbers(scope *memory, int64_t count)
{
    int32_t *numbers = NULL;
    for (int32_t at = 0, room = RESERVE(memory, numbers, count); room && at < count; at++)
        numbers[at] = at;
    return numbers;
}

svmc_error svmc_columns_create(const svmc_runtime *runtime, const svmc_layout *l,
                               const svmc_matrix *rows, const svmc_column_settings *settings,
                               svmc_columns **made)
{
    scope own = {0};
    svmc_columns *c = *made = NULL;
    if (!RESERVE(&own, c, 1))
        return SVMC_NO_MEMORY;
    *c = (svmc_columns){own, .status.mode = settings->collapses ? WEIGHT_VECTOR : TILED};
    svmc_pool_open(&c->threads, runtime);
    c->numbers = first_numbers(&c->memory, rows->rows);
    pool_survives(&c->threads, &c->memory);
    if (pack(&c->data, &l->layout, &c->memory, &c->threads, rows, settings->integral)) {
        svmc_rows_open(&c->rows, &c->threads, &c->data, settings->keys, settings->cache_bytes,
                       &c->status);
        svmc_rows_set_columns(&c->rows, settings->single, c->numbers, rows->rows);
    }
    svmc_error error = svmc_pool_close(&c->threads);
    if (error == SVMC_OK)
        *made = c;
    else
        svmc_columns_free(c);
    return error;
}

void svmc_columns_free(svmc_columns *c)
{
    if (!c)
        return;
    svmc_rows_close(&c->rows);
    svmc_scope_release(&c->memory);
}

svmc_error svmc_columns_add(const svmc_runtime *runtime, svmc_columns *c, const svmc_matrix *rows,
                            svmc_request *r)
{
    kernel_rows *k = &c->rows;
    if (r->term_count != rows->rows || r->column_count != k->column_count ||
        !may_mirror(r, k->single) ||
        (r->kind == SVMC_UPDATE && !are_below(r->rows, r->term_count, k->keys)))
        return SVMC_BAD_ARGUMENT;
    scope memory = {0};
    packed_rows packed;
    terms t = {r->term_count,      first_numbers(&memory, r->term_count),
               (int32_t *)r->rows, (double *)r->weights,
               (bool *)r->recurs,  .mirrored = r->mirrored};
    svmc_pool_open(&c->threads, runtime);
    pool_survives(&c->threads, &memory);
    c->status = (kernel_status){c->status.mode};
    k->term_data = &packed;
    if (pack(&packed, c->data.layout, &memory, &c->threads, rows, c->data.as_integers)) {
        if (r->kind == SVMC_UPDATE)
            svmc_rows_add(k, &t, r->sums);
        else
            r->is_late = !svmc_rows_add_uncached(k, k->single, &t, k->columns, k->column_count,
                                                 svmc_monotonic_seconds() + r->seconds, r->sums);
    }
    k->term_data = k->data;
    r->hits += c->status.hits, r->misses += c->status.misses,
        r->evaluations += c->status.evaluations;
    rows_healthy(k);
    return pool_finish(&c->threads, &memory);
}

svmc_error svmc_columns_block(const svmc_runtime *runtime, svmc_columns *c, void *block,
                              int64_t stride)
{
    kernel_rows *k = &c->rows;
    scope memory = {0};
    char **lines = NULL;
    if (stride < round_up(k->column_count, 16))
        return SVMC_BAD_ARGUMENT;
    svmc_pool_open(&c->threads, runtime);
    if (RESERVE(&memory, lines, k->column_count)) {
        for (int64_t at = 0; at < k->column_count; at++)
            lines[at] = (char *)block + at * stride * k->loops->width;
        svmc_rows_compute(k, k->columns, k->column_count, lines);
    }
    return pool_finish(&c->threads, &memory);
}

svmc_error svmc_columns_keep(const svmc_runtime *runtime, svmc_columns *c, const int32_t *positions,
                             int64_t count)
{
    for (int64_t at = 0; at < count; at++)
        if (positions[at] <= (at ? positions[at - 1] : -1) || positions[at] >= c->rows.column_count)
            return SVMC_BAD_ARGUMENT;
    for (int64_t at = 0; at < count; at++)
        c->numbers[at] = c->numbers[positions[at]];
    svmc_pool_open(&c->threads, runtime);
    svmc_rows_shrink(&c->rows, positions, count, NULL);
    return svmc_pool_close(&c->threads);
}

svmc_error svmc_add_terms(const svmc_runtime *runtime, const svmc_layout *l, svmc_request *r)
{
    packed_rows p = l->sample;
    if (!may_mirror(r, r->single) || !are_below(r->rows, r->term_count, p.matrix.rows) ||
        !are_below(r->columns, r->column_count, p.matrix.rows))
        return SVMC_BAD_ARGUMENT;
    pool threads;
    kernel_rows k = {0};
    kernel_status status = {TILED};
    terms t = {r->term_count, (int32_t *)r->rows, .weights = (double *)r->weights,
               .mirrored = r->mirrored};
    svmc_pool_open(&threads, runtime);
    p.threads = &threads, p.as_integers = p.integral;
    svmc_rows_open(&k, &threads, &p, 0, 0, &status);
    svmc_rows_add_uncached(&k, r->single, &t, r->columns, r->column_count, INFINITY, r->sums);
    r->evaluations += status.evaluations;
    rows_healthy(&k);
    svmc_rows_close(&k);
    return svmc_pool_close(&threads);
}
