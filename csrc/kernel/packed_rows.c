#include "kernel/packed_rows.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernel/loops.h"

/* Past this norm, expanding the distance costs float64 more than six digits. */
static const double SUBTRACTING_NORM = 1 << 20;

static row_scales scales_in(const layout *f, double norm)
{
    return svmc_scales_of(&f->kernel, f->subtracts ? 0 : norm);
}

double svmc_typical_roundoff(const layout *f, bool single)
{
    return (3 + 0.5 * sqrt(f->mean_terms)) * 0.5 * (single ? FLT_EPSILON : DBL_EPSILON);
}

double svmc_row_spread(const packed_rows *p, int64_t row)
{
    const layout *f = p->layout;
    if (f->flags & DIVIDES_BY_NORMS)
        return 1;
    if (f->inner == DISTANCE)
        return fmin(1, p->norms[row] * (f->subtracts ? f->kernel.gamma : 1));
    return fabs(svmc_scales_of(&f->kernel, p->norms[row]).diagonal -
                svmc_scales_of(&f->kernel, 0).diagonal);
}

/* The most roundings that one term of a dot product with this row can pass through. */
static double dot_roundings(const packed_rows *p, int64_t row)
{
    int64_t features = p->layout->features;
    if (p->as_integers) /* where the slices join */
        return 8 + (double)(p->layout->sparse ? 0 : features / SLICE_DEPTH);
    return 8 + (double)(p->layout->sparse ? p->indptr[row + 1] - p->indptr[row]
                                          : MIN(features, SLICE_DEPTH) + features / SLICE_DEPTH);
}

static void set_scales(packed_rows *p, int64_t row)
{
    row_scales scales = scales_in(p->layout, p->norms[row]);
    p->magnitudes[row] = sqrt(scales.size * (1 + scales.growth));
    /* After the dot product come the transform, the weight, and the sum of a chunk. */
    p->error_scales[row] =
        sqrt(scales.size * (dot_roundings(p, row) * scales.growth + 10 + SUM_ROUNDINGS));
}

void svmc_use_integers(packed_rows *p)
{
    p->as_integers = p->integral;
    for (int64_t row = 0; p->as_integers && row < p->matrix.rows; row++)
        set_scales(p, row);
}

static bool reserve_scales(packed_rows *p, scope *memory)
{
    return RESERVE(memory, p->norms, p->matrix.rows) &&
           RESERVE(memory, p->magnitudes, p->matrix.rows) &&
           RESERVE(memory, p->error_scales, p->matrix.rows);
}

bool svmc_error_bound_holds(const packed_rows *p, int64_t row)
{
    double growth = scales_in(p->layout, p->norms[row]).growth;
    bool underflows = p->layout->flags & DIVIDES_BY_NORMS && p->norms[row] > 0 &&
                      p->norms[row] < 1 / LARGEST_SINGLE_NORM;
    return p->norms[row] < LARGEST_SINGLE_NORM && !underflows &&
           unit_roundoff(true) * dot_roundings(p, row) * growth < 0.1;
}

typedef struct {
    packed_rows *p;
    const scan_loops *scan;
    int64_t task_rows;
    bool counting;
    _Atomic bool not_integral;
} place_job;

/* Where a row's next frequent and next rare value go; or, while counting, how many there are. */
typedef struct {
    packed_rows *p;
    bool counting;
    int64_t next[2];
} row_writer;

static inline void emit(row_writer *w, int32_t column, double value)
{
    const layout *f = w->p->layout;
    bool rare = f->line_of[column] < 0;
    if (value == 0)
        return;
    if (!w->counting) {
        int64_t at = rare ? w->next[1] : w->next[0];
        w->p->indices[at] = column;
        w->p->values[at] = value * f->scale;
    }
    w->next[0] += !rare, w->next[1] += rare;
}

/* Emits a row's centred values. */
static inline void sparsify(row_writer *w, int64_t row)
{
    const layout *f = w->p->layout;
    const svmc_matrix *matrix = &w->p->matrix;
    int64_t from = matrix_start(matrix, row), end = matrix_start(matrix, row + 1);
    if (!matrix->indptr) {
        for (int32_t column = 0; column < matrix->columns; column++)
            emit(w, column, matrix_value(matrix, from + column) - f->centre[column]);
        return;
    }
    for (int64_t next = 0; next <= f->centred_count; next++) {
        int32_t stop = next < f->centred_count ? f->centred[next] : INT32_MAX;
        for (; from < end && matrix->indices[from] < stop; from++)
            emit(w, matrix->indices[from], matrix_value(matrix, from));
        if (stop != INT32_MAX) {
            double value =
                from < end && matrix->indices[from] == stop ? matrix_value(matrix, from++) : 0;
            emit(w, stop, value - f->centre[stop]);
        }
    }
}

