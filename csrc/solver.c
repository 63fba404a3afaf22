/* The rounds, and when to stop them. */
#include "solver.h"

#include <math.h>
#include <string.h>

/* A solve that needs more pair steps than both of these is called stalled. */
static const double MOST_STEPS = 3e7, MOST_STEPS_A_ROW = 5000;
/* All rows are looked at early, this far from the tolerance, if that is a small share of the work.
 */
static const double PREVIEW = 10, PREVIEW_SHARE = 0.05;
static const double POLISH = 1e-5, STALE_START = 30;
/* Corrections after which float32 is not worth correcting again, and float64 cannot be. */
enum { SINGLE_CORRECTIONS = 4, MOST_CORRECTIONS = 12, LAST_RESORTS = 4 };
enum { POLISH_STEPS_A_ROW = 40, SAMPLED_ROWS = 512 };

/* What the rounds remember of one solve. Thresholds are on the solver's `work`. */
typedef struct {
    int64_t max_steps, corrected_at;
    double next_shrink, next_rescue, next_review;
    int corrections, last_resorts;
    bool previewed, repaired, stuck, ordered;
    svmc_status status;
} course;

/* A weight vector makes a linear sweep cheap, but every block is then computed anew. With many
 * features and few enough rows, cached kernel rows serve better. */
static gram_mode gram_mode_for(const solver *s)
{
    const frame *f = s->points->frame;
    double bytes = 4 * (double)s->count * (double)s->count;
    bool rows_pay = frame_cost(f, true) > DEAR_KERNEL && bytes < 2 * s->settings->cache_bytes;
    return is_textbook(s)                               ? ROW_BY_ROW
           : f->kernel.kind == SVMC_LINEAR && !rows_pay ? COLLAPSED
                                                        : TILED;
}

static void begin(solver *s)
{
    int64_t padded = round_up(s->count, TILE);
    s->scan = scan_loops_for(s->threads->runtime.isa);
    gram_open(&s->kernel, s->threads, s->points, s->count, s->cache_bytes, gram_mode_for(s));
    for (int32_t id = 0; id < s->count; id++) {
        s->id[id] = s->position[id] = id;
        s->row[id] = s->data_row[id];
    }
    memset(s->gradient, 0, (size_t)padded * sizeof *s->gradient);
    memset(s->set.chosen, 0, (size_t)padded);
    if (is_textbook(s))
        memset(s->set.diagonal, 0, (size_t)padded * sizeof *s->set.diagonal);
    s->set.size = 0;
    s->set.wanted = first_set_size(s);
    s->ranks[0].level = s->ranks[1].level = 0;
    s->steps = s->rows_swept = 0;
    s->shrinkable_since = INT64_MAX;
    s->work = s->noise = 0;
    s->objective = NAN;
    s->hit_ceiling = false;
    forget_base(s);
}

static double margin(const solver *s)
{
    if (s->groups == 1) /* one-class: from the origin */
        return fabs(s->ranks[0].level);
    return (s->ranks[NEGATIVE].level - s->ranks[POSITIVE].level) / 2;
}

/* nu-SVC divides its answer by the margin, so the violation must be small beside that too. */
static double wanted_violation(const solver *s)
{
    return fmin(s->tolerance,
                s->least_margin > 0 ? 0.01 * fmax(margin(s), s->least_margin) : INFINITY);
}

static double reachable_violation(const solver *s)
{
    return fmax(wanted_violation(s), 2 * s->noise);
}

/* A tiny problem goes well past the tolerance while that is cheap, so that its coefficients do not
 * depend on the path: on row order, or on how its kernel was given. */
static bool is_polishing(const solver *s)
{
    return s->count <= TINY_ROWS && s->points->matrix.rows <= 2 * TINY_ROWS && !is_textbook(s) &&
           s->steps < POLISH_STEPS_A_ROW * s->count;
}

