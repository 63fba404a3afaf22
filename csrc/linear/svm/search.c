#include "linear/svm/search.h"

#include <float.h>

#include "linear/svm/loops.h"

enum { MOST_PROBES = 60 };
static const double FLAT_ENOUGH = 0.01; /* of the first slope */

int64_t svmc_conjugate_gradients(const linear_system *system, const double *gradient,
                                 double *solution)
{
    const vector_loops *vector = system->d->vector;
    int64_t size = system->size, steps = 0;
    double *residual = system->work, *direction = residual + size, *image = direction + size;
    for (int64_t at = 0; at < size; at++) {
        residual[at] = -gradient[at];
        solution[at] = direction[at] = 0;
    }
    double last = INFINITY, goal = 0, gain = 0, gains = 0;
    while (steps < system->most_steps && !svmc_pool_poll(system->d->threads)) {
        system->precondition(system->context, residual, image);
        double length = vector->dot(residual, image, size);
        if (!steps)
            goal = system->accuracy * system->accuracy * length;
        bool may_gain =
            system->is_rough && (last > goal || (double)steps * gain > gains / 2 || length > gains);
        if (!(length > (may_gain ? 1e-12 * goal : goal)) ||
            (steps && is_late(system->d, system->deadline)))
            break;
        for (int64_t at = 0; at < size; at++)
            direction[at] = image[at] + length / last * direction[at];
        last = length;
        system->multiply(system->context, direction, image);
        double curvature = vector->dot(direction, image, size);
        if (!(curvature > 0)) { /* only a free intercept can be flat, and any step along it does */
            if (!steps)
                memcpy(solution, direction, (size_t)size * sizeof *solution);
            break;
        }
        vector->add_scaled(solution, length / curvature, direction, size);
        vector->add_scaled(residual, -length / curvature, image, size);
        gains += gain = length * length / curvature;
        steps++;
        if (system->is_too_far && system->is_too_far(system->context, solution, steps, gains))
            break;
    }
    return steps;
}

double *svmc_gradient_rounding(const design *d, scope *memory,
                               double (*pull_of)(const void *context, int64_t row),
                               const void *context)
{
    double *rounding = NULL, *values = NULL;
    int32_t *columns = NULL;
    if (!(RESERVE_ZEROS(memory, rounding, d->size) && RESERVE(memory, values, d->longest) &&
          RESERVE(memory, columns, d->longest)))
        return NULL;
    for (int64_t row = 0; row < d->X.rows && (row % MOST_BLOCK || !svmc_pool_poll(d->threads));
         row++) {
        double factor = 16 * DBL_EPSILON * pull_of(context, row);
        int64_t count = factor != 0 ? loops_of(d)->entries(d, row, NULL, columns, values) : 0;
        for (int64_t entry = 0; entry < count; entry++)
            rounding[columns[entry]] += fabs(factor * values[entry]);
    }
    svmc_end_sum(d, rounding, d->size);
    svmc_scope_free(memory, values);
    svmc_scope_free(memory, columns);
    return rounding;
}

/* Newton's method on the slope, kept inside a bracket. */
double svmc_line_search(line_probe *probe, void *context, double first_slope, double objective)
{
    /* Along a column of huge values a direction may be 1e20 times too long, and rounding would
     * spoil a probe that far out. */
    double low = 0, high = INFINITY, step = fmin(1, 10 * objective / -first_slope);
    for (int probes = 0; probes < MOST_PROBES; probes++) {
        totals here = probe(context, step);
        /* A slope can also be slight far past the minimum, where there is little curvature. */
        if (fabs(here.slope) <= -FLAT_ENOUGH * first_slope &&
            here.slope <= step * here.curvature / 4)
            return step;
        if (here.slope < 0)
            low = step;
        else
            high = step;
        step -= here.slope / here.curvature;
        if (!(step > low && step < high))
            step = isinf(high) ? 4 * low : low > 0 ? sqrt(low * high) : high / 8;
    }
    return low;
}
