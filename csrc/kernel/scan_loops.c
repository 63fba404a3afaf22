/* Passes over float64 arrays. loops.h states their contracts. */
#include "kernel/loops.h"
#include "simd/rows.h"

#include "kernel/features.h"

typedef float narrow_vec __attribute__((vector_size(VECTOR_BYTES / 2), aligned(4), may_alias));

INLINE vec load_either(const void *values, bool single, int64_t at)
{
    return single ? __builtin_convertvector(*(const narrow_vec *)((const float *)values + at), vec)
                  : load((const double *)values + at);
}

static void profile(const svmc_matrix *dense, int64_t from, int64_t to, double shift,
                    lane_sums *sums)
{
    enum { VECTORS = SUM_LANES / LANES };
    vec count[VECTORS] = {0}, sum[VECTORS] = {0}, squares[VECTORS] = {0};
    for (; from + SUM_LANES <= to; from += SUM_LANES)
    UNROLL for (int v = 0; v < VECTORS; v++) {
            vec value = load_either(dense->values, dense->single, from + v * LANES);
            ivec counts = (ivec)(value != 0);
            vec deviation = choose(counts, value - shift, splat(0));
            count[v] += choose(counts, splat(1), splat(0));
            sum[v] += deviation;
            squares[v] += deviation * deviation;
        }
    memcpy(sums->count, count, sizeof count);
    memcpy(sums->sum, sum, sizeof sum);
    memcpy(sums->squares, squares, sizeof squares);
    for (int lane = 0; from + lane < to; lane++)
        lane_sums_add(sums, lane, matrix_value(dense, from + lane), shift);
}

static void symmetry(const svmc_matrix *square, int64_t first_row, svmc_symmetry *found)
{
    int64_t n = square->rows, whole = n / LANES * LANES, end_row = MIN(first_row + TILE, n);
    vec largest = splat(0), asymmetry = splat(0), poison = splat(0);
#define COMPARE(a, b)                                        \
    do {                                                     \
        largest = larger(magnitude(a), largest);             \
        largest = larger(magnitude(b), largest);             \
        asymmetry = larger(magnitude((a) - (b)), asymmetry); \
        poison += (a) * 0 + (b) * 0;                         \
    } while (0)
    for (int64_t column = first_row; column < whole; column += LANES)
        for (int64_t row = first_row; row < MIN(end_row, whole); row += LANES) {
            vec mirror[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++)
                mirror[lane] = load_either(square->values, square->single, (column + lane) * n + row);
            transpose(mirror);
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                vec value = load_either(square->values, square->single, (row + lane) * n + column);
                COMPARE(value, mirror[lane]);
            }
        }
    for (int64_t row = first_row; row < end_row; row++)
        for (int64_t column = whole; column < n; column++)
            COMPARE(splat(matrix_value(square, row * n + column)), splat(matrix_value(square, column * n + row)));
#undef COMPARE
    double top = largest_lane(largest) + sum_of_lanes(poison);
    if (isnan(top) || top > found->largest)
        found->largest = top;
    found->asymmetry = MAX(found->asymmetry, largest_lane(asymmetry));
}

enum { STAGED = 512 };

INLINE double norm_of(const layout *f, const double *values, int64_t count)
{
    double sum = 0;
    for (int64_t at = 0; f->term != PRODUCT && at < count; at++)
        sum += fabs(values[at]);
    return f->term == PRODUCT ? dot(values, values, count) : sum;
}

INLINE bool are_integral(const double *values, int64_t count)
{
    int64_t misfits = 0;
    for (int64_t at = 0; at < count; at++)
        misfits += !(fabs(values[at]) <= LARGEST_INTEGRAL) | (values[at] + ROUNDING_SHIFT - ROUNDING_SHIFT != values[at]);
    return !misfits;
}

/* Centred, a sparse row's ones stay 1, or its zeros become -1. */
INLINE bool are_bits(const packed_rows *p, int64_t from, int64_t to)
{
    bool fits = true;
    for (int64_t at = from; at < to; at++) {
        double centre = p->layout->centre[p->indices[at]];
        fits &= (centre == 0 && p->values[at] == 1) | (centre == 1 && p->values[at] == -1);
    }
    return fits;
}

