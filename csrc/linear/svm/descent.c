#include "linear/svm/descent.h"

#include "base/matrix.h"

enum { PASSES_BETWEEN_MARKS = 8, PLAIN_PASSES = 8 };
static const double CYCLES_BETWEEN_POLLS = 1e7;
/* The rest of the default `max_iter` is left to Newton's method. */
static const double MOST_VISITS = 600;
/* A pass measures the gap that it then lowers, so it may end above tol. */
static const double FIRST_GOAL = 2.5;
/* A row is dropped when a bound holds it by this many root mean square violations. */
static const double SHRINK_FACTOR = 2;
/* A row is revisited if its recent gain for its cost is LEAST_LEAD times the average. That goes on
 * while it yields LEAST_YIELD of the last pass's gain for its cost, for up to MOST_REVISITS passes.
 */
static const double LEAST_LEAD = 5, LEAST_YIELD = 0.2, GAIN_DECAY = 0.7, MOST_REVISITS = 2;
static const double LARGEST_GAP_RATIO = 1e4; /* the true gap over what a pass measures */

typedef enum { GO_ON, EVALUATE, GIVE_UP } descent_turn;

static double *slow_weights(const descent *s, int64_t at)
{
    return s->weights + s->fit->slow_columns[at] * s->classes;
}

/* The share of a slow weight's move that its center, and not its penalty, resists. */
static double hold_of(const fit_state *fit, int64_t at)
{
    int32_t column = fit->slow_columns[at];
    return column == fit->d.size - 1 && fit->svm->free_intercept ? 1 : 1 - rate_of(fit, column);
}

/* False if memory ran out. */
static bool start(descent *s, scope *memory)
{
    const fit_state *fit = s->fit;
    s->threshold = INFINITY;
    s->count = s->list(s->problem, s->threshold, s->rows);
    s->first_count = MAX(s->count, 1);
    s->random = 1;
    s->goal = FIRST_GOAL * fit->svm->tol;
    memset(s->gains, 0, (size_t)fit->d.X.rows * sizeof(double));
    if (!RESERVE(memory, s->centers, fit->slow_count * s->classes))
        return false;
    for (int64_t at = 0; at < fit->slow_count; at++)
        memcpy(s->centers + at * s->classes, slow_weights(s, at),
               (size_t)s->classes * sizeof(double));
    /* At the start, a free intercept is sum(cost * dual * constant) too. */
    for (int64_t k = 0; fit->svm->free_intercept && k < s->classes; k++)
        s->centers[(fit->slow_count - 1) * s->classes + k] *= 1 - fit->intercept_rate;
    return true;
}

/* Moves the centers to their weights, as rates.c explains. Returns about what that takes from the
 * dual objective. */
static double recenter(descent *s)
{
    double loss = 0;
    for (int64_t at = 0; at < s->fit->slow_count; at++) {
        double *weights = slow_weights(s, at), *centers = s->centers + at * s->classes;
        double hold = hold_of(s->fit, at), rate = rate_of(s->fit, s->fit->slow_columns[at]);
        for (int64_t k = 0; k < s->classes; k++) {
            double shift = weights[k] - centers[k];
            centers[k] = weights[k];
            weights[k] += hold * shift;
            loss += hold * shift * shift / rate;
        }
    }
    return loss;
}

/* Visits the first `count` rows in a random order. */
static descent_pass take_pass(descent *s, int64_t count, double threshold, double *gains)
{
    const design *d = &s->fit->d;
    descent_pass pass = {.threshold = threshold, .gains = gains};
    int64_t run = 1 + (int64_t)(CYCLES_BETWEEN_POLLS / row_cycles(d)) / s->classes;
    svmc_shuffle(s->rows, count, &s->random);
    for (int64_t first = 0; first < count && !svmc_pool_poll(d->threads); first += run)
        s->visit(s->problem, s->rows, first, MIN(first + run, count), &pass);
    s->dual_objective += pass.gain;
    return pass;
}

/* The cost of a visit, where an average row's is 1. */
static double cost_of(const design *d, int64_t row)
{
    double length = (double)(matrix_start(&d->X, row + 1) - matrix_start(&d->X, row));
    return (length + 10) / (d->length + 10);
}

/* Long rows that nearly repeat each other, with opposite labels, need thousands of short steps. So
 * the rows whose recent visits gained the most are visited again, for as long as that pays (after
 * Glasmachers and Dogan, 2013). Returns the cost. */
