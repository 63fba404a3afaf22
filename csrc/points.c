#include "points.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "simd/dispatch.h"

/* Past this norm, expanding the distance costs float64 more than six digits. */
static const double DIRECT_NORM = 1 << 20;

double frame_diagonal(const frame *f, double norm)
{
    switch (f->kernel.kind) {
    case SVMC_RBF: return 1;
    case SVMC_POLY: return pow(norm + f->kernel.coef0, (double)f->kernel.degree);
    case SVMC_SIGMOID: return tanh(norm + f->kernel.coef0);
    default: return norm;
    }
}

double frame_magnitude(const frame *f, double norm)
{
    switch (f->kernel.kind) {
    case SVMC_RBF: return f->direct ? 1 : sqrt(1 + norm);
    case SVMC_POLY: return pow(norm + fabs(f->kernel.coef0), 0.5 * (double)f->kernel.degree);
    case SVMC_SIGMOID: return sqrt(1 + norm + fabs(f->kernel.coef0));
    default: return sqrt(fabs(norm));
    }
}

double frame_roundoff(const frame *f, bool single)
{
    double units = 3 + 0.5 * sqrt(f->mean_terms);
    if (f->kernel.kind == SVMC_POLY)
        units *= (double)MAX(f->kernel.degree, 1);
    return units * 0.5 * (single ? FLT_EPSILON : DBL_EPSILON);
}

/* The most roundings that one term of a dot product with this point can pass through. */
static double dot_roundings(const points *p, int64_t row)
{
    const frame *f = p->frame;
    if (f->sparse)
        return (double)(p->indptr[row + 1] - p->indptr[row]);
    return (double)(MIN(f->features, SLICE_DEPTH) + f->features / SLICE_DEPTH);
}

double error_scale(const points *p, int64_t row)
{
    const frame *f = p->frame;
    double norm = fabs(p->norms[row]), outer = CHUNK + 12;
    if (frame_is_given(f))
        return sqrt(outer * norm);
    double inner = dot_roundings(p, row) + 8;
    switch (f->kernel.kind) {
    case SVMC_RBF: return sqrt(outer + inner * (f->direct ? 1 : M_LN2 * norm));
    case SVMC_SIGMOID: return sqrt(outer + inner * (norm + fabs(f->kernel.coef0)));
    case SVMC_POLY: return sqrt(outer + inner * (double)f->kernel.degree) * p->magnitudes[row];
    default: return sqrt((outer + inner) * norm);
    }
}

bool error_bound_holds(const points *p, int64_t row)
{
    const frame *f = p->frame;
    double growth = f->kernel.kind == SVMC_POLY     ? (double)f->kernel.degree
                    : f->kernel.kind == SVMC_LINEAR ? 1
                                                    : p->norms[row];
    return p->norms[row] < LARGEST_SINGLE_NORM &&
           unit_roundoff(true) * (dot_roundings(p, row) + 8) * growth < 0.1;
}

/* Over stored values [a, a_end) of `left` and [b, b_end) of `right`, each in order of feature. */
static double merged_distance(const points *left, int64_t a, int64_t a_end, const points *right,
                              int64_t b, int64_t b_end)
{
    double sum = 0;
    while (a < a_end || b < b_end) {
        int32_t a_column = a < a_end ? left->indices[a] : INT32_MAX;
        int32_t b_column = b < b_end ? right->indices[b] : INT32_MAX;
        double difference = a_column <= b_column ? left->values[a++] : 0;
        difference -= b_column <= a_column ? right->values[b++] : 0;
        sum += difference * difference;
    }
    return sum;
}

double sparse_distance(const points *left, int32_t a, const points *right, int32_t b)
{
    return merged_distance(left, left->indptr[a], left->rare_starts[a], right, right->indptr[b],
                           right->rare_starts[b]) +
           merged_distance(left, left->rare_starts[a], left->indptr[a + 1], right,
                           right->rare_starts[b], right->indptr[b + 1]);
}

typedef struct {
    points *p;
    const scan_loops *scan;
    int64_t task_rows;
    bool counting;
} place_job;

/* Where a row's next frequent and next rare value go; or, while counting, how many there are. */
typedef struct {
    points *p;
    bool counting;
    int64_t next[2];
} row_writer;

static inline void emit(row_writer *w, int32_t column, double value)
{
    const frame *f = w->p->frame;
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
    const frame *f = w->p->frame;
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
    (void)worker;
    place_job *job = argument;
    points *p = job->p;
    int64_t first = task * job->task_rows, end = MIN(first + job->task_rows, p->matrix.rows);
    if (!p->frame->sparse)
        job->scan->norms(p, first, end);
    for (int64_t row = first; p->frame->sparse && row < end; row++) {
        if (job->counting) {
            row_writer counter = {p, true, {0, 0}};
            sparsify(&counter, row);
            p->rare_starts[row] = counter.next[0];
            p->indptr[row + 1] = counter.next[0] + counter.next[1];
            continue;
        }
        sparsify(&(row_writer){p, false, {p->indptr[row], p->rare_starts[row]}}, row);
        p->norms[row] = job->scan->dot(p->values + p->indptr[row], p->values + p->indptr[row],
                                       p->indptr[row + 1] - p->indptr[row]);
    }
    for (int64_t row = first; !job->counting && row < end; row++)
        p->magnitudes[row] = frame_magnitude(p->frame, p->norms[row]);
}

