/* The solver's hot loops, as one table for each instruction set and width. */
#pragma once

#include "kernel/kernel_matrix.h"
#include "simd/dispatch.h"

/* A working set's own problem. Arrays have room for `stride` items, a multiple of 16. */
typedef struct {
    int size, stride, groups;
    void *kernel; /* size x stride reals */
    void *work;   /* 6 x stride reals */
    double scale; /* a power of two near the violation, so that float32 holds the gradient well */
    double *gradient; /* less its group's bias, over `scale` */
    double *coefficients, *lower, *upper;
    uint8_t *group;
} block;

/* A line search over variables clip(position - step * rate, lower, upper). */
typedef struct {
    double *position, *rate, *lower, *upper, *origin;
} ramps;

typedef struct {
    /* Pair steps until the violation is at most tolerance * scale; returns how many. */
    int64_t (*smo)(block *b, double tolerance, int64_t max_steps);
    /* float64 only. Adds sum((value - origin) * rate) to `slope`, and rate^2 over unclipped values
     * to `curvature`. */
    void (*ramp_sums)(const ramps *r, int64_t from, int64_t to, double step, double *slope,
                      double *curvature);
} smo_loops;
DECLARE_LOOPS(smo_loops, float_smo);
DECLARE_LOOPS(smo_loops, double_smo);
