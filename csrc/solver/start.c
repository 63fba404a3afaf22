/* Turns any coefficients into a feasible start. */
#include "solver/solver.h"

static double group_sum(const dual *d, int group)
{
    /* Compensated, since the sum is often zero and its terms are not small. */
    double sum = 0, lost = 0;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; group_of(d, side) == group && id < d->count; id++) {
            double value = d->value[side][id], next = sum + value;
            lost += fabs(sum) >= fabs(value) ? sum - next + value : value - next + sum;
            sum = next;
        }
    return sum + lost;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* Free variables take up the difference first, then others that are not zero, then the rest. Rows
 * are visited in a scattered order, so that sorted data gives a start from all over it. */
static void fix_sum(dual *d, int group, double wanted)
{
    double missing = wanted - group_sum(d, group);
    int64_t stride = (int64_t)(0.618 * (double)d->count) + 1;
    while (common_divisor(stride, d->count) != 1)
        stride++;
    for (int pass = 0; pass < 3; pass++)
        for (int64_t visit = 0, id = 0; visit < d->count && missing != 0; visit++) {
            for (int side = 0; side < 2; side++) {
                double *value = &d->value[side][id];
                if (!has_side(d, id, side) || group_of(d, side) != group ||
                    (pass == 0 && !is_free(d, id, side)) || (pass == 1 && *value == 0))
                    continue;
                double limit = missing > 0 ? upper_bound(d, id, side) : lower_bound(d, id, side);
                double room = limit - *value;
                if (pass > 0 && fabs(missing) <= 1e-15 * (fabs(wanted) + fabs(*value)))
                    return; /* rounding alone takes no variable off its bound */
                bool enough = fabs(missing) < fabs(room) * (1 - 1e-13);
                *value = enough ? *value + missing : limit;
                missing = enough ? 0 : missing - room;
            }
            for (id += stride; id >= d->count;)
                id -= d->count;
        }
}

void svmc_make_feasible(dual *d)
{
    for (int64_t id = 0; id < d->count; id++) {
        double b = coefficient(d, id);
        for (int side = 0; side < 2; side++) {
            double value = d->groups == 1 ? b : d->value[side][id];
            bool counts = has_side(d, id, side) && !isnan(value);
            d->value[side][id] =
                counts ? MIN(MAX(value, lower_bound(d, id, side)), upper_bound(d, id, side)) : 0;
        }
    }
    for (int group = 0; group < d->groups; group++)
        fix_sum(d, group, d->sums[group]);
}

bool svmc_sums_drifted(const dual *d)
{
    double size = 0, drift = 0;
    for (int64_t id = 0; id < d->count; id++)
        size += d->value[POSITIVE][id] - d->value[NEGATIVE][id];
    for (int group = 0; group < d->groups; group++)
        drift += fabs(group_sum(d, group) - d->sums[group]);
    return drift > 1e-13 * size;
}

/* The nu forms take a start at any scale. Its largest values, if several agree, were at their
 * bounds and go back there; if not, it is scaled to its sum. */
static void scale_start(dual *d)
{
    double top = 0, sum = 0;
    int64_t at_top = 0;
    for (int64_t id = 0; id < d->count; id++) {
        top = fmax(top, fabs(coefficient(d, id)) / d->bound[id]);
        sum += d->value[POSITIVE][id] - d->value[NEGATIVE][id];
    }
    for (int64_t id = 0; id < d->count; id++)
        at_top += fabs(coefficient(d, id)) > top * d->bound[id] * (1 - 1e-13);
    double factor = !(sum > 0)   ? 0
                    : at_top > 1 ? 1 / top
                                 : (d->sums[POSITIVE] - d->sums[NEGATIVE]) / sum;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < d->count; id++)
            d->value[side][id] *= factor;
}

/* A nu-SVR whose tube has no width spends the rest of its sums on both sides of its free rows,
 * which leaves b as it is. False, with nothing changed, if a start is not of that kind. */
static bool overlap_start(dual *d)
{
    double missing = d->sums[POSITIVE], room = 0;
    int64_t inside = 0;
    for (int64_t id = 0; id < d->count; id++) {
        double size = fabs(coefficient(d, id));
        missing -= size / 2;
        room += size > 0 ? fmax(d->bound[id] - size, 0) : 0;
        inside += size == 0;
    }
    if (!(missing > 0 && missing <= room) || inside > d->count / 20)
        return false;
    for (int64_t id = 0; id < d->count; id++) {
        double size = fabs(coefficient(d, id));
        double share = size > 0 ? fmax(d->bound[id] - size, 0) * missing / room : 0;
        d->value[POSITIVE][id] += share;
        d->value[NEGATIVE][id] -= share;
    }
    return true;
}

void svmc_take_start(solver *s)
{
    dual *d = &s->dual;
    if (d->sums[POSITIVE] != 0 && !(s->settings->formulation == SVMC_NU_SVR && overlap_start(d)))
        scale_start(d);
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; id < d->count; id++)
            if (fabs(d->value[side][id]) > d->bound[id] * (1 - 1e-13))
                d->value[side][id] = copysign(d->bound[id], d->value[side][id]);
}
