/* Exact solutions of 0-1 programs, kept by feasible set. It knows nothing of features or weights.
 */
#pragma once

#include "local_search.h"
#include "loops.h"
#include "base/memory.h"

typedef struct {
    svmc_feasible_sets sets;
    const structured_loops *loops;
    const vector_loops *vector;
    double **rings; /* by set: entries of coefficients, then their solution; the oldest makes way */
    int64_t *stored; /* by set: how many entries it was ever given */
    int64_t *latest; /* by example: the number of its last entry, or -1 */
    double *residual, *tops, *slopes, *improved;
    search_scratch search;
} solution_cache;

typedef struct {
    const double *z; /* no worse than any entry read; NULL if there is none */
    double slack;    /* the optimum scores at most this much more */
    bool hit;        /* it may stand in for the optimum at this epsilon */
} cached_answer;

bool svmc_solution_cache_open(solution_cache *cache, scope *memory, const svmc_feasible_sets *sets,
                              int64_t examples, svmc_isa isa);

/* `hint` is a feasible point, read only by the local search. */
cached_answer svmc_solution_cache_find(solution_cache *cache, int64_t example,
                                       const double *coefficients, const int32_t *hint,
                                       double epsilon);

/* Keeps the coefficients, and returns the place where the caller must write their exact solution.
 */
double *svmc_solution_cache_add(solution_cache *cache, int64_t example, const double *coefficients);
