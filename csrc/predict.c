/* Decision values and votes, a tile of rows at a time with the support vectors as sources. Votes
 * need only signs, so they run in float32, and again in float64 for rows that it leaves in doubt.
 */
#include <math.h>
#include <string.h>

#include "predictor.h"

enum { NOT_A_NUMBER = -1, IN_DOUBT = -2, MOST_SUMS = 1 << 21, FEW_ROWS = 3 };

typedef struct {
    svmc_predictor *predictor;
    pool *threads;
    workbench *benches;
    const double *intercepts;
    points rows;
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
    double *decisions;
    int32_t *winners;
} predict_job;

static void sum_vectors(const predict_job *job, int64_t first, const panel *columns,
                        workbench *bench)
{
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    void *lines[CHUNK];
    uint8_t in_order[CHUNK];
    for (int at = 0; at < CHUNK; at++)
        lines[at] = bench_line(bench, loops, at), in_order[at] = (uint8_t)at;
    for (int64_t index = 0; index < p->chunk_count && (index % 64 < 63 || !pool_poll(job->threads));
         index++) {
        const vector_chunk *chunk = &p->chunks[index];
        if (job->kernel_rows)
            for (int at = 0; at < chunk->count; at++)
                lines[at] = job->kernel_rows + first * job->kernel_pitch +
                            (chunk->first + at) * loops->width;
        else
            loops->evaluate(&p->vectors, job->vectors->sources.items + chunk->first, chunk->count,
                            columns, lines);
        for (const term_run *run = p->runs + chunk->first_run; run < p->runs + chunk->end_run;
             run++)
            loops->accumulate(lines, p->picks + run->first_term, p->weights + run->first_term,
                              run->count, columns->count, bench->sums + run->function * job->width);
        if (job->single && p->model.kernel.kind == SVMC_RBF)
            loops->accumulate(lines, in_order, p->error_weights + chunk->first, chunk->count,
                              columns->count, bench->errors + chunk->own * job->width);
    }
}

static void sum_directions(const predict_job *job, const panel *columns, workbench *bench)
{
    const svmc_predictor *p = job->predictor;
    const svmc_matrix *rows = &job->rows.matrix;
    const tile_loops *loops = tile_loops_for(p->isa, false);
    for (int64_t first = 0; first < p->functions; first += CHUNK) {
        int count = (int)MIN(CHUNK, p->functions - first);
        void *lines[CHUNK];
        for (int at = 0; at < count; at++) {
            double *line = lines[at] = bench_line(bench, loops, at);
            const double *direction = p->direction_sources[first + at].values;
            for (int column = 0; rows->indptr && column < columns->count; column++) {
                double sum = 0;
                for (int64_t k = rows->indptr[columns->rows[column]];
                     k < rows->indptr[columns->rows[column] + 1]; k++)
                    sum += matrix_value(rows, k) * direction[rows->indices[k]];
                line[column] = sum;
            }
        }
        if (!rows->indptr)
            loops->evaluate(&job->rows, p->direction_sources + first, count, columns, lines);
        for (int at = 0; at < count; at++)
            for (int column = 0; column < columns->count; column++)
                bench->sums[(first + at) * job->width + column] += ((double *)lines[at])[column];
    }
}

/* Counts for each class its sure votes and its possible ones. A winner is sure when no other class
 * could catch it. */
