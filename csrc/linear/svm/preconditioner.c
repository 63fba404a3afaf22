/* The preconditioner for a Hessian that is too large to form: its diagonal. A table's raw numbers,
 * beside its one-hot columns, can be so nearly collinear that no diagonal would do. So where values
 * are large, the columns of the largest curvature have a dense block. */
#include "linear/svm/problem.h"

enum { EXPONENTS = 1025 };
/* The full diagonal preconditions text worse than none does (Hsia, Chiang and Lin, 2018). */
static const double DIAGONAL_SHARE = 0.01;
static const double LARGE_MEAN_SQUARE = 100; /* of a column; text seldom has one */

/* Of the loss alone. */
static void find_diagonal(problem *p, double *diagonal)
{
    const design *d = p->d;
    double *values = p->work;
    int32_t *columns = (int32_t *)(void *)(p->work + d->size);
    memset(diagonal, 0, (size_t)d->size * sizeof *diagonal);
    for (int64_t at = 0; at < p->active.count; at++) {
        if (at % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            return;
        int64_t count = p->active.curved[at]
                            ? loops_of(d)->entries(d, p->active.rows[at], NULL, columns, values)
                            : 0;
        double factor = p->shape.slope * fabs(p->active.cost[at]);
        for (int64_t entry = 0; entry < count; entry++)
            diagonal[columns[entry]] += factor * values[entry] * values[entry];
    }
    svmc_end_sum(d, diagonal, d->size);
}

/* The least power of two, from 2 up, that at most `most` values reach. */
static double threshold_for(const double *values, int64_t count, int64_t most)
{
    int64_t counts[EXPONENTS] = {0};
    for (int64_t at = 0; at < count; at++)
        counts[values[at] > 1 ? ilogb(values[at]) : 0]++;
    int exponent = EXPONENTS;
    while (exponent > 1 && (most -= counts[exponent - 1]) >= 0)
        exponent--;
    return ldexp(1, exponent);
}

int32_t svmc_choose_block(const fit_state *fit, double slopes, const double *curvatures,
                          int64_t count, int32_t *chosen)
{
    double largest = 0;
    for (int64_t at = 0; at < count; at++)
        largest = curvatures[at] > largest ? curvatures[at] : largest;
    /* An overflow is left to show in the objective. */
    if (isinf(largest) || !(largest > LARGE_MEAN_SQUARE * slopes * fit->mean_cost))
        return 0;
    /* Raw numbers fill their columns, so they are no more than a row's non-zeros. */
    int64_t most = MIN(LARGEST_BLOCK, 8 + 2 * (int64_t)fit->mean_entries);
    double least = threshold_for(curvatures, count, MIN(most, fit->d.size - 1));
    int32_t found = 0;
    for (int32_t at = 0; at < count; at++)
        if (curvatures[at] >= least)
            chosen[found++] = at;
    return found;
}

void svmc_form_preconditioner(problem *p)
{
    double *diagonal = diagonal_of(p);
    find_diagonal(p, diagonal);
    int32_t count = svmc_choose_block(p->fit, p->shape.slope * p->sums.count, diagonal, p->d->size,
                                      p->block_columns);
    for (int64_t column = 0; column < p->d->size; column++)
        diagonal[column] = 1 + (count ? 1 : DIAGONAL_SHARE) * diagonal[column];
    svmc_cholesky_free(&p->factor, &p->memory);
    if (count && !pool_failed(p->d->threads) &&
        svmc_form_partial_hessian(p, p->block_columns, count, (int32_t *)(void *)p->work) &&
        svmc_cholesky_reserve(&p->factor, &p->memory, p->d->threads, count))
        svmc_factor_hessian(p, p->block_columns);
}

void svmc_solve_on_block(const problem *p, const double *vector, double scale, double *out)
{
    double packed[LARGEST_BLOCK];
    for (int64_t at = 0; at < p->factor.size; at++)
        packed[at] = scale * vector[p->block_columns[at]];
    if (p->factor.size)
        svmc_cholesky_substitute(&p->factor, packed, packed);
    for (int64_t at = 0; at < p->factor.size; at++)
        out[p->block_columns[at]] = packed[at];
}

void svmc_precondition(void *context, const double *vector, double *out)
{
    const problem *p = context;
    const double *diagonal = diagonal_of(p);
    for (int64_t column = 0; column < p->d->size; column++)
        out[column] = vector[column] / diagonal[column];
    svmc_solve_on_block(p, vector, 1, out);
}
