#include "predictor.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const double MOST_DIRECTION_VALUES = 1 << 25;
/* Of a decision value, if every skipped term were as large as it can be and of one sign. */
static const double MOST_SKIPPED = 1e-6;

static int64_t function_of(int64_t classes, int64_t low, int64_t high)
{
    return low * (2 * classes - low - 1) / 2 + high - low - 1;
}

/* Counts the chunks, runs and terms, and fills them if they have room. Returns the runs. */
static int64_t lay_out(svmc_predictor *p)
{
    const svmc_model *m = &p->model;
    int64_t runs = 0;
    p->chunk_count = p->term_count = 0;
    for (int64_t own = 0; own < m->classes; own++)
        for (int64_t first = m->class_starts[own]; first < m->class_starts[own + 1];
             first += CHUNK) {
            vector_chunk chunk = {first, runs, runs,
                                  (int)MIN(CHUNK, m->class_starts[own + 1] - first), (int)own};
            for (int64_t line = 0; line < m->lines; line++) {
                const double *values = m->coefficients + line * m->vectors.rows + first;
                int64_t function = m->classes == 1 ? line
                                   : line < own    ? function_of(m->classes, line, own)
                                                   : function_of(m->classes, own, line + 1);
                term_run run = {function, p->term_count, 0};
                for (int at = 0; at < chunk.count; at++) {
                    if (p->runs) {
                        p->picks[run.first_term + run.count] = (uint8_t)at;
                        p->weights[run.first_term + run.count] = values[at];
                    }
                    run.count += values[at] != 0;
                }
                p->term_count += run.count;
                if (run.count && p->runs)
                    p->runs[runs] = run;
                runs += run.count > 0;
            }
            chunk.end_run = runs;
            if (p->runs)
                p->chunks[p->chunk_count] = chunk;
            p->chunk_count++;
        }
    return runs;
}

static double signed_scale(const svmc_predictor *p, int64_t own)
{
    const svmc_model *m = &p->model;
    double scales = 0, sum = 0, size = 0;
    for (int64_t row = m->class_starts[own]; row < m->class_starts[own + 1]; row++) {
        scales += m->coefficients[row] * p->vectors.error_scales[row];
        sum += m->coefficients[row], size += fabs(m->coefficients[row]);
    }
    return size > 0 && fabs(sum) == size ? 1.05 * scales / size : 0;
}

static void bound_errors(svmc_predictor *p)
{
    const svmc_model *m = &p->model;
    if (!RESERVE(&p->memory, p->error_weights, m->vectors.rows) ||
        !RESERVE(&p->memory, p->error_picks, m->vectors.rows) ||
        !RESERVE(&p->memory, p->class_errors, m->classes))
        return;
    bool is_power = p->layout.flags & IS_POWER_OF_TWO;
    for (int64_t own = 0; own < m->classes; own++) {
        p->class_errors[own] = 1e-20; /* covers what float32 rounds to zero */
        if (is_power && p->functions == 1)
            p->signed_scales[own] = signed_scale(p, own);
    }
    for (vector_chunk *chunk = p->chunks; chunk < p->chunks + p->chunk_count; chunk++)
        for (int at = 0; at < chunk->count; at++) {
            double largest = 0, scale = p->vectors.error_scales[chunk->first + at];
            for (int64_t line = 0; line < m->lines; line++)
                largest =
                    MAX(largest, fabs(m->coefficients[line * m->vectors.rows + chunk->first + at]));
            p->class_errors[chunk->own] += largest * (is_power ? POWER_ERROR_FLOOR : scale);
            scale -= chunk->own < 2 ? fabs(p->signed_scales[chunk->own]) : 0;
            p->error_picks[chunk->first + chunk->error_count] = (uint8_t)at;
            p->error_weights[chunk->first + chunk->error_count] = largest * scale;
            chunk->error_count += is_power && scale > 0;
        }
}

void svmc_linear_weights(const svmc_predictor *p, int64_t first, int64_t count, double *weights)
{
    int64_t features = p->layout.features;
    if (p->model.weights) {
        memcpy(weights, p->model.weights + first * features,
               (size_t)(count * features) * sizeof *weights);
        return;
    }
    memset(weights, 0, (size_t)(count * features) * sizeof *weights);
    for (const vector_chunk *chunk = p->chunks; chunk < p->chunks + p->chunk_count; chunk++)
        for (const term_run *run = p->runs + chunk->first_run; run < p->runs + chunk->end_run;
             run++) {
            if (run->function < first || run->function >= first + count)
                continue;
            int32_t rows[CHUNK];
            for (int at = 0; at < run->count; at++)
                rows[at] = (int32_t)chunk->first + p->picks[run->first_term + at];
            svmc_add_packed_rows(&p->vectors, p->isa, rows, p->weights + run->first_term,
                                 run->count, weights + (run->function - first) * features);
        }
}

