/* The memory in which one thread computes tiles, and the sources that all threads share. */
#ifndef SVMC_WORKBENCH_H
#define SVMC_WORKBENCH_H

#include "simd/dispatch.h"

typedef struct {
    _Alignas(64) scope memory;
    char *lines, *panel_values;
    int64_t pitch; /* bytes from one of CHUNK lines to the next */
    double *sums, *errors;
    int32_t *votes;
} workbench;

/* NULL when memory runs out. */
workbench *workbenches_create(scope *memory, int count, const frame *f);
void workbenches_release(workbench *benches, int count);

/* Float32 lines lie closer together, so that a chunk of them stays in the first-level cache. */
static inline void *bench_line(const workbench *bench, const tile_loops *loops, int line)
{
    return bench->lines +
           line * (loops->width == 4 ? round_up(bench->pitch / 2, 64) : bench->pitch);
}

int64_t panel_bytes(const panel *columns, const tile_loops *loops);
/* Packs `columns`, in its own `values` if it has them and on the bench if not. False when memory
 * runs out. */
bool panel_pack(panel *columns, workbench *bench, const tile_loops *loops);

/* Starts zeroed. */
typedef struct {
    source *items;
    char *values;
} source_list;

/* `rows` may be NULL for the first `count` points. False after a failure. */
bool sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                  const points *p, const int32_t *rows, int64_t count);

/* sum += each weight * its point, in float64. */
void points_add(const points *p, svmc_isa isa, const int32_t *rows, const double *weights,
                int64_t count, double *sum);

#endif
