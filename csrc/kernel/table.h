/* Every kernel, once. A new one is one more entry here. An entry has:
 *
 *   name        as users write it
 *   inner       what the tiles compute first, as `x`; see inner_loop
 *   term        what they sum over the features; see feature_term
 *   flags       the parameters that it reads, and the properties below
 *   transform   the kernel value, or its exponent, from a vector `x` and the two rows' norms
 *               `left` and `right`; in tile_loops.c
 *   diagonal    K(x, x), from a packed row's `norm` and the parameters `k`
 *   size        K(x, z) is at most sqrt(size(x) * size(z))
 *   growth      by how much the transform multiplies the inner loop's relative error */
#pragma once

#include <math.h>

#include "svmcache.h"

/* Each is zero where either value is. A row's norm is the sum of its terms with itself: its squared
 * length for PRODUCT, and otherwise the sum of its values' sizes. */
typedef enum {
    PRODUCT,
    MINIMUM,         /* of the two sizes, or zero if the signs differ */
    HARMONIC_MEAN,   /* of values that are not negative */
    INTEGER_PRODUCT, /* no kernel's own: PRODUCT, of rows that are packed as 16-bit integers */
} feature_term;

typedef enum {
    DOT_PRODUCT, /* the sum of the terms, times gamma if the kernel has one */
    DISTANCE,    /* -gamma log2(e) times the two norms less twice that sum */
    LOOKUP,      /* the caller's matrix holds the values; `norm` is its diagonal */
    CALLBACK,    /* the caller's function gives them */
} inner_loop;

enum {
    IS_LINEAR = 32,       /* the model is one weight vector */
    IS_POWER_OF_TWO = 64, /* the value is 2 to the transform: positive, with a relative error */
    IS_SATURATING = 128,  /* flat far out, and not positive definite */
    IS_SHIFT_INVARIANT = 256,
    DIVIDES_BY_NORMS = 512, /* so a tiny row matters as much as any */
    ALL_PARAMETERS = SVMC_USES_DEGREE | SVMC_USES_GAMMA | SVMC_USES_COEF0,
    EXPONENTIAL = SVMC_USES_GAMMA | IS_POWER_OF_TWO,
};

// clang-format off
#define FOR_EACH_KERNEL(ENTRY) \
    ENTRY(LINEAR, "linear", DOT_PRODUCT, PRODUCT, IS_LINEAR, x, norm, norm, 1) \
    ENTRY(POLY, "poly", DOT_PRODUCT, PRODUCT, ALL_PARAMETERS, whole_power(x + coef0, k->degree), \
          pow(norm + k->coef0, k->degree), pow(norm + fabs(k->coef0), k->degree), k->degree) \
    ENTRY(RBF, "rbf", DISTANCE, PRODUCT, EXPONENTIAL | IS_SHIFT_INVARIANT, x, 1, 1, M_LN2 * norm) \
    ENTRY(SIGMOID, "sigmoid", DOT_PRODUCT, PRODUCT, \
          SVMC_USES_GAMMA | SVMC_USES_COEF0 | IS_SATURATING, \
          hyperbolic_tangent(x + coef0), tanh(norm + k->coef0), 1, norm + fabs(k->coef0)) \
    ENTRY(LAPLACIAN, "laplacian", DISTANCE, MINIMUM, EXPONENTIAL | IS_SHIFT_INVARIANT, \
          x, 1, 1, M_LN2 * norm) \
    ENTRY(CHI2, "chi2", DISTANCE, HARMONIC_MEAN, EXPONENTIAL | SVMC_NO_NEGATIVES, \
          x, 1, 1, M_LN2 * norm) \
    ENTRY(INTERSECTION, "intersection", DOT_PRODUCT, MINIMUM, SVMC_NO_NEGATIVES, x, norm, norm, 1) \
    ENTRY(COSINE, "cosine", DOT_PRODUCT, PRODUCT, DIVIDES_BY_NORMS, \
          ratio(x, square_root(left) * square_root(right), 0), norm > 0, 1, 1) \
    ENTRY(TANIMOTO, "tanimoto", DOT_PRODUCT, PRODUCT, DIVIDES_BY_NORMS, \
          ratio(x, left + right - x, 1), 1, 1, 2) \
    ENTRY(PRECOMPUTED, "precomputed", LOOKUP, PRODUCT, 0, x, norm, fabs(norm), 0) \
    ENTRY(CALLABLE, "callable", CALLBACK, PRODUCT, 0, x, norm, fabs(norm), 0)
// clang-format on

#define KERNEL_KIND(kind, ...) KERNEL_##kind,
typedef enum { FOR_EACH_KERNEL(KERNEL_KIND) KERNEL_COUNT } kernel_kind;

typedef struct {
    const char *name;
    inner_loop inner;
    feature_term term;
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
