#include "solution_cache.h"

#include <math.h>
#include <string.h>

/* A look-up reads the example's own entry and this many of the newest, so that its cost does not
 * grow with the data. */
enum { WINDOW = 512, LINE_SEARCH_STEPS = 8 };
static const double ROUNDING = 1e-13, LARGEST_MULTIPLE = 64;

static int64_t set_size(const solution_cache *cache, int64_t set)
{
    return cache->sets.offsets[set + 1] - cache->sets.offsets[set];
}

static double *entry_at(const solution_cache *cache, int64_t set, int64_t number)
{
    return cache->rings[set] + number % cache->sets.capacity[set] * 2 * set_size(cache, set);
}

bool svmc_solution_cache_open(solution_cache *cache, scope *memory, const svmc_feasible_sets *sets,
                              int64_t examples, svmc_isa isa)
{
    *cache = (solution_cache){
        .sets = *sets, .loops = LOOPS_FOR(structured, isa), .vector = LOOPS_FOR(vector, isa)};
    if (!RESERVE(memory, cache->rings, sets->count) ||
        !RESERVE(memory, cache->stored, sets->count) || !RESERVE(memory, cache->latest, examples))
        return false;
    for (int64_t example = 0; example < examples; example++)
        cache->latest[example] = -1;
    int64_t largest = 0;
    for (int64_t set = 0; set < sets->count; set++) {
        cache->stored[set] = 0;
        cache->rings[set] = NULL;
        largest = MAX(largest, set_size(cache, set));
        if (!RESERVE(memory, cache->rings[set], 2 * set_size(cache, set) * sets->capacity[set]))
            return false;
    }
    return RESERVE(memory, cache->residual, largest) && RESERVE(memory, cache->tops, largest) &&
           RESERVE(memory, cache->slopes, largest) &&
           RESERVE(memory, cache->improved, 2 * largest) &&
           RESERVE(memory, cache->search.chosen, largest) &&
           RESERVE(memory, cache->search.totals, sets->by_variable.columns);
}

double *svmc_solution_cache_add(solution_cache *cache, int64_t example, const double *coefficients)
{
    int64_t set = cache->sets.of_example[example], size = set_size(cache, set);
    double *entry = entry_at(cache, set, cache->latest[example] = cache->stored[set]++);
    memcpy(entry, coefficients, (size_t)size * sizeof *entry);
    return entry + size;
}

typedef struct {
    double multiple, value, slope;
} tangent;

/* With m >= 0 and coefficients p whose optimum is known, the optimum of the residual r is at most
 * m times that optimum, plus the best of r - m p within each group. This is convex in m. */
static tangent bound_at(solution_cache *cache, int64_t set, const double *solved, double optimum,
                        double multiple)
{
    const int32_t *leader = cache->sets.leader + cache->sets.offsets[set];
    const uint8_t *required = cache->sets.required + cache->sets.offsets[set];
    int64_t size = set_size(cache, set);
    double *tops = cache->tops, *slopes = cache->slopes;
    for (int64_t at = 0; at < size; at++)
        tops[at] = required[at] ? -INFINITY : 0, slopes[at] = 0;
    for (int64_t at = 0; at < size; at++) {
        double value = cache->residual[at] - multiple * solved[at];
        if (value > tops[leader[at]])
            tops[leader[at]] = value, slopes[leader[at]] = solved[at];
    }
    tangent bound = {multiple, multiple * optimum, optimum};
    for (int64_t at = 0; at < size; at++)
        bound.value += tops[at], bound.slope -= slopes[at];
    return bound;
}

