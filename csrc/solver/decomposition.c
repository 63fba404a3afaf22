/* The rounds, and when to stop them. */
#include "solver/solver.h"

/* A solve that needs more pair steps than both of these is called stalled. */
static const double MOST_STEPS = 3e7, MOST_STEPS_A_ROW = 5000;
/* All rows are checked whenever the rounds on a part of them have cost this many checks. Else a
 * hard problem would be solved to the end on the wrong rows, and then again. */
static const double CHECKS_WORTH_OF_ROUNDS = 4;
/* In tolerances: a violation that is far from converged, and one that soon will be. */
static const double FAR_OUT = 30, NEARLY_DONE = 10;
/* Of a gradient, as a share of the tolerance: the true violation is then within 1.4 times that. */
static const double ALLOWED_ERROR = 0.2;
static const double POLISH = 1e-5, STALE_START = 30;
/* With no margin every row is free to move, and steps that follow rounding alone never end. They
 * get this many, unless Newton's method has found no margin either. */
enum { WANDERING_STEPS_A_ROW = 300 };
/* Corrections after which float32 is not worth correcting again, and float64 cannot be. */
enum { SINGLE_CORRECTIONS = 4, MOST_CORRECTIONS = 12, LAST_RESORTS = 4, POLISH_STEPS_A_ROW = 40 };

/* A weight vector makes a linear update cheap, but every block is then computed anew. With many
 * features and few enough rows, cached kernel rows serve better. */
static rows_mode choose_mode(const solver *s)
{
    bool rows_pay = readings(layout_of(s), true) > EXPENSIVE_KERNEL &&
                    4 * pow((double)s->dual.count, 2) < 2 * s->settings->cache_bytes;
    if (s->strategy->row_by_row)
        return ROW_BY_ROW;
    if (s->dual.negligible > 0)
        return LOCAL;
    if (s->dual.class_blocks[POSITIVE])
        return WHOLE_MATRIX;
    return is_linear(layout_of(s)) && !rows_pay ? WEIGHT_VECTOR : TILED;
}

/* The typical error that float32 leaves in a gradient, for each unit of magnitude * b. */
static double single_error(const solver *s)
{
    return svmc_typical_roundoff(layout_of(s), true) * s->wanted.typical_magnitude;
}

/* float32 is for problems in which one coefficient, even at its bound, leaves it a digit. */
static bool starts_single(const solver *s)
{
    if (s->settings->force_double || !layout_of(s)->suits_single ||
        s->kernel_status->mode == WEIGHT_VECTOR || s->dual.count <= TINY_ROWS)
        return false;
    double heaviest = 0, lightest = INFINITY;
    for (int64_t id = 0; id < s->dual.count; id++) {
        heaviest = MAX(heaviest, s->dual.bound[id]);
        lightest = MIN(lightest, s->dual.bound[id]);
    }
    return s->wanted.tolerance > 1e-20 && lightest > 1e-20 &&
           single_error(s) * s->wanted.typical_magnitude * heaviest < 1;
}

double svmc_dual_objective(solver *s)
{
    const dual *d = &s->dual;
    double sum = 0, *gradient = s->some_values;
    assert(s->kernel_status->active == d->count);
    svmc_kernel_gradients(s->kernel, gradient);
    for (int64_t id = 0; id < d->count; id++)
        sum += d->epsilon * fabs(coefficient(d, id)) -
               0.5 * coefficient(d, id) * (d->linear[id] + gradient[id]);
    return sum;
}

bool svmc_solver_restart(solver *s, bool single)
{
    bool in_time = svmc_kernel_restart(s->kernel, single, s->deadline);
    if (in_time && solver_healthy(s))
        s->state.objective = svmc_dual_objective(s);
    s->state.screened = false;
    return in_time;
}

double svmc_restart_cycles(const solver *s, bool single)
{
    double vectors = 0;
    for (int64_t id = 0; id < s->dual.count; id++)
        vectors += coefficient(&s->dual, id) != 0;
    return (is_linear(layout_of(s)) ? 1 : vectors) * (double)s->dual.count *
           value_cost(layout_of(s), single);
}