static double revisit(descent *s, double pass_gain)
{
    const design *d = &s->fit->d;
    double all_cost = 0, all_gains = 0, cost = 0, spent = 0;
    for (int64_t at = 0; at < s->count; at++) {
        all_cost += cost_of(d, s->rows[at]);
        all_gains += s->gains[s->rows[at]];
    }
    int64_t count = 0;
    for (int64_t at = 0; at < s->count; at++) {
        int32_t row = s->rows[at];
        if (s->gains[row] * all_cost > LEAST_LEAD * all_gains * cost_of(d, row)) {
            cost += cost_of(d, row);
            s->rows[at] = s->rows[count];
            s->rows[count++] = row;
        }
        s->gains[row] *= GAIN_DECAY;
    }
    for (bool pays = count > 0; pays && spent < MOST_REVISITS * all_cost; spent += cost)
        pays = take_pass(s, count, INFINITY, NULL).gain * all_cost > LEAST_YIELD * pass_gain * cost;
    return spent;
}

/* Whether Newton's method would now be quicker, by the rate at which the gap has been falling. */
static bool is_crawling(descent *s)
{
    const fit_state *fit = s->fit;
    if (s->cycles > fit->newton_cycles || s->visits > MOST_VISITS)
        return true;
    s->log_gaps += log(MAX(s->estimate, 1e-300));
    int64_t stretch = ++s->passes - s->marked_passes;
    if (stretch < MAX(PASSES_BETWEEN_MARKS, s->marked_passes / 2))
        return false;
    double log_gap = s->log_gaps / (double)stretch, spent = s->cycles - s->marked_cycles;
    double gained = s->marked_log_gap - log_gap, left = log_gap - log(fit->svm->tol);
    s->marked_passes = s->passes;
    s->marked_log_gap = log_gap;
    s->marked_cycles = s->cycles;
    s->log_gaps = 0;
    /* A slow stretch proves little while it is cheap. */
    return s->passes > PASSES_BETWEEN_MARKS && s->cycles > fit->newton_cycles / 16 &&
           !(left * spent < gained * fit->newton_cycles);
}

static descent_turn take_turn(descent *s)
{
    fit_state *fit = s->fit;
    svmc_svm_report *report = s->report;
    bool revisits = s->passes >= PLAIN_PASSES && fit->d.X.indptr;
    int64_t listed = s->count;
    descent_pass pass = take_pass(s, listed, s->threshold, revisits ? s->gains : NULL);
    s->threshold = SHRINK_FACTOR * sqrt(pass.violations / (double)MAX(pass.kept, 1));
    s->count = pass.kept;
    double visited = (double)listed + (revisits ? revisit(s, pass.gain) : 0);
    s->dual_objective -= recenter(s);
    s->visits += visited / (double)s->first_count;
    s->cycles += (2 * row_cycles(&fit->d) + 60) * (visited + 1);
    double bound = MAX(s->dual_objective, MAX(report->objective - report->gap, 0));
    s->estimate = pass.slack / (bound + pass.slack);
    report->passes = MIN((int64_t)ceil(s->visits), fit->svm->max_iter);
    svmc_show_gap(fit, s->estimate);
    if (is_crawling(s))
        return GIVE_UP;
    bool may_have_missed_rows = listed < s->first_count && s->visits > 2 * s->visits_evaluated + 10;
    return may_have_missed_rows || !(s->estimate > s->goal) ? EVALUATE : GO_ON;
}

/* After an evaluation that did not end the solve. False if the gap lies in huge columns, where
 * passes do not see it. */
static bool may_go_on(descent *s)
{
    double tol = s->fit->svm->tol, excess = s->report->gap / (tol * s->report->objective);
    if (!(s->estimate > s->goal))
        s->goal = MAX(s->goal * MAX(0.5, 0.8 / excess), tol / 100);
    s->visits_evaluated = s->visits;
    s->cycles += row_cycles(&s->fit->d) * (double)s->first_count;
    return LARGEST_GAP_RATIO * MAX(s->estimate, tol / 100) > s->report->gap / s->report->objective;
}

bool svmc_descend(descent *s, scope *memory)
{
    if (!start(s, memory))
        return true;
    for (;;) {
        descent_turn turn = svmc_must_stop(s->fit, s->report) ? EVALUATE : take_turn(s);
        if (turn == GO_ON)
            continue;
        bool has_ended = s->ends(s->problem);
        if (has_ended || turn == GIVE_UP || !may_go_on(s)) {
            svmc_scope_free(memory, s->centers);
            return has_ended;
        }
        s->count = s->list(s->problem, s->threshold, s->rows);
    }
}
