/* The hot loops, as one table for each instruction set and width. `real` below means the table's
 * width, float or double. */
#pragma once

#include "kernel/packed_rows.h"
#include "simd/dispatch.h"

enum {
    TILE = 64,         /* columns that share a line of a panel */
    BYTE_TILE = 256,   /* those that share a line of bytes */
    MAX_STRIP = 1024,  /* columns in a panel */
    CHUNK = 48,        /* kernel rows summed in `real` before the sum moves to float64 */
    SLICE_DEPTH = 128, /* features summed from zero, before their sum joins a dot product */
    SUM_ROUNDINGS = CHUNK / 2 + 2, /* of a weighted term, in its half of a chunk's sum */
    SUM_LANES = 16,
    MOST_BOX_FEATURES = 256,
};

/* A packed row whose kernel row is wanted. */
typedef struct {
    const void *values;
    int32_t frequent, count; /* sparse layouts: the first `frequent` values have lines */
    int32_t row;
    double norm;
} source;

/* Up to a layout's `strip` of packed rows, one in each vector lane. Each tile of them is lines of
 * TILE reals: -norm / 2, then the layout's lines. Lines of bytes follow all the tiles instead. A
 * sparse panel ends with an index of its rare values. */
typedef struct {
    const packed_rows *data;
    const int32_t *rows;
    int count;
    void *values;
} panel;

/* Of reals, in each tile. As 16-bit integers, several features share a real. */
static inline int64_t tile_lines(const packed_rows *p, int width)
{
    const layout *f = p->layout;
    return 1 + (!p->as_integers ? f->lines : f->sparse ? 0 : divide_up(2 * f->features, width));
}

static inline int64_t panel_line_bytes(const panel *columns)
{
    const layout *f = columns->data->layout;
    return columns->data->as_integers && f->sparse ? f->lines * round_up(columns->count, BYTE_TILE)
                                                   : 0;
}

static inline int64_t panel_rare_values(const panel *columns)
{
    int64_t count = 0;
    for (int at = 0; at < columns->count; at++)
        count += columns->data->indptr[columns->rows[at] + 1] -
                 columns->data->rare_starts[columns->rows[at]];
    return count;
}

/* A power of two, with few features to a bucket. */
static inline int64_t panel_buckets(const panel *columns)
{
    const layout *f = columns->data->layout;
    int64_t wanted = MIN(3 * panel_rare_values(columns), f->features), buckets = 2;
    while (buckets < wanted || (wanted && buckets < MIN(MAX_STRIP, f->features)))
        buckets *= 2;
    return buckets;
}

typedef struct {
    int width; /* bytes in a real */
    /* A source's values: a real for each feature, or two reals' room for each sparse value. */
    void (*load)(const packed_rows *p, int64_t row, void *out);
    void (*pack)(const panel *columns);
    /* out[r][c] (+)= sum over k < depth of rows[r].values[k] * right[k * stride + c], with
     * `columns` rounded up to whole vectors. */
    void (*multiply)(const source *rows, int count, const void *right, int64_t stride,
                     int64_t depth, int columns, bool add, void *const *out);
    /* out[r][c] = K(rows[r], column c), with the same bits in whichever tile the pair meets. */
    void (*evaluate)(const packed_rows *from, const source *rows, int count, const panel *columns,
                     void *const *out);
    /* sums[c] += sum over t of weights[t] * lines[picks[t]][c] */
    void (*accumulate)(void *const *lines, const uint8_t *picks, const double *weights, int count,
                       int columns, double *sums);
    /* out[c] = line[positions[c]], then zeros to a whole vector. `out` may be at or before `line`
     * if the positions rise. */
    void (*gather)(const void *line, const int32_t *positions, int64_t count, void *out);
    /* Writes the box of locality.h around some rows. */
    void (*enclose)(const packed_rows *p, const int32_t *rows, int64_t count, void *box);
    /* Lists those of the `candidates`, or of all if that is NULL, whose RBF value with some row in
     * `box` may exceed 2^-cut. `points` has a box around each, of `reals` values. */
    int (*select_near)(const void *box, const void *points, const float *cuts, int64_t reals,
                       const int32_t *candidates, int count, int32_t *near);
} tile_loops;

typedef struct {
    double count[SUM_LANES], sum[SUM_LANES], squares[SUM_LANES];
} lane_sums;

static inline void lane_sums_add(lane_sums *sums, int lane, double value, double shift)
{
    double deviation = value != 0 ? value - shift : 0;
    sums->count[lane] += value != 0 ? 1 : 0;
    sums->sum[lane] += deviation;
    sums->squares[lane] += deviation * deviation;
}

/* The best `sign * (gradient + offset)` in each bucket of positions, and where it is. */
typedef struct {
    double *best;
    int64_t *where;
} buckets;

/* Passes over float64 arrays, which are padded to whole tiles with values that never win. */
typedef struct {
    int lanes;
    void (*profile)(const svmc_matrix *dense, int64_t from, int64_t to, double shift,
                    lane_sums *sums);
    void (*symmetry)(const svmc_matrix *square, int64_t first_row, svmc_symmetry *found);
    /* In an integral layout, returns whether the rows fit it. */
    bool (*norms)(packed_rows *p, int64_t first_row, int64_t end_row);
    void (*add_packed_row)(const packed_rows *p, int64_t row, double weight, double *sum);
    /* sums += weight * line, and sizes += |weight * line|, in float64. */
    void (*add_line)(const float *line, double weight, int64_t count, double *sums, double *sizes);
    /* A bucket is one lane of `depth` vectors in a row. */
    void (*rank)(const double *gradient, const double *up, const double *down, int64_t from,
                 int64_t to, int depth, const buckets ends[2], int64_t first_bucket);
    int64_t (*count_above)(const double *values, int64_t count, double threshold);
    /* Sets `keep` where a variable could rise from above `low` or fall from below `high`, and
     * returns how many are set. */
    int64_t (*mark_needed)(const double *gradient, const double *up, const double *down,
                           int64_t count, double low, double high, uint8_t *keep);
    /* The position whose fall, paired with a rise at `top`, gains most; -1 if none gains. */
    int64_t (*partner)(const double *gradient, const double *down, const double *diagonal,
                       const void *line, bool single, int64_t from, int64_t to, double top,
                       double top_diagonal, double *gain);
} scan_loops;

DECLARE_LOOPS(tile_loops, float_tile);
DECLARE_LOOPS(tile_loops, double_tile);
DECLARE_LOOPS(scan_loops, scan);

static inline const tile_loops *tile_loops_for(svmc_isa isa, bool single)
{
    return single ? LOOPS_FOR(float_tile, isa) : LOOPS_FOR(double_tile, isa);
}