static void make_directions(svmc_predictor *p)
{
    int64_t features = p->layout.features;
    p->plain = svmc_plain_layout(&p->model.kernel, p->isa, features);
    p->plain.lines = p->layout.sparse ? MIN(features, 1 << 16) : p->layout.lines;
    if (!RESERVE(&p->memory, p->directions, p->functions * features) ||
        !RESERVE(&p->memory, p->direction_sources, p->functions) ||
        !RESERVE_ZEROS(&p->memory, p->plain.centre, features))
        return;
    svmc_linear_weights(p, 0, p->functions, p->directions);
    for (int64_t at = 0; at < p->functions; at++)
        p->direction_sources[at] = (source){.values = p->directions + at * features};
}

/* Only coefficients that cancel let a linear model be centred, and a shifted one needs it. */
static bool sums_to_zero(const svmc_predictor *p)
{
    double sum = 0, size = 0;
    for (int64_t term = 0; term < p->term_count; term++)
        sum += p->weights[term], size += fabs(p->weights[term]);
    return fabs(sum) <= 1e-12 * size;
}

static bool is_near_origin(const svmc_predictor *p)
{
    const vector_loops *vector = LOOPS_FOR(vector, p->isa);
    double shift = vector->dot(p->layout.centre, p->layout.centre, p->layout.features), near = 0;
    for (int64_t row = 0; row < p->model.vectors.rows; row++)
        near += shift <= 100 * p->vectors.norms[row];
    return 2 * near > (double)p->model.vectors.rows;
}

static bool make_local(svmc_predictor *p, pool *threads)
{
    int64_t count = p->model.vectors.rows;
    int32_t *rows = NULL;
    if (p->functions > 1 || p->model.for_kernel_values || !RESERVE(&p->memory, rows, count))
        return false;
    for (int32_t row = 0; row < count; row++)
        rows[row] = row;
    bool local = svmc_order_by_locality(&p->vectors, &p->memory, rows, count, &p->order);
    svmc_scope_free(&p->memory, rows);
    if (!local || !RESERVE(&p->memory, p->ordered_weights, count)) {
        p->order = NULL;
        return false;
    }
    double sum = 0, largest = DBL_MIN;
    for (int64_t at = 0; at < count; at++) {
        double size = fabs(p->ordered_weights[at] = p->model.coefficients[p->order[at]]);
        sum += size, largest = MAX(largest, size);
    }
    p->cut = (float)log2(sum / (MOST_SKIPPED * MIN(largest, 1)));
    return svmc_enclose_strips(&p->boxes, &p->memory, threads, &p->vectors, p->order, count);
}

static void prepare(svmc_predictor *p, pool *threads)
{
    const svmc_model *m = &p->model;
    int64_t runs = lay_out(p);
    if (!RESERVE(&p->memory, p->chunks, p->chunk_count) ||
        !RESERVE(&p->memory, p->picks, p->term_count + 1) ||
        !RESERVE(&p->memory, p->weights, p->term_count + 1) || !RESERVE(&p->memory, p->runs, runs))
        return;
    lay_out(p);
    p->layout = svmc_plain_layout(&m->kernel, p->isa, 0);
    if (is_precomputed(&p->layout)) {
        p->vectors = (packed_rows){.layout = &p->layout, .matrix = m->vectors};
        return;
    }
    bool collapses =
        is_linear(&p->layout) && !m->for_kernel_values &&
        (m->weights || (double)p->functions * (double)m->vectors.columns <= MOST_DIRECTION_VALUES);
    svmc_profile profile;
    svmc_matrix_profile(threads, &m->vectors, &profile);
    if (!svmc_pack_rows(&p->vectors, &p->layout, &p->memory, threads, &m->vectors, profile.nonzeros,
                        &m->kernel, collapses && sums_to_zero(p)))
        return;
    /* With many small classes the vectors are fewer than the weight vectors. They serve as well,
     * unless they lie so far out that they must be centred. */
    if (collapses && !m->weights && p->functions > 2 * m->vectors.rows && is_near_origin(p)) {
        collapses = false;
        if (!svmc_pack_rows(&p->vectors, &p->layout, &p->memory, threads, &m->vectors,
                            profile.nonzeros, &m->kernel, false))
            return;
    }
    if (collapses)
        make_directions(p);
    else if (!make_local(p, threads) && p->layout.suits_single)
        bound_errors(p);
}

