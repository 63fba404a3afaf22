/* Chooses the solver by cost, prepares what the problems share, and runs them. */
#include "base/matrix.h"
#include "linear/svm/crammer_singer.h"

enum { SAMPLED_ROWS = 64, BYTES_FOR_A_ROW = 39 };
static const double BASE_BYTES = 52 << 20;

static void average_with_peers(fit_state *fit)
{
    double *means[] = {&fit->mean_square, &fit->mean_entries, &fit->mean_cost, &fit->d.length};
    double rows = (double)fit->d.X.rows, sums[] = {0, 0, 0, 0, rows};
    for (int at = 0; at < 4; at++)
        sums[at] = *means[at] * rows;
    svmc_end_sum(&fit->d, sums, 5);
    for (int at = 0; at < 4; at++)
        *means[at] = sums[at] / sums[4];
    fit->d.all_rows = (int64_t)sums[4];
    fit->spare_bytes = BASE_BYTES;
}

/* The geometric mean of a few rows' squared non-zeros, which a few huge columns hardly move. */
static double typical_square(const design *d)
{
    double logarithms = 0, count = 0;
    for (int64_t sample = 0; sample < 4; sample++) {
        int64_t row = sample * d->X.rows / 4, end = matrix_start(&d->X, row + 1);
        int64_t stride = 1 + (end - matrix_start(&d->X, row)) / 64;
        for (int64_t at = matrix_start(&d->X, row); at < end; at += stride)
            if (matrix_value(&d->X, at) != 0)
                logarithms += log(fabs(matrix_value(&d->X, at))), count++;
    }
    return count ? exp(2 * logarithms / count) : 1;
}

static void sample_rows(fit_state *fit)
{
    const design *d = &fit->d;
    int64_t rows = d->X.rows, count = MIN(rows, SAMPLED_ROWS);
    for (int64_t sample = 0; sample < count; sample++) {
        int64_t row = sample * rows / count, entries = 1;
        for (int64_t at = matrix_start(&d->X, row); at < matrix_start(&d->X, row + 1); at++)
            entries += matrix_value(&d->X, at) != 0;
        fit->mean_square += loops_of(d)->square(d, row) / (double)count;
        fit->mean_entries += (double)entries / (double)count;
    }
    for (int64_t row = 0; row < rows; row++)
        fit->mean_cost += row_cost(fit, row);
    fit->mean_cost /= (double)rows;
    if (d->peers)
        average_with_peers(fit);
    else
        fit->typical_square = typical_square(d);
    fit->mean_square += d->constant * d->constant;
}

static double row_products_cycles(const fit_state *fit)
{
    double rows = (double)fit->d.X.rows;
    return rows * rows * fit->d.length * (fit->d.X.indptr ? 1 : 0.08);
}

/* In the products of very long rows, one huge column may drown all the others. */
static bool has_few_rows(const fit_state *fit)
{
    return fit->mean_square < 1e14 * MAX(fit->typical_square, 1) && !fit->d.peers &&
           !fit->svm->l1 && !fit->svm->crammer_singer && fit->d.size > 64 &&
           fit->d.X.rows < fit->d.size && fit->d.X.rows <= largest_order(fit, HESSIAN_CELL_BYTES);
}

/* Guesses from the usual numbers of steps. A bad one costs time, and never accuracy. */
static double guess_newton_cycles(const fit_state *fit)
{
    const svmc_svm *svm = fit->svm;
    double rows = (double)fit->d.X.rows, size = (double)fit->d.size;
    double steps = svm->loss.squared ? 8 : 40, pass = rows * (row_cycles(&fit->d) + 30);
    if (svm->crammer_singer) /* in passes over one class, as its pace is measured */
        return MIN(3000 * pass,
                   5 * pass + 60 * factor_cycles(size * (double)svm->count) / (double)svm->count);
    if (has_few_rows(fit))
        return row_products_cycles(fit) / (double)svm->count +
               steps * (5 * pass + factor_cycles(rows / 2));
    /* With few rows to a column, conjugate gradients slow down as the rows grow longer. Huge
     * columns do not count, as they are preconditioned. */
    bool is_wide = rows < 2 * size && fit->mean_square < 1000 * fit->mean_entries;
    double stiffness = is_wide ? fit->mean_cost * fit->mean_square : 0;
    if (svmc_first_method(fit) == BY_DIAGONAL)
        return steps * steps * 2 * pass * sqrt(1 + stiffness / 3);
    return steps * (pass / 2 + factor_cycles(size)) +
           1.5 * rows * outer_product_cycles(size, fit->mean_entries);
}

