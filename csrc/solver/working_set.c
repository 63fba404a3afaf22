/* One round: choose a working set, solve its block, and tell the kernel matrix what moved. */
#include "solver/solver.h"

enum { SMALLEST_SET = 16, FIRST_SET = 64, STEPS_A_VARIABLE = 40 };
enum { SMALLEST_REMOTE_SET = 512 };                      /* each round then waits for the network */
static const double GROW_SHARE = 0.4, DROP_SHARE = 0.15; /* of the set, that moved */
static const double BLOCK_SHARE = 0.15;                  /* of the violation */
static const double ROUND_CYCLES = 3e7;                  /* of steps, between looks for Ctrl-C */

void svmc_enlist(working_set *set, int32_t variable)
{
    if (set->chosen[variable / 2] >> variable % 2 & 1)
        return;
    set->chosen[variable / 2] |= (uint8_t)(1 << variable % 2);
    set->variables[set->size++] = variable;
}

/* The worst pair, the youngest free variables of the last set, then the worst in each direction. */
static void choose_violators(solver *s)
{
    working_set *set = &s->set;
    int last_size = set->size, lists = 2 * s->dual.groups;
    memcpy(set->next, set->variables, (size_t)last_size * sizeof *set->next);
    set->size = 0;
    for (int direction = 0; direction < 2; direction++)
        svmc_enlist(set, svmc_kernel_worst(s->kernel, worst_group(s), direction));
    for (int at = 0; at < last_size && set->size < set->wanted / 2; at++)
        if (is_free(&s->dual, set->next[at] / 2, set->next[at] % 2) &&
            svmc_kernel_is_active(s->kernel, set->next[at] / 2))
            svmc_enlist(set, set->next[at]);
    int kept = set->size;
    for (int list = 0; list < lists; list++) {
        int quota = (set->wanted - set->size) / (lists - list);
        int count = svmc_kernel_candidates(s->kernel, list / 2, list % 2, set->variables, set->size,
                                           quota, set->next);
        for (int at = 0; at < count; at++)
            svmc_enlist(set, set->next[at]);
    }

    /* Newcomers go first, with the lists mixed so that they grow old together. */
    int fresh = set->size - kept, at = 0, each = (int)divide_up(fresh, lists);
    for (int rank = 0; rank < each; rank++)
        for (int from = rank; from < fresh; from += each)
            set->next[at++] = set->variables[kept + from];
    memmove(set->variables + fresh, set->variables, (size_t)kept * sizeof *set->next);
    memcpy(set->variables, set->next, (size_t)fresh * sizeof *set->next);
}

static double step_cycles(const solver *s)
{
    return STEP_CYCLES +
           costs_of(s->threads->runtime.isa, s->kernel_status->single).variable * s->set.size;
}

/* A block of every variable has no others to wait for, so it is solved much further. */
static void select_block(solver *s, double tolerance, double *target, int64_t *most_steps)
{
    working_set *set = &s->set;
    int64_t active = s->kernel_status->active;
    int room = s->settings->working_set_size ? set->wanted : MAX(set->wanted, TINY_ROWS);
    double share = BLOCK_SHARE;
    if (active * (s->dual.sides[0] == BOTH_SIDES ? 2 : 1) <= room) {
        const int32_t *ids = svmc_kernel_active_ids(s->kernel);
        set->size = 0;
        for (int64_t at = 0; at < 2 * active; at++)
            if (has_side(&s->dual, ids[at / 2], at % 2))
                svmc_enlist(set, 2 * ids[at / 2] + at % 2);
        share = s->kernel_status->single ? 1e-2 : 1e-6;
    } else {
        choose_violators(s);
    }
    *target = MAX(share * s->kkt.violation, 0.8 * tolerance);
    *most_steps = (int64_t)MIN(STEPS_A_VARIABLE * set->size, ROUND_CYCLES / step_cycles(s));
}

const strategy svmc_block_strategy = {.select = select_block};

/* Each round may call Python, so there are to be few; but no block is the whole matrix. */
static int callable_set_size(const solver *s)
{
    return (int)MAX(SMALLEST_SET, MIN(s->dual.count / 3, MAX_WORKING_SET / 8));
}

bool svmc_open_working_set(solver *s)
{
    scope *m = &s->memory;
    working_set *set = &s->set;
    block *b = &set->problem;
    /* A set starts small, in case few variables ever move; smaller still where a block is costly.
     */
    set->size = 0;
    set->wanted = readings(layout_of(s), true) > 50 * EXPENSIVE_KERNEL ? SMALLEST_SET : FIRST_SET;
    if (layout_of(s)->inner == CALLBACK)
        set->wanted = callable_set_size(s);
    if (s->dual.data->remote)
        set->wanted = SMALLEST_REMOTE_SET;
    if (s->settings->working_set_size)
        set->wanted = MIN(s->settings->working_set_size, MAX_WORKING_SET);
    int64_t size = MIN(2 * round_up(s->dual.count, 64), MAX_WORKING_SET) + 16;
    b->work = svmc_scope_reserve(m, b->work, 6 * (size + 64), sizeof(double));
    return RESERVE(m, set->variables, size) && RESERVE(m, set->next, size) &&
           RESERVE(m, set->ids, size) && RESERVE(m, set->changes, size) &&
           RESERVE(m, b->gradient, size) && RESERVE(m, b->coefficients, size) &&
           RESERVE(m, b->lower, size) && RESERVE(m, b->upper, size) && RESERVE(m, b->group, size) &&
           RESERVE_ZEROS(m, set->chosen, s->dual.count) && b->work;
}