static void publish(solver *s)
{
    if (!s->progress || !pool_on_owner(s->threads))
        return;
    *s->progress =
        (svmc_progress){s->progress->problems_done, s->steps,     s->active,   s->kernel.hits,
                        s->kernel.misses,           s->violation, s->tolerance};
}

/* This and the functions below return whether the rounds go on. */
static bool end_as(course *c, svmc_status status)
{
    c->status = status;
    return false;
}

/* With no time to bring every gradient up to date, the levels come from a sample of rows. */
static bool out_of_time(solver *s, course *c)
{
    forget_departures(s);
    int64_t count = 0, every = divide_up(2 * s->count, SAMPLED_ROWS);
    for (int32_t id = 0; id < s->count && count < SAMPLED_ROWS; id++)
        if (s->count <= SAMPLED_ROWS || id % every == 0 ||
            (count - id / every < SAMPLED_ROWS / 2 &&
             (is_free(s, id, POSITIVE) || is_free(s, id, NEGATIVE)))) {
            s->row[count] = s->data_row[id];
            s->id[count++] = id;
        }
    activate(s, count);
    gram_set_columns(&s->kernel, false, s->row, count);
    fresh_gradient(s, false, s->id, count, INFINITY);
    memcpy(s->gradient, s->scratch_values, (size_t)count * sizeof *s->gradient);
    survey(s);
    return end_as(c, SVMC_MAX_TIME);
}

/* Ends before convergence, with the violation of all rows. Where rounding is the cause, a linear
 * problem first gets Newton's method, which does not sum the weights from the coefficients. */
static bool give_up(solver *s, course *c, svmc_status why)
{
    if (why == SVMC_PRECISION_LIMIT && can_keep_weights(s) && c->last_resorts++ < LAST_RESORTS) {
        c->stuck = false, c->corrections = 0, c->next_review = 0;
        bool in_time = rescue(s, wanted_violation(s));
        s->noise = 0;
        return in_time || out_of_time(s, c);
    }
    if (!restore(s))
        return out_of_time(s, c);
    survey(s);
    return end_as(c, why);
}

/* Looks at all rows, at their sums and at their rounding. Only this can find convergence. */
static bool review(solver *s, course *c)
{
    c->previewed = true;
    c->next_shrink = 0;
    if (s->departures) {
        if (!restore(s))
            return out_of_time(s, c);
        survey(s);
    }
    if (!c->repaired && sums_drifted(s)) {
        c->repaired = true;
        make_feasible(s);
        return restart(s, s->kernel.single) || out_of_time(s, c);
    }
    int64_t corrected = certify(s, wanted_violation(s));
    if (corrected < 0)
        return out_of_time(s, c);
    estimate_noise(s);
    if (!corrected && s->violation <= reachable_violation(s)) {
        if (4 * s->noise > s->tolerance)
            return give_up(s, c, SVMC_PRECISION_LIMIT);
        if (s->settings->formulation == SVMC_ONE_CLASS && !c->ordered &&
            c->max_steps == INT64_MAX && margin(s) > fmax(s->least_margin, 4 * s->violation)) {
            c->ordered = true;
            if (order_boundary_rows(s))
                return true;
        }
        snap_to_bounds(s);
        return end_as(c, SVMC_CONVERGED);
    }
    c->corrections += corrected && s->steps > c->corrected_at;
    c->corrected_at = s->steps;
    c->stuck = s->kernel.single && c->corrections > SINGLE_CORRECTIONS;
    return c->corrections <= MOST_CORRECTIONS || give_up(s, c, SVMC_PRECISION_LIMIT);
}