/* Coordinate descent needs passes in proportion to cost * |row|^2, unless rows are nearly
 * orthogonal, as sparse ones may be. */
static bool descent_may_win(const fit_state *fit)
{
    const svmc_svm *svm = fit->svm;
    double stiffness = fit->mean_cost * fit->mean_square;
    double passes = (svm->loss.squared ? 6 : 20) + 2 * stiffness;
    /* A rough solution takes fewer. For dense rows, Hessians are cheap enough to win even then. */
    if (fit->d.X.indptr)
        passes *= clipped(log(svm->tol) / log(1e-4), 0.1, 1);
    /* Where it costs next to nothing, Newton's method wins by ending far inside tol. */
    if (svm->l1 || svm->peers || (!svm->crammer_singer && fit->newton_cycles < 3e5))
        return false;
    /* From zero, a few passes spare Newton's method its densest Hessians. */
    if (svm->crammer_singer && !svm->warm)
        return true;
    if (fit->d.X.indptr && svmc_first_method(fit) == BY_DIAGONAL)
        passes = MIN(passes, 30);
    return passes * (2 * row_cycles(&fit->d) + 60) * (double)fit->d.X.rows < fit->newton_cycles;
}

static void form_first_hessian(fit_state *fit, scope *memory)
{
    const design *d = &fit->d;
    gram_scratch scratch = {memory};
    int32_t *rows = NULL;
    double *costs = NULL;
    if (!RESERVE(memory, rows, d->X.rows) || !RESERVE(memory, costs, d->X.rows) ||
        !reserve_triangle(&fit->first_hessian, memory, d->size))
        return;
    for (int32_t row = 0; row < d->X.rows; row++)
        rows[row] = row, costs[row] = row_cost(fit, row);
    svmc_add_outer_products(d, &scratch,
                            (outer_products){rows, costs, d->X.rows, d->X.rows,
                                             svmc_first_method(fit) == BY_FLOAT_HESSIAN},
                            &fit->first_hessian);
    svmc_scope_free(memory, rows);
    svmc_scope_free(memory, costs);
    svmc_scope_free(memory, scratch.bytes);
}

/* False if a row's length is not finite. */
static bool prepare(fit_state *fit, scope *memory)
{
    const svmc_svm *svm = fit->svm;
    const design *d = &fit->d;
    double entry_bytes = (d->X.single ? 4 : 8) + (d->X.indptr ? 4 : 0);
    fit->spare_bytes = BASE_BYTES + (d->length - 1) * (double)d->X.rows * entry_bytes / 3;
    sample_rows(fit);
    fit->newton_cycles = guess_newton_cycles(fit);
    /* The L1 solver's copy of the columns would hide an overflow for many steps. */
    bool copies_columns = svm->l1 && !d->peers && svmc_first_method(fit) == BY_DIAGONAL;
    if (descent_may_win(fit) ? !svmc_prepare_descent(fit, memory)
                             : copies_columns && !isfinite(svmc_sum_row_squares(fit)))
        return false;
    /* Where coordinate descent is tried first, these may never be needed. */
    if (has_few_rows(fit) &&
        (!fit->squares || fit->mean_cost * fit->mean_square > 30 || !svm->loss.squared)) {
        gram_scratch scratch = {memory};
        if (reserve_triangle(&fit->row_products, memory, d->X.rows))
            svmc_add_row_products(d, &scratch, &fit->row_products);
        svmc_scope_free(memory, scratch.bytes);
    } else if (svm->count > 1 && !svm->crammer_singer && !fit->squares && !svm->warm &&
               !svm->positive_costs && svmc_first_method(fit) != BY_DIAGONAL &&
               d->size <= largest_order(fit, HESSIAN_CELL_BYTES + 8)) {
        form_first_hessian(fit, memory);
    }
    return true;
}

