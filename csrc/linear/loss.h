/* The losses of linear models. */
#pragma once

#include <math.h>

#include "linear.h"

/* The target of a row in the model that sets the label `positive` against the rest. */
static inline double target_of(const svmc_loss *loss, double label, double positive)
{
    return loss->regression ? label : 2 * (label == positive) - 1;
}

/* How far a score is inside the margin, or outside the tube. A row costs nothing below zero. */
static inline double excess_of(const svmc_loss *loss, double score, double target)
{
    return loss->regression ? fabs(score - target) - loss->epsilon : 1 - target * score;
}

/* NaN stays NaN. */
static inline double loss_at(const svmc_loss *loss, double excess)
{
    excess = (excess + fabs(excess)) / 2;
    if (loss->squared)
        return excess * excess;
    return excess < loss->smoothing ? excess * excess / (2 * loss->smoothing)
                                    : excess - loss->smoothing / 2;
}

/* The derivative by the score, for an excess that is not negative. At the kink, a row on the margin
 * pulls and a row on the tube does not, as in scikit-learn. */
static inline double slope_at(const svmc_loss *loss, double excess, double score, double target)
{
    double sign = loss->regression ? copysign(excess > 0, score - target) : -target;
    if (loss->squared)
        return sign * 2 * excess;
    return excess < loss->smoothing ? sign * excess / loss->smoothing : sign;
}
