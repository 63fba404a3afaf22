/* The loops of loops.h. */
#include "loops.h"
#include "simd/rows.h"

#include "enumeration.h"

enum { PER_LINE = 8, PREFETCHED = 4 * PER_LINE }; /* doubles */

static void score_row(const svmc_matrix *rows, int64_t row, const double *weights, int64_t width,
                      double *scores)
{
    const double *values = rows->values;
    if (!rows->indptr || width < LANES) {
        storage form = {.sparse = rows->indptr};
        for (int64_t label = 0; label < width; label++)
            scores[label] = row_dot(form, row_of(form, rows, row),
                                    weights + label * (form.sparse ? 1 : rows->columns), width);
        return;
    }
    int64_t start = rows->indptr[row], end = rows->indptr[row + 1];
    /* The weights lie all over memory, and the next row is usually wanted next. */
    for (int64_t at = end; row + 1 < rows->rows && at < rows->indptr[row + 2]; at++)
        for (int64_t label = 0; label < MIN(width, PREFETCHED) + PER_LINE - 1; label += PER_LINE)
            __builtin_prefetch(weights + rows->indices[at] * width + MIN(label, width - 1));
    /* The last vector overlaps the one before it, so the weights need no padding. */
    for (int64_t next = 0; next < width; next += LANES) {
        int64_t label = MIN(next, width - LANES);
        vec sum = {0};
        for (int64_t at = start; at < end; at++)
            sum = multiply_add(splat(values[at]), load(weights + rows->indices[at] * width + label),
                               sum);
        store(scores + label, sum);
    }
}

static void advance(const double *previous, const double *transitions, int64_t width,
                    double *scores)
{
    for (int64_t to = 0; to < width; to += LANES) {
        vec best = splat(-INFINITY);
        for (int64_t from = 0; from < width; from++)
            best =
                larger(splat(previous[from]) + load(transitions + from * (width + 1) + to), best);
        store(scores + to, load(scores + to) + best);
    }
}

static bool reusable(const double *z, const double *solved, const double *posed, double epsilon,
                     int64_t count)
{
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        vec now = load(posed + at), against = (2 * load(z + at) - 1) * (load(solved + at) - now);
        if (largest_lane(against - epsilon * larger(now, -now)) > 0)
            return false;
    }
    for (; at < count; at++)
        if ((2 * z[at] - 1) * (solved[at] - posed[at]) > epsilon * fabs(posed[at]))
            return false;
    return true;
}

DEFINE_LOOPS(structured_loops, structured) = {score_row, advance, best_subset, reusable};
