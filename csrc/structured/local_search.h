/* Improves a feasible point of a 0-1 program by changing one group at a time. */
#pragma once

#include "structured.h"

typedef struct {
    double *totals;  /* room for every constraint of every set */
    int32_t *chosen; /* room for the variables of the largest set */
} search_scratch;

/* Moves `z` uphill within the feasible set. */
void svmc_local_search(const svmc_feasible_sets *sets, int64_t set, const double *coefficients,
                       double *z, search_scratch scratch);
