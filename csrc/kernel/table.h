/* Every kernel, once. A new one is one more entry here. An entry has:
 *
 *   name        as users write it
 *   inner       what the tiles compute first, as `x`; see inner_loop
 *   flags       the parameters that it reads, and the properties below
 *   transform   the kernel value, or its exponent, from a vector `x`; in tile_loops.c
 *   diagonal    K(x, x), from a packed row's squared length `norm` and the parameters `k`
 *   size        K(x, z) is at most sqrt(size(x) * size(z))
 *   growth      by how much the transform multiplies the inner loop's relative error */
#pragma once

#include <math.h>

#include "svmcache.h"

typedef enum {
    DOT_PRODUCT, /* x.z, times gamma if the kernel has one */
    DISTANCE,    /* -gamma |x - z|^2 log2(e), which no shift of the rows changes */
    LOOKUP,      /* the caller's matrix holds the values; `norm` is its diagonal */
    CALLBACK,    /* the caller's function gives them */
} inner_loop;

enum {
    IS_LINEAR = 8,        /* the model is one weight vector */
    IS_POWER_OF_TWO = 16, /* the value is 2 to the transform: positive, with a relative error */
    IS_SATURATING = 32,   /* flat far out, and not positive definite */
    ALL_PARAMETERS = SVMC_USES_DEGREE | SVMC_USES_GAMMA | SVMC_USES_COEF0,
};

// clang-format off
#define FOR_EACH_KERNEL(ENTRY) \
    ENTRY(LINEAR, "linear", DOT_PRODUCT, IS_LINEAR, x, norm, norm, 1) \
    ENTRY(POLY, "poly", DOT_PRODUCT, ALL_PARAMETERS, whole_power(x + coef0, k->degree), \
          pow(norm + k->coef0, k->degree), pow(norm + fabs(k->coef0), k->degree), k->degree) \
    ENTRY(RBF, "rbf", DISTANCE, SVMC_USES_GAMMA | IS_POWER_OF_TWO, x, 1, 1, M_LN2 * norm) \
    ENTRY(SIGMOID, "sigmoid", DOT_PRODUCT, SVMC_USES_GAMMA | SVMC_USES_COEF0 | IS_SATURATING, \
          hyperbolic_tangent(x + coef0), tanh(norm + k->coef0), 1, norm + fabs(k->coef0)) \
    ENTRY(PRECOMPUTED, "precomputed", LOOKUP, 0, x, norm, fabs(norm), 0) \
    ENTRY(CALLABLE, "callable", CALLBACK, 0, x, norm, fabs(norm), 0)
// clang-format on

#define KERNEL_KIND(kind, ...) KERNEL_##kind,
typedef enum { FOR_EACH_KERNEL(KERNEL_KIND) KERNEL_COUNT } kernel_kind;

typedef struct {
    const char *name;
    inner_loop inner;
    int flags;
} kernel_entry;
extern const kernel_entry svmc_kernels[KERNEL_COUNT];

typedef struct {
    double diagonal, size, growth;
} row_scales;
row_scales svmc_scales_of(const svmc_kernel *kernel, double norm);

static inline bool is_valid_kernel(const svmc_kernel *kernel)
{
    return 0 <= kernel->kind && kernel->kind < KERNEL_COUNT && kernel->degree >= 0 &&
           kernel->gamma >= 0;
}
