/* SMO inside a block, with second-order pair selection: two branch-free passes a step. A variable
 * that cannot move one way carries a huge offset in that direction's search. */

#include "solver/loops.h"
#include "simd/vector.h"

#define BARRED BY_WIDTH(1e30f, 1e150)

/* A candidate's index rides in the low bits of its score, so that one maximum finds both. */
INLINE vec tagged(vec score, ivec index) { return (vec)(((ivec)score & -MAX_WORKING_SET) | index); }

INLINE int best_tag(vec scores)
{
    return (int)(((ivec)splat(largest_lane(scores)))[0] & (MAX_WORKING_SET - 1));
}

/* Within 6%, which is enough to choose by, and the same on every processor. */
INLINE vec rough_reciprocal(vec x)
{
    return (vec)(BY_WIDTH(0x7EF311C7, 0x7FDE623822FC16E6) - (ivec)x);
}

/* gradient -= step * (rising - falling), fused with the search for the next variable to raise. */
INLINE int update_and_search(real *gradient, const real *up, int span, real step,
                             const real *rising, const real *falling)
{
    vec best[2] = {splat(-BARRED), splat(-BARRED)}, factor = splat(step);
    ivec index = lane_numbers();
    for (int at = 0; at < span; at += LANES, index += LANES) {
        vec value =
            multiply_add(factor, load(falling + at) - load(rising + at), load(gradient + at));
        store(gradient + at, value);
        vec found = larger(tagged(value + load(up + at), index), best[0]);
        best[0] = best[1], best[1] = found;
    }
    return best_tag(larger(best[0], best[1]));
}

/* The variable to lower against one at `top`, or -1 if none is more than `tolerance` below it. */
INLINE int search_partner(const real *gradient, const real *down, const real *half_diagonal,
                          int span, const real *line, real top, real top_half, real flattest,
                          real tolerance)
{
    vec best = splat(0), widest = splat(0);
    ivec index = lane_numbers();
    for (int at = 0; at < span; at += LANES, index += LANES) {
        vec gap = larger(top - (load(gradient + at) + load(down + at)), splat(0));
        vec curvature =
            larger(load(half_diagonal + at) + top_half - load(line + at), splat(flattest));
        widest = larger(gap, widest);
        best = larger(tagged(gap * gap * rough_reciprocal(curvature), index), best);
    }
    return largest_lane(widest) > tolerance ? best_tag(best) : -1;
}

static int64_t smo(block *b, double tolerance, int64_t max_steps)
{
    const int span = whole_vectors(b->size), stride = b->stride, last_group = b->groups - 1;
    const real *kernel = b->kernel;
    real *gradient = b->work, *half_diagonal = gradient + stride;
    real *up = half_diagonal + stride, *down = up + 2 * stride; /* a line for each group */
    double *coefficients = b->coefficients;
    const double *lower = b->lower, *upper = b->upper;

    real tallest = 0;
    for (int at = 0; at < span; at++) {
        bool used = at < b->size;
        gradient[at] = used ? (real)MAX(-1e15, MIN(b->gradient[at], 1e15)) : 0;
        half_diagonal[at] = used ? kernel[(int64_t)at * stride + at] / 2 : 0;
        tallest = MAX(tallest, (real)fabs(half_diagonal[at]));
        for (int group = 0; group <= last_group; group++) {
            bool member = used && b->group[at] == group;
            up[group * stride + at] = member && coefficients[at] < upper[at] ? 0 : -BARRED;
            down[group * stride + at] = member && coefficients[at] > lower[at] ? 0 : BARRED;
        }
    }
    const real least_curvature = tallest * REAL_EPSILON * REAL_EPSILON + BY_WIDTH(1e-25f, 1e-250);
    const double half_scale = b->scale / 2, per_scale = 1 / b->scale;

    /* Groups take turns, until each in a row has had nothing to do. */
    int64_t steps = 0;
    int group = 0, i = update_and_search(gradient, up, span, 0, kernel, kernel);
    for (int idle = 0; idle <= last_group && steps < max_steps;) {
        if (i >= b->size) /* none can rise, or the block is not finite */
            i = 0;
        real *rises = up + group * stride, *falls = down + group * stride, step = 0;
        const real *rising = kernel, *falling = kernel;
        real flattest = (real)fabs(half_diagonal[i]) * REAL_EPSILON + least_curvature;
        int j = rises[i] != 0 ? -1
                              : search_partner(gradient, falls, half_diagonal, span,
                                               kernel + (int64_t)i * stride, gradient[i],
                                               half_diagonal[i], flattest, (real)tolerance);
        idle++;
        if (j >= 0 && j < b->size && falls[j] == 0 && gradient[i] > gradient[j]) {
            rising = kernel + (int64_t)i * stride, falling = kernel + (int64_t)j * stride;
            double curvature = (double)half_diagonal[i] + half_diagonal[j] - rising[j];
            double room_up = upper[i] - coefficients[i], room_down = coefficients[j] - lower[j];
            double room = MIN(room_up, room_down);
            double move = (gradient[i] - gradient[j]) * half_scale / MAX(curvature, flattest);
            move = MIN(move, room);
            /* A variable that rounding alone would keep off its bound lands on it. */
            double reach = move * (1 + 64 * DBL_EPSILON);
            double raised = reach >= room_up ? upper[i] : coefficients[i] + move;
            double lowered = reach >= room_down ? lower[j] : coefficients[j] - move;
            if (raised != coefficients[i] || lowered != coefficients[j]) {
                coefficients[i] = raised, coefficients[j] = lowered;
                rises[i] = raised < upper[i] ? 0 : -BARRED, falls[i] = 0;
                falls[j] = lowered > lower[j] ? 0 : BARRED, rises[j] = 0;
                step = (real)(move * per_scale);
                steps++, idle = 0;
            }
        }
        group = last_group - group;
        i = update_and_search(gradient, up + group * stride, span, step, rising, falling);
    }
    return steps;
}

#if REAL_BYTES == 8
static void ramp_sums(const ramps *r, int64_t from, int64_t to, double step, double *slope,
                      double *curvature)
{
    vec slopes = splat(0), squares = splat(0);
    for (; from < to; from += LANES) {
        vec rate = load(r->rate + from), wanted = load(r->position + from) - step * rate;
        vec value = smaller(larger(wanted, load(r->lower + from)), load(r->upper + from));
        slopes = multiply_add(value - load(r->origin + from), rate, slopes);
        squares += choose((ivec)(value == wanted), rate * rate, splat(0));
    }
    *slope += sum_of_lanes(slopes);
    *curvature += sum_of_lanes(squares);
}
#endif

DEFINE_LOOPS(smo_loops, BY_WIDTH(float_smo, double_smo)) = {smo, BY_WIDTH(NULL, ramp_sums)};
