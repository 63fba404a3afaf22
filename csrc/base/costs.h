/* What work costs, in processor cycles. Choices rest on these and never on a clock, so that every
 * run gives the same result. benchmarks/costs.py measures the table. */
#pragma once

#include "runtime.h"

typedef struct {
    double feature;   /* one term of a dense dot product */
    double transform; /* the rest of a kernel value, and adding it to a sum */
    double variable;  /* a variable's share of one SMO step */
} vector_costs;

static inline vector_costs costs_of(svmc_isa isa, bool single)
{
    static const vector_costs COSTS[][2] = {
        [SVMC_BASELINE] = {{0.46, 11, 5.7}, {0.23, 3.6, 2.6}},
        [SVMC_AVX2] = {{0.14, 3.2, 2.4}, {0.073, 1.5, 1}},
        [SVMC_AVX512] = {{0.0625, 0.94, 0.6}, {0.03125, 0.3125, 0.3}},
    };
    return COSTS[isa][single];
}

/* Whether one instruction multiplies 16-bit integers in pairs and adds each pair's products. */
#ifdef __x86_64__
#define HAS_INTEGER_PRODUCTS 1
#else
#define HAS_INTEGER_PRODUCTS 0
#endif

/* Reading a float32 value back from memory. Narrower vectors come with slower memory. */
static inline double reading_cost(svmc_isa isa) { return isa == SVMC_AVX512 ? 0.4 : 1.1; }

/* The fixed part of an SMO step, and all of one with its share of blocks and gradient updates. */
static const double STEP_CYCLES = 130, WHOLE_STEP_CYCLES = 500;
/* The rest of the kernel's costs are in readings. A value of a precomputed and of a callable
 * kernel: */
static const double PRECOMPUTED_READINGS = 15, CALLABLE_READINGS = 125;
/* What a value must cost before caching it pays: in a free variable's short row, which stays in the
 * processor's caches; in its long one; and for a variable at its bound, which seldom moves. */
static const double SHORT_ROW_READINGS = 2.75, LONG_ROW_READINGS = 3.75, BOUNDED_ROW_READINGS = 30;
/* Past this cost of a value, keeping rows beats any other saving. */
static const double EXPENSIVE_KERNEL = 5;
/* The work that pays for starting a thread, and for waking one. */
static const double CYCLES_WORTH_STARTING = 6e5, CYCLES_WORTH_SHARING = 1e4;

/* One pass over a matrix. */
static inline double pass_cycles(const svmc_matrix *X)
{
    double rows = (double)X->rows;
    return 20 * rows + (X->indptr ? 2 * (double)X->indptr[X->rows] : rows * (double)X->columns / 2);
}
