/* Coordinate descent finds the support, and conjugate gradients solve on it.
 *
 * Columns that are not centred all lean on the longest, which is usually the intercept's, and both
 * methods would crawl. So that column is a pivot: while its coordinate is free, it moves with each
 * of the others as if they had been made orthogonal to it. */
#include "linear/svm/column_lasso.h"

#include "linear/svm/lasso_block.h"
#include "linear/svm/search.h"

enum { SWEEPS_IN_A_ROUND = 4, MOST_PRODUCTS = 100, MOST_HALVINGS = 8 };
/* Conjugate gradients aim at the tolerance within these limits, as the support may yet change. */
static const double FINEST = 0.1, ROUGHEST = 0.6;
/* They take over early from a sweep in which less than this share of the columns came or left. */
static const double FEW_CHANGES = 0.02;
/* A column is left as it is if less than this share of its curvature would remain. */
static const double LEAST_REMAINDER = 1e-6;

static bool is_in_block(const column_lasso *q, int64_t j)
{
    return q->block && q->curvatures[j] >= q->least_in_block;
}

static bool is_free(const column_lasso *q, int64_t j)
{
    return (q->x[j] != 0 || q->penalties[j] == 0) && q->curvatures[j] > 0;
}

/* How far the pivot falls as coordinate j rises by 1. */
static double lean_of(const column_lasso *q, int64_t j)
{
    double lean = is_free(q, q->pivot) ? q->overlaps[j] / q->curvatures[q->pivot] : 0;
    return lean * q->overlaps[j] < (1 - LEAST_REMAINDER) * q->curvatures[j] ? lean : 0;
}

/* Returns the largest violation that it met, and adds up the changes of the support. */
static double sweep(const column_lasso *q, uint64_t *random, double *changes)
{
    int32_t pivot = q->pivot;
    double worst = 0, pending = 0; /* the pivot's move that the scores do not have yet */
    double pivot_gradient = q->gradient[pivot] + column_dot(q, pivot, q->scores);
    svmc_shuffle(q->order, q->columns, random);
    /* A first visit to the pivot, which does not count, undoes what a Newton step left on it. */
    for (int64_t visit = -1; visit < q->columns && (visit % 32 || !svmc_pool_poll(q->d->threads));
         visit++) {
        int32_t j = visit < 0 ? pivot : q->order[visit];
        if (visit >= 0 && is_in_block(q, j))
            continue;
        double x = q->x[j], overlap = q->overlaps[j], lean = lean_of(q, j);
        double gradient = q->gradient[j] + column_dot(q, j, q->scores) + pending * overlap;
        double pivot_slope = pivot_gradient + copysign(q->penalties[pivot], q->x[pivot]);
        double next = l1_minimiser(x, gradient - lean * pivot_slope,
                                   q->curvatures[j] - lean * overlap, q->penalties[j]);
        double fall = lean * (next - x);
        if (q->penalties[pivot] > 0 && fall != 0 && fall / q->x[pivot] >= 1) {
            fall = q->x[pivot]; /* which stops at zero */
            next = x + fall / lean;
        }
        if (visit >= 0)
            worst = MAX(worst, l1_violation(x, gradient, q->penalties[j]));
        add_column(q, j, next - x, q->scores);
        *changes += (next == 0) != (x == 0);
        q->moved[j] += next - x;
        q->x[j] = next;
        pivot_gradient += (next - x) * overlap - fall * q->curvatures[pivot];
        q->moved[pivot] -= fall;
        q->x[pivot] -= fall;
        pending -= fall;
    }
    add_column(q, pivot, pending, q->scores);
    return q->block ? worst
                    : MAX(worst, l1_violation(q->x[pivot], pivot_gradient, q->penalties[pivot]));
}

typedef struct {
    const column_lasso *q;
    const double *in;
    double *out;
    bool only_free;
} product_job;

/* Columns are taken in their shuffled order, which evens out the parts of a pass. */
static void add_block(void *argument, int64_t first, int count, totals *sums, double *by_row)
{
    const product_job *job = argument;
    for (int64_t at = first; at < first + count; at++)
        add_column(job->q, job->q->order[at], job->in[job->q->order[at]], by_row);
}

static void dot_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const product_job *job = argument;
    for (int64_t at = first; at < first + count; at++) {
        int32_t j = job->q->order[at];
        job->out[j] = !job->only_free || is_free(job->q, j) ? column_dot(job->q, j, job->in) : 0;
    }
}

/* image = A vector */
static void find_image(const column_lasso *q, const double *vector)
{
    memset(q->image, 0, (size_t)q->rows * sizeof(double));
    svmc_run_pass(q->d->threads, q->passes,
                  (row_pass){add_block, &(product_job){q, vector}, q->columns,
                             q->pass_cycles / 2 / (double)q->columns, q->image, q->rows});
}

/* out = A' by_row, or zero outside the support if `only_free` */
static void project_back(const column_lasso *q, const double *by_row, bool only_free, double *out)
{
    svmc_run_pass(q->d->threads, NULL,
                  (row_pass){dot_block, &(product_job){q, by_row, out, only_free}, q->columns,
                             q->pass_cycles / 2 / (double)q->columns});
}

static void multiply(void *context, const double *vector, double *out)
{
    const column_lasso *q = context;
    find_image(q, vector);
    project_back(q, q->image, true, out);
}

