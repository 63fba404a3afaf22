/* The memory in which one thread computes tiles, and the sources that all threads share. */
#pragma once

#include "kernel/locality.h"

/* Starts zeroed. */
typedef struct {
    source *items;
    char *values;
} source_list;

typedef struct {
    _Alignas(64) scope memory;
    char *lines, *panel_values;
    int64_t pitch; /* bytes from one of CHUNK lines to the next */
    double *sums, *errors;
    int32_t *votes, *near;
    int64_t evaluations;
    source_list sources;
    source_boxes boxes;
} thread_scratch;

extern const uint8_t svmc_in_order[CHUNK]; /* the picks of every line */

/* NULL when memory runs out. */
thread_scratch *svmc_scratch_create(scope *memory, int count, const layout *f);
void svmc_scratch_release(thread_scratch *scratches, int count);

/* Float32 lines lie closer together, so that a chunk of them stays in the first-level cache. */
static inline void *scratch_line(const thread_scratch *scratch, const tile_loops *loops, int line)
{
    return scratch->lines +
           line * (loops->width == 4 ? round_up(scratch->pitch / 2, 64) : scratch->pitch);
}

int64_t svmc_panel_bytes(const panel *columns, const tile_loops *loops);
/* Packs `columns`, in its own `values` if it has them and on the scratch if not. False when memory
 * runs out. */
bool svmc_panel_pack(panel *columns, thread_scratch *scratch, const tile_loops *loops);

/* `rows` may be NULL for the first `count` packed rows. False after a failure. */
bool svmc_sources_load(source_list *list, scope *memory, pool *threads, const tile_loops *loops,
                       const packed_rows *p, const int32_t *rows, int64_t count);

/* sum += each weight * its packed row, in float64. */
void svmc_add_packed_rows(const packed_rows *p, svmc_isa isa, const int32_t *rows,
                          const double *weights, int64_t count, double *sum);
