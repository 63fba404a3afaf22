/* The memory in which one thread computes tiles, and the sources that all threads share. */
#ifndef SVMC_WORKBENCH_H
#define SVMC_WORKBENCH_H

#include "simd/dispatch.h"

/* Starts zeroed. */
typedef struct {
    _Alignas(64) double lines[CHUNK][TILE];
    scope memory;
    char *panel_values;
    int32_t *slots;
    int64_t zeroed_bytes, zeroed_slots;
    double *sums;
    int32_t *votes;
} workbench;

workbench *workbenches_create(scope *memory, int count);
void workbenches_release(workbench *benches, int count);

static inline int64_t dense_panel_bytes(const frame *f, const tile_loops *loops)
{
    return (f->features + 1) * TILE * loops->width;
}

/* Packs `columns`, in its own `values` if it has them and on the bench if not. Every panel opened
 * is closed before the next. False when memory runs out. */
bool panel_open(panel *columns, workbench *bench, const tile_loops *loops);
void panel_close(const panel *columns, const tile_loops *loops);

/* Starts zeroed. */
typedef struct {
    source *items;
    char *values;
} source_list;

/* `rows` may be NULL for the first `count` points. False after a failure. */
bool sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                  const points *p, const int32_t *rows, int64_t count);

/* sum += weight * point, in float64. */
void point_add(const points *p, svmc_isa isa, int32_t row, double weight, double *sum);

#endif
