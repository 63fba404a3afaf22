/* The Newton direction for the L2 penalty: the solution of (I + slope * hessian) x = -gradient. */
#include "linear/svm/problem.h"
#include "linear/svm/search.h"

enum { MOST_PRODUCTS = 2000 };
/* float32 serves while its rounding of the Hessian stays below the penalty's curvature of 1. */
static const double LARGEST_FLOAT_TRACE = 2e8;
static const double PRODUCTS_IN_A_STEP = 30;

static bool hessian_fits(const fit_state *fit)
{
    return fit->d.size <= largest_order(fit, HESSIAN_CELL_BYTES);
}

static double hessian_step_cycles(const fit_state *fit, double terms)
{
    double size = (double)fit->d.size;
    return factor_cycles(size) + terms * outer_product_cycles(size, fit->mean_entries);
}

static bool float_serves(const fit_state *fit, double slope, double terms)
{
    double trace = terms * fit->mean_cost * fit->mean_square;
    bool is_worthwhile = (double)fit->d.all_rows * (double)fit->d.size * (double)fit->d.size > 2e6;
    return is_worthwhile && slope * trace < LARGEST_FLOAT_TRACE && !fit->svm->l1 && trace > 1e-12 &&
           trace < 1e20 && fit->mean_square > 1e-12 && fit->mean_square < 1e12;
}

system_method svmc_first_method(const fit_state *fit)
{
    double rows = (double)fit->d.all_rows;
    if (fit->row_products.values)
        return BY_ROW_PRODUCTS;
    if (!hessian_fits(fit) ||
        hessian_step_cycles(fit, rows / 5) > 1e5 + PRODUCTS_IN_A_STEP * rows * row_cycles(&fit->d))
        return BY_DIAGONAL;
    return float_serves(fit, fit->svm->loss.squared ? 2 : 0.5, rows) ? BY_FLOAT_HESSIAN
                                                                     : BY_HESSIAN;
}

void svmc_distrust_method(problem *p)
{
    bool has_huge_columns = p->fit->mean_square > 1e4 * typical_row_square(p->fit);
    if (p->method == BY_FLOAT_HESSIAN || p->method == BY_HESSIAN) {
        p->method++;
        p->hessian_is_valid = false;
    } else if (p->method == BY_ROW_PRODUCTS && has_huge_columns) { /* which drown the others */
        p->method = hessian_fits(p->fit) ? BY_HESSIAN : BY_DIAGONAL;
        svmc_cholesky_free(&p->factor, &p->memory);
    }
}

/* Sets each rate to the factor with which its row joins the Hessian, or leaves it. */
static void switch_block(void *job, int64_t first, int count, totals *sums, double *unused)
{
    const problem *p = job;
    /* Local copies, which the compiler need not read again after each store of a byte. */
    const active_rows a = p->active;
    uint8_t *counted = p->counted, is_valid = p->hessian_is_valid;
    int64_t switched = 0;
    for (int64_t at = first; at < first + count; at++) {
        int change = a.curved[at] - (counted[a.rows[at]] & is_valid);
        a.rate[at] = change * fabs(a.cost[at]);
        counted[a.rows[at]] = a.curved[at];
        switched += change & 1;
    }
    sums->count += (double)switched;
}

static double find_switches(problem *p)
{
    return svmc_sum_over_rows(p->d, NULL, (row_pass){switch_block, p, p->active.count, 4}).count;
}

/* Whether a column has lost values so large that their rounding hides those that are left, and the
 * penalty's curvature too. */
static bool has_cancelled(problem *p)
{
    const triangle *h = &p->hessian;
    bool found = false;
    for (int64_t i = 0; i < h->size; i++) {
        double diagonal = h->values[i * h->stride + i];
        p->peaks[i] = MAX(p->peaks[i], diagonal);
        found |= 1e-10 * p->peaks[i] > MAX(diagonal, 1e-2);
    }
    return found;
}