static void elect(const predict_job *job, const panel *columns, workbench *bench)
{
    const svmc_predictor *p = job->predictor;
    int64_t classes = MAX(p->model.classes, 2), function = 0;
    int count = columns->count;
    bool lone = p->model.classes == 1;
    int32_t *sure = bench->votes, *unsure = sure + classes * count;
    double scales[MAX_STRIP], poison[MAX_STRIP];
    memset(poison, 0, (size_t)count * sizeof *poison);
    memset(sure, 0, (size_t)(2 * classes * count) * sizeof *sure);
    for (int column = 0; column < count; column++)
        scales[column] = !job->single ? 0
                         : error_bound_holds(&job->rows, columns->rows[column])
                             ? unit_roundoff(true) * error_scale(&job->rows, columns->rows[column])
                             : INFINITY;
    for (int64_t low = 0; low < classes; low++)
        for (int64_t high = low + 1; high < classes; high++, function++) {
            const double *values = bench->sums + function * job->width;
            const double *first = bench->errors + low * job->width;
            const double *second = bench->errors + high * job->width;
            for (int column = 0; column < count; column++) {
                double value = values[column], error = (first[column] + second[column]) * scales[column];
                int32_t above = lone ? value >= error : value > error;
                int32_t below = lone ? value < -error : value <= -error,
                        neither = 1 - above - below;
                sure[low * count + column] += above, sure[high * count + column] += below;
                unsure[low * count + column] += neither, unsure[high * count + column] += neither;
                poison[column] += value * 0;
            }
        }
    for (int column = 0; column < count; column++) {
        int64_t best = 0;
        for (int64_t other = 1; other < classes; other++)
            best = sure[other * count + column] > sure[best * count + column] ? other : best;
        bool doubted = poison[column] != 0;
        for (int64_t other = 0; other < classes; other++)
            doubted |= other != best && sure[other * count + column] +
                                                unsure[other * count + column] + (other < best) >
                                            sure[best * count + column];
        job->winners[columns->rows[column]] = !doubted      ? (int32_t)best
                                              : job->single ? IN_DOUBT
                                                            : NOT_A_NUMBER;
    }
}

