/* Decision values and votes, a tile of rows at a time with the support vectors as sources. Votes
 * need only signs, so they run in float32, and again in float64 for rows whose winner its error
 * could change.
 */
#include <math.h>
#include <string.h>

#include "predictor.h"

enum { NOT_A_NUMBER = -1, UNCERTAIN = -2, MOST_SUMS = 1 << 21, FEW_ROWS = 3 };

typedef struct {
    svmc_predictor *predictor;
    pool *threads;
    thread_scratch *scratches;
    packed_rows rows;
    const int32_t *chosen; /* NULL for all rows */
    int64_t count;
    int width; /* rows in a panel: fewer than a strip where the functions are very many */
    bool single;
    scope memory;
    const loaded_vectors *vectors;
    /* A few rows would leave most lanes empty. So they become the sources, of whole kernel rows. */
    source_list few;
    char *kernel_rows;
    int64_t kernel_pitch;
    double *decisions, *kernel_values;
    int32_t *winners;
    bool symmetric; /* the rows are the vectors */
} predict_job;

static void write_values(const predict_job *job, const vector_chunk *chunk, const panel *columns,
                         void *const *lines)
{
    int64_t stride = job->predictor->model.vectors.rows;
    for (int column = 0; column < columns->count; column++) {
        int64_t row = columns->rows[column], end = job->symmetric ? row + 1 : stride;
        for (int64_t at = 0, vector = chunk->first; at < chunk->count && vector < end;
             at++, vector++) {
            job->kernel_values[row * stride + vector] = ((double *)lines[at])[column];
            if (job->symmetric)
                job->kernel_values[vector * stride + row] = ((double *)lines[at])[column];
        }
    }
}

static void sum_vectors(const predict_job *job, int64_t first, const panel *columns,
                        thread_scratch *scratch)
{
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    void *lines[CHUNK];
    for (int at = 0; at < CHUNK; at++)
        lines[at] = scratch_line(scratch, loops, at);
    for (int64_t index = 0;
         index < p->chunk_count && (index % 64 < 63 || !svmc_pool_poll(job->threads)); index++) {
        const vector_chunk *chunk = &p->chunks[index];
        if (job->symmetric && chunk->first >= first + columns->count)
            break;
        if (job->kernel_rows)
            for (int at = 0; at < chunk->count; at++)
                lines[at] = job->kernel_rows + first * job->kernel_pitch +
                            (chunk->first + at) * loops->width;
        else
            loops->evaluate(&p->vectors, job->vectors->sources.items + chunk->first, chunk->count,
                            columns, lines);
        if (job->kernel_values)
            write_values(job, chunk, columns, lines);
        double *errors = scratch->errors + chunk->own * job->width;
        double scale = job->single && chunk->own < 2 ? p->signed_scales[chunk->own] : 0;
        if (scale && chunk->first == p->model.class_starts[chunk->own])
            LOOPS_FOR(vector, p->isa)->add_scaled(errors, -scale, scratch->sums, columns->count);
        for (const term_run *run = p->runs + chunk->first_run; run < p->runs + chunk->end_run;
             run++)
            loops->accumulate(lines, p->picks + run->first_term, p->weights + run->first_term,
                              run->count, columns->count,
                              scratch->sums + run->function * job->width);
        if (scale && chunk->first + chunk->count == p->model.class_starts[chunk->own + 1])
            LOOPS_FOR(vector, p->isa)->add_scaled(errors, scale, scratch->sums, columns->count);
        if (job->single && chunk->error_count)
            loops->accumulate(lines, p->error_picks + chunk->first, p->error_weights + chunk->first,
                              chunk->error_count, columns->count, errors);
    }
}

typedef struct {
    const predict_job *job;
    thread_scratch *scratch;
} near_job;

static void sum_strip(void *argument, int64_t strip, const int32_t *near, int count)
{
    const predict_job *job = ((near_job *)argument)->job;
    thread_scratch *scratch = ((near_job *)argument)->scratch;
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, false);
    const panel *vectors = &job->vectors->panels[strip];
    for (; count > 0; near += CHUNK, count -= CHUNK) {
        source rows[CHUNK];
        void *lines[CHUNK];
        for (int at = 0; at < MIN(count, CHUNK); at++)
            rows[at] = scratch->sources.items[near[at]],
            lines[at] = scratch_line(scratch, loops, at);
        loops->evaluate(&job->rows, rows, MIN(count, CHUNK), vectors, lines);
        for (int at = 0; at < MIN(count, CHUNK); at++)
            scratch->sums[near[at]] +=
                LOOPS_FOR(vector, p->isa)
                    ->dot(lines[at], p->ordered_weights + strip * p->layout.strip, vectors->count);
    }
}

