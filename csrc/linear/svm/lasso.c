/* The proximal Newton direction for the L1 penalty (Yuan, Ho and Lin, 2012): the minimiser of the
 * loss's quadratic model plus the penalty.
 *
 * With few columns the model is the whole Hessian. With many it covers a working set of them: the
 * support and the worst violators. It is then solved on a copy of those columns, and
 * where that crawls their Hessian is formed. */
#include <stdlib.h>

#include "linear/svm/column_lasso.h"
#include "linear/svm/problem.h"
#include "linear/svm/quadratic_lasso.h"

enum { FEWEST_NEWCOMERS = 200, MOST_PASSES = 1000, ENTRY_BYTES = 12 };
static const double INNER_ACCURACY = 0.1; /* of the largest violation */

typedef struct {
    double violation;
    int32_t column;
} candidate;

struct lasso {
    int64_t count; /* of columns in the working set */
    int64_t last_support;
    bool is_growing; /* violators were left out, so this model need not be solved well */
    candidate *chosen;
    int32_t *places, *order;
    double *x, *moved, *gradient, *penalties, *curvatures, *work;
    int64_t *lengths; /* by column: its non-zeros in all rows */
    /* The working set's columns on the curved rows, each row times the root of its curvature. */
    int64_t *starts, *ends;
    int32_t *positions;
    double *values, *scores;
    /* One row's non-zeros. */
    int32_t *row_columns;
    double *row_values;
};

static bool reserve(problem *p)
{
    scope *memory = &p->memory;
    int64_t size = p->d->size;
    if (p->lasso)
        return true;
    if (!RESERVE_ZEROS(memory, p->lasso, 1))
        return false;
    struct lasso *l = p->lasso;
    return RESERVE(memory, l->chosen, size) && RESERVE(memory, l->places, size) &&
           RESERVE(memory, l->row_columns, p->d->longest) &&
           RESERVE(memory, l->row_values, p->d->longest);
}

