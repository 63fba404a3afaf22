/* A fit whose rows lie with one worker, which is this process. */
#include "examples.h"
#include "shard.h"

enum { ROWS = 600, COLUMNS = 3 };

typedef struct {
    training *t;
    svmc_runtime runtime;
    svmc_layout *layout;
    svmc_columns *active;
    svmc_error error;
    int64_t count, fetches;
    int32_t numbers[ROWS];
    double values[ROWS * COLUMNS], gradient[ROWS];
    bool in_block[ROWS];
} worker;

static svmc_matrix take(const worker *w, const int32_t *numbers, int64_t count, double *room)
{
    for (int64_t at = 0; at < count; at++)
        memcpy(room + at * COLUMNS, w->t->data.values + numbers[at] * COLUMNS,
               COLUMNS * sizeof *room);
    return (svmc_matrix){count, COLUMNS, room};
}

static svmc_error make_columns(worker *w, const svmc_request *r, const int32_t *numbers,
                               int64_t count, double *room, svmc_columns **made)
{
    svmc_matrix rows = take(w, numbers, count, room);
    svmc_column_settings settings = {r->single, r->collapses, false, ROWS, r->cache_bytes};
    return svmc_columns_create(&w->runtime, w->layout, &rows, &settings, made);
}

static svmc_error load(worker *w, const svmc_request *r)
{
    int32_t kept[ROWS], count = 0;
    for (int32_t at = 0; at < w->count && count < r->column_count; at++)
        if (w->numbers[at] == r->columns[count])
            kept[count++] = at;
    bool is_subset = count == r->column_count && count < w->count;
    w->count = r->column_count;
    memcpy(w->numbers, r->columns, (size_t)w->count * sizeof *w->numbers);
    memcpy(w->gradient, r->sums, (size_t)w->count * sizeof *w->gradient);
    if (is_subset)
        return svmc_columns_keep(&w->runtime, w->active, kept, count);
    svmc_columns_free(w->active);
    return make_columns(w, r, w->numbers, w->count, w->values, &w->active);
}

/* The candidates are every third row, and the best in each direction. */
static void write_candidates(const worker *w, const svmc_request *r)
{
    for (int64_t at = 0; at < w->count; at++)
        r->sums[at] = w->in_block[at] || at % 3 == 0 ? w->gradient[at] : NAN;
    for (int64_t at = 0; at < SVMC_SAMPLED_ROWS; at++)
        r->sums[at * w->count / SVMC_SAMPLED_ROWS] = w->gradient[at * w->count / SVMC_SAMPLED_ROWS];
    for (int list = 0; list < 4 && r->offsets[list]; list++) {
        int64_t best = 0;
        double sign = list % 2 ? -1 : 1;
        for (int64_t at = 0; at < w->count; at++)
            if (sign * (w->gradient[at] + r->offsets[list][at]) >
                sign * (w->gradient[best] + r->offsets[list][best]))
                best = at;
        r->sums[best] = w->gradient[best];
    }
}

static int answer(void *context, svmc_request *r)
{
    worker *w = context;
    double term_values[ROWS * COLUMNS], values[2 * ROWS * COLUMNS];
    int32_t numbers[2 * ROWS];
    svmc_matrix terms = take(w, r->rows, r->term_count, term_values);
    svmc_columns *columns = NULL;
    svmc_request own = *r;
    switch (r->kind) {
    case SVMC_ADD_TERMS:
        if (!(w->error = make_columns(w, r, r->columns, r->column_count, values, &columns)))
            w->error = svmc_columns_add(&w->runtime, columns, &terms, r);
        break;
    case SVMC_LOAD_ACTIVE: w->error = load(w, r); break;
    case SVMC_BLOCK:
        memset(w->in_block, 0, sizeof w->in_block);
        for (int64_t at = 0; at < r->position_count; at++)
            numbers[at] = w->numbers[r->positions[at]], w->in_block[r->positions[at]] = true;
        if (!(w->error = make_columns(w, r, numbers, r->position_count, values, &columns)))
            w->error = svmc_columns_block(&w->runtime, columns, r->block, r->stride);
        break;
    case SVMC_UPDATE:
        own.sums = w->gradient;
        w->error = svmc_columns_add(&w->runtime, w->active, &terms, &own);
        write_candidates(w, r);
        break;
    case SVMC_FETCH_GRADIENT:
        memcpy(r->sums, w->gradient, (size_t)w->count * sizeof *w->gradient);
        w->fetches++;
    }
    svmc_columns_free(columns);
    return w->error != SVMC_OK;
}

