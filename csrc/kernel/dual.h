/* One quadratic program for all five formulations, over signed coefficients b:
 *
 *     minimise  b'Kb / 2 - linear'b + epsilon * sum|b|    within bounds, with sum(b) fixed.
 *
 * A row has a positive variable in [0, bound], a negative one in [-bound, 0], or both, and b is
 * their sum. With two groups, the positive and the negative variables each keep their own sum.
 * Rows are numbered by `id`, and variables by 2 * id + side. */
#pragma once

#include "kernel/packed_rows.h"

enum { POSITIVE, NEGATIVE }; /* sides */
enum { BOTH_SIDES = 3 };
enum { UP, DOWN }; /* the directions in which a variable may move */

typedef struct {
    const packed_rows *data;
    int64_t count;
    int groups;
    int32_t *data_row;
    uint8_t *sides; /* a bit for each */
    double *bound, *linear, *value[2];
    double sums[2]; /* by group */
    double epsilon;
    /* Zero, unless the ids are in an order of locality.h. Then a term of a gradient that is smaller
     * than this may be skipped. */
    double negligible;
    /* NULL, unless rounding in the sum of b * x would hide a linear model's weight vector. Then the
     * weights as Newton's method found them, and the b that they stand for. */
    double *base_weights, *base;
    /* NULL, or for each side what svmc_class_block gives for its rows. Then no rows are merged. */
    const float *class_blocks[2];
} dual;

static inline double coefficient(const dual *d, int64_t id)
{
    return d->value[POSITIVE][id] + d->value[NEGATIVE][id];
}
/* The part of b that a gradient is summed from. */
static inline double summed_coefficient(const dual *d, int64_t id)
{
    return coefficient(d, id) - (d->base_weights ? d->base[id] : 0);
}
static inline bool has_side(const dual *d, int64_t id, int side)
{
    return d->sides[id] >> side & 1;
}
static inline double lower_bound(const dual *d, int64_t id, int side)
{
    return side ? -d->bound[id] : 0;
}
static inline double upper_bound(const dual *d, int64_t id, int side)
{
    return side ? 0 : d->bound[id];
}
static inline double side_offset(const dual *d, int side)
{
    return side ? d->epsilon : -d->epsilon;
}
static inline int group_of(const dual *d, int side) { return d->groups == 2 ? side : 0; }
static inline bool is_free(const dual *d, int64_t id, int side)
{
    return d->value[side][id] != 0 && fabs(d->value[side][id]) != d->bound[id];
}
static inline bool has_free_side(const dual *d, int64_t id)
{
    return is_free(d, id, POSITIVE) || is_free(d, id, NEGATIVE);
}
static inline double magnitude_of(const dual *d, int64_t id)
{
    return d->data->magnitudes[d->data_row[id]];
}
static inline double error_scale_of(const dual *d, int64_t id)
{
    return d->data->error_scales[d->data_row[id]];
}
/* Linear kernel: writes `sign` times the weight vector. */
void svmc_dual_weights(const dual *d, pool *threads, double sign, double *weights);