/* A larger set makes each gradient update count for more, until its block leaves the processor's
 * caches. Where an update is cheap, because it is one weight vector or its rows are cached, the
 * block is the cost to keep low. */
static int largest_set(const solver *s)
{
    bool single = s->kernel_status->single;
    double rows = (double)s->kernel_status->active, size = rows;
    double most = (rows > 8 * MAX_WORKING_SET ? MAX_WORKING_SET : MAX_WORKING_SET / 2) /
                  (single ? 1 : M_SQRT2);
    if (layout_of(s)->inner == CALLBACK)
        size = callable_set_size(s);
    else if (s->kernel_status->mode == LOCAL)
        size = MIN(MAX(rows / 200, MAX_WORKING_SET / 4), MAX_WORKING_SET / 2);
    else if (s->kernel_status->mode == WEIGHT_VECTOR)
        size = 4 * sqrt(rows);
    else if (readings(layout_of(s), single) > LONG_ROW_READINGS &&
             rows * rows * (single ? 4 : 8) < 8 * s->settings->cache_bytes)
        size = MIN(rows / 8, MAX_WORKING_SET / 8);
    return (int)MAX(FIRST_SET, MIN(size, most));
}

static void adapt_size(solver *s, int moved)
{
    working_set *set = &s->set;
    if (moved > GROW_SHARE * set->size)
        set->wanted *= 2;
    else if (moved < DROP_SHARE * set->size)
        set->wanted /= 2;
    int smallest = s->dual.data->remote ? SMALLEST_REMOTE_SET : SMALLEST_SET;
    set->wanted = (int)round_up(MAX(smallest, MIN(set->wanted, largest_set(s))), 16);
}

static bool build_block(solver *s)
{
    const dual *d = &s->dual;
    working_set *set = &s->set;
    block *b = &set->problem;
    assert(0 < set->size && set->size <= MAX_WORKING_SET);
    b->size = set->size;
    b->groups = d->groups;
    b->stride = 16 * ((int)divide_up(round_up(b->size, b->size > 16 ? 64 : 16), 16) | 1);
    b->kernel = svmc_scope_reserve(&s->memory, b->kernel, (int64_t)b->size * b->stride,
                                   s->kernel_status->single ? 4 : 8);
    b->scale = ldexp(1, ilogb(s->kkt.violation));
    for (int at = 0; at < b->size; at++)
        set->ids[at] = set->variables[at] / 2;
    if (!solver_healthy(s))
        return false;
    svmc_kernel_block(s->kernel, set->ids, b->size, b->kernel, b->stride, b->gradient);
    for (int at = 0; at < b->size; at++) {
        int32_t id = set->ids[at], side = set->variables[at] % 2;
        b->group[at] = (uint8_t)group_of(d, side);
        b->gradient[at] =
            (b->gradient[at] + side_offset(d, side) - s->kkt.bias[b->group[at]]) / b->scale;
        b->coefficients[at] = d->value[side][id];
        b->lower[at] = lower_bound(d, id, side);
        b->upper[at] = upper_bound(d, id, side);
    }
    return solver_healthy(s);
}

/* Takes the block's answer, and lists the rows that the kernel matrix must hear of. */
static int commit_block(solver *s, int *changed)
{
    dual *d = &s->dual;
    working_set *set = &s->set;
    double *before = set->problem.gradient;
    for (int at = 0; at < set->size; at++)
        before[at] = coefficient(d, set->ids[at]);
    for (int at = 0; at < set->size; at++)
        d->value[set->variables[at] % 2][set->ids[at]] = set->problem.coefficients[at];
    int count = *changed = 0;
    for (int at = 0; at < set->size; at++) {
        int32_t id = set->ids[at];
        if (!set->chosen[id])
            continue;
        set->chosen[id] = 0;
        double b = coefficient(d, id);
        if (d->groups == 1) /* epsilon makes it wasteful for both sides to be non-zero */
            d->value[POSITIVE][id] = MAX(b, 0), d->value[NEGATIVE][id] = MIN(b, 0);
        if (b == before[at] && d->sides[id] != BOTH_SIDES)
            continue;
        s->state.hit_ceiling |= s->wanted.hard_margin && fabs(b) == d->bound[id];
        s->state.objective += d->epsilon * (fabs(b) - fabs(before[at]));
        *changed += b != before[at];
        set->ids[count] = id;
        set->changes[count++] = b - before[at];
    }
    return count;
}

bool svmc_run_round(solver *s, double tolerance)
{
    working_set *set = &s->set;
    double target;
    int64_t limit;
    s->strategy->select(s, tolerance, &target, &limit);
    if (!build_block(s))
        return false;
    svmc_isa isa = s->threads->runtime.isa;
    const smo_loops *loops =
        s->kernel_status->single ? LOOPS_FOR(float_smo, isa) : LOOPS_FOR(double_smo, isa);
    int64_t steps = loops->smo(&set->problem, target / set->problem.scale,
                               MIN(limit, s->state.max_steps - s->state.steps));
    /* Steps can cancel to the last bit. */
    bool any = false;
    for (int at = 0; at < set->size; at++)
        any |= set->problem.coefficients[at] != s->dual.value[set->variables[at] % 2][set->ids[at]];
    int changed, count = commit_block(s, &changed);
    s->state.objective += svmc_kernel_update(s->kernel, set->ids, set->changes, count);
    s->state.steps += steps;
    s->state.work += (double)steps * step_cycles(s);
    if (!s->settings->working_set_size && !s->strategy->plain)
        adapt_size(s, changed);
    return any;
}