/* If a free intercept alone leaves no loss, that is the optimum. No relative gap could show it. */
static void try_constant_model(problem *p)
{
    const double *targets = p->fit->svm->targets;
    double low = -INFINITY, high = INFINITY;
    for (int64_t row = 0; row < p->active.count; row++) {
        double cost = p->active.cost[row];
        if (cost > 0)
            low = MAX(low, targets ? targets[row] - p->shape.epsilon : 1);
        if (targets ? cost > 0 : cost < 0)
            high = MIN(high, targets ? targets[row] + p->shape.epsilon : -1);
    }
    double ends[] = {low, -high};
    svmc_take_largest(p->d, ends, 2);
    low = ends[0], high = -ends[1];
    if (low <= high) {
        memset(p->weights, 0, (size_t)p->d->size * sizeof(double));
        p->weights[p->d->size - 1] =
            (targets ? low / 2 + high / 2 : clipped(0, low, high)) / p->d->constant;
    }
}

/* Weights that are worse than none, as those of a crawling descent or of other data may be. True if
 * they were so. */
static bool drop_bad_start(problem *p)
{
    const double *targets = p->fit->svm->targets;
    double at_zero = 0;
    for (int64_t row = 0; row < p->active.count; row++)
        at_zero += fabs(p->active.cost[row]) * slack_of(&p->shape, 0, targets ? targets[row] : 1);
    svmc_end_sum(p->d, &at_zero, 1);
    if (svmc_problem_objective(p) <= at_zero)
        return false;
    memset(p->weights, 0, (size_t)p->d->size * sizeof(double));
    if (p->active.anchor)
        memset(p->active.anchor, 0, (size_t)p->active.count * sizeof(double));
    return true;
}

static void solve(problem *p)
{
    const svmc_svm *svm = p->fit->svm;
    bool is_evaluated = false;
    if (svm->warm) {
        svmc_problem_evaluate(p);
        is_evaluated = !drop_bad_start(p);
    }
    if (svm->free_intercept) {
        try_constant_model(p);
        svmc_problem_evaluate(p);
        if (svmc_problem_ends(p))
            return;
        is_evaluated = true;
    }
    if (pool_failed(p->d->threads))
        return;
    if (p->fit->squares) {
        if (svmc_coordinate_descent(p))
            return;
        drop_bad_start(p);
    }
    svmc_newton(p, p->fit->squares, is_evaluated && !p->fit->squares && p->shape.squared);
}

static double problem_bytes(const fit_state *fit)
{
    double rows = (double)fit->d.X.rows, size = (double)fit->d.size;
    double order = fit->row_products.values                                 ? rows
                   : size <= (double)largest_order(fit, HESSIAN_CELL_BYTES) ? size
                                                                            : 0;
    double bytes =
        BYTES_FOR_A_ROW * rows + 64 * size + HESSIAN_CELL_BYTES * (order + 64) * (order + 64);
    if (fit->svm->l1 && svmc_first_method(fit) == BY_DIAGONAL)
        bytes += 6 * rows * fit->mean_entries;
    return bytes;
}

typedef struct {
    fit_state *fit;
    double *weights;
    svmc_svm_report *reports;
} solve_job;

