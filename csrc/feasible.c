#include <math.h>

#include "solver.h"

static double group_sum(const solver *s, int group)
{
    /* Compensated, since the sum is often zero and its terms are not small. */
    double sum = 0, lost = 0;
    for (int side = 0; side < 2; side++)
        for (int64_t id = 0; group_of(s, side) == group && id < s->count; id++) {
            double value = s->value[side][id], next = sum + value;
            lost += fabs(sum) >= fabs(value) ? sum - next + value : value - next + sum;
            sum = next;
        }
    return sum + lost;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* Free variables take up the difference first, then others that are not zero, then the rest. Rows
 * are visited in a scattered order, so that sorted data gives a start from all over it. */
static void fix_sum(solver *s, int group, double wanted)
{
    double missing = wanted - group_sum(s, group);
    int64_t stride = (int64_t)(0.618 * (double)s->count) + 1;
    while (common_divisor(stride, s->count) != 1)
        stride++;
    for (int pass = 0; pass < 3; pass++)
        for (int64_t visit = 0, id = 0; visit < s->count && missing != 0; visit++) {
            for (int side = 0; side < 2; side++) {
                double *value = &s->value[side][id];
                if (!has_side(s, id, side) || group_of(s, side) != group ||
                    (pass == 0 && !is_free(s, id, side)) || (pass == 1 && *value == 0))
                    continue;
                double limit = missing > 0 ? upper_bound(s, id, side) : lower_bound(s, id, side);
                double room = limit - *value;
                if (pass > 0 && fabs(missing) <= 1e-15 * (fabs(wanted) + fabs(*value)))
                    return; /* rounding alone takes no variable off its bound */
                bool enough = fabs(missing) < fabs(room) * (1 - 1e-13);
                *value = enough ? *value + missing : limit;
                missing = enough ? 0 : missing - room;
            }
            for (id += stride; id >= s->count;)
                id -= s->count;
        }
}

void make_feasible(solver *s)
{
    for (int64_t id = 0; id < s->count; id++) {
        double b = coefficient(s, id);
        for (int side = 0; side < 2; side++) {
            double value = s->groups == 1 ? b : s->value[side][id];
            bool counts = has_side(s, id, side) && !isnan(value);
            s->value[side][id] =
                counts ? MIN(MAX(value, lower_bound(s, id, side)), upper_bound(s, id, side)) : 0;
        }
    }
    for (int group = 0; group < s->groups; group++)
        fix_sum(s, group, s->sums[group]);
}

bool sums_drifted(const solver *s)
{
    double size = 0, drift = 0;
    for (int64_t id = 0; id < s->count; id++)
        size += s->value[POSITIVE][id] - s->value[NEGATIVE][id];
    for (int group = 0; group < s->groups; group++)
        drift += fabs(group_sum(s, group) - s->sums[group]);
    return drift > 1e-13 * size;
}