static svmc_error fit_remotely(void *argument)
{
    training *t = argument;
    worker w = {t, {svmc_best_isa(), 1}};
    svmc_matrix rows = {ROWS, COLUMNS, t->data.values};
    double scales[3 * ROWS];
    svmc_error error =
        svmc_layout_create(&w.runtime, &rows, ROWS, &t->problems.kernel, false, &w.layout);
    if (!error)
        error = svmc_row_scales(&w.runtime, w.layout, &rows, scales, &(bool){0});
    svmc_remote remote = {w.layout, scales, answer, &w};
    t->problems.remote = &remote;
    t->problems.matrix = (svmc_matrix){ROWS};
    if (!error)
        error = train(t, &w.runtime);
    CHECK(error || w.fetches);
    t->problems.remote = NULL;
    svmc_columns_free(w.active);
    svmc_layout_free(w.layout);
    return w.error ? w.error : error;
}

/* As a helper does: the first rows, mirrored, at all the rows. */
static svmc_error add_as_helper(void *argument)
{
    enum { TERMS = 100 };
    training *t = argument;
    svmc_runtime runtime = {svmc_best_isa(), 2};
    svmc_matrix rows = {ROWS, COLUMNS, t->data.values};
    int32_t numbers[ROWS];
    double weights[ROWS], sums[ROWS] = {0};
    for (int32_t at = 0; at < ROWS; at++)
        numbers[at] = at, weights[at] = at % 3 - 1;
    svmc_request r = {SVMC_ADD_TERMS,     .column_count = ROWS, .term_count = TERMS,
                      .columns = numbers, .rows = numbers,      .sums = sums,
                      .weights = weights, .mirrored = TERMS};
    svmc_layout *layout;
    svmc_error error =
        svmc_layout_create(&runtime, &rows, ROWS, &t->problems.kernel, false, &layout);
    if (!error)
        error = svmc_add_terms(&runtime, layout, &r);
    for (int column = 0; !error && column < ROWS; column++) {
        for (int term = 0; term < TERMS; term++)
            sums[column] -= weights[term] * t->gram[term * ROWS + column];
        CHECK(fabs(sums[column]) < 1e-12);
    }
    numbers[ROWS - 1] = ROWS;
    CHECK(error || svmc_add_terms(&runtime, layout, &r) == SVMC_BAD_ARGUMENT);
    svmc_layout_free(layout);
    return error;
}

void test_shard(void)
{
    dataset data = make_dataset(ROWS, COLUMNS, 2, 1);
    for (kernel_kind kind = KERNEL_LINEAR; kind <= KERNEL_RBF; kind++) {
        svmc_kernel kernel = make_kernel(kind, &data);
        const double *gram = naive_kernel(&kernel, &data, &data);
        for (svmc_formulation form = SVMC_C_SVC; form <= SVMC_NU_SVR; form++) {
            describe("kernel %d, formulation %d", kind, form);
            training *t = make_training(&data, kernel, gram, DENSE, form);
            if (kind == KERNEL_RBF && form == SVMC_C_SVC) {
                refuse_each_allocation_of(add_as_helper, t);
                refuse_each_allocation_of(fit_remotely, t);
            } else if (kind == KERNEL_RBF || form == SVMC_C_SVC) {
                CHECK(fit_remotely(t) == SVMC_OK);
            } else {
                continue;
            }
            check_optimal(t);
        }
    }
}