/* Takes problems until none is left, and uses the same arrays for all of them. */
static void solve_problems(void *argument, int64_t index, int worker)
{
    const solve_job *job = argument;
    fit_state *fit = job->fit;
    int64_t count = fit->svm->count, size = fit->d.size;
    problem p = {fit, &fit->d};
    svmc_scope_expect(&p.memory, problem_bytes(fit));
    svmc_problem_reserve(&p);
    while (pool_survives(p.d->threads, &p.memory)) {
        int64_t model = atomic_fetch_add(&fit->next_problem, 1);
        if (model >= count)
            break;
        svmc_problem_start(&p, model);
        for (int64_t column = 0; column < size; column++)
            p.weights[column] = fit->svm->warm ? job->weights[column * count + model] : 0;
        if (!pool_failed(p.d->threads))
            solve(&p);
        for (int64_t column = 0; column < size; column++)
            job->weights[column * count + model] = p.weights[column];
        job->reports[model] = p.report;
        atomic_fetch_add(&fit->problems_done, 1);
    }
    svmc_scope_release(&p.memory);
}

/* Problems run side by side if memory allows one on most threads, and else each on all threads. */
static int64_t problems_at_once(const fit_state *fit)
{
    if (fit->d.peers)
        return 1;
    double rows = (double)fit->d.X.rows, size = (double)fit->d.size, bytes = problem_bytes(fit);
    double room = fit->spare_bytes + 8 * (rows + size) * (double)fit->svm->count;
    int threads = svmc_pool_width(fit->d.threads);
    int64_t width = (int64_t)MIN(room / bytes, (double)MIN(fit->svm->count, threads));
    /* A pass of coordinate descent cannot be shared. */
    return fit->squares || fit->svm->l1 || 2 * width > threads ? MAX(width, 1) : 1;
}

static bool is_valid(const svmc_svm *svm)
{
    const svmc_matrix *X = &svm->X.matrix;
    bool is_valid =
        X->rows > 0 && X->rows < INT32_MAX && X->columns > 0 && X->columns < INT32_MAX &&
        svm->count > 0 && !!svm->targets + !!svm->classes + !!svm->labels == 1 &&
        svm->loss.regression == !!svm->targets && !(svm->free_intercept && svm->constant == 0) &&
        (!svm->l1 || (svm->loss.squared && !svm->targets));
    if (is_valid && svm->crammer_singer) {
        is_valid = svm->classes && svm->count <= MOST_CLASSES && !svm->l1 && !svm->loss.squared;
        for (int64_t row = 0; is_valid && row < X->rows; row++)
            is_valid = svm->classes[row] >= 0 && svm->classes[row] < svm->count;
    }
    return is_valid;
}

svmc_error svmc_fit_svm(const svmc_runtime *runtime, const svmc_svm *svm, double *weights,
                        svmc_svm_report *reports, svmc_svm_progress *progress)
{
    if (!is_valid(svm))
        return SVMC_BAD_ARGUMENT;
    pool threads;
    scope memory = {0};
    svmc_pool_open(&threads, runtime);
    fit_state fit = {
        .svm = svm,
        .d = svmc_design(&svm->X, svm->constant, &threads),
        .deadline = svmc_monotonic_seconds() + svm->max_seconds,
        .progress = progress,
    };
    fit.d.peers = svm->peers;
    for (int64_t model = 0; model < (svm->crammer_singer ? 1 : svm->count); model++)
        reports[model] = (svmc_svm_report){.status = SVMC_SVM_NOT_FINITE};
    if (prepare(&fit, &memory) && pool_survives(&threads, &memory)) {
        double cycles = 10 * row_cycles(&fit.d) * (double)(fit.d.X.rows * svm->count);
        if (svm->crammer_singer)
            svmc_crammer_singer(&fit, weights, reports);
        else
            svmc_pool_run(&threads, solve_problems, &(solve_job){&fit, weights, reports},
                          problems_at_once(&fit), cycles + (fit.squares ? 0 : fit.newton_cycles));
    }
    return pool_finish(&threads, &memory);
}
