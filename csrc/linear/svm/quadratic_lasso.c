/* Coordinate descent finds the support, and Newton steps on it undo the columns' correlation. */
#include "linear/svm/quadratic_lasso.h"
#include "linear/svm/search.h"

enum { SWEEPS_IN_A_ROUND = 6 };
enum { ROWS_TO_A_REMOVAL = 50 }; /* a new factor costs about one removal for each so many rows */

static const double *column_of(const quadratic_lasso *q, int64_t column)
{
    return q->hessian->values + column * q->hessian->stride;
}

/* Returns the largest violation that it met. */
static double sweep(const quadratic_lasso *q)
{
    double worst = 0;
    for (int64_t j = 0; j < q->hessian->size; j++) {
        worst = MAX(worst, l1_violation(q->x[j], q->gradient[j], q->penalties[j]));
        double next =
            l1_minimiser(q->x[j], q->gradient[j], q->scale * column_of(q, j)[j], q->penalties[j]);
        if (next != q->x[j])
            q->d->vector->add_scaled(q->gradient, q->scale * (next - q->x[j]), column_of(q, j),
                                     q->hessian->size);
        q->moved[j] += next - q->x[j];
        q->x[j] = next;
    }
    return worst;
}

static bool is_in_support(const quadratic_lasso *q, int32_t j)
{
    return (q->x[j] != 0 || q->penalties[j] == 0) && column_of(q, j)[j] > 0;
}

static void factor_support(const quadratic_lasso *q)
{
    cholesky *c = q->factor;
    c->size = 0;
    for (int32_t j = 0; j < q->hessian->size; j++) {
        if (!is_in_support(q, j))
            continue;
        int64_t i = c->size++;
        double *row = c->matrix + i * c->stride;
        q->support[i] = j;
        for (int64_t k = 0; k <= i; k++)
            row[k] = q->scale * column_of(q, j)[q->support[k]];
        c->floors[i] = 1e-13 * row[i];
        row[i] += c->floors[i];
    }
    svmc_cholesky_factor(c);
}

/* Takes the coordinates that have just reached zero out of the factor. */
static void shrink_factor(const quadratic_lasso *q, int64_t dropped)
{
    cholesky *c = q->factor;
    if (dropped * ROWS_TO_A_REMOVAL > c->size) {
        factor_support(q);
        return;
    }
    for (int64_t i = 0; i < c->size; i++)
        if (!is_in_support(q, q->support[i]) && !cholesky_has_removed(c, i))
            svmc_cholesky_remove(c, i, q->work);
}

/* Sets `step` to the Newton step on the support, with its signs fixed. */
static void solve_on_support(const quadratic_lasso *q, double *step)
{
    for (int64_t i = 0; i < q->factor->size; i++) {
        int32_t j = q->support[i];
        step[i] = -q->gradient[j] - copysign(q->penalties[j], q->x[j]);
    }
    svmc_cholesky_substitute(q->factor, step, step);
}

static void multiply_by_rows(void *context, const double *vector, double *out)
{
    const quadratic_lasso *q = context;
    q->multiply(q->context, vector, out);
}

void svmc_apply_support_factor(void *context, const double *vector, double *out)
{
    const quadratic_lasso *q = context;
    double *packed = q->work;
    for (int64_t i = 0; i < q->factor->size; i++)
        packed[i] = vector[q->support[i]];
    svmc_cholesky_substitute(q->factor, packed, packed);
    memset(out, 0, (size_t)q->hessian->size * sizeof *out);
    for (int64_t i = 0; i < q->factor->size; i++)
        out[q->support[i]] = packed[i];
}

/* Solves for the step again, with products from the rows. */
static void refine_step(const quadratic_lasso *q, double *step)
{
    int64_t size = q->hessian->size;
    double *slopes = q->work + size, *solution = slopes + size;
    for (int64_t j = 0; j < size; j++)
        slopes[j] = q->gradient[j] + copysign(q->penalties[j], q->x[j]);
    svmc_conjugate_gradients(&(linear_system){q->d, size, (void *)q, multiply_by_rows,
                                              svmc_apply_support_factor, FINE_ACCURACY,
                                              most_refinements(size), q->deadline, solution + size},
                             slopes, solution);
    for (int64_t i = 0; i < q->factor->size; i++)
        step[i] = solution[q->support[i]];
}