/* The rows are the sources here, so that what a row skips does not depend on the others. */
static void sum_near_vectors(const predict_job *job, const panel *rows, thread_scratch *scratch)
{
    const svmc_predictor *p = job->predictor;
    scope *memory = &scratch->memory;
    svmc_sources_load(&scratch->sources, memory, job->threads, tile_loops_for(p->isa, false),
                      &job->rows, rows->rows, rows->count);
    svmc_enclose_sources(&scratch->boxes, memory, job->threads, &job->rows, rows->rows,
                         rows->count);
    (void)RESERVE(memory, scratch->near, 2 * rows->count);
    for (int at = 0; at < rows->count && !memory->failed; at++)
        scratch->boxes.cuts[at] = p->cut;
    for (int64_t group = 0; group < p->boxes.groups && pool_survives(job->threads, memory) &&
                            !svmc_pool_poll(job->threads);
         group++)
        svmc_visit_near(&p->boxes, group, &scratch->boxes, &p->layout, p->isa, scratch->near,
                        sum_strip, &(near_job){job, scratch});
}

/* For few weight vectors, packing dense rows would cost more than their products. */
static bool reads_rows_in_place(const predict_job *job)
{
    return job->predictor->directions &&
           (job->rows.matrix.indptr || job->predictor->functions <= 3);
}

static void sum_directions(const predict_job *job, const panel *columns, thread_scratch *scratch)
{
    const svmc_predictor *p = job->predictor;
    const vector_loops *vector = LOOPS_FOR(vector, p->isa);
    const tile_loops *loops = tile_loops_for(p->isa, false);
    if (reads_rows_in_place(job)) {
        for (int64_t function = 0; function < p->functions; function++)
            for (int column = 0; column < columns->count; column++)
                scratch->sums[function * job->width + column] +=
                    vector->row_dot(&job->rows.matrix, columns->rows[column],
                                    p->direction_sources[function].values, 1);
        return;
    }
    for (int64_t first = 0; first < p->functions; first += CHUNK) {
        int count = (int)MIN(CHUNK, p->functions - first);
        void *lines[CHUNK];
        for (int at = 0; at < count; at++)
            lines[at] = scratch_line(scratch, loops, at);
        loops->evaluate(&job->rows, p->direction_sources + first, count, columns, lines);
        for (int at = 0; at < count; at++)
            vector->add_scaled(scratch->sums + (first + at) * job->width, 1, lines[at],
                               columns->count);
    }
}

/* Counts for each class its sure votes and its possible ones. A winner is sure when no other class
 * could catch it. */
static void elect(const predict_job *job, const panel *columns, thread_scratch *scratch)
{
    const svmc_predictor *p = job->predictor;
    int64_t classes = MAX(p->model.classes, 2), function = 0;
    if (classes == 2 && !job->single) { /* one exact value decides */
        bool zero_is_above = p->model.ranks[0] > p->model.ranks[1];
        for (int column = 0; column < columns->count; column++) {
            double value = scratch->sums[column];
            job->winners[columns->rows[column]] =
                !isfinite(value) ? NOT_A_NUMBER : (value < 0) | ((value == 0) & !zero_is_above);
        }
        return;
    }
    int count = columns->count;
    const int32_t *ranks = p->model.ranks;
    int32_t *sure = scratch->votes, *unsure = sure + classes * count;
    double scales[MAX_STRIP], poison[MAX_STRIP];
    memset(poison, 0, (size_t)count * sizeof *poison);
    memset(sure, 0, (size_t)(2 * classes * count) * sizeof *sure);
    for (int column = 0; column < count; column++)
        scales[column] = !job->single ? 0
                         : svmc_error_bound_holds(&job->rows, columns->rows[column])
                             ? unit_roundoff(true) * job->rows.error_scales[columns->rows[column]]
                             : INFINITY;
    for (int64_t low = 0; low < classes; low++)
        for (int64_t high = low + 1; high < classes; high++, function++) {
            const double *values = scratch->sums + function * job->width;
            const double *first = scratch->errors + low * job->width;
            bool zero_is_above = ranks[low] > ranks[high];
            const double *second = scratch->errors + high * job->width;
            for (int column = 0; column < count; column++) {
                double value = values[column],
                       error = (first[column] + second[column]) * scales[column];
                int32_t above = zero_is_above ? value >= error : value > error;
                int32_t below = zero_is_above ? value < -error : value <= -error,
                        neither = 1 - above - below;
                sure[low * count + column] += above, sure[high * count + column] += below;
                unsure[low * count + column] += neither, unsure[high * count + column] += neither;
                poison[column] += value * 0;
            }
        }
    for (int column = 0; column < count; column++) {
        int64_t best = 0;
        for (int64_t other = 1; other < classes; other++)
            if (sure[other * count + column] + (ranks[other] < ranks[best]) >
                sure[best * count + column])
                best = other;
        bool uncertain = poison[column] != 0;
        for (int64_t other = 0; other < classes; other++)
            uncertain |= other != best && sure[other * count + column] +
                                                  unsure[other * count + column] +
                                                  (ranks[other] < ranks[best]) >
                                              sure[best * count + column];
        job->winners[columns->rows[column]] = !uncertain    ? (int32_t)best
                                              : job->single ? UNCERTAIN
                                                            : NOT_A_NUMBER;
    }
}

