/* What becomes of the last coefficients: tidied, scaled back if they are worse than none, and for
 * one-class given an offset that leaves a share nu of the rows outside. */
#include <math.h>
#include <string.h>

#include "solver.h"

/* Bounds that should cancel leave their rounding on one variable, which then looks free and would
 * set the intercept. */
void snap_to_bounds(solver *s)
{
    double size = 0, largest = 0;
    for (int64_t id = 0; id < s->count; id++) {
        size += s->value[POSITIVE][id] - s->value[NEGATIVE][id];
        largest = MAX(largest, magnitude_of(s, id));
    }
    bool any = false;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < s->count; id++) {
            double *value = &s->value[side][id];
            double nearest = fabs(*value) < s->bound[id] / 2 ? 0 : copysign(s->bound[id], *value);
            double change = fabs(*value - nearest);
            if (change > 0 && change < 1e-13 * size && change < 1e-6 * s->bound[id] &&
                change * magnitude_of(s, id) * largest < 1e-3 * s->tolerance) {
                *value = nearest;
                set_offsets(s, s->position[id]);
                any = true;
            }
        }
    if (any)
        survey(s);
}

/* For the model `multiple` * b with this intercept: its weighted loss, and the loss's slope. */
static double primal_loss(const solver *s, double multiple, double level, double *slope)
{
    double loss = *slope = 0;
    for (int64_t id = 0; id < s->count; id++) {
        double sum = s->linear[id] - s->gradient[s->position[id]];
        for (int side = 0; side < 2; side++) {
            double residual = s->linear[id] - multiple * sum + side_offset(s, side) - level;
            double value = residual > 0 ? upper_bound(s, id, side) : lower_bound(s, id, side);
            if (has_side(s, id, side))
                loss += value * residual, *slope -= value;
        }
    }
    return loss;
}

/* The dual objective falls steadily, but the primal does not. So a solve that cannot finish ends
 * with the multiple of its model, down to the constant one, whose primal objective is least. */
void keep_best_multiple(solver *s)
{
    if (s->groups == 2 || s->sums[0] != 0 || s->hard_margin || s->base_weights ||
        !restart(s, false))
        return;
    survey(s);
    double norm = 0, reach = s->epsilon, slope;
    for (int64_t id = 0; id < s->count; id++) {
        double sum = s->linear[id] - s->gradient[s->position[id]];
        norm += coefficient(s, id) * sum;
        reach = fmax(reach, s->epsilon + fabs(s->linear[id]) + fabs(sum));
    }
    find_levels(s);
    double best = 1, best_level = s->ranks[0].level;
    double least = 0.99 * (fabs(norm) / 2 + primal_loss(s, 1, best_level, &slope));
    for (int turn = 0; turn <= 8 && !pool_poll(s->threads); turn++) {
        double multiple = turn == 8 ? 0 : ldexp(1, -turn), low = -reach, high = reach, loss = 0;
        for (int halving = 0; halving < 100 && high - low > 1e-3 * s->tolerance; halving++) {
            loss = primal_loss(s, multiple, (low + high) / 2, &slope);
            *(slope < 0 ? &low : &high) = (low + high) / 2;
        }
        loss += multiple * multiple * fabs(norm) / 2;
        if (loss < least)
            least = loss, best = multiple, best_level = (low + high) / 2;
    }
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < s->count; id++)
            s->value[side][id] *= best;
    if (best < 1 && restart(s, false))
        survey(s);
    s->ranks[0].level = best_level;
}

/* Free rows all lie on the boundary, though a large coefficient marks a far lonelier row than a
 * small one. Where many outliers must come from among them, most of the tolerance is spent on
 * placing each outside by its coefficient, and the rest on solving for that. */
bool order_boundary_rows(solver *s)
{
    double at_bound = 0, top = 0;
    for (int64_t id = 0; id < s->count; id++) {
        at_bound += coefficient(s, id) == s->bound[id] ? s->bound[id] : 0;
        top = fmax(top, coefficient(s, id) / s->bound[id]);
    }
    double tolerance = fmin(s->tolerance, 0.01 * fabs(s->ranks[0].level));
    if (at_bound > 0.9 * s->sums[0] || 1000 * s->noise > tolerance)
        return false;
    for (int64_t id = 0; id < s->count; id++) {
        s->linear[id] = -0.8 * tolerance * coefficient(s, id) / s->bound[id] / top;
        s->gradient[s->position[id]] += s->linear[id];
        s->doubt[id] *= (float)(100 * s->tolerance / tolerance);
    }
    s->tolerance = tolerance / 100;
    return true;
}

double outlier_level(solver *s)
{
    for (int64_t id = 0; id < s->count; id++) {
        s->gradient[s->position[id]] -= s->linear[id];
        s->linear[id] = 0;
    }
    s->objective = current_objective(s);
    survey(s);
    /* The level lies between the two ends, so only rows near them need exact values. */
    double reach = fmax(s->violation, s->tolerance), low = s->ranks[0].level - reach;
    double high = s->ranks[0].level + reach, outside = 0;
    int64_t count = 0;
    for (int32_t id = 0; id < s->count; id++) {
        double gradient = s->gradient[s->position[id]];
        outside += gradient > high ? s->bound[id] : 0;
        s->scratch_ids[count] = id;
        count += low <= gradient && gradient <= high;
    }
    fresh_gradient(s, false, s->scratch_ids, count, INFINITY);
    /* The lowest level above which lies no more weight than nu allows. With nu = 1, none is needed. */
    double start = low, end = high, next = high;
    for (int halving = 0; halving < 50; halving++) {
        double middle = (low + high) / 2, weight = outside;
        for (int64_t at = 0; at < count; at++)
            weight += s->scratch_values[at] > middle ? s->bound[s->scratch_ids[at]] : 0;
        *(weight > s->sums[0] * (1 + 1e-12) ? &low : &high) = middle;
    }
    if (low == start)
        return s->ranks[0].level + 64 * s->noise;
    /* Rows that only rounding tells apart are ties, and stay inside together. */
    high = fmin(high + 64 * s->noise, end);
    for (int64_t at = 0; at < count; at++)
        next = s->scratch_values[at] > high ? MIN(next, s->scratch_values[at]) : next;
    return (high + fmin(next, high + 0.2 * s->tolerance)) / 2;
}