/* The least such bound, found by intersecting tangents. */
static tangent least_bound(solution_cache *cache, int64_t set, const double *solved, double optimum)
{
    tangent left = bound_at(cache, set, solved, optimum, 0), right = left, least = left;
    for (int step = 0; step < LINE_SEARCH_STEPS && left.slope < 0; step++) {
        double multiple = MAX(1, 2 * left.multiple);
        if (right.slope >= 0)
            multiple = (right.value - left.value + left.slope * left.multiple -
                        right.slope * right.multiple) /
                       (left.slope - right.slope);
        if (multiple <= left.multiple || multiple == right.multiple ||
            !(multiple <= LARGEST_MULTIPLE))
            break;
        tangent next = bound_at(cache, set, solved, optimum, multiple);
        least = next.value < least.value ? next : least;
        if (next.slope < 0)
            left = next;
        else
            right = next;
    }
    return least;
}

/* Bounds the optimum of the coefficients by taking a multiple of each entry off them in turn. */
static double upper_bound(solution_cache *cache, int64_t set, const double *coefficients,
                          const double *const entries[2])
{
    int64_t size = set_size(cache, set);
    double taken = 0, bound = INFINITY;
    memcpy(cache->residual, coefficients, (size_t)size * sizeof *coefficients);
    for (int which = 0; which < 2; which++) {
        const double *entry = entries[which];
        if (!entry)
            continue;
        double optimum = cache->vector->dot(entry, entry + size, size);
        tangent least = least_bound(cache, set, entry, optimum);
        bound = taken + least.value;
        taken += least.multiple * optimum;
        cache->vector->add_scaled(cache->residual, -least.multiple, entry, size);
    }
    return bound;
}

/* Searches from the cached solution and from the hint, and returns the better end. */
static const double *improve(solution_cache *cache, int64_t set, const double *coefficients,
                             const double *cached, const int32_t *hint, double *score)
{
    int64_t size = set_size(cache, set);
    const double *best = cached;
    for (int start = 0; start < 2; start++) {
        double *z = cache->improved + start * size;
        for (int64_t at = 0; at < size; at++)
            z[at] = start ? hint[at] : cached[at];
        svmc_local_search(&cache->sets, set, coefficients, z, cache->search);
        double reached = cache->vector->dot(coefficients, z, size);
        if (reached > *score)
            best = z, *score = reached;
    }
    return best;
}

cached_answer svmc_solution_cache_find(solution_cache *cache, int64_t example,
                                       const double *coefficients, const int32_t *hint,
                                       double epsilon)
{
    int64_t set = cache->sets.of_example[example], size = set_size(cache, set);
    int64_t end = cache->stored[set], oldest = MAX(0, end - cache->sets.capacity[set]);
    const double *own =
        cache->latest[example] >= oldest ? entry_at(cache, set, cache->latest[example]) : NULL;
    const double *best = NULL;
    double best_score = -INFINITY;
    bool hit = isinf(epsilon);
    for (int64_t number = end; number >= MAX(oldest, end - WINDOW); number--) {
        const double *entry = number == end ? own : entry_at(cache, set, number);
        if (!entry)
            continue;
        double score = cache->vector->dot(coefficients, entry + size, size);
        if (score > best_score)
            best = entry, best_score = score;
        /* Any point solves coefficients of zero, and from epsilon = 1 they would pass for all. */
        hit = hit || (cache->loops->reusable(entry + size, entry, coefficients, epsilon, size) &&
                      (epsilon == 0 || cache->vector->dot(entry, entry, size) > 0));
    }
    if (!best)
        return (cached_answer){.slack = INFINITY};
    const double *z = best + size;
    double slack = 0, scale = 0;
    if (!hit || epsilon > 0) {
        if (cache->sets.lower)
            z = improve(cache, set, coefficients, z, hint, &best_score);
        const double *entries[2] = {own, best == own ? NULL : best};
        slack = upper_bound(cache, set, coefficients, entries) - best_score;
    }
    for (int64_t at = 0; at < size; at++)
        scale += fabs(coefficients[at]);
    bool proved = slack <= ROUNDING * scale;
    return (cached_answer){z, proved ? 0 : slack, hit || proved};
}