void svmc_update_hessian(problem *p)
{
    triangle *h = &p->hessian;
    const triangle *shared = &p->fit->first_hessian;
    if (h->size != p->d->size && !(RESERVE_ZEROS(&p->memory, p->peaks, p->d->size) &&
                                   reserve_triangle(h, &p->memory, p->d->size)))
        return;
    size_t bytes = (size_t)(h->size * h->stride) * sizeof(double);
    if (!p->report.newton_steps && !p->report.passes && shared->values && !p->hessian_is_valid &&
        p->in_play == p->d->all_rows) {
        memcpy(h->values, shared->values, bytes);
        for (int64_t row = 0; row < p->active.count; row++)
            p->counted[row] = p->active.cost[row] != 0;
        for (int64_t i = 0; i < h->size; i++)
            p->peaks[i] = h->values[i * h->stride + i];
        p->hessian_is_valid = true;
        p->hessian_terms = (double)p->in_play;
    }
    if (p->method == BY_FLOAT_HESSIAN && !float_serves(p->fit, p->shape.slope, p->hessian_terms)) {
        p->hessian_is_valid = false;
        if (!float_serves(p->fit, p->shape.slope, 4 * p->sums.count))
            p->method = BY_HESSIAN;
    }
    double terms = find_switches(p);
    /* Rows that have left leave their rounding behind. */
    if (p->hessian_is_valid && (terms > p->sums.count || p->hessian_terms > 100 * p->sums.count)) {
        p->hessian_is_valid = false;
        terms = find_switches(p);
    }
    if (!p->hessian_is_valid) {
        memset(h->values, 0, bytes);
        memset(p->peaks, 0, (size_t)h->size * sizeof(double));
        p->hessian_terms = 0;
    }
    p->hessian_is_valid = true;
    p->hessian_terms += terms;
    if (!pool_failed(p->d->threads))
        svmc_add_outer_products(p->d, &p->batches,
                                (outer_products){p->active.rows, p->active.rate, p->active.count,
                                                 (int64_t)terms, p->method == BY_FLOAT_HESSIAN},
                                h);
    p->cycles += hessian_step_cycles(p->fit, terms);
    if (has_cancelled(p)) {
        p->hessian_is_valid = false;
        svmc_update_hessian(p);
    }
}

static bool reserve_factor(problem *p, int64_t size)
{
    return p->factor.matrix || svmc_cholesky_reserve(&p->factor, &p->memory, p->d->threads, size);
}

/* The penalty's. With no curved row a free intercept would be flat, so one such row is supposed. */
static double own_curvature(const problem *p, int64_t column)
{
    double penalty = penalty_of(p, column);
    return penalty || p->sums.count ? penalty : p->shape.slope * p->fit->mean_cost;
}

bool svmc_form_partial_hessian(problem *p, const int32_t *columns, int64_t count, int32_t *places)
{
    const active_rows *a = &p->active;
    if (!reserve_triangle(&p->hessian, &p->memory, count))
        return false;
    place_only(p->d, columns, count, places);
    for (int64_t at = 0; at < a->count; at++)
        a->rate[at] = a->curved[at] * fabs(a->cost[at]);
    svmc_add_outer_products(
        p->d, &p->batches,
        (outer_products){a->rows, a->rate, a->count, (int64_t)p->sums.count, false, places},
        &p->hessian);
    p->cycles += factor_cycles((double)count);
    return true;
}

void svmc_factor_hessian(problem *p, const int32_t *columns)
{
    cholesky *c = &p->factor;
    /* Raising the diagonal by more than its rounding keeps collinear columns positive definite. */
    double raised = p->method == BY_REFINED_HESSIAN || columns ? 1e-13 : 1e-15;
    for (int64_t i = 0; i < c->size; i++) {
        double *row = c->matrix + i * c->stride;
        const double *from = p->hessian.values + i * p->hessian.stride;
        for (int64_t j = 0; j <= i; j++)
            row[j] = p->shape.slope * from[j];
        c->floors[i] = own_curvature(p, columns ? columns[i] : i) + raised * fabs(row[i]);
        row[i] += c->floors[i];
    }
    svmc_cholesky_factor(c);
}

static void apply_factor(void *context, const double *vector, double *out)
{
    svmc_cholesky_substitute(&((problem *)context)->factor, vector, out);
}