static bool is_valid_model(const svmc_model *m)
{
    if (!is_valid_kernel(&m->kernel) || m->kernel.kind == KERNEL_CALLABLE || m->classes < 1 ||
        m->lines < 1 || (m->classes > 1 && m->lines != m->classes - 1) || m->class_starts[0] != 0 ||
        m->class_starts[m->classes] != m->vectors.rows)
        return false;
    bool valid = true;
    for (int64_t own = 0; own < m->classes; own++)
        valid &= m->class_starts[own] <= m->class_starts[own + 1];
    for (int64_t at = 0; m->kernel.kind == KERNEL_PRECOMPUTED && at < m->vectors.rows; at++)
        valid &= 0 <= m->support[at] && m->support[at] < m->vectors.columns;
    return valid;
}

svmc_error svmc_predictor_create(const svmc_runtime *runtime, const svmc_model *model,
                                 svmc_predictor **made)
{
    scope own = {0};
    svmc_predictor *p = *made = NULL;
    if (!is_valid_model(model))
        return SVMC_BAD_ARGUMENT;
    if (!RESERVE(&own, p, 1))
        return SVMC_NO_MEMORY;
    *p = (svmc_predictor){.memory = own,
                          .model = *model,
                          .isa = runtime->isa,
                          .functions = svmc_functions(model->classes, model->lines)};
    pool threads;
    svmc_pool_open(&threads, runtime);
    prepare(p, &threads);
    pool_survives(&threads, &p->memory);
    svmc_error error = svmc_pool_close(&threads);
    if (error == SVMC_OK)
        *made = p;
    else
        svmc_predictor_free(p);
    return error;
}

static void unload(loaded_vectors *loaded)
{
    if (loaded)
        svmc_scope_release(&loaded->memory);
}

static bool load_panels(const svmc_predictor *p, loaded_vectors *loaded, pool *threads, bool single)
{
    const tile_loops *loops = tile_loops_for(p->isa, single);
    int64_t vectors = p->model.vectors.rows, strip = p->layout.strip, bytes = 0;
    int32_t *rows = NULL;
    char *values = NULL;
    loaded->panel_count = divide_up(vectors, strip);
    if (RESERVE(&loaded->memory, rows, vectors) &&
        RESERVE(&loaded->memory, loaded->panels, loaded->panel_count)) {
        for (int32_t row = 0; row < vectors; row++)
            rows[row] = p->order ? p->order[row] : row;
        for (int64_t at = 0; at < loaded->panel_count; at++) {
            loaded->panels[at] = (panel){&p->vectors, rows + at * strip,
                                         (int)MIN(strip, vectors - at * strip), NULL};
            bytes += svmc_panel_bytes(&loaded->panels[at], loops);
        }
        (void)RESERVE(&loaded->memory, values, bytes);
    }
    for (int64_t at = 0; at < loaded->panel_count && values && !svmc_pool_poll(threads); at++) {
        loaded->panels[at].values = values;
        loops->pack(&loaded->panels[at]);
        values += svmc_panel_bytes(&loaded->panels[at], loops);
    }
    return pool_survives(threads, &loaded->memory);
}

const loaded_vectors *svmc_predictor_load(svmc_predictor *p, pool *threads, bool single,
                                          vector_form form)
{
    loaded_vectors *loaded = p->loaded[single][form], *first = NULL;
    if (loaded)
        return loaded;
    scope own = {0};
    if (!RESERVE(&own, loaded, 1)) {
        svmc_pool_fail(threads, SVMC_NO_MEMORY);
        return NULL;
    }
    *loaded = (loaded_vectors){.memory = own};
    const int32_t *rows = is_precomputed(&p->layout) ? p->model.support : NULL;
    packed_rows vectors = p->vectors;
    vectors.as_integers = form == AS_INTEGER_SOURCES;
    bool ready = form == AS_PANELS ? load_panels(p, loaded, threads, single)
                                   : svmc_sources_load(&loaded->sources, &loaded->memory, threads,
                                                       tile_loops_for(p->isa, single), &vectors,
                                                       rows, p->model.vectors.rows);
    if (ready && atomic_compare_exchange_strong(&p->loaded[single][form], &first, loaded))
        return loaded;
    unload(loaded);
    return first;
}

void svmc_predictor_free(svmc_predictor *p)
{
    if (!p)
        return;
    for (int form = 0; form < 2 * FORM_COUNT; form++)
        unload(p->loaded[form % 2][form / 2]);
    svmc_scope_release(&p->memory);
}
