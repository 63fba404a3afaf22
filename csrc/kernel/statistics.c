/* What one pass over the caller's matrix tells: its profile, its centre and its symmetry. */
#include <math.h>
#include <string.h>

#include "kernel/loops.h"

/* Sums are split by rows into a fixed number of parts, so that threads do not change them. */
enum { PARTS = 64 };

typedef struct {
    const svmc_matrix *matrix;
    const scan_loops *scan;
    int64_t part_rows;
    double shift;
    lane_sums parts[PARTS];
} profile_job;

static void profile_part(void *argument, int64_t part, int worker)
{
    profile_job *job = argument;
    const svmc_matrix *matrix = job->matrix;
    int64_t first = part * job->part_rows, end = MIN(first + job->part_rows, matrix->rows);
    lane_sums sums = {0};
    if (!matrix->indptr)
        job->scan->profile(matrix, first * matrix->columns, end * matrix->columns, job->shift,
                           &sums);
    for (int64_t row = first; matrix->indptr && row < end; row++)
        for (int64_t at = matrix->indptr[row]; at < matrix->indptr[row + 1]; at++) {
            uint64_t cell = (uint64_t)((row - first) * matrix->columns + matrix->indices[at]);
            lane_sums_add(&sums, (int)(cell % SUM_LANES), matrix_value(matrix, at), job->shift);
        }
    job->parts[part] = sums;
}

void svmc_matrix_profile(pool *threads, const svmc_matrix *matrix, svmc_profile *profile)
{
    profile_job job;
    job.matrix = matrix;
    job.scan = LOOPS_FOR(scan, threads->runtime.isa);
    job.part_rows = MAX(divide_up(matrix->rows, PARTS), 256);
    job.shift = 0;
    int64_t stored = matrix_start(matrix, matrix->rows);
    for (int64_t at = matrix_start(matrix, 0); at < stored && job.shift == 0; at++)
        job.shift = matrix_value(matrix, at);

    int64_t parts = divide_up(matrix->rows, job.part_rows);
    svmc_pool_run(threads, profile_part, &job, parts, (double)stored * (matrix->indptr ? 4 : 0.7));
    *profile = (svmc_profile){.shift = job.shift};
    for (int64_t part = 0; part < parts && !pool_failed(threads); part++)
        for (int lane = 0; lane < SUM_LANES; lane++) {
            profile->nonzeros += (int64_t)job.parts[part].count[lane];
            profile->sum += job.parts[part].sum[lane];
            profile->squares += job.parts[part].squares[lane];
        }
}

svmc_error svmc_profile_matrix(const svmc_runtime *runtime, const svmc_matrix *matrix,
                               svmc_profile *profile)
{
    pool threads;
    svmc_pool_open(&threads, runtime);
    svmc_matrix_profile(&threads, matrix, profile);
    return svmc_pool_close(&threads);
}

enum { CENTRE_COLUMNS = 256, CENTRE_LEVELS = 3, CENTRE_ROWS = 27 };

/* The median of three medians of three..., over evenly spaced rows: no sorting, and one pass. */
static void remedian(const svmc_matrix *matrix, int level, int index, int64_t first, int count,
                     double *out)
{
    if (level == 0) {
        /* Neighbouring samples lie far apart, in case the rows are sorted. */
        int64_t row = (2 * (index * 10 % CENTRE_ROWS) + 1) * matrix->rows / (2 * CENTRE_ROWS);
        if (!matrix->indptr) {
            for (int column = 0; column < count; column++)
                out[column] = matrix_value(matrix, row * matrix->columns + first + column);
            return;
        }
        memset(out, 0, (size_t)count * sizeof *out);
        for (int64_t at = matrix_seek(matrix, row, first);
             at < matrix->indptr[row + 1] && matrix->indices[at] < first + count; at++)
            out[matrix->indices[at] - first] = matrix_value(matrix, at);
        return;
    }
    double three[3][CENTRE_COLUMNS];
    for (int part = 0; part < 3; part++)
        remedian(matrix, level - 1, 3 * index + part, first, count, three[part]);
    for (int column = 0; column < count; column++) {
        double low = MIN(three[0][column], three[1][column]);
        double high = MAX(three[0][column], three[1][column]);
        out[column] = MAX(low, MIN(high, three[2][column]));
    }
}

void svmc_matrix_centre(const svmc_matrix *matrix, double *centre)
{
    for (int64_t first = 0; first < matrix->columns; first += CENTRE_COLUMNS)
        remedian(matrix, CENTRE_LEVELS, 0, first, (int)MIN(CENTRE_COLUMNS, matrix->columns - first),
                 centre + first);
}

typedef struct {
    const svmc_matrix *square;
    const scan_loops *scan;
    svmc_symmetry found[MAX_THREADS];
} symmetry_job;

static void measure_band(void *argument, int64_t band, int worker)
{
    symmetry_job *job = argument;
    job->scan->symmetry(job->square, band * TILE, &job->found[worker]);
}

svmc_error svmc_measure_symmetry(const svmc_runtime *runtime, const svmc_matrix *square,
                                 svmc_symmetry *symmetry)
{
    if (square->indptr || square->rows != square->columns)
        return SVMC_BAD_ARGUMENT;
    pool threads;
    svmc_pool_open(&threads, runtime);
    symmetry_job job = {.square = square, .scan = LOOPS_FOR(scan, runtime->isa)};
    svmc_pool_run(&threads, measure_band, &job, divide_up(square->rows, TILE),
                  (double)square->rows * (double)square->rows);
    *symmetry = job.found[0];
    for (int worker = 1; worker < svmc_pool_width(&threads); worker++) {
        if (isnan(job.found[worker].largest) || job.found[worker].largest > symmetry->largest)
            symmetry->largest = job.found[worker].largest;
        symmetry->asymmetry = MAX(symmetry->asymmetry, job.found[worker].asymmetry);
    }
    return svmc_pool_close(&threads);
}
