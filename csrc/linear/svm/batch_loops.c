/* gram.h states the contracts. */
#include "linear/svm/gram.h"
#include "simd/vector.h"

#define COPY_FROM(type) \
    for (int64_t at = 0; at < count; at++) { \
        to[at] = (real)((const type *)X->values)[start + at]; \
        nonzeros += to[at] != 0; \
    }

static int64_t copy(const svmc_matrix *X, int64_t row, int64_t first, int64_t count, void *out)
{
    real *restrict to = out;
    real_bits nonzeros = 0;
    int64_t start = row * X->columns + first;
    if (X->single)
        COPY_FROM(float)
    else
        COPY_FROM(double)
    return nonzeros;
}

#define LANE_FACTOR(lane, row) (real) factors[(row) + (lane)]

static void transposed(const void *from, int64_t from_stride, int64_t rows, int64_t columns,
                       const double *factors, void *to, int64_t to_stride)
{
    for (int64_t row = 0; row < rows; row += LANES) {
        vec scale = factors ? (vec){EACH_LANE(LANE_FACTOR, row)} : splat(1);
        for (int64_t column = 0; column < columns; column += LANES) {
            vec square[LANES];
    UNROLL for (int r = 0; r < LANES; r++)
                square[r] = load((const real *)from + (row + r) * from_stride + column);
            transpose(square);
            UNROLL for (int c = 0; c < LANES; c++)
                store((real *)to + (column + c) * to_stride + row, square[c] * scale);
        }
    }
}

static void drain(void *values, int64_t count, double *restrict sum)
{
    real *restrict from = values;
    for (int64_t at = 0; at < count; at++) {
        sum[at] += from[at];
        from[at] = 0;
    }
}

DEFINE_LOOPS(batch_loops, BY_WIDTH(float_batch, double_batch)) = {copy, transposed, drain};
