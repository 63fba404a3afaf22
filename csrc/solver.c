/* The rounds, and when to stop them. */
#include "solver.h"

#include <math.h>
#include <string.h>

/* A solve that needs more pair steps than both of these is called stalled. */
static const double MOST_STEPS = 3e7, MOST_STEPS_A_ROW = 5000;
static const double POLISH = 1e-5;
/* Corrections after which float32 is not worth correcting again, and float64 cannot be. */
enum { SINGLE_CORRECTIONS = 4, MOST_CORRECTIONS = 12 };
enum { TINY_ROWS = 128, POLISH_STEPS_A_ROW = 40, SAMPLED_ROWS = 512 };

static bool reserve_terms(scope *memory, terms *t, int64_t count, bool cached)
{
    return RESERVE(memory, t->rows, count) && RESERVE(memory, t->weights, count) &&
           (!cached || (RESERVE(memory, t->keys, count) && RESERVE(memory, t->recurs, count)));
}

static bool reserve_working_set(solver *s, int64_t padded)
{
    scope *m = &s->memory;
    working_set *set = &s->set;
    block *b = &set->problem;
    int64_t size = MIN(2 * padded, MAX_WORKING_SET) + 16;
    b->work = scope_reserve(m, b->work, 6 * (size + TILE), sizeof(double));
    return RESERVE(m, set->variables, size) && RESERVE(m, set->next, size) &&
           RESERVE(m, set->positions, size) && reserve_terms(m, &set->rows, size, true) &&
           RESERVE(m, b->gradient, size) && RESERVE(m, b->coefficients, size) &&
           RESERVE(m, b->lower, size) && RESERVE(m, b->upper, size) && RESERVE(m, b->group, size) &&
           RESERVE(m, set->chosen, padded) && RESERVE(m, set->diagonal, is_textbook(s) ? padded : 0);
}

bool solver_reserve(solver *s, int64_t count)
{
    scope *m = &s->memory;
    int64_t n = round_up(count + 1, TILE);
    /* Deep buckets keep their number to a few for each place in the largest working set. */
    int64_t bucket_room = MIN(n, MAX(16 * MAX_WORKING_SET, n / 128));
    for (int group = 0; group < s->groups; group++)
        for (int end = 0; end < 2; end++)
            (void)(RESERVE(m, s->offset[group][end], n) &&
                   RESERVE(m, s->ranks[group].ends[end].best, bucket_room) &&
                   RESERVE(m, s->ranks[group].ends[end].where, bucket_room));
    (void)(RESERVE(m, s->data_row, n) && RESERVE(m, s->sides, n) && RESERVE(m, s->bound, n) &&
           RESERVE(m, s->linear, n) && RESERVE(m, s->value[0], n) && RESERVE(m, s->value[1], n) &&
           RESERVE(m, s->id, n) && RESERVE(m, s->row, n) && RESERVE(m, s->position, n) &&
           RESERVE(m, s->gradient, n) && RESERVE(m, s->settled, n) && RESERVE(m, s->doubt, n) &&
           RESERVE(m, s->scratch_ids, n) && RESERVE(m, s->scratch_rows, n + 256) &&
           RESERVE(m, s->scratch_values, n + 256) && RESERVE(m, s->scratch_flags, n) &&
           reserve_terms(m, &s->scratch_terms, n, false) && reserve_working_set(s, n));
    return solver_healthy(s);
}

void solver_release(solver *s)
{
    gram_close(&s->kernel);
    scope_release(&s->memory);
}

/* float32 is for problems in which one coefficient, even at its bound, leaves it a digit. */
static bool starts_single(const solver *s)
{
    const frame *f = s->points->frame;
    if (s->settings->force_double || !f->suits_single || s->kernel.mode == COLLAPSED || s->count <= TINY_ROWS)
        return false;
    double heaviest = 0, lightest = INFINITY;
    for (int64_t id = 0; id < s->count; id++) {
        heaviest = MAX(heaviest, s->bound[id]);
        lightest = MIN(lightest, s->bound[id]);
    }
    return s->tolerance > 1e-20 && lightest > 1e-20 &&
           frame_roundoff(f, true) * s->typical_magnitude * s->typical_magnitude * heaviest < 1;
}