static void solve_with_factor(problem *p)
{
    for (int64_t column = 0; column < p->d->size; column++)
        p->direction[column] = -p->gradient[column];
    apply_factor(p, p->direction, p->direction);
}

/* ---- Products with the Hessian, row by row ---- */

typedef struct {
    problem *p;
    const double *vector;
} product_job;

/* Lists the curved rows of a block, with their curvatures. */
static int curved_rows(const problem *p, int64_t first, int count, int32_t *rows,
                       double *curvatures)
{
    int found = 0;
    for (int64_t at = first; at < first + count; at++) {
        rows[found] = p->active.rows[at];
        curvatures[found] = p->shape.slope * fabs(p->active.cost[at]);
        found += p->active.curved[at];
    }
    return found;
}

static void product_block(void *argument, int64_t first, int count, totals *sums, double *out)
{
    const product_job *job = argument;
    const design *d = job->p->d;
    int32_t rows[MOST_BLOCK];
    double factors[MOST_BLOCK], scores[MOST_BLOCK];
    if (!(count = curved_rows(job->p, first, count, rows, factors)))
        return;
    loops_of(d)->dots(d, rows, count, job->vector, scores);
    for (int at = 0; at < count; at++)
        factors[at] *= scores[at];
    loops_of(d)->add(d, rows, count, factors, out);
}

static double product_cycles(const problem *p)
{
    return 2 * row_cycles(p->d) * p->sums.count + 3 * (double)(p->in_play + p->d->size);
}

void svmc_add_hessian_product(problem *p, const double *vector, double *out)
{
    svmc_sum_over_rows(p->d, &p->passes,
                       (row_pass){product_block, &(product_job){p, vector}, p->active.count,
                                  product_cycles(p) / (double)MAX(p->in_play, 1), out, p->d->size});
    p->cycles += product_cycles(p);
}

static void multiply(void *context, const double *vector, double *out)
{
    problem *p = context;
    int64_t size = p->d->size;
    memcpy(out, vector, (size_t)size * sizeof *out);
    out[size - 1] *= own_curvature(p, size - 1);
    svmc_add_hessian_product(p, vector, out);
}

/* The solution is `direction`. A stage's first is for anchors that the rows do not have yet. */
static bool overshoots(void *context, const double *solution, int64_t steps, double gain)
{
    problem *p = context;
    return steps % PRODUCTS_BETWEEN_CHECKS == 0 && p->gradient != p->predicted &&
           svmc_overshoots(p);
}

/* ---- Few rows: the Woodbury identity gives a system with an unknown for each curved row ---- */

/* The identity divides by this, so a free intercept has a stand-in. */
static double intercept_curvature(const problem *p)
{
    return penalty_of(p, p->d->size - 1) ? 1 : 1 / (1 + p->fit->mean_square);
}

static void factor_row_products(problem *p)
{
    const active_rows *a = &p->active;
    const triangle *products = &p->fit->row_products;
    cholesky *c = &p->factor;
    double constant = p->d->constant * p->d->constant / intercept_curvature(p);
    c->size = 0;
    for (int64_t at = 0; at < a->count; at++) {
        if (!a->curved[at])
            continue;
        double *row = c->matrix + c->size * c->stride;
        int64_t filled = 0;
        for (int64_t other = 0; other <= at; other++) {
            row[filled] =
                products->values[a->rows[at] * products->stride + a->rows[other]] + constant;
            filled += a->curved[other];
        }
        c->floors[c->size] = 1 / (p->shape.slope * fabs(a->cost[at])) + 1e-13 * row[c->size];
        row[c->size] += c->floors[c->size];
        c->size++;
    }
    svmc_cholesky_factor(c);
    p->cycles += factor_cycles((double)c->size);
}

static void score_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const product_job *job = argument;
    const active_rows *a = &job->p->active;
    for (int64_t at = first; at < first + count; at++)
        if (a->curved[at])
            loops_of(job->p->d)->dots(job->p->d, a->rows + at, 1, job->vector, a->rate + at);
}

