/* Rows that repeat have equal gradients, so a problem treats them as one row with their summed
 * bound. That saves their columns, and the steps that would trade between them. */
#pragma once

#include "kernel/packed_rows.h"

/* For each row, the first row with the same packed row and target. NULL if too few repeat to
 * matter, and after a failure. `targets` may be NULL. */
int32_t *svmc_find_duplicates(scope *memory, pool *threads, const packed_rows *p,
                              const double *targets);