/* True once the coefficients have grown so large that float32 solves a different problem. */
static bool outgrew_single(const solver *s)
{
    return s->kernel.single &&
           frame_roundoff(s->points->frame, true) * s->typical_magnitude * sqrt(s->moved_squares) > 1;
}

/* A weight vector makes a linear sweep cheap, but every block is then computed anew. With many
 * features and few enough rows, cached kernel rows serve better. */
static gram_mode gram_mode_for(const solver *s)
{
    const frame *f = s->points->frame;
    double bytes = 4 * (double)s->count * (double)s->count;
    bool rows_pay = frame_cost(f, true) > 2.5 && bytes < 2 * s->settings->cache_bytes;
    return is_textbook(s) ? ROW_BY_ROW : f->kernel.kind == SVMC_LINEAR && !rows_pay ? COLLAPSED : TILED;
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
    s->set.wanted = MIN(s->settings->working_set_size, MAX_WORKING_SET);
    if (!s->set.wanted)
        s->set.wanted = frame_cost(s->points->frame, true) > 100 ? 16 : 64;
    s->ranks[0].level = s->ranks[1].level = 0;
    s->steps = s->rows_swept = 0;
    s->shrinkable_since = INT64_MAX;
    s->work = s->noise = 0;
    s->objective = NAN;
    s->hit_ceiling = false;
}

static double margin(const solver *s) { return (s->ranks[NEGATIVE].level - s->ranks[POSITIVE].level) / 2; }

/* nu-SVC divides its answer by the margin, so the violation must be small beside that too. */
static double wanted_violation(const solver *s)
{
    return fmin(s->tolerance, s->least_margin > 0 ? 0.01 * fmax(margin(s), s->least_margin) : INFINITY);
}

/* A tiny problem goes well past the tolerance while that is cheap, so that its coefficients do not
 * depend on the path: on row order, or on how its kernel was given. */
static bool is_polishing(const solver *s)
{
    return s->count <= TINY_ROWS && s->points->matrix.rows <= 2 * TINY_ROWS && !is_textbook(s) && s->steps < POLISH_STEPS_A_ROW * s->count;
}

static void publish(solver *s)
{
    if (!s->progress || !pool_on_owner(s->threads))
        return;
    *s->progress = (svmc_progress){s->progress->problems_done, s->steps, s->active, s->kernel.hits,
                                   s->kernel.misses, s->violation, s->tolerance};
}

/* With no time to bring every gradient up to date, the levels come from a sample of rows. */
static svmc_status out_of_time(solver *s)
{
    forget_departures(s);
    int64_t count = 0, every = divide_up(2 * s->count, SAMPLED_ROWS);
    for (int32_t id = 0; id < s->count && count < SAMPLED_ROWS; id++)
        if (s->count <= SAMPLED_ROWS || id % every == 0 ||
            (count - id / every < SAMPLED_ROWS / 2 && (is_free(s, id, POSITIVE) || is_free(s, id, NEGATIVE)))) {
            s->row[count] = s->data_row[id];
            s->id[count++] = id;
        }
    activate(s, count);
    gram_set_columns(&s->kernel, false, s->row, count);
    fresh_gradient(s, false, s->id, count, INFINITY);
    memcpy(s->gradient, s->scratch_values, (size_t)count * sizeof *s->gradient);
    survey(s);
    return SVMC_MAX_TIME;
}

/* Ends before convergence, with the violation of all rows. */
static svmc_status give_up(solver *s, svmc_status why)
{
    if (!restore(s))
        return out_of_time(s);
    survey(s);
    return why;
}

