/* Coordinate descent finds the support, and conjugate gradients solve on it. */
#include "linear/svm/column_lasso.h"

#include "linear/svm/problem.h"
#include "linear/svm/quadratic_lasso.h"
#include "linear/svm/search.h"

enum { MOST_PRODUCTS = 50, MOST_HALVINGS = 8 };

static double column_dot(const column_lasso *q, int64_t j, const double *by_row)
{
    svmc_matrix column = {
        1, q->rows, q->values, false, (int64_t[]){q->starts[j], q->ends[j]}, q->positions};
    return q->d->vector->row_dot(&column, 0, by_row, 1);
}

static void add_column(const column_lasso *q, int64_t j, double factor, double *by_row)
{
    svmc_matrix column = {
        1, q->rows, q->values, false, (int64_t[]){q->starts[j], q->ends[j]}, q->positions};
    if (factor != 0)
        q->d->vector->add_row(&column, 0, factor, by_row, 1);
}

/* Returns the largest violation that it met. */
static double sweep(const column_lasso *q, uint64_t *random)
{
    double worst = 0;
    svmc_shuffle(q->order, q->columns, random);
    for (int64_t visit = 0; visit < q->columns && (visit % 32 || !svmc_pool_poll(q->d->threads));
         visit++) {
        int32_t j = q->order[visit];
        double gradient = q->gradient[j] + column_dot(q, j, q->scores);
        double next = l1_minimiser(q->x[j], gradient, q->curvatures[j], q->penalties[j]);
        worst = MAX(worst, l1_violation(q->x[j], gradient, q->penalties[j]));
        add_column(q, j, next - q->x[j], q->scores);
        q->moved[j] += next - q->x[j];
        q->x[j] = next;
    }
    return worst;
}

static bool is_free(const column_lasso *q, int64_t j)
{
    return (q->x[j] != 0 || q->penalties[j] == 0) && q->curvatures[j] > 0;
}

typedef struct {
    const column_lasso *q;
    const double *in;
    double *out;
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
        job->out[j] = is_free(job->q, j) ? column_dot(job->q, j, job->in) : 0;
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

/* out = A' by_row, on the support */
static void project_back(const column_lasso *q, const double *by_row, double *out)
{
    svmc_run_pass(q->d->threads, NULL,
                  (row_pass){dot_block, &(product_job){q, by_row, out}, q->columns,
                             q->pass_cycles / 2 / (double)q->columns});
}

static void multiply(void *context, const double *vector, double *out)
{
    const column_lasso *q = context;
    find_image(q, vector);
    project_back(q, q->image, out);
}

static void precondition(void *context, const double *vector, double *out)
{
    const column_lasso *q = context;
    for (int64_t j = 0; j < q->columns; j++)
        out[j] = is_free(q, j) ? vector[j] / q->curvatures[j] : 0;
}

/* Takes as much of the Newton step on the support as lowers the objective, stopping each
 * coordinate at zero. Returns the passes taken. */
static int64_t follow_newton_step(const column_lasso *q, int64_t most)
{
    const vector_loops *vector = q->d->vector;
    double *slopes = q->work + 3 * q->columns, *step = slopes + q->columns, *change = q->work;
    project_back(q, q->scores, slopes);
    if (pool_failed(q->d->threads))
        return 1;
    for (int64_t j = 0; j < q->columns; j++)
        slopes[j] =
            is_free(q, j) ? slopes[j] + q->gradient[j] + copysign(q->penalties[j], q->x[j]) : 0;
    int64_t passes = 1 + svmc_conjugate_gradients(&(linear_system){q->d, q->columns, (void *)q,
                                                                   multiply, precondition, 0.1,
                                                                   most, q->deadline, q->work},
                                                  slopes, step);
    double length = 1;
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

int64_t svmc_solve_column_lasso(const column_lasso *q)
{
    uint64_t random = 1;
    int64_t passes = 0;
    memset(q->scores, 0, (size_t)q->rows * sizeof(double));
    while (!pool_failed(q->d->threads) && svmc_monotonic_seconds() <= q->deadline) {
        for (int sweeps = 0; sweeps < (q->most_passes > FEW_SWEEPS ? 2 : FEW_SWEEPS); sweeps++) {
            passes++;
            if (sweep(q, &random) <= q->tolerance || passes >= q->most_passes)
                return passes;
        }
        passes += follow_newton_step(q, MIN(MOST_PRODUCTS, q->most_passes - passes));
    }
    return passes;
}