static bool count_lengths(problem *p)
{
    struct lasso *l = p->lasso;
    const design *d = p->d;
    if (l->lengths)
        return true;
    if (!RESERVE_ZEROS(&p->memory, l->lengths, d->size))
        return false;
    for (int64_t row = 0; row < d->X.rows; row++) {
        if (row % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            return false;
        for (int64_t at = loops_of(d)->entries(d, row, l->row_columns, l->row_values); at > 0; at--)
            l->lengths[l->row_columns[at - 1]]++;
    }
    return true;
}

static int by_column(const void *left, const void *right)
{
    return ((const candidate *)left)->column - ((const candidate *)right)->column;
}

static int by_violation(const void *left, const void *right)
{
    double a = ((const candidate *)left)->violation, b = ((const candidate *)right)->violation;
    return a != b ? (a < b) - (a > b) : by_column(left, right);
}

/* Lists the support and the worst violators. If they exceed `most` columns or `most_entries`
 * non-zeros, the worst of both kinds are taken, and the others wait for a later step. */
static void choose_columns(problem *p, int64_t most, double most_entries)
{
    struct lasso *l = p->lasso;
    int64_t count = 0, support = 0;
    for (int32_t column = 0; column < p->d->size; column++) {
        double violation =
            l1_violation(p->weights[column], p->gradient[column], penalty_of(p, column));
        support += p->weights[column] != 0;
        if (violation > 0 || p->weights[column] != 0)
            l->chosen[count++] = (candidate){violation, column};
    }
    if (!p->report.newton_steps)
        l->last_support = -1;
    qsort(l->chosen, (size_t)count, sizeof *l->chosen, by_violation);
    int64_t newcomers = MIN(MAX(FEWEST_NEWCOMERS, support), 10 + (int64_t)p->sums.count / 6);
    if (support < most)
        newcomers = MIN(newcomers, most - support);
    l->count = 0;
    for (int64_t at = 0; at < count && l->count < most; at++) {
        int32_t column = l->chosen[at].column;
        if (p->weights[column] == 0 && newcomers-- <= 0)
            continue;
        most_entries -= (double)l->lengths[column];
        if (most_entries < 0 && l->count)
            break;
        l->chosen[l->count++] = l->chosen[at];
    }
    l->is_growing = newcomers < 0 && support < p->sums.count / 4 &&
                    support > l->last_support + l->last_support / 10;
    l->last_support = support;
    qsort(l->chosen, (size_t)l->count, sizeof *l->chosen, by_column);
}

/* Gathers the working set's weights and gradients, and returns their largest violation. */
static double gather(problem *p)
{
    struct lasso *l = p->lasso;
    scope *memory = &p->memory;
    double worst = 0;
    if (!(RESERVE(memory, l->x, l->count) && RESERVE_ZEROS(memory, l->moved, l->count) &&
          RESERVE(memory, l->gradient, l->count) && RESERVE(memory, l->penalties, l->count) &&
          RESERVE(memory, l->work, 5 * l->count) && RESERVE(memory, l->order, l->count)))
        return 0;
    memset(l->places, -1, (size_t)p->d->size * sizeof *l->places);
    for (int32_t at = 0; at < l->count; at++) {
        int32_t column = l->chosen[at].column;
        l->places[column] = l->order[at] = at;
        l->x[at] = p->weights[column];
        l->gradient[at] = p->gradient[column];
        l->penalties[at] = penalty_of(p, column);
        worst = MAX(worst, l1_violation(l->x[at], l->gradient[at], l->penalties[at]));
    }
    return worst;
}

static bool copy_columns(problem *p)
{
    struct lasso *l = p->lasso;
    const active_rows *a = &p->active;
    scope *memory = &p->memory;
    if (!(RESERVE(memory, l->starts, l->count) && RESERVE(memory, l->ends, l->count) &&
          RESERVE_ZEROS(memory, l->curvatures, l->count)))
        return false;
    int64_t total = 0;
    for (int64_t at = 0; at < l->count; at++) {
        l->starts[at] = l->ends[at] = total;
        total += l->lengths[l->chosen[at].column];
    }
    if (!(RESERVE(memory, l->positions, total) && RESERVE(memory, l->values, total)))
        return false;
    for (int32_t at = 0; at < a->count; at++) {
        if (at % MOST_BLOCK == 0 && svmc_pool_poll(p->d->threads))
            return false;
        if (!a->curved[at])
            continue;
        int64_t count = loops_of(p->d)->entries(p->d, a->rows[at], l->row_columns, l->row_values),
                kept = 0;
        for (int64_t entry = 0; entry < count; entry++) {
            l->row_values[kept] = l->row_values[entry];
            l->row_columns[kept] = l->places[l->row_columns[entry]];
            kept += l->row_columns[kept] >= 0;
        }
        double root = sqrt(p->shape.slope * fabs(a->cost[at]));
        for (int64_t entry = 0; entry < kept; entry++) {
            int32_t place = l->row_columns[entry];
            double value = root * l->row_values[entry];
            l->positions[l->ends[place]] = at;
            l->values[l->ends[place]++] = value;
            l->curvatures[place] += value * value;
        }
    }
    return true;
}

/* Whether a Hessian has room for the support, which at the optimum is no larger than the number of
 * curved rows. */
static bool support_fits(const problem *p)
{
    return 1.2 * MIN((double)p->lasso->last_support, p->sums.count) <
           (double)largest_order(p->fit, HESSIAN_CELL_BYTES);
}

/* False if it has not met the tolerance by the time that a Hessian would have been quicker. */
static bool descend_on_columns(problem *p, double tolerance)
{
    struct lasso *l = p->lasso;
    double entries = 0, size = (double)l->count, rows = MAX(p->sums.count, 1);
    for (int64_t at = 0; at < l->count; at++)
        entries += (double)(l->ends[at] - l->starts[at]);
    double pass_cycles = 4 * entries + 40 * size;
    double hessian_cycles =
        4 * factor_cycles(MIN(size, rows)) + rows * outer_product_cycles(size, entries / rows);
    bool has_remedy = support_fits(p);
    int64_t most =
        has_remedy ? (int64_t)MIN(30 + hessian_cycles / pass_cycles, MOST_PASSES) : MOST_PASSES;
    if (!RESERVE(&p->memory, l->scores, p->active.count))
        return true;
    int64_t passes = svmc_solve_column_lasso(&(column_lasso){p->d,
                                                             &p->passes,
                                                             l->count,
                                                             p->active.count,
                                                             l->starts,
                                                             l->ends,
                                                             l->positions,
                                                             l->values,
                                                             l->curvatures,
                                                             l->penalties,
                                                             l->gradient,
                                                             l->x,
                                                             l->moved,
                                                             l->order,
                                                             l->work,
                                                             p->active.rate,
                                                             l->scores,
                                                             tolerance,
                                                             l->is_growing ? FEW_SWEEPS : most,
                                                             pass_cycles,
                                                             p->fit->deadline});
    p->cycles += (double)passes * pass_cycles;
    return passes < most || !has_remedy;
}

static void form_working_hessian(problem *p)
{
    const active_rows *a = &p->active;
    if (!reserve_triangle(&p->hessian, &p->memory, p->lasso->count))
        return;
    for (int64_t at = 0; at < a->count; at++)
        a->rate[at] = a->curved[at] * fabs(a->cost[at]);
    svmc_add_outer_products(p->d, &p->batches,
                            (outer_products){a->rows, a->rate, a->count, (int64_t)p->sums.count,
                                             false, p->lasso->places},
                            &p->hessian);
    p->cycles += factor_cycles((double)p->lasso->count);
}

static void solve_with_hessian(problem *p, double tolerance)
{
    struct lasso *l = p->lasso;
    cholesky *c = &p->factor;
    if (!pool_survives(p->d->threads, &p->memory))
        return;
    svmc_scope_free(&p->memory, c->matrix);
    svmc_scope_free(&p->memory, c->floors);
    svmc_scope_free(&p->memory, c->panel);
    if (svmc_cholesky_reserve(c, &p->memory, p->d->threads, l->count))
        svmc_solve_quadratic_lasso(&(quadratic_lasso){p->d, &p->hessian, p->shape.slope, l->x,
                                                      l->gradient, l->moved, l->penalties,
                                                      tolerance, c, l->work, l->order});
}

void svmc_lasso_direction(problem *p)
{
    bool takes_all = svmc_first_method(p->fit) != BY_DIAGONAL;
    if (!reserve(p) || (!takes_all && !count_lengths(p)))
        return;
    struct lasso *l = p->lasso;
    if (p->d->peers && p->method == BY_DIAGONAL) /* which would need whole columns */
        p->method = BY_HESSIAN;
    if (takes_all) {
        l->count = p->d->size;
        for (int32_t column = 0; column < l->count; column++)
            l->chosen[column].column = column;
    } else if (p->method == BY_DIAGONAL) {
        choose_columns(p, p->d->size, p->fit->spare_bytes / ENTRY_BYTES);
    } else {
        choose_columns(p, largest_order(p->fit, HESSIAN_CELL_BYTES), INFINITY);
    }
    double tolerance = INNER_ACCURACY * gather(p);
    memset(p->direction, 0, (size_t)p->d->size * sizeof(double));
    if (p->memory.failed || !l->count)
        return;
    if (takes_all) {
        svmc_update_hessian(p);
        solve_with_hessian(p, tolerance / 10);
    } else if (p->method != BY_DIAGONAL) {
        form_working_hessian(p);
        solve_with_hessian(p, tolerance / 10);
        if (!support_fits(p))
            p->method = BY_DIAGONAL;
    } else if (copy_columns(p) && !descend_on_columns(p, tolerance)) {
        p->method = BY_HESSIAN;
        svmc_scope_free(&p->memory, l->values);
        svmc_scope_free(&p->memory, l->positions);
        l->values = NULL;
        l->positions = NULL;
    }
    for (int64_t at = 0; at < l->count; at++)
        p->direction[l->chosen[at].column] =
            l->x[at] == 0 ? -p->weights[l->chosen[at].column] : l->moved[at];
}