/* As in LIBSVM, the mean gradient of the free variables, where there are any. */
void svmc_find_bias(solver *s)
{
    const dual *d = &s->dual;
    const int32_t *ids = svmc_kernel_active_ids(s->kernel);
    double sums[2] = {0}, counts[2] = {0};
    svmc_kernel_gradients(s->kernel, s->some_values);
    for (int64_t at = 0; at < s->kernel_status->active; at++)
        for (int side = 0; side < 2; side++)
            if (is_free(d, ids[at], side)) {
                sums[group_of(d, side)] += s->some_values[ids[at]] + side_offset(d, side);
                counts[group_of(d, side)]++;
            }
    for (int group = 0; group < d->groups; group++)
        if (counts[group] > 0)
            s->kkt.bias[group] = sums[group] / counts[group];
}

static bool margin_collapsed(const solver *s)
{
    return s->wanted.least_margin > 0 &&
           margin(s) < fmax(s->wanted.least_margin, 4 * s->kkt.violation);
}

/* The violation must be small beside the margin too, which is the scale of the decision values. */
double svmc_wanted_violation(const solver *s)
{
    /* In a tube of no width the two groups bound one intercept, so their violations add up. */
    if (s->settings->formulation == SVMC_NU_SVR && fabs(margin(s)) < s->wanted.tolerance)
        return s->wanted.tolerance / 2;
    double least = s->wanted.least_margin, size = fmax(margin(s), 0);
    /* Of a margin that has collapsed, it is enough to know that it has. */
    double enough = fmax(0.01 * fmax(size, least), (least - size) / 4);
    return fmin(s->wanted.tolerance, least > 0 ? enough : INFINITY);
}

static double reachable_violation(const solver *s)
{
    const solve_state *state = &s->state;
    bool has_no_margin = state->factors > 0 && margin(s) < state->noise;
    bool wanders = margin_collapsed(s) &&
                   (has_no_margin || state->steps > WANDERING_STEPS_A_ROW * s->dual.count);
    return fmax(svmc_wanted_violation(s), (wanders ? 30 : 2) * state->noise);
}

/* A tiny problem goes well past the tolerance while that is cheap, so that its coefficients do not
 * depend on the path: on row order, or on how its kernel was given. */
static bool is_polishing(const solver *s)
{
    return s->dual.count <= TINY_ROWS && s->dual.data->matrix.rows <= 2 * TINY_ROWS &&
           !s->strategy->plain && !s->state.stuck &&
           s->state.steps < MIN(POLISH_STEPS_A_ROW * s->dual.count, s->state.max_steps);
}

static void publish_progress(solver *s)
{
    const kernel_status *k = s->kernel_status;
    if (s->progress && pool_on_owner(s->threads))
        *s->progress = (svmc_progress){
            s->progress->problems_done, s->state.steps,     k->active, k->hits, k->misses,
            s->kkt.violation,           s->wanted.tolerance};
}

/* This and the functions below return whether the rounds go on. */
static bool end_as(solver *s, svmc_status status)
{
    s->state.status = status;
    return false;
}

static bool go_on_if(solver *s, bool in_time) { return in_time || end_as(s, SVMC_MAX_TIME); }

/* Ends before convergence, with the violation of all rows. Where rounding is the cause, a linear
 * problem first gets Newton's method, which need not sum the weights from the coefficients. */
static bool give_up(solver *s, svmc_status why)
{
    solve_state *state = &s->state;
    if (why == SVMC_PRECISION_LIMIT && svmc_can_keep_weights(s) &&
        state->last_resorts < LAST_RESORTS) {
        state->last_resorts++;
        state->stuck = false;
        state->corrections = 0;
        return go_on_if(s, svmc_newton_fallback(s));
    }
    return end_as(s, svmc_kernel_unshrink(s->kernel, s->deadline) ? why : SVMC_MAX_TIME);
}

static bool converge(solver *s)
{
    /* NuSVC's model is divided by its margin, and its rounding with it. */
    bool is_rescaled = s->settings->formulation == SVMC_NU_SVC && !margin_collapsed(s);
    if (2 * s->state.noise > (is_rescaled ? svmc_wanted_violation(s) : s->wanted.tolerance))
        return give_up(s, SVMC_PRECISION_LIMIT);
    if (s->settings->formulation == SVMC_ONE_CLASS && !s->state.ordered &&
        s->state.max_steps == INT64_MAX && !margin_collapsed(s)) {
        s->state.ordered = svmc_order_boundary_rows(s);
        if (s->state.ordered)
            return go_on_if(s, svmc_solver_restart(s, s->kernel_status->single));
    }
    svmc_snap_to_bounds(s);
    return end_as(s, SVMC_CONVERGED);
}