static svmc_status run_rounds(solver *s)
{
    const int64_t max_steps = s->settings->max_steps < 0 ? INT64_MAX : s->settings->max_steps;
    double next_shrink = 0, next_rescue = 0, next_review = 1e8;
    bool previewed = false, repaired = false, stuck = false;
    int corrections = 0;
    int64_t corrected_at = 0;
    if (!solver_healthy(s) || !restart(s, starts_single(s)))
        return out_of_time(s);

    while (survey(s), solver_healthy(s)) {
        if (!isfinite(s->violation + s->objective))
            return SVMC_OVERFLOW;
        if (s->hit_ceiling)
            return SVMC_NO_HARD_MARGIN;
        double tolerance = fmax(wanted_violation(s), 2 * s->noise);
        if (is_polishing(s) && !stuck && s->steps < max_steps && (s->steps || s->violation > tolerance))
            tolerance *= POLISH;
        publish(s);

        /* Look at all rows, and at their rounding, once when close if that is cheap, and again before stopping. */
        bool close = !previewed && s->violation <= 10 * tolerance && s->departures;
        previewed |= close;
        close = close && restore_cost(s) < 0.05 * s->work;
        if (s->violation <= tolerance || close) {
            previewed = true;
            if (s->departures) {
                if (!restore(s))
                    return out_of_time(s);
                survey(s);
            }
            if (!repaired && sums_drifted(s)) {
                repaired = true;
                make_feasible(s);
                if (!restart(s, s->kernel.single))
                    return out_of_time(s);
                continue;
            }
            int64_t corrected = certify(s, wanted_violation(s));
            if (corrected < 0)
                return out_of_time(s);
            estimate_noise(s);
            bool done = s->violation <= fmax(wanted_violation(s), 2 * s->noise);
            if (!corrected && done)
                return 4 * s->noise > s->tolerance ? SVMC_PRECISION_LIMIT : SVMC_CONVERGED;
            corrections += corrected && s->steps > corrected_at;
            corrected_at = s->steps;
            if (corrections > MOST_CORRECTIONS)
                return give_up(s, SVMC_PRECISION_LIMIT);
            stuck = s->kernel.single && corrections > SINGLE_CORRECTIONS;
            next_shrink = 0;
            continue;
        }
        if (s->steps >= max_steps)
            return give_up(s, SVMC_MAX_ITER);
        if (isfinite(s->deadline) && monotonic_seconds() > s->deadline)
            return out_of_time(s);
        if ((double)s->steps > fmax(MOST_STEPS, MOST_STEPS_A_ROW * (double)s->count) && max_steps == INT64_MAX)
            return give_up(s, SVMC_STALLED);

        if (s->work >= next_review) {
            next_review = 2 * s->work;
            estimate_noise(s);
        }
        if (stuck && !s->kernel.single)
            return give_up(s, SVMC_PRECISION_LIMIT);
        if (stuck || outgrew_single(s)) {
            stuck = false;
            if (!restart(s, false))
                return out_of_time(s);
        } else if (s->work >= next_rescue && s->steps > 0 && s->work >= rescue_cost(s)) {
            if (!rescue(s, tolerance))
                return out_of_time(s);
            next_rescue = 3 * s->work;
            next_review = 0;
        } else {
            if (s->settings->shrinking && s->work >= next_shrink) {
                next_shrink = s->work + 20 * (double)s->active;
                if (shrink(s))
                    continue;
            }
            stuck = !run_round(s, tolerance, max_steps - s->steps);
            pool_poll(s->threads);
        }
    }
    return SVMC_STALLED;
}

svmc_status solver_run(solver *s)
{
    begin(s);
    if (!isfinite(pow(s->typical_magnitude * (double)s->count, 2)))
        return SVMC_OVERFLOW;
    svmc_status status = run_rounds(s);
    if (!solver_healthy(s))
        return status;
    find_levels(s);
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