static bool norms(packed_rows *p, int64_t first_row, int64_t end_row)
{
    bool fits = p->layout->integral && (!p->layout->sparse || are_bits(p, p->indptr[first_row], p->indptr[end_row]));
    const layout *f = p->layout;
    _Alignas(64) double staged[STAGED];
    for (int64_t row = first_row; row < end_row; row++) {
        double norm = f->sparse ? norm_of(f, p->values + p->indptr[row], p->indptr[row + 1] - p->indptr[row]) : 0;
        for (int64_t first = 0; !f->sparse && first < f->features; first += STAGED) {
            int64_t count = MIN(STAGED, f->features - first);
            load_features(p, row, first, count, staged);
            norm += norm_of(f, staged, count);
            fits = fits && are_integral(staged, count);
        }
        p->norms[row] = norm * f->product_scale;
    }
    return fits;
}

static void add_packed_row(const packed_rows *p, int64_t row, double weight, double *sum)
{
    _Alignas(64) double staged[STAGED];
    for (int64_t first = 0; first < p->layout->features; first += STAGED) {
        int64_t count = MIN(STAGED, p->layout->features - first);
        load_features(p, row, first, count, staged);
        add_scaled(sum + first, weight, staged, count);
    }
}

static void add_line(const float *line, double weight, int64_t count, double *restrict sums,
                     double *restrict sizes)
{
    for (int64_t at = 0; at < count; at++)
        sums[at] += weight * line[at], sizes[at] += fabs(weight * line[at]);
}

static void rank(const double *gradient, const double *up, const double *down, int64_t from, int64_t to,
                 int depth, const buckets ends[2], int64_t bucket)
{
    for (; from < to; bucket += LANES) {
        vec best[2] = {splat(-INFINITY), splat(-INFINITY)};
        ivec index = lane_numbers() + from, where[2] = {index, index};
        for (int64_t end = MIN(from + depth * LANES, to); from < end; from += LANES, index += LANES) {
            vec value = load(gradient + from);
            vec scores[2] = {value + load(up + from), -value - load(down + from)};
            UNROLL for (int side = 0; side < 2; side++) {
                where[side] = (ivec)choose((ivec)(scores[side] > best[side]), (vec)index, (vec)where[side]);
                best[side] = larger(scores[side], best[side]);
            }
        }
        UNROLL for (int side = 0; side < 2; side++) {
            store(ends[side].best + bucket, best[side]);
            memcpy(ends[side].where + bucket, &where[side], sizeof(ivec));
        }
    }
}

static int64_t count_above(const double *values, int64_t count, double threshold)
{
    int64_t above = 0;
    for (int64_t at = 0; at < count; at++)
        above += values[at] > threshold;
    return above;
}

static int64_t mark_needed(const double *gradient, const double *up, const double *down, int64_t count,
                           double low, double high, uint8_t *restrict keep)
{
    int32_t kept = 0;
    for (int64_t at = 0; at < count; at++) {
        keep[at] |= (uint8_t)((gradient[at] + up[at] >= low) | (gradient[at] + down[at] <= high));
        kept += keep[at];
    }
    return kept;
}

static int64_t partner(const double *gradient, const double *down, const double *diagonal,
                       const void *line, bool single, int64_t from, int64_t to, double top,
                       double top_diagonal, double *gain)
{
    vec best = splat(0), flattest = splat(fabs(top_diagonal) * DBL_EPSILON + 1e-250);
    ivec index = lane_numbers() + from, where = lane_numbers() * 0 - 1;
    for (; from < to; from += LANES, index += LANES) {
        vec gap = larger(top - load(gradient + from) - load(down + from), splat(0));
        vec curvature = load(diagonal + from) + top_diagonal - 2 * load_either(line, single, from);
        vec score = gap * gap / larger(curvature, flattest);
        where = (ivec)choose((ivec)(score > best), (vec)index, (vec)where);
        best = larger(score, best);
    }
    *gain = largest_lane(best);
    int lane = 0;
    while (best[lane] != *gain)
        lane++;
    return where[lane];
}

DEFINE_LOOPS(scan_loops, scan) = {LANES, profile, symmetry, norms, add_packed_row, add_line, rank, count_above, mark_needed, partner};
