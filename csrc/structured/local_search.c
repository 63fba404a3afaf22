#include "local_search.h"

enum { NONE = -1, MOST_PASSES = 8 };

typedef struct {
    const svmc_feasible_sets *sets;
    const int64_t *starts; /* of each variable's entries in the constraints */
    double *totals;
} point;

static void shift(point at, int64_t variable, double sign)
{
    if (variable == NONE)
        return;
    const double *values = at.sets->by_variable.values;
    for (int64_t entry = at.starts[variable]; entry < at.starts[variable + 1]; entry++)
        at.totals[at.sets->by_variable.indices[entry]] += sign * values[entry];
}

static bool satisfied(point at, int64_t variable)
{
    if (variable == NONE)
        return true;
    for (int64_t entry = at.starts[variable]; entry < at.starts[variable + 1]; entry++) {
        int64_t row = at.sets->by_variable.indices[entry];
        if (at.totals[row] < at.sets->lower[row] || at.totals[row] > at.sets->upper[row])
            return false;
    }
    return true;
}

static bool try_swap(point at, int64_t off, int64_t on)
{
    shift(at, off, -1), shift(at, on, 1);
    if (satisfied(at, off) && satisfied(at, on))
        return true;
    shift(at, on, -1), shift(at, off, 1);
    return false;
}

void svmc_local_search(const svmc_feasible_sets *sets, int64_t set, const double *coefficients,
                       double *z, search_scratch scratch)
{
    int64_t first = sets->offsets[set], size = sets->offsets[set + 1] - first;
    const int32_t *leader = sets->leader + first;
    point at = {sets, sets->by_variable.indptr + first, scratch.totals};
    for (int64_t entry = at.starts[0]; entry < at.starts[size]; entry++)
        at.totals[sets->by_variable.indices[entry]] = 0;
    for (int32_t variable = 0; variable < size; variable++)
        scratch.chosen[variable] = NONE;
    for (int32_t variable = 0; variable < size; variable++)
        if (z[variable] != 0)
            shift(at, scratch.chosen[leader[variable]] = variable, 1);

    bool moved = true;
    for (int pass = 0; moved && pass < MOST_PASSES; pass++) {
        moved = false;
        for (int32_t variable = 0; variable < size; variable++) {
            int32_t off = scratch.chosen[leader[variable]], on = off == variable ? NONE : variable;
            double gain =
                (on == NONE ? 0 : coefficients[on]) - (off == NONE ? 0 : coefficients[off]);
            if (gain > 0 && try_swap(at, off, on))
                scratch.chosen[leader[variable]] = on, moved = true;
        }
    }
    for (int32_t variable = 0; variable < size; variable++)
        z[variable] = scratch.chosen[leader[variable]] == variable;
}
