/* With a large gamma, a row's RBF values are negligible for all but its neighbours. Rows are then
 * put in an order that keeps neighbours together, and a strip of them is skipped where its bounding
 * box lies too far from a source. */
#pragma once

#include "kernel/loops.h"

enum { GROUP_STRIPS = 8 }; /* share a box, which is tested before their own */

/* A box is the least value of each packed feature and then the greatest, as floats. */
static inline int64_t box_floats(const layout *f) { return 2 * round_up(f->features, 16); }

/* Whether enough would be skipped to pay for the tests. If so, `order` has the places in `rows` in
 * their new order. False also when memory runs out. */
bool svmc_order_by_locality(const packed_rows *p, scope *memory, const int32_t *rows, int64_t count,
                            int32_t **order);

/* These two start zeroed. */
typedef struct {
    int64_t strips, groups;
    float *boxes; /* of the strips, and then of their groups */
} strip_boxes;

typedef struct {
    int count;
    float *boxes, *cuts; /* a source's values below 2^-cut are negligible; the caller sets these */
} source_boxes;

/* These return false when memory runs out. */
bool svmc_enclose_strips(strip_boxes *made, scope *memory, pool *threads, const packed_rows *p,
                         const int32_t *rows, int64_t count);
bool svmc_enclose_sources(source_boxes *made, scope *memory, pool *threads, const packed_rows *p,
                          const int32_t *rows, int count);

/* Calls `visit` on each strip of a group, with the sources that are near it, in rising order.
 * `room` holds two numbers for each source. */
typedef void near_visitor(void *job, int64_t strip, const int32_t *near, int count);
void svmc_visit_near(const strip_boxes *strips, int64_t group, const source_boxes *sources,
                     const layout *f, svmc_isa isa, int32_t *room, near_visitor *visit, void *job);
