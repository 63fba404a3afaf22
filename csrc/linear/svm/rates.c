/* A step of coordinate descent is inversely proportional to its row's squared length. A few columns
 * can be most of that: the intercept's, or those of the commonest words in raw counts. Many rows
 * bear on such a column, so its weight can afford to move at a lower rate. That is as if it were
 * also held to a center, and after each pass the center follows it: the proximal point method. */
#include "base/matrix.h"
#include "linear/svm/problem.h"

/* Of a row's squared length, what the constant may add, and about what any other column may. */
static const double CONSTANT_SHARE = 0.05, COLUMN_SHARE = 0.005;
/* Rows need no help while cost * |row|^2 is below this. */
static const double MILD_STIFFNESS = 10;
/* A column is slowed when its shares of all the rows add up to more than this. */
static const double FEWEST_SHARES = 0.25;

/* Adds up each column's shares of the rows' squared lengths. A huge column could hide the others,
 * so each length is taken as if its row's entries were typical. */
static void share_block(void *job, int64_t first, int count, totals *sums, double *shares)
{
    const fit_state *fit = job;
    const svmc_matrix *X = &fit->d.X;
    for (int64_t row = first; row < first + count; row++) {
        int64_t start = X->indptr[row], end = X->indptr[row + 1];
        double cost = row_cost(fit, row);
        double factor = cost / (1 + cost * fit->typical_square * (double)(end - start));
        for (int64_t at = start; at < end; at++)
            shares[X->indices[at << fit->d.wide]] += factor * pow(matrix_value(X, at), 2);
    }
}

/* Sets `rates`, and returns the number that are below 1. Where columns depend on each other, as
 * one-hot columns do, their centers follow only at their rates. The square root weighs that against
 * the longer steps. */
static int64_t choose_rates(fit_state *fit, scope *memory)
{
    const design *d = &fit->d;
    pass_scratch scratch = {memory};
    double *shares = NULL, most = MAX(COLUMN_SHARE * (double)d->X.rows, 2);
    if (!(RESERVE_ZEROS(memory, shares, d->size) && RESERVE(memory, fit->rates, d->size)))
        return 0;
    svmc_run_pass(d->threads, &scratch,
                  (row_pass){share_block, fit, d->X.rows, row_cycles(d), shares, d->size});
    int64_t count = 0;
    for (int64_t column = 0; column < d->size; column++) {
        double rate = MIN(sqrt(FEWEST_SHARES / shares[column]), most / shares[column]);
        fit->rates[column] = (float)clipped(rate, 1e-30, 1);
        count += fit->rates[column] < 1;
    }
    svmc_scope_free(memory, shares);
    svmc_scope_free(memory, scratch.vectors);
    return count;
}

static double square_at_rates(const fit_state *fit, int64_t row)
{
    const svmc_matrix *X = &fit->d.X;
    if (!fit->rates)
        return loops_of(&fit->d)->square(&fit->d, row);
    double square = 0;
    for (int64_t at = X->indptr[row]; at < X->indptr[row + 1]; at++)
        square += pow(matrix_value(X, at), 2) * fit->rates[X->indices[at << fit->d.wide]];
    return square;
}

static void square_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const fit_state *fit = job;
    for (int64_t row = first; row < first + count; row++) {
        double square = square_at_rates(fit, row);
        sums->count += square;
        if (fit->squares)
            fit->squares[row] = square;
    }
}

double svmc_sum_row_squares(fit_state *fit)
{
    const design *d = &fit->d;
    return svmc_run_pass(d->threads, NULL, (row_pass){square_block, fit, d->X.rows, d->length + 10})
        .count;
}

bool svmc_prepare_descent(fit_state *fit, scope *memory)
{
    const design *d = &fit->d;
    bool is_stiff = d->X.indptr && fit->mean_cost * fit->mean_square > MILD_STIFFNESS;
    int64_t slow_count = 1 + (is_stiff ? choose_rates(fit, memory) : 0);
    if (!(RESERVE(memory, fit->squares, d->X.rows) &&
          RESERVE(memory, fit->slow_columns, slow_count) && pool_survives(d->threads, memory)))
        return true;
    for (int32_t column = 0; fit->rates && column < d->size; column++)
        if (fit->rates[column] < 1)
            fit->slow_columns[fit->slow_count++] = column;
    fit->slow_columns[fit->slow_count++] = (int32_t)(d->size - 1);
    double mean_square = svmc_sum_row_squares(fit) / (double)d->X.rows;
    double constant_square = d->constant * d->constant;
    fit->intercept_rate = clipped(CONSTANT_SHARE * mean_square / constant_square, 1e-12, 1);
    for (int64_t row = 0; row < d->X.rows; row++)
        fit->squares[row] += fit->intercept_rate * constant_square;
    return isfinite(mean_square + constant_square);
}
