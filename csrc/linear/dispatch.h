/* Choosing among loops that are compiled for each instruction set, and sizing their jobs. */
#ifndef SVMC_LINEAR_DISPATCH_H
#define SVMC_LINEAR_DISPATCH_H

#include "runtime.h"

/* The address of name_baseline, name_avx2 or name_avx512. */
#ifdef __x86_64__
#define LOOPS_FOR(name, isa) \
    ((isa) == SVMC_AVX512 ? &name##_avx512 : (isa) == SVMC_AVX2 ? &name##_avx2 : &name##_baseline)
#else
#define LOOPS_FOR(name, isa) (&name##_baseline)
#endif

/* Roughly the cycles of one pass over a matrix. */
static inline double pass_cycles(const svmc_matrix *X)
{
    double rows = (double)X->rows;
    return 20 * rows + (X->indptr ? 2 * (double)X->indptr[X->rows] : rows * (double)X->columns / 2);
}

#endif
