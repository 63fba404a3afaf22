/* The gradient is a running sum of rounded kernel rows. Each row carries a bound on its error, and
 * one that could hide a violation is computed afresh in float64. The rounds then go on from the
 * corrected values, usually still in float32: small changes make small errors. */
#include <math.h>

#include "solver.h"

/* The bound that a sample supports, over the worst error in it. */
static const double SAMPLE_SAFETY = 5;
enum { FEWEST_STRETCHES = 16, MOST_STRETCHES = 42 };

/* float32 is for problems in which one coefficient, even at its bound, leaves it a digit. */
bool starts_single(const solver *s)
{
    const frame *f = s->points->frame;
    if (s->settings->force_double || !f->suits_single || s->kernel.mode == COLLAPSED ||
        s->count <= TINY_ROWS)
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
bool outgrew_single(const solver *s)
{
    return s->kernel.single &&
           frame_roundoff(s->points->frame, true) * s->typical_magnitude * sqrt(s->moved_squares) >
               1;
}

/* How far a row's gradient is from widening the violation. */
static double slack_at(const solver *s, int64_t position)
{
    double slack = INFINITY, gradient = s->gradient[position];
    for (int group = 0; group < s->groups; group++) {
        double rise = s->ranks[group].best[UP] - (gradient + s->offset[group][UP][position]);
        double fall = s->ranks[group].best[DOWN] + (gradient + s->offset[group][DOWN][position]);
        slack = rise < slack ? rise : slack;
        slack = fall < slack ? fall : slack;
    }
    return slack;
}

/* Lists in scratch_ids the rows in doubt if each gains `rate` times its magnitude. */
static int64_t list_suspects(solver *s, double rate, double tolerance)
{
    int64_t count = 0;
    for (int32_t id = 0; id < s->count; id++) {
        double excess =
            s->doubt[id] * s->tolerance + rate * magnitude_of(s, id) - ALLOWED_ERROR * tolerance;
        s->scratch_ids[count] = id;
        count += excess > 0 && excess > slack_at(s, s->position[id]);
    }
    return count;
}

static void coefficient_norms(const solver *s, double most, double *sum, double *squares)
{
    *sum = *squares = 0;
    for (int64_t id = 0; id < s->count; id++)
        if (coefficient(s, id) != 0) {
            double size = fabs(coefficient(s, id)) * MIN(magnitude_of(s, id), most);
            *sum += size;
            *squares += size * size;
        }
}

/* The error rate measured on a sample of the suspects. Each stretch of them gives its first row,
 * its farthest and its heaviest, since errors are largest far out and near large coefficients. */
static double sample_rate(solver *s, int64_t suspects, int stretches)
{
    int32_t ids[3 * MOST_STRETCHES];
    for (int stretch = 0; stretch < stretches; stretch++) {
        int64_t first = suspects * stretch / stretches;
        int32_t *picks = ids + 3 * stretch;
        picks[0] = picks[1] = picks[2] = s->scratch_ids[first];
        for (int64_t at = first; at < suspects * (stretch + 1) / stretches; at++) {
            int32_t id = s->scratch_ids[at];
            if (magnitude_of(s, id) > magnitude_of(s, picks[1]))
                picks[1] = id;
            if (fabs(coefficient(s, id)) > fabs(coefficient(s, picks[2])))
                picks[2] = id;
        }
    }
    fresh_gradient(s, false, ids, 3 * stretches, INFINITY);
    double rate = 0;
    for (int at = 0; at < 3 * stretches; at++) {
        double error = fabs(s->scratch_values[at] - s->gradient[s->position[ids[at]]]);
        rate = fmax(rate, error / magnitude_of(s, ids[at]));
    }
    return SAMPLE_SAFETY * rate;
}

int64_t certify(solver *s, double tolerance)
{
    double rate = 0, sum, squares;
    if (s->moved > 0) {
        coefficient_norms(s, INFINITY, &sum, &squares);
        /* The rounding of a row's own norm scales its whole sum, which is near the level. */
        double level =
            fmin(s->moved, fmax(fabs(s->ranks[0].level), fabs(s->ranks[s->groups - 1].level)));
        rate = frame_roundoff(s->points->frame, s->kernel.single) *
               (combined_error(s->moved, fmax(s->moved_squares, squares)) + level);
    }
    int64_t suspects = list_suspects(s, rate, tolerance);
    int stretches = (int)MAX(FEWEST_STRETCHES, MIN(suspects / 100, MOST_STRETCHES));
    if (rate > 0 && suspects > 6 * stretches) {
        rate = sample_rate(s, suspects, stretches);
        suspects = list_suspects(s, rate, tolerance);
    }
    for (int64_t id = 0; rate > 0 && id < s->count; id++)
        s->doubt[id] += (float)MIN(rate * magnitude_of(s, id) / s->tolerance, 1e30);
    s->moved = s->moved_squares = 0;
    if (suspects && !fresh_gradient(s, false, s->scratch_ids, suspects, s->deadline))
        return -1;
    for (int64_t at = 0; at < suspects; at++) {
        s->gradient[s->position[s->scratch_ids[at]]] = s->scratch_values[at];
        s->doubt[s->scratch_ids[at]] = 0;
    }
    return suspects;
}

void estimate_noise(solver *s)
{
    /* The sigmoid is flat wherever its argument is large enough to round badly. */
    double most = s->points->frame->kernel.kind == SVMC_SIGMOID ? 10 : INFINITY, sum, squares;
    coefficient_norms(s, most, &sum, &squares);
    double rate = frame_roundoff(s->points->frame, false) * sqrt(squares) / 2;
    s->noise = 0;
    for (int64_t position = 0; position < s->active; position++) {
        double error = rate * MIN(magnitude_of(s, s->id[position]), most);
        if (error > s->noise && error + s->violation >= slack_at(s, position))
            s->noise = error;
    }
}
