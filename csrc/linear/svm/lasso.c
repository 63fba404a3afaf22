/* The proximal Newton direction for the L1 penalty (Yuan, Ho and Lin, 2012): the minimiser of the
 * loss's quadratic model plus the penalty.
 *
 * With few columns the model is the whole Hessian. With many it covers a working set of them: the
 * support and the worst violators. It is then solved on a copy of those columns, and
 * where that crawls their Hessian is formed. */
#include <stdlib.h>

#include "linear/svm/lasso_block.h"

enum { FEWEST_NEWCOMERS = 200, GROWTH = 3, FIRST_VIOLATORS = 400, MOST_PASSES = 1000 };
enum { MOST_ROUNDS = 40 };
static const double INNER_ACCURACY = 0.1; /* of the largest violation */
static const double LAST_ACCURACY = 0.02; /* the most that a last step is asked for */
/* The penalty falls quickly while the support is this share of the curved rows. After that it falls
 * slowly, and only when a step has gained less than this share of the objective. */
static const double SMALL_SUPPORT = 0.125, STAGE_ACCURACY = 0.01;
static const double QUICK_FALL = 10, SLOW_FALL = 2;
/* Of the first factor on the penalty. A problem that needs a lighter one is easy without it. */
static const double LIGHTEST_START = 30, HEAVIEST_START = 1e6;

typedef struct {
    double violation;
    int32_t column;
} candidate;

struct lasso {
    int64_t count;   /* of columns in the working set */
    int64_t support; /* the weights that were not zero when it was chosen */
    candidate *chosen;
    int32_t *columns, *places, *order;
    double *x, *moved, *gradient, *penalties, *work, *scores;
    column_copy copy;
    lasso_block block; /* if it is empty, any factor is of the working set */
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
    return RESERVE(memory, l->chosen, size) && RESERVE(memory, l->places, size);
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

/* Lists the support and the violators, worst first, and returns their number. */
static int64_t rank_columns(problem *p)
{
    struct lasso *l = p->lasso;
    int64_t count = 0;
    for (int32_t column = 0; column < p->d->size; column++) {
        double violation =
            l1_violation(p->weights[column], p->gradient[column], penalty_of(p, column));
        if (violation > 0 || p->weights[column] != 0)
            l->chosen[count++] = (candidate){violation, column};
    }
    qsort(l->chosen, (size_t)count, sizeof *l->chosen, by_violation);
    return count;
}

/* Continuation. A solve from zero starts with a heavier penalty, and lightens it step by step. Else
 * the support of a nearly separable problem would outgrow the curved rows, where steps crawl. */
static void set_penalty(problem *p)
{
    const struct lasso *l = p->lasso;
    double loss = p->sums.loss + p->held_loss;
    if (!p->report.newton_steps && !l->support) {
        int64_t first = MIN(FIRST_VIOLATORS, 10 + (int64_t)p->sums.count / 20);
        if (rank_columns(p) > first && l->chosen[first].violation > LIGHTEST_START)
            p->penalty = MIN(1 + l->chosen[first].violation, HEAVIEST_START);
    } else if (p->penalty == 1) {
        return;
    } else if ((double)l->support < SMALL_SUPPORT * p->sums.count) {
        p->penalty = MAX(p->penalty / QUICK_FALL, 1);
    } else if (p->decrement <
               STAGE_ACCURACY * (loss + p->penalty * (svmc_problem_objective(p) - loss))) {
        p->penalty = MAX(p->penalty / SLOW_FALL, 1);
    }
}

/* Lists the support and the worst violators. If they exceed `most` columns or `most_entries`
 * non-zeros, the worst of both kinds are taken, and the others wait for a later step. */
static void choose_columns(problem *p, int64_t most, double most_entries)
{
    struct lasso *l = p->lasso;
    l->support = 0;
    for (int32_t column = 0; column < p->d->size; column++)
        l->support += p->weights[column] != 0;
    set_penalty(p);
    int64_t count = rank_columns(p), support = l->support;
    int64_t newcomers =
        MIN(MAX(FEWEST_NEWCOMERS, GROWTH * support), 10 + (int64_t)p->sums.count / 6);
    if (support < most)
        newcomers = MIN(newcomers, most - support);
    l->count = 0;
    for (int64_t at = 0; at < count && l->count < most; at++) {
        int32_t column = l->chosen[at].column;
        if (p->weights[column] == 0 && newcomers-- <= 0)
            continue;
        most_entries -= (double)column_length(&l->copy, p->d, column);
        if (most_entries < 0 && l->count)
            break;
        l->chosen[l->count++] = l->chosen[at];
    }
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
          RESERVE(memory, l->work, 7 * l->count) && RESERVE(memory, l->order, l->count) &&
          RESERVE(memory, l->columns, l->count)))
        return 0;
    for (int32_t at = 0; at < l->count; at++) {
        int32_t column = l->columns[at] = l->chosen[at].column;
        l->order[at] = at;
        l->x[at] = p->weights[column];
        l->gradient[at] = p->gradient[column];
        l->penalties[at] = penalty_of(p, column);
        worst = MAX(worst, l1_violation(l->x[at], l->gradient[at], l->penalties[at]));
    }
    return worst;
}

/* Whether a Hessian has room for the support, which at the optimum is no larger than the number of
 * curved rows. */
static bool support_fits(const problem *p)
{
    return 1.2 * MIN((double)p->lasso->support, p->sums.count) <
           (double)largest_order(p->fit, HESSIAN_CELL_BYTES);
}