static void predict_panel(void *argument, int64_t tile, int worker)
{
    const predict_job *job = argument;
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    thread_scratch *scratch = &job->scratches[worker];
    int32_t rows[MAX_STRIP];
    int64_t first = tile * job->width;
    panel columns = {&job->rows, rows, (int)MIN(job->width, job->count - first), NULL};
    for (int column = 0; column < columns.count; column++)
        rows[column] = job->chosen ? job->chosen[first + column] : (int32_t)(first + column);
    bool packs = !job->kernel_rows && !p->order && !reads_rows_in_place(job);
    if (!RESERVE(&scratch->memory, scratch->sums, p->functions * job->width) ||
        !RESERVE(&scratch->memory, scratch->votes, 2 * (p->model.classes + 1) * job->width) ||
        !RESERVE(&scratch->memory, scratch->errors, (p->model.classes + 1) * job->width) ||
        (packs && !svmc_panel_pack(&columns, scratch, loops))) {
        svmc_pool_fail(job->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t function = 0; function < p->functions; function++)
        for (int column = 0; column < columns.count; column++)
            scratch->sums[function * job->width + column] = p->model.intercepts[function];
    for (int64_t own = 0; job->winners && own < MAX(p->model.classes, 2); own++)
        for (int column = 0; column < columns.count; column++)
            scratch->errors[own * job->width + column] =
                job->single && own < p->model.classes ? p->class_errors[own] : 0;
    if (p->directions)
        sum_directions(job, &columns, scratch);
    else if (p->order)
        sum_near_vectors(job, &columns, scratch);
    else
        sum_vectors(job, first, &columns, scratch);
    if (job->winners)
        elect(job, &columns, scratch);
    for (int column = 0; job->decisions && column < columns.count; column++)
        for (int64_t function = 0; function < p->functions; function++)
            job->decisions[rows[column] * p->functions + function] =
                scratch->sums[function * job->width + column];
}

static void fill_kernel_rows(void *argument, int64_t strip, int worker)
{
    const predict_job *job = argument;
    const tile_loops *loops = tile_loops_for(job->predictor->isa, job->single);
    void *out[FEW_ROWS];
    for (int row = 0; row < job->count; row++)
        out[row] = job->kernel_rows + row * job->kernel_pitch +
                   strip * job->predictor->layout.strip * loops->width;
    loops->evaluate(&job->rows, job->few.items, (int)job->count, &job->vectors->panels[strip], out);
}

static void run_few_rows(predict_job *job)
{
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    int64_t vectors = p->model.vectors.rows;
    job->kernel_pitch = (round_up(vectors, TILE) + TILE) * loops->width;
    if (!RESERVE(&job->memory, job->kernel_rows, job->count * job->kernel_pitch) ||
        !svmc_sources_load(&job->few, &job->memory, job->threads, loops, &job->rows, job->chosen,
                           job->count))
        return;
    memset(job->kernel_rows, 0, (size_t)(job->count * job->kernel_pitch));
    svmc_pool_run(job->threads, fill_kernel_rows, job, job->vectors->panel_count,
                  (double)vectors * value_cost(&p->layout, job->single) * (4 + (double)job->count));
    job->width = 1;
    svmc_pool_run(job->threads, predict_panel, job, job->count,
                  (double)(job->count * p->term_count));
}

static void run_panels(predict_job *job, bool single)
{
    svmc_predictor *p = job->predictor;
    bool few = job->rows.matrix.rows <= FEW_ROWS && !p->order && !p->directions &&
               !is_precomputed(&p->layout) && !is_streamed(&p->layout);
    job->single = single;
    vector_form form = few || p->order                              ? AS_PANELS
                       : job->rows.as_integers && !p->layout.sparse ? AS_INTEGER_SOURCES
                                                                    : AS_SOURCES;
    if (!job->count ||
        (!p->directions && !(job->vectors = svmc_predictor_load(p, job->threads, single, form))))
        return;
    if (few) {
        run_few_rows(job);
        return;
    }
    double row_cycles =
        4 * (double)p->functions +
        (p->directions ? (double)p->layout.features * (1 + (double)p->functions / 16)
                       : 0.1 * (double)p->term_count +
                             (double)p->model.vectors.rows * value_cost(&p->layout, single));
    /* A small batch is cut finer, so that every thread has some of it. */
    int64_t fair = round_up(divide_up(job->count, svmc_pool_width(job->threads)), single ? 16 : 8);
    int64_t room = MOST_SUMS / p->functions;
    job->width = (int)MIN(MIN(p->order ? MAX_STRIP : job->rows.layout->strip, job->count),
                          MIN(fair, MAX(2, room < 16 ? room : room / 16 * 16)));
    svmc_pool_run(job->threads, predict_panel, job, divide_up(job->count, job->width),
                  row_cycles * (double)job->count);
}

static void redo_uncertain_rows(predict_job *job)
{
    int32_t *uncertain = NULL;
    if (pool_failed(job->threads) || job->memory.failed ||
        !RESERVE(&job->memory, uncertain, job->count + 1))
        return;
    int64_t count = 0;
    for (int32_t row = 0; row < job->count; row++) {
        uncertain[count] = row;
        count += job->winners[row] == UNCERTAIN;
    }
    job->chosen = uncertain;
    job->count = count;
    run_panels(job, false);
}

static svmc_error predict(const svmc_runtime *runtime, const svmc_matrix *rows, predict_job job)
{
    const svmc_predictor *p = job.predictor;
    if (rows->columns != p->model.vectors.columns || rows->rows > INT32_MAX ||
        (rows->indptr && is_precomputed(&p->layout)))
        return SVMC_BAD_ARGUMENT;
    pool threads;
    svmc_pool_open(&threads, runtime);
    job.threads = &threads;
    job.count = rows->rows;
    job.rows = (packed_rows){
        .layout = &p->plain, .matrix = *rows, .threads = &threads, .rows_are_columns = true};
    job.scratches = svmc_scratch_create(&job.memory, svmc_pool_width(&threads),
                                        p->directions ? &p->plain : &p->layout);
    if (job.scratches && (p->directions || svmc_pack_more_rows(&job.rows, &p->layout, &job.memory,
                                                               &threads, rows))) {
        if (rows->rows > FEW_ROWS)
            svmc_use_integers(&job.rows);
        run_panels(&job, job.winners && p->class_errors);
        if (job.single)
            redo_uncertain_rows(&job);
    }
    svmc_scratch_release(job.scratches, svmc_pool_width(&threads));
    return pool_finish(&threads, &job.memory);
}

svmc_error svmc_decide(const svmc_runtime *runtime, svmc_predictor *predictor,
                       const svmc_matrix *rows, double *decisions)
{
    return predict(runtime, rows, (predict_job){.predictor = predictor, .decisions = decisions});
}

svmc_error svmc_vote(const svmc_runtime *runtime, svmc_predictor *predictor,
                     const svmc_matrix *rows, int32_t *winners)
{
    if (predictor->model.classes == 1 && predictor->functions > 1)
        return SVMC_BAD_ARGUMENT;
    return predict(runtime, rows, (predict_job){.predictor = predictor, .winners = winners});
}

svmc_error svmc_kernel_values(const svmc_runtime *runtime, svmc_predictor *predictor,
                              const svmc_matrix *rows, double *values)
{
    if (predictor->directions)
        return SVMC_BAD_ARGUMENT;
    predict_job job = {.predictor = predictor, .kernel_values = values, .symmetric = !rows};
    return predict(runtime, rows ? rows : &predictor->model.vectors, job);
}
