/* The kernel matrix where other processes hold the rows: see shard.h. The workers then have the
 * active rows' gradient, and after a round the coordinator knows only that of the best candidates.
 * The scan passes over the rest, which is NaN, and anything else fetches it first. */
#pragma once

#include "kernel/kernel_rows.h"
#include "shard.h"

struct svmc_layout {
    scope memory;
    layout layout;
    packed_rows sample;
};

/* Rows with scales and no values. `f` is to outlast them. */
packed_rows svmc_remote_rows(const svmc_remote *remote, layout *f, int64_t rows);

/* These stand for svmc_rows_add_uncached, svmc_rows_block and svmc_rows_add. */
bool svmc_remote_add(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                     int64_t count, double deadline, double *sums);
void svmc_remote_block(kernel_matrix *K, const int32_t *positions, int count, void *block,
                       int64_t stride);
void svmc_remote_update(kernel_matrix *K, const int32_t *ids, int count);

/* Offers a sum to the helpers, if it is large. Returns whether they have added it. */
bool svmc_helpers_add(kernel_rows *k, bool single, const terms *t, const int32_t *columns,
                      int64_t count, double *sums);