/* The gap falls with the largest violation. So a step that may be the last aims just inside tol. */
static double accuracy_needed(const problem *p)
{
    double share = p->fit->svm->tol * svmc_problem_objective(p) / svmc_problem_gap(p);
    return share < 1 && 0.7 * share > LAST_ACCURACY ? 0.7 * share : INNER_ACCURACY;
}

static void set_direction(problem *p)
{
    const struct lasso *l = p->lasso;
    for (int64_t at = 0; at < l->count; at++)
        p->direction[l->columns[at]] = l->x[at] == 0 ? -p->weights[l->columns[at]] : l->moved[at];
}

static bool overshoots(void *problem)
{
    set_direction(problem);
    return svmc_overshoots(problem);
}

/* False if it has not met the tolerance by the time that a Hessian would have been quicker. */
static bool descend_on_columns(problem *p)
{
    struct lasso *l = p->lasso;
    double entries = 0, size = (double)l->count, rows = MAX(p->sums.count, 1);
    for (int64_t at = 0; at < l->count; at++)
        entries += (double)(l->copy.ends[at] - l->copy.starts[at]);
    double pass_cycles = 4 * entries + 40 * size;
    double hessian_cycles =
        4 * factor_cycles(MIN(size, rows)) + rows * outer_product_cycles(size, entries / rows);
    bool has_remedy = support_fits(p);
    int64_t most =
        has_remedy ? (int64_t)MIN(30 + hessian_cycles / pass_cycles, MOST_PASSES) : MOST_PASSES;
    if (!RESERVE(&p->memory, l->scores, l->copy.row_count))
        return true;
    column_lasso q = {
        .d = p->d,
        .passes = &p->passes,
        .copy = &l->copy,
        .columns = l->count,
        .rows = l->copy.row_count,
        .penalties = l->penalties,
        .gradient = l->gradient,
        .x = l->x,
        .moved = l->moved,
        .order = l->order,
        .work = l->work,
        .scores = l->scores,
        .image = p->active.rate,
        .accuracy = accuracy_needed(p),
        .most_passes = most,
        .pass_cycles = pass_cycles,
        .deadline = p->fit->deadline,
        .overshoots = overshoots,
        .context = p,
    };
    svmc_measure_column_lasso(&q);
    if (svmc_form_lasso_block(p, &q, l->places, &l->block))
        q.block = &l->block;
    int64_t passes = svmc_solve_column_lasso(&q);
    p->cycles += (double)passes * pass_cycles;
    return passes < most || !has_remedy;
}

/* On the working set. */
static void multiply_by_rows(void *context, const double *vector, double *out)
{
    problem *p = context;
    const struct lasso *l = p->lasso;
    double *spread = p->work, *product = spread + p->d->size;
    memset(spread, 0, 2 * (size_t)p->d->size * sizeof *spread);
    for (int64_t at = 0; at < l->count; at++)
        spread[l->columns[at]] = vector[at];
    svmc_add_hessian_product(p, spread, product);
    for (int64_t at = 0; at < l->count; at++)
        out[at] = product[l->columns[at]];
}

static void solve_with_hessian(problem *p, double tolerance)
{
    struct lasso *l = p->lasso;
    cholesky *c = &p->factor;
    if (!pool_survives(p->d->threads, &p->memory))
        return;
    if (svmc_cholesky_reserve(c, &p->memory, p->d->threads, l->count) &&
        RESERVE(&p->memory, p->work, 2 * p->d->size))
        svmc_solve_quadratic_lasso(&(quadratic_lasso){
            p->d, &p->hessian, p->shape.slope, l->x, l->gradient, l->moved, l->penalties, tolerance,
            c, l->work, l->order, multiply_by_rows, p, p->fit->deadline, MOST_ROUNDS});
}

void svmc_lasso_direction(problem *p)
{
    bool takes_all = svmc_first_method(p->fit) != BY_DIAGONAL;
    if (!reserve(p) || (!takes_all && !svmc_measure_columns(p, &p->lasso->copy)))
        return;
    struct lasso *l = p->lasso;
    svmc_cholesky_free(&p->factor, &p->memory);
    l->block.count = 0;
    if (!p->report.newton_steps) /* any copy is of another problem, with other costs */
        l->copy.slope = 0;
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
        svmc_form_partial_hessian(p, l->columns, l->count, l->places);
        solve_with_hessian(p, tolerance / 10);
        if (!support_fits(p))
            p->method = BY_DIAGONAL;
    } else if (svmc_copy_columns(p, &l->copy, l->columns, l->count, l->places) &&
               !descend_on_columns(p)) {
        p->method = BY_HESSIAN;
        svmc_drop_columns(p, &l->copy);
    }
    set_direction(p);
}

static int32_t column_in_factor(const problem *p, int64_t at)
{
    const struct lasso *l = p->lasso;
    return l->block.count ? p->block_columns[l->block.support[at]] : l->columns[l->order[at]];
}

void svmc_lasso_correction(problem *p)
{
    double *step = p->lasso->work;
    for (int64_t at = 0; at < p->factor.size; at++) {
        int32_t column = column_in_factor(p, at);
        step[at] = -p->gradient[column] - copysign(penalty_of(p, column), p->weights[column]);
    }
    svmc_cholesky_substitute(&p->factor, step, step);
    for (int64_t at = 0; at < p->factor.size; at++)
        p->direction[column_in_factor(p, at)] = step[at];
}