/* Sets `image` to H step. */
static void find_image(const quadratic_lasso *q, const double *step, bool by_rows, double *image)
{
    int64_t size = q->hessian->size;
    double *spread = q->work + 2 * size;
    memset(by_rows ? spread : image, 0, (size_t)size * sizeof *image);
    for (int64_t i = 0; i < q->factor->size; i++)
        if (by_rows)
            spread[q->support[i]] = step[i];
        else
            q->d->vector->add_scaled(image, q->scale * step[i], column_of(q, q->support[i]), size);
    if (by_rows)
        q->multiply(q->context, spread, image);
}

/* Follows the Newton step while the objective falls. A coordinate that reaches zero stays there.
 * Returns how many did. */
static int64_t follow_newton_step(const quadratic_lasso *q, bool refines)
{
    const vector_loops *vector = q->d->vector;
    int64_t size = q->hessian->size;
    double *step = q->work, *image = step + size; /* H step */
    int64_t count = q->factor->size;
    solve_on_support(q, step);
    bool is_ill_conditioned = svmc_cholesky_is_ill_conditioned(q->factor);
    if (refines)
        refine_step(q, step);
    find_image(q, step, is_ill_conditioned, image);
    for (int64_t dropped = 0; !pool_failed(q->d->threads); dropped++) {
        double slope = 0, curvature = 0, nearest = INFINITY;
        int64_t blocking = -1;
        for (int64_t i = 0; i < count; i++) {
            int32_t j = q->support[i];
            slope += step[i] * (q->gradient[j] + copysign(q->penalties[j], q->x[j]));
            curvature += step[i] * image[j];
            if (q->penalties[j] > 0 && step[i] * q->x[j] < 0 && -q->x[j] / step[i] < nearest) {
                nearest = -q->x[j] / step[i];
                blocking = i;
            }
        }
        /* Past the whole step, it would follow the rounding of collinear columns. */
        double length = MIN(-slope < curvature ? -slope / curvature : 1, nearest);
        if (!(slope < 0 && isfinite(slope)))
            return dropped;
        for (int64_t i = 0; i < count; i++) {
            q->x[q->support[i]] += length * step[i];
            q->moved[q->support[i]] += length * step[i];
        }
        vector->add_scaled(q->gradient, length, image, size);
        if (length < nearest)
            return dropped;
        q->x[q->support[blocking]] = 0;
        double lost_step = step[blocking];
        step[blocking] = 0;
        if (is_ill_conditioned)
            find_image(q, step, true, image);
        else
            vector->add_scaled(image, -q->scale * lost_step, column_of(q, q->support[blocking]),
                               size);
    }
    return 0;
}

static bool must_stop(const quadratic_lasso *q)
{
    return svmc_pool_poll(q->d->threads) || is_late(q->d, q->deadline);
}

void svmc_solve_quadratic_lasso(const quadratic_lasso *q)
{
    triangle *h = q->hessian;
    for (int64_t i = 0; i < h->size; i++)
        for (int64_t j = 0; j < i; j++)
            h->values[j * h->stride + i] = h->values[i * h->stride + j];
    /* Every solve takes a Newton step, since one column of huge values can set the tolerance. */
    for (int round = 0; round < q->most_rounds && !must_stop(q); round++) {
        for (int sweeps = 0; sweeps < SWEEPS_IN_A_ROUND; sweeps++)
            if (sweep(q) <= q->tolerance && round > 0)
                return;
        /* Newton steps go on while they shrink the support. On columns with a large common part, a
         * sweep between them would refill it. */
        factor_support(q);
        while (!must_stop(q)) {
            /* Columns that repeat others leave one by one, for which a rough step serves. */
            int64_t dropped = follow_newton_step(q, false);
            if (!dropped && svmc_cholesky_is_ill_conditioned(q->factor))
                dropped = follow_newton_step(q, true);
            if (!dropped)
                break;
            shrink_factor(q, dropped);
        }
    }
}