static void place_rows(void *argument, int64_t task, int worker)
{
    place_job *job = argument;
    packed_rows *p = job->p;
    int64_t first = task * job->task_rows, end = MIN(first + job->task_rows, p->matrix.rows);
    for (int64_t row = first; p->layout->sparse && row < end; row++) {
        if (job->counting) {
            row_writer counter = {p, true, {0, 0}};
            sparsify(&counter, row);
            p->rare_starts[row] = counter.next[0];
            p->indptr[row + 1] = counter.next[0] + counter.next[1];
            continue;
        }
        sparsify(&(row_writer){p, false, {p->indptr[row], p->rare_starts[row]}}, row);
    }
    if (job->counting)
        return;
    if (!job->scan->norms(p, first, end))
        job->not_integral = true;
    for (int64_t row = first; row < end; row++)
        set_scales(p, row);
}

bool svmc_pack_more_rows(packed_rows *p, const layout *f, scope *memory, pool *threads,
                         const svmc_matrix *matrix)
{
    p->layout = f;
    p->matrix = *matrix;
    p->threads = threads;
    if (is_precomputed(f))
        return true;
    int64_t rows = matrix->rows;
    double stored = (double)matrix_start(matrix, rows);
    double cycles = 20 * (double)rows + stored * (f->sparse ? 5 : 0.7);
    place_job job = {p, LOOPS_FOR(scan, threads->runtime.isa), 0, f->sparse};
    job.task_rows = 1 + (int64_t)(2e4 * (double)rows / (cycles + 1));
    int64_t tasks = divide_up(rows, job.task_rows);
    if (reserve_scales(p, memory) && f->sparse && RESERVE(memory, p->indptr, rows + 1) &&
        RESERVE(memory, p->rare_starts, rows)) {
        svmc_pool_run(threads, place_rows, &job, tasks, cycles);
        if (pool_failed(threads))
            return false;
        p->indptr[0] = 0;
        for (int64_t row = 0; row < rows; row++) {
            p->rare_starts[row] += p->indptr[row];
            p->indptr[row + 1] += p->indptr[row];
        }
        job.counting = false;
        (void)(RESERVE(memory, p->indices, p->indptr[rows]) &&
               RESERVE(memory, p->values, p->indptr[rows]));
    }
    if (pool_survives(threads, memory))
        svmc_pool_run(threads, place_rows, &job, tasks, cycles);
    p->integral = !job.not_integral && f->integral;
    return !pool_failed(threads);
}

/* A callable kernel gives blocks only, so its diagonal comes from small ones. */
static bool read_diagonal(packed_rows *p, pool *threads)
{
    enum { SIDE = 64 };
    const svmc_kernel *kernel = &p->layout->kernel;
    for (int64_t first = 0; first < p->matrix.rows && !svmc_pool_poll(threads); first += SIDE) {
        int count = (int)MIN(SIDE, p->matrix.rows - first);
        int32_t rows[SIDE];
        double block[SIDE * SIDE];
        for (int at = 0; at < count; at++)
            rows[at] = (int32_t)first + at;
        bool callable = p->layout->inner == CALLBACK;
        if (callable && kernel->evaluate(kernel->context, rows, count, rows, count, block))
            svmc_pool_fail(threads, SVMC_INTERRUPTED);
        for (int at = 0; at < count && !pool_failed(threads); at++) {
            p->norms[first + at] =
                callable ? block[at * (count + 1)] : matrix_cell(&p->matrix, rows[at], rows[at]);
            set_scales(p, first + at);
        }
    }
    return !pool_failed(threads);
}

static bool choose_centre(layout *f, scope *memory, const svmc_matrix *matrix, int64_t nonzeros,
                          bool wanted)
{
    if (!RESERVE(memory, f->centre, f->features))
        return false;
    f->centred_count = 0;
    if (wanted && matrix->rows > 0) {
        svmc_matrix_centre(matrix, f->centre);
        for (int64_t column = 0; column < f->features; column++)
            f->centred_count += f->centre[column] != 0;
    }
    /* The centre comes from a sample of rows, and must not fill a sparse matrix that it misjudges.
     */
    if (!f->centred_count || f->centred_count * matrix->rows > 4 * nonzeros) {
        memset(f->centre, 0, (size_t)f->features * sizeof *f->centre);
        f->centred_count = 0;
    }
    if (!RESERVE(memory, f->centred, f->centred_count))
        return false;
    for (int64_t column = 0, count = 0; count < f->centred_count; column++)
        if (f->centre[column] != 0)
            f->centred[count++] = (int32_t)column;
    return true;
}