static void precondition(void *context, const double *vector, double *out)
{
    const column_lasso *q = context;
    double fall = 0;
    for (int64_t j = 0; j < q->columns; j++) {
        double lean = lean_of(q, j), curvature = q->curvatures[j] - lean * q->overlaps[j];
        out[j] = is_free(q, j) ? (vector[j] - lean * vector[q->pivot]) / curvature : 0;
        fall += is_in_block(q, j) ? 0 : lean * out[j];
    }
    if (q->block)
        svmc_precondition_lasso_block(q->block, vector, out);
    out[q->pivot] -= fall;
}

/* Whether it would cost half of a step's gain to stop the weights that it takes past zero. Where
 * the support's columns depend on each other, a step would otherwise grow without end. */
static bool is_far_past_zero(void *context, const double *step, int64_t steps, double gain)
{
    const column_lasso *q = context;
    double cost = 0;
    for (int64_t j = 0; j < q->columns; j++) {
        double x = q->x[j] + step[j];
        if (x * q->x[j] < 0 && q->penalties[j] > 0 && !is_in_block(q, j))
            cost += q->curvatures[j] * x * x / 2;
    }
    return cost > gain / 4;
}

/* Takes as much of the Newton step on the support as lowers the objective, stopping each
 * coordinate at zero. Returns the passes taken. */
static int64_t follow_newton_step(const column_lasso *q, double accuracy, int64_t most)
{
    const vector_loops *vector = q->d->vector;
    double *slopes = q->work + 3 * q->columns, *step = slopes + q->columns, *change = q->work;
    project_back(q, q->scores, true, slopes);
    if (pool_failed(q->d->threads))
        return 1;
    for (int64_t j = 0; j < q->columns; j++)
        slopes[j] =
            is_free(q, j) ? slopes[j] + q->gradient[j] + copysign(q->penalties[j], q->x[j]) : 0;
    linear_system system = {
        q->d,     q->columns, (void *)q,   multiply, precondition,
        accuracy, most,       q->deadline, q->work,  .is_too_far = is_far_past_zero};
    int64_t passes = 1 + svmc_conjugate_gradients(&system, slopes, step);
    double length = 1;
    /* The block's weights cancel each other, so none of them may be stopped alone. */
    for (int64_t j = 0; j < q->columns; j++)
        if (is_in_block(q, j) && q->penalties[j] > 0 && step[j] * q->x[j] < 0)
            length = MIN(length, -q->x[j] / step[j]);
    for (int halvings = 0; halvings < MOST_HALVINGS; halvings++, length /= 2) {
        for (int64_t j = 0; j < q->columns; j++) {
            bool crosses = q->penalties[j] > 0 && (q->x[j] + length * step[j]) * q->x[j] < 0;
            change[j] = crosses ? -q->x[j] : length * step[j];
        }
        find_image(q, change);
        passes++;
        if (vector->dot(slopes, change, q->columns) + vector->dot(q->image, q->image, q->rows) / 2 <
            0) {
            vector->add_scaled(q->x, 1, change, q->columns);
            vector->add_scaled(q->moved, 1, change, q->columns);
            vector->add_scaled(q->scores, 1, q->image, q->rows);
            break;
        }
    }
    return passes;
}

void svmc_measure_column_lasso(column_lasso *q)
{
    q->curvatures = q->work + 5 * q->columns;
    q->overlaps = q->curvatures + q->columns;
    q->pivot = 0;
    for (int32_t j = 0; j < q->columns; j++) {
        const double *values = q->copy->values + q->copy->starts[j];
        q->curvatures[j] = q->d->vector->dot(values, values, q->copy->ends[j] - q->copy->starts[j]);
        if (q->curvatures[j] > q->curvatures[q->pivot])
            q->pivot = j;
    }
    memset(q->image, 0, (size_t)q->rows * sizeof(double));
    add_column(q, q->pivot, 1, q->image);
    project_back(q, q->image, false, q->overlaps);
}

/* The block's columns are left out: their violations may be all rounding, and yet the largest. */
static double largest_violation(const column_lasso *q)
{
    double worst = 0;
    for (int64_t j = 0; j < q->columns; j++)
        if (!is_in_block(q, j))
            worst = MAX(worst, l1_violation(q->x[j], q->gradient[j], q->penalties[j]));
    return worst;
}

int64_t svmc_solve_column_lasso(column_lasso *q)
{
    uint64_t random = 1;
    int64_t passes = 0;
    q->least_in_block = INFINITY;
    for (int32_t at = 0; q->block && at < q->block->count; at++)
        q->least_in_block = MIN(q->least_in_block, q->curvatures[q->block->members[at]]);
    double tolerance = q->accuracy * largest_violation(q);
    memset(q->scores, 0, (size_t)q->rows * sizeof(double));
    while (!pool_failed(q->d->threads) && svmc_monotonic_seconds() <= q->deadline) {
        bool is_done = false;
        double worst = 0;
        for (int sweeps = 0; sweeps < SWEEPS_IN_A_ROUND && !is_done; sweeps++) {
            if (q->block)
                svmc_solve_lasso_block(q->block);
            passes++;
            double changes = 0;
            worst = sweep(q, &random, &changes);
            is_done = worst <= tolerance || passes >= q->most_passes;
            if (changes < FEW_CHANGES * (double)q->columns)
                break;
        }
        if (q->block)
            svmc_solve_lasso_block(q->block);
        if (is_done || (passes > PRODUCTS_BETWEEN_CHECKS && q->overshoots(q->context)))
            break;
        passes += follow_newton_step(q, clipped(tolerance / worst, FINEST, ROUGHEST),
                                     MIN(MOST_PRODUCTS, q->most_passes - passes));
    }
    return passes;
}
