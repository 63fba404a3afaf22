/* What becomes of the last coefficients: tidied, scaled back if they are worse than none, and for
 * one-class given an offset that leaves a share nu of the rows outside. */

#include "solver/solver.h"

/* Bounds that should cancel leave their rounding on one variable, which then looks free and would
 * set the intercept. */
void svmc_snap_to_bounds(solver *s)
{
    dual *d = &s->dual;
    double size = 0, largest = 0;
    for (int64_t id = 0; id < d->count; id++) {
        size += d->value[POSITIVE][id] - d->value[NEGATIVE][id];
        largest = MAX(largest, magnitude_of(d, id));
    }
    bool any = false;
    for (int side = 0; side < 2; side++)
        for (int32_t id = 0; id < d->count; id++) {
            double *value = &d->value[side][id];
            double nearest = fabs(*value) < d->bound[id] / 2 ? 0 : copysign(d->bound[id], *value);
            double change = fabs(*value - nearest);
            if (change > 0 && change < 1e-13 * size && change < 1e-6 * d->bound[id] &&
                change * magnitude_of(d, id) * largest < 1e-3 * s->wanted.tolerance) {
                *value = nearest;
                svmc_kernel_update(s->kernel, &id, &(double){0}, 1);
                any = true;
            }
        }
    if (any)
        scan(s);
}

/* For the model `multiple` * b with this intercept: its weighted loss, and the loss's slope.
 * `some_values` holds the gradients. */
static double primal_loss(const solver *s, double multiple, double bias, double *slope)
{
    const dual *d = &s->dual;
    double loss = *slope = 0;
    for (int64_t id = 0; id < d->count; id++) {
        double sum = d->linear[id] - s->some_values[id];
        for (int side = 0; side < 2; side++) {
            double residual = d->linear[id] - multiple * sum + side_offset(d, side) - bias;
            double value = residual > 0 ? upper_bound(d, id, side) : lower_bound(d, id, side);
            if (has_side(d, id, side))
                loss += value * residual, *slope -= value;
        }
    }
    return loss;
}

/* The dual objective falls steadily, but the primal does not. So a solve that cannot finish ends
 * with the multiple of its model, down to the constant one, whose primal objective is least. */
void svmc_keep_best_multiple(solver *s)
{
    dual *d = &s->dual;
    if (d->groups == 2 || d->sums[0] != 0 || s->wanted.hard_margin || d->base_weights)
        return;
    svmc_kernel_restart(s->kernel, false, INFINITY);
    if (!solver_healthy(s))
        return;
    scan(s);
    svmc_find_bias(s);
    double norm = 0, reach = d->epsilon, slope;
    for (int64_t id = 0; id < d->count; id++) {
        double sum = d->linear[id] - s->some_values[id];
        norm += coefficient(d, id) * sum;
        reach = fmax(reach, d->epsilon + fabs(d->linear[id]) + fabs(sum));
    }
    double best = 1, best_bias = s->kkt.bias[0];
    double least = 0.99 * (fabs(norm) / 2 + primal_loss(s, 1, best_bias, &slope));
    for (int power = 0; power <= 8 && !svmc_pool_poll(s->threads); power++) {
        double multiple = power == 8 ? 0 : ldexp(1, -power), low = -reach, high = reach, loss = 0;
        for (int halving = 0; halving < 100 && high - low > 1e-3 * s->wanted.tolerance; halving++) {
            loss = primal_loss(s, multiple, (low + high) / 2, &slope);
            if (slope < 0)
                low = (low + high) / 2;
            else
                high = (low + high) / 2;
        }
        loss += multiple * multiple * fabs(norm) / 2;
        if (loss < least)
            least = loss, best = multiple, best_bias = (low + high) / 2;
    }
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < d->count; id++)
            d->value[side][id] *= best;
    svmc_kernel_restart(s->kernel, false, INFINITY);
    scan(s);
    s->kkt.bias[0] = best_bias;
}

/* Free rows all lie on the boundary, though a large coefficient marks a far lonelier row than a
 * small one. Where many outliers must come from among them, most of the tolerance is spent on
 * placing each outside by its coefficient, and the rest on solving for that. */
bool svmc_order_boundary_rows(solver *s)
{
    dual *d = &s->dual;
    double at_bound = 0, top = 0;
    for (int64_t id = 0; id < d->count; id++) {
        at_bound += coefficient(d, id) == d->bound[id] ? d->bound[id] : 0;
        top = fmax(top, coefficient(d, id) / d->bound[id]);
    }
    double tolerance = fmin(s->wanted.tolerance, 0.01 * fabs(s->kkt.bias[0]));
    if (at_bound > 0.9 * d->sums[0] || 1000 * s->state.noise > tolerance)
        return false;
    for (int64_t id = 0; id < d->count; id++)
        d->linear[id] = -0.8 * tolerance * coefficient(d, id) / d->bound[id] / top;
    s->wanted.tolerance = tolerance / 100;
    return true;
}

double svmc_outlier_bias(solver *s)
{
    dual *d = &s->dual;
    if (s->state.ordered) {
        memset(d->linear, 0, (size_t)d->count * sizeof *d->linear);
        svmc_kernel_restart(s->kernel, s->kernel_status->single, INFINITY);
        if (!solver_healthy(s))
            return 0;
        scan(s);
        if (svmc_kernel_refine(s->kernel, 10 * s->wanted.tolerance, INFINITY) && solver_healthy(s))
            scan(s);
        s->state.objective = svmc_dual_objective(s);
    }
    svmc_kernel_gradients(s->kernel, s->some_values);
    /* The bias lies between the two ends, so only rows near them need exact values. */
    double reach = fmax(s->kkt.violation, s->wanted.tolerance), bias = s->kkt.bias[0];
    double low = bias - reach, high = bias + reach, outside = 0;
    int64_t count = 0;
    for (int32_t id = 0; id < d->count; id++) {
        double gradient = s->some_values[id];
        outside += gradient > high ? d->bound[id] : 0;
        s->some_ids[count] = id;
        count += low <= gradient && gradient <= high;
    }
    svmc_kernel_exact_gradients(s->kernel, s->some_ids, count, INFINITY, s->some_values);
    /* The lowest bias above which lies no more weight than nu allows. With nu = 1, none is needed.
     */
    double start = low, end = high, next = high;
    for (int halving = 0; halving < 50; halving++) {
        double middle = (low + high) / 2, weight = outside;
        for (int64_t at = 0; at < count; at++)
            weight += s->some_values[at] > middle ? d->bound[s->some_ids[at]] : 0;
        if (weight > d->sums[0] * (1 + 1e-12))
            low = middle;
        else
            high = middle;
    }
    if (low == start)
        return bias + 64 * s->state.noise;
    /* Rows that only rounding tells apart are ties, and stay inside together. */
    high = fmin(high + 64 * s->state.noise, end);
    for (int64_t at = 0; at < count; at++)
        next = s->some_values[at] > high ? MIN(next, s->some_values[at]) : next;
    return (high + fmin(next, high + 0.2 * s->wanted.tolerance)) / 2;
}