layout svmc_plain_layout(const svmc_kernel *kernel, svmc_isa isa, int64_t features)
{
    const kernel_entry *entry = &svmc_kernels[kernel->kind];
    double cost =
        reading_cost(isa) * (entry->inner == CALLBACK ? CALLABLE_READINGS : PRECOMPUTED_READINGS);
    return (layout){.kernel = *kernel,
                    .inner = entry->inner,
                    .term = entry->term,
                    .flags = entry->flags,
                    .features = features,
                    .scale = 1,
                    .product_scale = 1,
                    .strip = TILE,
                    .cost = {cost, cost},
                    .reading = reading_cost(isa)};
}

/* `scale` is the one that the kernel asks for. */
static void choose_scales(layout *f, const svmc_matrix *matrix, double scale, bool may_be_integral)
{
    double lattice = may_be_integral ? svmc_lattice_scale(f, matrix) : 0;
    double product_scale = lattice > 0 ? pow(scale / lattice, f->term == PRODUCT ? 2 : 1) : 0;
    /* Within these limits, rows that overflow float32 before it is applied have no error bound. */
    f->integral = 1e-12 < product_scale && product_scale < 1e6;
    f->scale = f->integral ? lattice : scale;
    f->product_scale = f->integral ? product_scale : 1;
}

bool svmc_pack_rows(packed_rows *p, layout *f, scope *memory, pool *threads,
                    const svmc_matrix *matrix, int64_t nonzeros, const svmc_kernel *kernel,
                    bool may_shift)
{
    return svmc_pack_sample(p, f, memory, threads, matrix, nonzeros, matrix->rows, kernel,
                            may_shift);
}

bool svmc_pack_sample(packed_rows *p, layout *f, scope *memory, pool *threads,
                      const svmc_matrix *matrix, int64_t nonzeros, int64_t all_rows,
                      const svmc_kernel *kernel, bool may_shift)
{
    *f = svmc_plain_layout(kernel, threads->runtime.isa, matrix->columns);
    *p = (packed_rows){.layout = f, .matrix = *matrix};
    bool distance = f->inner == DISTANCE;
    if (is_precomputed(f)) {
        f->strip = MAX_STRIP / 2;
        if (reserve_scales(p, memory))
            return read_diagonal(p, threads);
        svmc_pool_fail(threads, SVMC_NO_MEMORY);
        return false;
    }
    /* With this scale a distance's inner value is the sum of the terms less half of each norm. */
    double factor = kernel->gamma * (distance ? 2 * M_LOG2E : 1);
    double scale = !(f->flags & SVMC_USES_GAMMA) ? 1 : f->term == PRODUCT ? sqrt(factor) : factor;

    for (bool may_be_integral = true;; may_be_integral = false) {
        bool centres = f->flags & IS_SHIFT_INVARIANT ? !f->subtracts : is_linear(f) && may_shift;
        if (choose_centre(f, memory, matrix, nonzeros, centres) &&
            svmc_choose_sparsity(f, memory, matrix, nonzeros)) {
            choose_scales(f, matrix, f->subtracts ? 1 : scale, may_be_integral);
            svmc_choose_panels(f, threads->runtime.isa, matrix, all_rows);
        }
        if (!pool_survives(threads, memory) || !svmc_pack_more_rows(p, f, memory, threads, matrix))
            return false;
        if (f->integral != p->integral)
            continue;
        double largest = 0;
        bool bounded = matrix->rows && !f->subtracts;
        for (int64_t row = 0; row < matrix->rows; row++)
            if (!(p->norms[row] <= largest) || p->norms[row] < 1 / LARGEST_SINGLE_NORM) {
                largest = fmax(largest, fmin(p->norms[row], INFINITY));
                bounded &= svmc_error_bound_holds(p, row);
            }
        if (!distance || f->subtracts || largest < SUBTRACTING_NORM) {
            double size = scales_in(f, largest).size;
            f->suits_single = bounded && size > 1e-8 && size < 1e12;
            return true;
        }
        f->subtracts = true;
    }
}
