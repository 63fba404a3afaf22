/* Rows that repeat have equal gradients, so a problem treats them as one row with their summed
 * bound. That saves their columns, and the steps that would trade between them. */
#ifndef SVMC_TWINS_H
#define SVMC_TWINS_H

#include "points.h"

/* For each row, the first row with the same point and target. NULL if too few repeat to matter,
 * and after a failure. `targets` may be NULL. */
int32_t *find_twins(scope *memory, pool *threads, const points *p, const double *targets);

#endif
