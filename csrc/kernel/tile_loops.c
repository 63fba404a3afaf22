/* A tile of kernel values, and their weighted sum. loops.h states the contracts. */
#include "kernel/loops.h"
#include "simd/vector.h"

#include "kernel/features.h"
#include "kernel/panels.h"
#include "kernel/products.h"

INLINE vec whole_power(vec base, int64_t degree)
{
    vec result = degree % 2 ? base : splat(1);
    while (degree /= 2) {
        base *= base;
        if (degree % 2)
            result *= base;
    }
    return result;
}

INLINE vec hyperbolic_tangent(vec x)
{
    ivec sign = (ivec)x & (ivec)splat((real)-0.0);
    vec decay = power_of_two((vec)((ivec)x ^ sign) * (real)(-2 * M_LOG2E));
    return (vec)((ivec)((1 - decay) / (1 + decay)) | sign);
}

INLINE vec ratio(vec above, vec below, real for_zero)
{
    return choose((ivec)(below == 0), splat(for_zero), above / below) +
           below * 0; /* NaN if infinite */
}

/* Turns the inner loop's results into kernel values: `vectors` of them at a time, over `columns`
 * from `first`. A distance is completed from the dot product and the two norms. */
INLINE void apply_kernel(const layout *f, const source *rows, int count, const real *halves,
                         int first, int columns, int vectors, void *const *out)
{
#define EACH_VALUE(inner_value, flags, transform) \
    for (int r = 0; r < count; r++) { \
        real *line = (real *)out[r] + first, half = (real)(-0.5 * rows[r].norm); \
        for (int start = 0; start < columns; start += vectors * LANES) { \
            vec values[MOST_POWERS]; \
            UNROLL for (int v = 0; v < vectors; v++) \
            { \
                int column = start + v * LANES; \
                vec x = load(line + column) inner_value; \
                vec left = splat(-2 * half), right = -2 * load(halves + column); \
                (void)left, (void)right; \
                values[v] = transform; \
            } \
            if ((flags) & IS_POWER_OF_TWO) \
                powers_of_two(values, vectors); \
            UNROLL for (int v = 0; v < vectors; v++) store(line + start + v * LANES, values[v]); \
        } \
    }
#define APPLY(kind, name, inner, term, flags, transform, ...) \
    case KERNEL_##kind: \
        if (inner == DISTANCE && f->subtracts) \
            EACH_VALUE(*rate, flags, transform) \
        else if (inner == DISTANCE) \
            EACH_VALUE(+(load(halves + column) + half), flags, transform) \
        else if (inner == DOT_PRODUCT && !((flags) & IS_LINEAR)) \
            EACH_VALUE(, flags, transform) \
        break;
    const svmc_kernel parameters = f->kernel, *k = &parameters;
    const real coef0 = (real)k->coef0, rate = (real)(-k->gamma * M_LOG2E);
    switch (k->kind) {
        FOR_EACH_KERNEL(APPLY)
    }
}

static void copy_precomputed(const source *rows, int count, const panel *columns, void *const *out)
{
    const svmc_matrix *matrix = &columns->data->matrix;
    bool flipped = columns->data->rows_are_columns;
    int64_t row_step = flipped ? 1 : matrix->columns, column_step = flipped ? matrix->columns : 1;
    for (int r = 0; r < count; r++) {
        real *line = out[r];
        int column = 0;
        for (; column < columns->count; column++)
            line[column] = (real)matrix_value(matrix, rows[r].row * row_step +
                                                          columns->rows[column] * column_step);
        for (; column % LANES; column++)
            line[column] = 0;
    }
}

static void evaluate(const packed_rows *from, const source *rows, int count, const panel *columns,
                     void *const *out)
{
    const layout *f = from->layout;
    if (is_precomputed(f))
        copy_precomputed(rows, count, columns, out);
#if REAL_BYTES == 8
    else if (f->subtracts)
        subtracted_distances(from, rows, count, columns, out);
#endif
    else if (f->sparse)
        multiply_sparse(rows, count, columns, out);
    else if (f->integral)
        multiply_integral(rows, count, columns, out);
    else
        FOR_TERM(f->term, multiply_dense, rows, count, columns, out, false);

    for (int first = 0; !is_precomputed(f) && first < columns->count; first += TILE)
        if (first + TILE <= columns->count)
            apply_kernel(f, rows, count, panel_line(columns, 0, first), first, TILE, MOST_POWERS,
                         out);
        else
            apply_kernel(f, rows, count, panel_line(columns, 0, first), first,
                         columns->count - first, 1, out);
}