bool points_place(points *p, const frame *f, scope *memory, pool *threads,
                  const svmc_matrix *matrix)
{
    p->frame = f;
    p->matrix = *matrix;
    p->threads = threads;
    if (frame_is_given(f))
        return true;
    int64_t rows = matrix->rows;
    double stored = (double)matrix_start(matrix, rows);
    double cycles = 20 * (double)rows + stored * (f->sparse ? 5 : 0.7);
    place_job job = {p, scan_loops_for(threads->runtime.isa), 0, f->sparse};
    job.task_rows = 1 + (int64_t)(2e4 * (double)rows / (cycles + 1));
    int64_t tasks = divide_up(rows, job.task_rows);
    if (RESERVE(memory, p->norms, rows) && RESERVE(memory, p->magnitudes, rows) && f->sparse &&
        RESERVE(memory, p->indptr, rows + 1) && RESERVE(memory, p->rare_starts, rows)) {
        pool_run(threads, place_rows, &job, tasks, cycles);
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
        pool_run(threads, place_rows, &job, tasks, cycles);
    return !pool_failed(threads);
}

/* A callable kernel gives blocks only, so its diagonal comes from small ones. */
static bool read_diagonal(points *p, pool *threads)
{
    enum { SIDE = 64 };
    const svmc_kernel *kernel = &p->frame->kernel;
    for (int64_t first = 0; first < p->matrix.rows && !pool_poll(threads); first += SIDE) {
        int count = (int)MIN(SIDE, p->matrix.rows - first);
        int32_t rows[SIDE];
        double block[SIDE * SIDE];
        for (int at = 0; at < count; at++)
            rows[at] = (int32_t)first + at;
        bool callable = kernel->kind == SVMC_CALLABLE;
        if (callable && kernel->evaluate(kernel->context, rows, count, rows, count, block))
            pool_fail(threads, SVMC_INTERRUPTED);
        for (int at = 0; at < count && !pool_failed(threads); at++) {
            p->norms[first + at] =
                callable ? block[at * (count + 1)] : matrix_cell(&p->matrix, rows[at], rows[at]);
            p->magnitudes[first + at] = frame_magnitude(p->frame, p->norms[first + at]);
        }
    }
    return !pool_failed(threads);
}

static bool choose_centre(frame *f, scope *memory, const svmc_matrix *matrix, int64_t nonzeros,
                          bool wanted)
{
    if (!RESERVE(memory, f->centre, f->features))
        return false;
    f->centred_count = 0;
    if (wanted && matrix->rows > 0) {
        matrix_centre(matrix, f->centre);
        for (int64_t column = 0; column < f->features; column++)
            f->centred_count += f->centre[column] != 0;
    }
    /* The centre comes from a sample of rows, and must not fill a sparse matrix that it misjudges.
     */
    if (!f->centred_count || (f->sparse && f->centred_count * matrix->rows > 4 * nonzeros)) {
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

bool points_create(points *p, frame *f, scope *memory, pool *threads, const svmc_matrix *matrix,
                   int64_t nonzeros, const svmc_kernel *kernel, bool may_shift)
{
    *f =
        (frame){.kernel = *kernel, .features = matrix->columns, .scale = 1, .strip = MAX_STRIP / 2};
    *p = (points){.frame = f, .matrix = *matrix};
    bool rbf = kernel->kind == SVMC_RBF, linear = kernel->kind == SVMC_LINEAR;
    if (frame_is_given(f)) {
        if (RESERVE(memory, p->norms, matrix->rows) && RESERVE(memory, p->magnitudes, matrix->rows))
            return read_diagonal(p, threads);
        pool_fail(threads, SVMC_NO_MEMORY);
        return false;
    }
    double row_nonzeros = (double)nonzeros / (double)MAX(matrix->rows, 1);
    f->sparse = prefers_sparse(matrix, nonzeros);
    f->mean_terms = f->sparse ? row_nonzeros : (double)f->features;
    /* With this scale the RBF kernel is 2^(x.z - |x|^2 / 2 - |z|^2 / 2). */
    f->scale = linear ? 1 : sqrt(kernel->gamma) * (rbf ? sqrt(2 * M_LOG2E) : 1);

    for (;;) {
        if (!choose_centre(f, memory, matrix, nonzeros, rbf ? !f->direct : linear && may_shift) ||
            !choose_layout(f, memory, matrix, nonzeros))
            pool_fail(threads, SVMC_NO_MEMORY);
        if (pool_failed(threads) || !points_place(p, f, memory, threads, matrix))
            return false;
        int64_t farthest = 0;
        double largest = 0;
        for (int64_t row = 0; row < matrix->rows; row++)
            if (!(p->norms[row] <= largest))
                largest = fmin(p->norms[row], INFINITY), farthest = row;
        if (!rbf || f->direct || largest < DIRECT_NORM) {
            double size = pow(frame_magnitude(f, largest), 2);
            f->suits_single = matrix->rows && !f->direct && largest < LARGEST_SINGLE_NORM &&
                              size > 1e-8 && size < 1e12 && error_bound_holds(p, farthest);
            return true;
        }
        f->direct = true;
        f->scale = 1;
    }
}
