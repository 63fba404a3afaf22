/* Each formulation is a short set-up and read-out around the one solver. */
#ifndef SVMC_FORMULATION_H
#define SVMC_FORMULATION_H

#include "solver.h"

/* The support rows of one problem: its positive class first, each class in the order given. */
typedef struct {
    int64_t count;
    int32_t *rows;
    double *coefficients;
} support_list;

/* Solves problem `index`, allocating its support in `kept`. `twins` may be NULL. */
void solve_problem(solver *s, const svmc_problems *problems, const int32_t *twins, int64_t index,
                   scope *kept, support_list *support, svmc_report *report);

#endif
