/* How momentum and the penalty move a weight and its velocity while no row touches them: a 2 x 2
 * linear map that depends on the step size. */
#pragma once

#include "linear.h"

/* A weight and its velocity, the amplitudes of two modes, or coefficients that apply to either. */
typedef double pair __attribute__((vector_size(16), may_alias));

/* The map over some number of steps. */
typedef struct {
    pair from_weight, from_velocity;
    pair summed; /* gives the sum of the weights passed on the way */
} lazy_update;

/* Both arrays are indexed by the number of steps. `readings` repeats the coefficients that give the
 * weight, packed closely because every step reads them. */
typedef struct {
    lazy_update *updates_by_lag;
    pair *readings;
    double step;
    int64_t filled; /* entries that are valid for that step size */
} update_table;

/* Makes the table valid up to `length` steps, for which it must have room. */
void svmc_tabulate_updates(update_table *table, const svmc_descent *descent, double step,
                           int64_t length);

/* The map in its eigenbasis: a slow mode, which is the penalty at work, then a fast one. */
typedef struct {
    pair rates;                      /* what one step multiplies each amplitude by */
    pair slow, fast;                 /* the weight and velocity of a unit amplitude */
    pair from_weight, from_velocity; /* give the amplitudes */
    double fast_total;               /* what a unit of fast amplitude adds to all later weights */
} modes;

/* Returns how many steps the fast mode may decay before dividing by its scale is unsafe, or zero if
 * the modes cannot carry a segment of this `length` accurately. */
int64_t svmc_find_modes(modes *basis, const svmc_descent *descent, double step, int64_t length);

/* The part of its velocity that a step adds to a weight. */
static inline double velocity_share(const svmc_descent *descent)
{
    return (1 - descent->s * (1 - descent->beta)) * descent->beta;
}

/* Zero for what would soon be denormal, which is slow. */
static inline pair unless_tiny(pair values)
{
    typedef int64_t bits __attribute__((vector_size(16)));
    pair sizes = (pair)((bits)values & INT64_MAX);
    return (pair)((bits)values & ~(bits)(sizes < 1e-200));
}