static void predict_panel(void *argument, int64_t tile, int worker)
{
    const predict_job *job = argument;
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    workbench *bench = &job->benches[worker];
    int32_t rows[MAX_STRIP];
    int64_t first = tile * job->width;
    panel columns = {&job->rows, rows, (int)MIN(job->width, job->count - first), NULL};
    for (int column = 0; column < columns.count; column++)
        rows[column] = job->chosen ? job->chosen[first + column] : (int32_t)(first + column);
    bool packs = !job->kernel_rows && !(p->directions && job->rows.matrix.indptr);
    if (!RESERVE(&bench->memory, bench->sums, p->functions * job->width) ||
        !RESERVE(&bench->memory, bench->votes, 2 * (p->model.classes + 1) * job->width) ||
        !RESERVE(&bench->memory, bench->errors, (p->model.classes + 1) * job->width) ||
        (packs && !panel_pack(&columns, bench, loops))) {
        pool_fail(job->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t function = 0; function < p->functions; function++)
        for (int column = 0; column < columns.count; column++)
            bench->sums[function * job->width + column] = job->intercepts[function];
    for (int64_t own = 0; job->winners && own < MAX(p->model.classes, 2); own++)
        for (int column = 0; column < columns.count; column++)
            bench->errors[own * job->width + column] =
                job->single && own < p->model.classes ? p->class_errors[own] : 0;
    if (p->directions)
        sum_directions(job, &columns, bench);
    else
        sum_vectors(job, first, &columns, bench);
    if (job->winners)
        elect(job, &columns, bench);
    for (int column = 0; job->decisions && column < columns.count; column++)
        for (int64_t function = 0; function < p->functions; function++)
            job->decisions[rows[column] * p->functions + function] =
                bench->sums[function * job->width + column];
}

static void fill_kernel_rows(void *argument, int64_t strip, int worker)
{
    (void)worker;
    const predict_job *job = argument;
    const tile_loops *loops = tile_loops_for(job->predictor->isa, job->single);
    void *out[FEW_ROWS];
    for (int row = 0; row < job->count; row++)
        out[row] = job->kernel_rows + row * job->kernel_pitch +
                   strip * job->predictor->frame.strip * loops->width;
    loops->evaluate(&job->rows, job->few.items, (int)job->count, &job->vectors->panels[strip], out);
}

static void run_few_rows(predict_job *job)
{
    const svmc_predictor *p = job->predictor;
    const tile_loops *loops = tile_loops_for(p->isa, job->single);
    int64_t vectors = p->model.vectors.rows;
    job->kernel_pitch = (round_up(vectors, TILE) + TILE) * loops->width;
    if (!RESERVE(&job->memory, job->kernel_rows, job->count * job->kernel_pitch) ||
        !sources_load(&job->few, &job->memory, job->threads, loops, &job->rows, job->chosen,
                      job->count))
        return;
    memset(job->kernel_rows, 0, (size_t)(job->count * job->kernel_pitch));
    pool_run(job->threads, fill_kernel_rows, job, job->vectors->panel_count,
             (double)vectors * frame_cost(&p->frame, job->single) * (4 + (double)job->count));
    job->width = 1;
    pool_run(job->threads, predict_panel, job, job->count, (double)(job->count * p->term_count));
}

static void run_panels(predict_job *job, bool single)
{
    svmc_predictor *p = job->predictor;
    bool few = job->rows.matrix.rows <= FEW_ROWS && !p->directions && !frame_is_given(&p->frame) &&
               !frame_is_streamed(&p->frame);
    job->single = single;
    if (!job->count ||
        (!p->directions && !(job->vectors = predictor_load(p, job->threads, single, few))))
        return;
    if (few) {
        run_few_rows(job);
        return;
    }
    double row_cycles =
        4 * (double)p->functions + 0.1 * (double)p->term_count +
        (p->directions ? (double)p->frame.features * (1 + (double)p->functions / 16)
                       : (double)p->model.vectors.rows * frame_cost(&p->frame, single));
    /* A small batch is cut finer, so that every thread has some of it. */
    int64_t fair = round_up(divide_up(job->count, pool_width(job->threads)), single ? 16 : 8);
    int64_t room = MOST_SUMS / p->functions;
    job->width = (int)MIN(MIN(job->rows.frame->strip, job->count),
                          MIN(fair, MAX(2, room < 16 ? room : room / 16 * 16)));
    pool_run(job->threads, predict_panel, job, divide_up(job->count, job->width),
             row_cycles * (double)job->count);
}

static void settle_doubts(predict_job *job)
{
    int32_t *doubted = NULL;
    if (pool_failed(job->threads) || job->memory.failed ||
        !RESERVE(&job->memory, doubted, job->count + 1))
        return;
    int64_t count = 0;
    for (int32_t row = 0; row < job->count; row++) {
        doubted[count] = row;
        count += job->winners[row] == IN_DOUBT;
    }
    job->chosen = doubted;
    job->count = count;
    run_panels(job, false);
}

static svmc_error predict(const svmc_runtime *runtime, const svmc_matrix *rows, predict_job job)
{
    const svmc_predictor *p = job.predictor;
    pool threads;
    pool_open(&threads, runtime);
    job.threads = &threads;
    job.count = rows->rows;
    job.rows = (points){.frame = &p->plain, .matrix = *rows, .threads = &threads, .rows_are_columns = true};
    job.benches = workbenches_create(&job.memory, pool_width(&threads),
                                     p->directions ? &p->plain : &p->frame);
    if (job.benches &&
        (p->directions || points_place(&job.rows, &p->frame, &job.memory, &threads, rows))) {
        run_panels(&job, job.winners && p->class_errors);
        if (job.single)
            settle_doubts(&job);
    }
    pool_survives(&threads, &job.memory);
    workbenches_release(job.benches, pool_width(&threads));
    scope_release(&job.memory);
    return pool_close(&threads);
}

svmc_error svmc_decide(const svmc_runtime *runtime, svmc_predictor *predictor,
                       const double *intercepts, const svmc_matrix *rows, double *decisions)
{
    return predict(
        runtime, rows,
        (predict_job){.predictor = predictor, .intercepts = intercepts, .decisions = decisions});
}

svmc_error svmc_vote(const svmc_runtime *runtime, svmc_predictor *predictor,
                     const double *intercepts, const svmc_matrix *rows, int32_t *winners)
{
    return predict(
        runtime, rows,
        (predict_job){.predictor = predictor, .intercepts = intercepts, .winners = winners});
}
