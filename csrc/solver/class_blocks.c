#include "solver/class_blocks.h"

#include "kernel/whole_matrix.h"

enum { FEWEST_PAIRS = 10 };
static const double FEWEST_CYCLES = 3e6; /* of a pair's matrix */
/* Of copying a value into place and summing it; and the gain that is worth the memory. */
static const double HANDLING_READINGS = 2.5, LEAST_GAIN = 1.2;

static double class_count(const svmc_problems *problems)
{
    return sqrt(2 * (double)problems->count) + 0.5;
}

class_blocks svmc_plan_class_blocks(const svmc_problems *problems, const svmc_settings *settings,
                                    const layout *f)
{
    if (problems->remote || settings->formulation > SVMC_NU_SVC || problems->count < FEWEST_PAIRS ||
        is_precomputed(f) || is_linear(f) || !f->suits_single ||
        readings(f, true) < EXPENSIVE_KERNEL || settings->force_double ||
        settings->working_set_size == 2 || settings->max_steps >= 0 ||
        isfinite(settings->max_seconds))
        return (class_blocks){0};
    /* Classes with near numbers are often alike, so the probes are pairs of distant ones. */
    double classes = class_count(problems), largest = 0, bytes = 0;
    class_blocks plan = {.probes = {(int64_t)(0.6 * classes), (int64_t)(2 * classes) - 4}};
    /* A class is new if it lies after all so far on its side. One on the first side that is not
     * before the second side's lowest has been counted there. */
    int64_t listed[2] = {-1, -1};
    for (const int64_t *span = problems->spans; span < problems->spans + 4 * problems->count;
         span += 4) {
        largest = fmax(largest, (double)(span[1] - span[0] + span[3] - span[2]));
        for (int side = 0; side < 2; side++) {
            const int64_t *own = span + 2 * side;
            if (own[0] > listed[side] && (side || own[0] < problems->spans[2]))
                listed[side] = own[0], bytes += 4 * pow((double)(own[1] - own[0]), 2);
        }
    }
    plan.pair_bytes = 4 * largest * (largest + 2 * 64);
    if (largest * largest * value_cost(f, true) >= FEWEST_CYCLES &&
        bytes + plan.pair_bytes <= 0.9 * settings->cache_bytes)
        plan.bytes = bytes;
    return plan;
}

bool svmc_class_blocks_pay(const svmc_problems *problems, const layout *f, int64_t index,
                           int64_t support_count)
{
    const int64_t *span = problems->spans + 4 * index;
    double first = (double)(span[1] - span[0]), second = (double)(span[3] - span[2]);
    double rows = first + second, vectors = (double)support_count;
    double as_needed =
        vectors * (rows * value_cost(f, true) + 0.6 * vectors * value_cost(f, false));
    double values =
        first * second + (first * first + second * second) / (class_count(problems) - 1);
    return as_needed > LEAST_GAIN * (values * value_cost(f, false) +
                                     rows * rows * HANDLING_READINGS * f->reading);
}

void svmc_compute_class_blocks(class_blocks *blocks, scope *memory, pool *threads,
                               const svmc_problems *problems, const packed_rows *p)
{
    (void)RESERVE_ZEROS(memory, blocks->by_start, problems->member_count);
    for (int64_t at = 0; at < 2 * problems->count && pool_survives(threads, memory); at++) {
        int64_t start = problems->spans[2 * at], count = problems->spans[2 * at + 1] - start;
        if (!blocks->by_start[start] && RESERVE(memory, blocks->by_start[start], count * count))
            svmc_class_block(threads, p, problems->members + start, count, blocks->by_start[start]);
    }
    pool_survives(threads, memory);
}