/* Changes width, turns to Newton's method, shrinks, or runs a round. */
static bool advance(solver *s, course *c, double tolerance)
{
    if (c->stuck && !s->kernel.single)
        return give_up(s, c, SVMC_PRECISION_LIMIT);
    if (c->stuck || outgrew_single(s)) {
        c->stuck = false;
        return restart(s, false) || out_of_time(s, c);
    }
    if (s->work >= c->next_review) {
        c->next_review = 2 * s->work;
        estimate_noise(s);
    }
    if (s->work >= c->next_rescue && s->steps > 0 && s->work >= rescue_cost(s)) {
        c->next_rescue = 3 * s->work;
        c->next_review = 0;
        bool in_time = rescue(s, wanted_violation(s));
        if (s->base_weights)
            s->noise = 0;
        return in_time || out_of_time(s, c);
    }
    if (s->settings->shrinking && s->work >= c->next_shrink) {
        c->next_shrink = s->work + 20 * (double)s->active; /* looking costs a pass over the rows */
        if (shrink(s))
            return true;
    }
    c->stuck = !run_round(s, tolerance, c->max_steps - s->steps);
    return !pool_poll(s->threads);
}

static bool take_turn(solver *s, course *c)
{
    survey(s);
    if (!solver_healthy(s) || !isfinite(s->violation + s->objective))
        return end_as(c, SVMC_OVERFLOW);
    if (s->hit_ceiling)
        return end_as(c, SVMC_NO_HARD_MARGIN);
    publish(s);
    double tolerance = reachable_violation(s);
    if (is_polishing(s) && !c->stuck && s->steps < c->max_steps &&
        (s->steps || s->violation > tolerance))
        tolerance *= POLISH;
    if (s->violation <= tolerance)
        return review(s, c);
    if (!c->previewed && s->departures && s->violation <= PREVIEW * tolerance) {
        c->previewed = true;
        if (restore_cost(s) < PREVIEW_SHARE * s->work)
            return review(s, c);
    }
    if (s->steps >= c->max_steps)
        return give_up(s, c, SVMC_MAX_ITER);
    if (isfinite(s->deadline) && s->steps && monotonic_seconds() > s->deadline)
        return end_as(c, SVMC_MAX_TIME);
    if (c->max_steps == INT64_MAX &&
        (double)s->steps > fmax(MOST_STEPS, MOST_STEPS_A_ROW * (double)s->count))
        return give_up(s, c, SVMC_STALLED);
    return advance(s, c, tolerance);
}

/* A start from another kernel or other rows can be so far out that its rounding spoils the solve.
 * Where b = 0 is feasible, such a start is dropped. */
static bool start(solver *s)
{
    if (!restart(s, starts_single(s)))
        return false;
    double gain = 0;
    for (int64_t id = 0; id < s->count; id++)
        gain += fabs(coefficient(s, id) * s->linear[id]);
    if (gain == 0 || s->objective <= STALE_START * gain)
        return true;
    for (int side = 0; side < 2; side++)
        memset(s->value[side], 0, (size_t)s->count * sizeof(double));
    make_feasible(s);
    return restart(s, starts_single(s));
}

svmc_status solver_run(solver *s)
{
    begin(s);
    if (!isfinite(pow(s->typical_magnitude * (double)s->count, 2)))
        return SVMC_OVERFLOW;
    course c = {.max_steps = s->settings->max_steps < 0 ? INT64_MAX : s->settings->max_steps,
                .next_review = 1e8};
    forget_departures(s);
    for (bool going = solver_healthy(s) && (start(s) || out_of_time(s, &c)); going;)
        going = take_turn(s, &c);
    svmc_status status = c.status;
    if (!solver_healthy(s))
        return status;
    find_levels(s);
    if (status == SVMC_STALLED || status == SVMC_PRECISION_LIMIT)
        keep_best_multiple(s);
    if (s->active == s->count && status != SVMC_MAX_TIME)
        s->objective = current_objective(s);
    bool ran_out = status == SVMC_MAX_ITER || status == SVMC_MAX_TIME;
    if (status != SVMC_MAX_TIME && !isfinite(s->objective + s->ranks[0].level + s->ranks[1].level))
        return SVMC_OVERFLOW;
    if (s->hard_margin && !ran_out && status != SVMC_CONVERGED)
        return SVMC_NO_HARD_MARGIN;
    if (s->least_margin > 0 && !ran_out && margin(s) < fmax(s->least_margin, 4 * s->violation))
        return SVMC_MARGIN_COLLAPSED;
    return status;
}