/* Looks at all rows, at their sums and at their rounding. Only this can find convergence. */
static bool check_all_rows(solver *s)
{
    solve_state *state = &s->state;
    kkt band = s->kkt;
    bool is_early = s->kkt.violation > reachable_violation(s);
    bool screened = state->screened, shrunk = s->kernel_status->active < s->dual.count;
    /* The tolerance can follow the margin, and shrinking can move that. So where shrinking alone
     * has led back here, a round comes before the next. */
    state->next_shrink = shrunk && state->steps == state->checked_at ? INFINITY : 0;
    state->checked_at = state->steps;
    if (shrunk) {
        if (!svmc_kernel_unshrink(s->kernel, s->deadline) || !solver_healthy(s))
            return end_as(s, SVMC_MAX_TIME);
        scan(s);
        state->whole_at = total_work(s);
    }
    if (screened) {
        state->screened = false;
        state->objective = svmc_dual_objective(s);
    }
    /* Refining waits while rows come back far out, or while it would be most of the work, since it
     * may have to be repeated. */
    if (shrunk && (s->kkt.violation > FAR_OUT * reachable_violation(s) ||
                   (is_early && total_work(s) < 2 * svmc_restart_cycles(s, false)))) {
        for (int group = 0; group < s->dual.groups; group++)
            band.top[group] += state->band_reach, band.bottom[group] -= state->band_reach;
        if (screened)
            svmc_kernel_shrink(s->kernel, &band);
        return true;
    }
    if (!state->repaired && svmc_sums_drifted(&s->dual)) {
        state->repaired = true;
        svmc_make_feasible(&s->dual);
        return go_on_if(s, svmc_solver_restart(s, s->kernel_status->single));
    }
    int64_t corrected =
        svmc_kernel_refine(s->kernel, ALLOWED_ERROR * svmc_wanted_violation(s), s->deadline);
    if (corrected < 0 || !solver_healthy(s))
        return end_as(s, SVMC_MAX_TIME);
    if (corrected)
        scan(s);
    else
        state->noise = svmc_kernel_noise(s->kernel);
    if (!corrected && s->kkt.violation <= reachable_violation(s))
        return converge(s);
    if (corrected && !s->kernel_status->single)
        state->noise = svmc_kernel_noise(s->kernel);
    state->corrections += corrected && state->steps > state->corrected_at;
    state->corrected_at = state->steps;
    state->stuck = s->kernel_status->single && state->corrections > SINGLE_CORRECTIONS;
    return state->corrections <= MOST_CORRECTIONS || give_up(s, SVMC_PRECISION_LIMIT);
}

/* Whether to look at all rows before the active ones have converged. */
static bool is_check_due(solver *s)
{
    solve_state *state = &s->state;
    double work = total_work(s);
    if (s->kernel_status->active == s->dual.count) {
        state->whole_at = work;
        return false;
    }
    if (work < state->next_check)
        return false;
    /* `work` counts a cached value as if it were computed, which overstates it by up to `readings`.
     */
    double wait = CHECKS_WORTH_OF_ROUNDS * readings(layout_of(s), s->kernel_status->single) *
                  svmc_kernel_unshrink_cost(s->kernel);
    if (state->screened)
        wait += svmc_restart_cycles(s, true);
    state->next_check = work + wait / 10; /* finding that out costs a pass over the rows */
    return work - state->whole_at >= wait;
}

/* Changes to float64, turns to Newton's method, shrinks, or runs a round. */
static bool advance(solver *s, double tolerance)
{
    solve_state *state = &s->state;
    bool single = s->kernel_status->single;
    double work = total_work(s);
    if (state->stuck && !single)
        return give_up(s, SVMC_PRECISION_LIMIT);
    /* The coefficients can grow so large that float32 solves a different problem. */
    if (state->stuck || (single && single_error(s) * sqrt(s->kernel_status->move_squares) > 1)) {
        state->stuck = false;
        return go_on_if(s, svmc_solver_restart(s, false));
    }
    if (work >= state->next_noise) {
        state->next_noise = 2 * work;
        state->noise = svmc_kernel_noise(s->kernel);
    }
    double patience = s->kkt.violation < NEARLY_DONE * tolerance ? 2 : 1;
    if (work >= state->next_fallback && state->steps > 0 &&
        work >= patience * svmc_fallback_cost(s))
        return go_on_if(s, svmc_newton_fallback(s));
    if (isinf(state->next_shrink)) {
        state->next_shrink = 0;
    } else if (s->settings->shrinking && work >= state->next_shrink) {
        /* Looking costs a pass over the rows. */
        state->next_shrink = work + 20 * (double)s->kernel_status->active;
        if (svmc_kernel_shrink(s->kernel, &s->kkt))
            return true;
    }
    state->stuck = !svmc_run_round(s, tolerance);
    return !svmc_pool_poll(s->threads);
}

