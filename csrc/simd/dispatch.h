/* The one way to choose an instruction set. The build compiles each file named *_loops.c once for
 * every set, and each time it defines a table of functions with DEFINE_LOOPS. */
#pragma once

#include "runtime.h"

#define DECLARE_LOOPS(type, name) \
    extern const type svmc_##name##_baseline, svmc_##name##_avx2, svmc_##name##_avx512

#ifdef __x86_64__
#define LOOPS_FOR(name, isa) \
    ((isa) == SVMC_AVX512 ? &svmc_##name##_avx512 \
     : (isa) == SVMC_AVX2 ? &svmc_##name##_avx2 \
                          : &svmc_##name##_baseline)
#else
#define LOOPS_FOR(name, isa) ((void)(isa), &svmc_##name##_baseline)
#endif

/* Operations on float64 vectors, and on one row of any matrix. All but `logistic` give the same
 * bits on every instruction set. */
typedef struct {
    double (*dot)(const double *left, const double *right, int64_t count);
    void (*add_scaled)(double *sum, double weight, const double *values, int64_t count);
    /* A sparse row meets the weight of column j at weights[j * step]. */
    double (*row_dot)(const svmc_matrix *X, int64_t row, const double *weights, int64_t step);
    void (*add_row)(const svmc_matrix *X, int64_t row, double weight, double *sum, int64_t step);
    /* These two need room for whole vectors. The largest value, and the smallest finite one. */
    void (*extremes)(const double *values, int64_t count, double *smallest, double *largest);
    void (*logistic)(double *values, int64_t count); /* x becomes 1 / (1 + exp(x)) */
} vector_loops;
DECLARE_LOOPS(vector_loops, vector);
