/* The gradient is a running sum of rounded kernel rows. Each row carries a bound on its error, and
 * one that could hide a violation is computed afresh in float64. The rounds then go on from the
 * corrected values, usually still in float32: small changes make small errors. */
#include <float.h>
#include <math.h>

#include "solver.h"

/* float32 is for problems in which one coefficient, even at its bound, leaves it a digit. */
bool starts_single(const solver *s)
{
    const frame *f = s->points->frame;
    if (s->settings->force_double || !f->suits_single || s->kernel.mode == COLLAPSED ||
        f->strip == MAX_STRIP ||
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
            s->doubt[id] * s->tolerance + rate * error_scale(s->points, s->data_row[id]) - ALLOWED_ERROR * tolerance;
        s->scratch_ids[count] = id;
        count += excess > 0 && excess > slack_at(s, s->position[id]);
    }
    return count;
}

static void coefficient_norms(const solver *s, double most, double *sum, double *squares)
{
    *sum = *squares = 0;
    for (int64_t id = 0; id < s->count; id++)
        if (summed_coefficient(s, id) != 0) {
            double size = fabs(summed_coefficient(s, id)) * MIN(magnitude_of(s, id), most);
            *sum += size;
            *squares += size * size;
        }
}

int64_t certify(solver *s, double tolerance)
{
    double rate = unit_roundoff(s->kernel.single) * s->moved;
    int64_t suspects = list_suspects(s, rate, tolerance);
    for (int64_t id = 0; rate > 0 && id < s->count; id++)
        s->doubt[id] += (float)MIN(rate * error_scale(s->points, s->data_row[id]) / s->tolerance, 1e30);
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
        if (s->base_weights) /* the row's product with them */
            error += DBL_EPSILON * (fabs(s->gradient[position]) + fabs(s->linear[s->id[position]]));
        if (error > s->noise && error + s->violation >= slack_at(s, position))
            s->noise = error;
    }
}