/* Alternate lines go to separate sums, which hides the latency and halves the rounding. */
enum { WIDE_VECTORS = 4, WAYS = 2 };

INLINE void accumulate_block(void *const *lines, const uint8_t *picks, const double *weights,
                             int count, int column, int vectors, real *out)
{
    vec sums[WAYS][WIDE_VECTORS];
    UNROLL for (int way = 0; way < WAYS; way++)
        UNROLL for (int v = 0; v < vectors; v++) sums[way][v] = splat(0);
    for (int term = 0; term < count; term += WAYS)
        UNROLL for (int way = 0; way < WAYS; way++) {
            if (way && term + way == count)
                break;
            const real *line = (const real *)lines[picks[term + way]] + column;
            vec weight = splat((real)weights[term + way]);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[way][v] = multiply_add(weight, load(line + v * LANES), sums[way][v]);
        }
    UNROLL for (int v = 0; v < vectors; v++)
        store(out + v * LANES, sums[0][v] + sums[1][v]);
}

static void accumulate(void *const *lines, const uint8_t *picks, const double *weights, int count,
                       int columns, double *restrict sums)
{
    enum { WIDE = WIDE_VECTORS * LANES };
    _Alignas(64) real partial[WIDE];
    int column = 0;
    for (; column + WIDE <= columns; column += WIDE) {
        accumulate_block(lines, picks, weights, count, column, WIDE_VECTORS, partial);
        for (int lane = 0; lane < WIDE; lane++)
            sums[column + lane] += partial[lane];
    }
    for (; column < columns; column += LANES) {
        accumulate_block(lines, picks, weights, count, column, 1, partial);
        for (int lane = 0; lane < MIN(LANES, columns - column); lane++)
            sums[column + lane] += partial[lane];
    }
}

static void enclose(const packed_rows *p, const int32_t *rows, int64_t count, void *box)
{
    int64_t features = p->layout->features, half = round_up(features, 16);
    real *low = box, *high = low + half, values[MOST_BOX_FEATURES] = {0};
    for (int64_t at = 0; at < count; at++) {
        load_features(p, rows[at], 0, features, values);
        for (int64_t k = 0; k < half; k += LANES) {
            store(low + k, at ? smaller(load(low + k), load(values + k)) : load(values + k));
            store(high + k, at ? larger(load(high + k), load(values + k)) : load(values + k));
        }
    }
}

static int select_near(const void *box, const void *points, const float *cuts, int64_t reals, const int32_t *candidates, int count, int32_t *near)
{
    const real *low = box, *high = low + reals / 2;
    int found = 0;
    for (int first = 0; first < count; first += LANES) {
        vec sums[LANES];
        const real *point[LANES];
        int32_t numbers[LANES];
        UNROLL for (int lane = 0; lane < LANES; lane++) {
            int at = MIN(first + lane, count - 1);
            numbers[lane] = candidates ? candidates[at] : at;
            point[lane] = (const real *)points + numbers[lane] * reals, sums[lane] = splat(0);
        }
        for (int64_t k = 0; k < reals / 2; k += LANES)
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                vec x = load(point[lane] + k), apart = x - smaller(larger(x, load(low + k)), load(high + k));
                sums[lane] = multiply_add(apart, apart, sums[lane]);
            }
        transpose(sums);
        UNROLL for (int lane = 1; lane < LANES; lane++) sums[0] += sums[lane];
        /* The exponent is half the squared distance, and rounding gets a little of that. */
        for (int lane = 0; lane < MIN(LANES, count - first); lane++) {
            near[found] = numbers[lane];
            found += !(0.495f * sums[0][lane] - 0.1f >= cuts[numbers[lane]]);
        }
    }
    return found;
}

DEFINE_LOOPS(tile_loops, BY_WIDTH(float_tile, double_tile)) = {REAL_BYTES, load_row, pack, multiply, evaluate, accumulate, gather, enclose, select_near};