static void add_block(void *job, int64_t first, int count, totals *sums, double *out)
{
    const problem *p = job;
    loops_of(p->d)->add(p->d, p->active.rows + first, count, p->active.rate + first, out);
}

static void apply_row_products(void *context, const double *vector, double *out)
{
    problem *p = context;
    const active_rows *a = &p->active;
    int64_t last = p->d->size - 1, found = 0;
    double *unknowns = diagonal_of(p), cycles = row_cycles(p->d); /* there are fewer than columns */
    memcpy(out, vector, (size_t)p->d->size * sizeof *out);
    out[last] /= intercept_curvature(p);
    svmc_run_pass(p->d->threads, NULL,
                  (row_pass){score_block, &(product_job){p, out}, a->count, cycles});
    for (int64_t at = 0; at < a->count; at++)
        if (a->curved[at])
            unknowns[found++] = a->rate[at];
    svmc_cholesky_substitute(&p->factor, unknowns, unknowns);
    for (int64_t at = a->count - 1; at >= 0; at--)
        a->rate[at] = a->curved[at] ? -unknowns[--found] : 0;
    out[last] = vector[last];
    svmc_run_pass(p->d->threads, &p->passes,
                  (row_pass){add_block, p, a->count, cycles, out, p->d->size});
    out[last] /= intercept_curvature(p);
}

bool svmc_newton_direction(problem *p)
{
    const design *d = p->d;
    linear_system system = {
        d, d->size, p, multiply, apply_factor, 0.01, most_refinements(d->size), p->fit->deadline};
    if (!RESERVE(&p->memory, p->work, 4 * d->size))
        return false;
    system.work = p->work;
    if (p->method == BY_DIAGONAL) {
        svmc_form_preconditioner(p);
        if (!pool_survives(d->threads, &p->memory))
            return false;
        system.precondition = svmc_precondition;
        system.accuracy = 0.1;
        system.is_rough = true;
        system.is_too_far = overshoots;
        double affordable = hessian_step_cycles(p->fit, p->sums.count / 3) / product_cycles(p);
        bool has_remedy = hessian_fits(p->fit) && affordable < MOST_PRODUCTS;
        system.most_steps = has_remedy ? 5 + (int64_t)affordable : MOST_PRODUCTS;
        if (svmc_conjugate_gradients(&system, p->gradient, p->direction) == system.most_steps &&
            hessian_fits(p->fit)) {
            p->method = BY_FLOAT_HESSIAN;
            svmc_cholesky_free(&p->factor, &p->memory);
        }
        return false;
    }
    if (p->method == BY_ROW_PRODUCTS) {
        if (!reserve_factor(p, d->X.rows))
            return false;
        factor_row_products(p);
        system.precondition = apply_row_products;
    } else {
        if (p->method == BY_FLOAT_HESSIAN && !p->hessian_is_valid)
            p->hessian_terms = p->sums.count;
        svmc_update_hessian(p);
        if (!pool_survives(d->threads, &p->memory) || !reserve_factor(p, d->size))
            return false;
        svmc_factor_hessian(p, NULL);
        if (p->method == BY_REFINED_HESSIAN && svmc_cholesky_is_ill_conditioned(&p->factor))
            system.accuracy = FINE_ACCURACY;
    }
    if (p->method == BY_ROW_PRODUCTS || p->method == BY_REFINED_HESSIAN) {
        svmc_conjugate_gradients(&system, p->gradient, p->direction);
        return false;
    }
    solve_with_factor(p);
    return p->sums.count > 0;
}

bool svmc_correction(problem *p)
{
    bool is_l1 = p->fit->svm->l1;
    if (!p->factor.matrix ||
        !(is_l1 || p->method == BY_REFINED_HESSIAN || p->method == BY_DIAGONAL))
        return false;
    memset(p->direction, 0, (size_t)p->d->size * sizeof(double));
    if (is_l1)
        svmc_lasso_correction(p);
    else if (p->method == BY_DIAGONAL)
        svmc_solve_on_block(p, p->gradient, -1, p->direction);
    else
        solve_with_factor(p);
    return true;
}