void svmc_solver_begin(solver *s)
{
    dual *d = &s->dual;
    int64_t cap = s->settings->max_steps;
    s->state = (solve_state){.max_steps = cap < 0 ? INT64_MAX : cap,
                             .objective = NAN,
                             .next_noise = 1e8,
                             .newton_violation = INFINITY};
    svmc_forget_base(s);
    svmc_kernel_begin(s->kernel, choose_mode(s));
    if (!svmc_open_working_set(s) || !solver_healthy(s))
        return;
    bool single = starts_single(s);
    if (single && !s->wanted.warm && svmc_screen(s)) {
        s->state.screened = true;
        s->state.objective = 0;
        return;
    }
    if (!solver_healthy(s) || !go_on_if(s, svmc_solver_restart(s, single)))
        return;
    /* A start from another kernel or other rows can be so far out that its rounding spoils the
     * solve. Where b = 0 is feasible, which is where there is a linear term, such a start is
     * dropped. */
    double gain = 0;
    for (int64_t id = 0; id < d->count; id++)
        gain += fabs(coefficient(d, id) * d->linear[id]);
    if (gain == 0 || s->state.objective <= STALE_START * gain)
        return;
    for (int side = 0; side < 2; side++)
        memset(d->value[side], 0, (size_t)d->count * sizeof(double));
    svmc_make_feasible(d);
    go_on_if(s, svmc_solver_restart(s, starts_single(s)));
}

bool svmc_solver_iterate(solver *s)
{
    solve_state *state = &s->state;
    if (!solver_healthy(s) || state->status == SVMC_MAX_TIME)
        return false;
    scan(s);
    if (!solver_healthy(s) ||
        !isfinite(s->kkt.violation + state->objective +
                  pow(s->wanted.typical_magnitude * (double)s->dual.count, 2)))
        return end_as(s, SVMC_OVERFLOW);
    if (state->hit_ceiling)
        return end_as(s, SVMC_NO_HARD_MARGIN);
    publish_progress(s);
    double tolerance = reachable_violation(s);
    if (is_polishing(s) && (state->steps || s->kkt.violation > tolerance))
        tolerance *= POLISH;

    if (s->kkt.violation <= tolerance || is_check_due(s))
        return check_all_rows(s);
    if (state->steps >= state->max_steps)
        return give_up(s, SVMC_MAX_ITER);
    /* Even a problem whose time has gone gets one round. */
    if (isfinite(s->deadline) && state->steps && svmc_monotonic_seconds() > s->deadline)
        return end_as(s, SVMC_MAX_TIME);
    if (state->max_steps == INT64_MAX &&
        (double)state->steps > fmax(MOST_STEPS, MOST_STEPS_A_ROW * (double)s->dual.count))
        return give_up(s, SVMC_STALLED);
    return advance(s, tolerance);
}

svmc_status svmc_solver_finish(solver *s)
{
    svmc_status status = s->state.status;
    if (!solver_healthy(s) || status == SVMC_OVERFLOW)
        return status;
    if (status != SVMC_CONVERGED)
        scan(s);
    svmc_find_bias(s);
    if (status == SVMC_STALLED || status == SVMC_PRECISION_LIMIT)
        svmc_keep_best_multiple(s);
    if (!solver_healthy(s) || status == SVMC_MAX_TIME)
        return status;
    if (s->kernel_status->active == s->dual.count)
        s->state.objective = svmc_dual_objective(s);
    if (!isfinite(s->state.objective + s->kkt.bias[0] + s->kkt.bias[1]))
        return SVMC_OVERFLOW;
    if (status == SVMC_MAX_ITER)
        return status;
    if (s->wanted.hard_margin && status != SVMC_CONVERGED)
        return SVMC_NO_HARD_MARGIN;
    return margin_collapsed(s) ? SVMC_MARGIN_COLLAPSED : status;
}
