/* The linear SVMs: their reports against naive sums, on every path, and with memory refused. */
#include "examples.h"
#include "linear_svm.h"

enum { SQUARED_HINGE, HINGE, L1, JOINT, TUBE, SQUARED_TUBE, FORMS, CLASSES = 3 };

typedef struct {
    dataset data;
    svmc_runtime runtime;
    svmc_svm svm;
    double *weights;
    svmc_svm_report reports[CLASSES];
} svm_case;

static svm_case make_case(const dataset *data, int form, int container, double C, bool is_free)
{
    int32_t *classes = NEW(int32_t, data->rows);
    double *costs = NEW(double, data->rows);
    for (int64_t row = 0; row < data->rows; row++) {
        classes[row] = (int32_t)(row % CLASSES);
        costs[row] = C * (double)(row % 5) / 2;
    }
    bool regression = form >= TUBE;
    svmc_svm svm = {
        .X = {make_matrix(data->values, data->rows, data->columns, container)},
        .loss = {regression, form == SQUARED_HINGE || form == L1 || form == SQUARED_TUBE, 0.1},
        .l1 = form == L1,
        .crammer_singer = form == JOINT,
        .constant = 2,
        .free_intercept = is_free,
        .count = regression ? 1 : CLASSES,
        .targets = regression ? data->targets : NULL,
        .classes = regression ? NULL : classes,
        .costs = costs,
        .tol = 1e-4,
        .max_seconds = INFINITY,
        .max_iter = 1000,
    };
    return (svm_case){
        *data, {svmc_best_isa(), 1}, svm, NEW(double, (data->columns + 1) * svm.count)};
}

static svmc_error fit(void *argument)
{
    svm_case *c = argument;
    return svmc_fit_svm(&c->runtime, &c->svm, c->weights, c->reports, NULL);
}

static double naive_objective(const svm_case *c)
{
    const svmc_svm *svm = &c->svm;
    int64_t columns = c->data.columns, count = svm->count;
    double total = 0;
    for (int64_t at = 0; at < (columns + !svm->free_intercept) * count; at++)
        total += svm->l1 ? fabs(c->weights[at]) : c->weights[at] * c->weights[at] / 2;
    for (int64_t row = 0; row < c->data.rows; row++) {
        double scores[CLASSES], loss = 0;
        for (int64_t k = 0; k < count; k++) {
            scores[k] = svm->constant * c->weights[columns * count + k];
            for (int64_t j = 0; j < columns; j++)
                scores[k] += c->data.values[row * columns + j] * c->weights[j * count + k];
        }
        for (int64_t k = 0, own = row % CLASSES; k < count; k++) {
            double excess = svm->targets ? fabs(svm->targets[row] - scores[k]) - svm->loss.epsilon
                                         : 1 + (k == own ? -scores[k] : scores[k]);
            if (svm->crammer_singer)
                loss = fmax(loss, (k != own) + scores[k] - scores[own]);
            else
                loss += pow(fmax(excess, 0), 1 + svm->loss.squared);
        }
        total += svm->costs[row] * loss;
    }
    return total;
}

static double checked_objective(svm_case *c)
{
    CHECK(fit(c) == SVMC_OK);
    double objective = 0;
    for (int64_t model = 0; model < (c->svm.crammer_singer ? 1 : c->svm.count); model++) {
        CHECK(c->reports[model].status == SVMC_SVM_CONVERGED);
        CHECK_AT_MOST(c->reports[model].gap, c->svm.tol * c->reports[model].objective);
        objective += c->reports[model].objective;
    }
    CHECK_AT_MOST(fabs(objective - naive_objective(c)), 1e-9 * objective);
    return objective;
}

static void widen_indices(svmc_rows *X)
{
    int64_t stored = X->matrix.indptr[X->matrix.rows], *wide = NEW(int64_t, stored);
    for (int64_t at = 0; at < stored; at++)
        wide[at] = X->matrix.indices[at];
    X->matrix.indices = (const int32_t *)(void *)wide;
    X->wide_indices = true;
}

static int interrupt(void *context) { return --*(int *)context <= 0; }

static int combine_alone(void *calls, bool largest, double *values, int64_t count, double *more,
                         int64_t more_count)
{
    ++*(int *)calls;
    return 0;
}

/* As the only one of several solvers. Python's tests have real peers. */
static void check_as_a_peer(const dataset *data, int form, int container, double C, bool is_free,
                            double objective)
{
    int calls = 0;
    svm_case c = make_case(data, form, container, C, is_free);
    c.svm.peers = &(svmc_peers){true, combine_alone, &calls};
    CHECK_AT_MOST(fabs(checked_objective(&c) - objective), 2 * c.svm.tol * objective);
    CHECK(calls > 0);
}

static void check_form(const dataset *data, int form, int container, double C, bool is_free)
{
    svm_case c = make_case(data, form, container, C, is_free);
    size_t bytes = (size_t)((data->columns + 1) * c.svm.count) * sizeof(double);
    double objective = checked_objective(&c),
           *first = memcpy(suite_memory(bytes), c.weights, bytes);
    if (C <= 1)
        check_as_a_peer(data, form, container, C, is_free, objective);
    c.runtime.threads = 3;
    if (container >= CSR)
        widen_indices(&c.svm.X);
    CHECK(fit(&c) == SVMC_OK && !memcmp(first, c.weights, bytes));

    c.runtime = (svmc_runtime){(svmc_isa)below(svmc_best_isa() + 1), 1};
    c.svm.warm = true;
    c.svm.tol /= 10;
    CHECK_AT_MOST(fabs(checked_objective(&c) - objective), 1e-4 * objective);

    c.svm.warm = false;
    c.svm.max_iter = 30;
    if (!is_free)
        refuse_each_allocation_of(fit, &c);
    for (int polls = 1; polls < 100; polls *= 3) {
        int left = polls;
        c.runtime = (svmc_runtime){svmc_best_isa(), 1, interrupt, &left};
        hooks.hasten = true;
        svmc_error error = fit(&c);
        hooks.hasten = false;
        CHECK(error == (left <= 0 ? SVMC_INTERRUPTED : SVMC_OK) && hooks.live == 0);
    }
}

static void check_sparse_rows(const dataset *data)
{
    svmc_rows X = {make_matrix(data->values, data->rows, data->columns, CSR)};
    int64_t stored = X.matrix.indptr[data->rows], columns = data->columns;
    FOR_EACH_ISA (isa)
        for (int count = 1; count < 80; count += 1 + count / 2) {
            bool by_column = count != 4;
            double *weights = NEW(double, columns *count), *scores = NEW(double, data->rows *count);
            describe("scores of %d models", count);
            for (int64_t at = 0; at < columns * count; at++)
                weights[at] = bell();
            CHECK(!svmc_sparse_scores(&(svmc_runtime){isa, 2}, &X, stored, weights, count,
                                      by_column, scores));
            for (int64_t at = 0; at < data->rows * count; at++) {
                for (int64_t j = 0, k = at % count; j < columns; j++)
                    scores[at] -= data->values[at / count * columns + j] *
                                  weights[by_column ? j * count + k : k * columns + j];
                CHECK_AT_MOST(fabs(scores[at]), 1e-10);
            }
        }
    const struct {
        int32_t indices[4];
        svmc_rows_form form;
    } cases[] = {{{2, 0, 1, 2}, SVMC_ROWS_SOUND},
                 {{2, 0, 2, 1}, SVMC_ROWS_REPEAT},
                 {{0, 1, 3, 0}, SVMC_ROWS_MALFORMED}};
    for (int at = 0; at < LENGTH(cases); at++) {
        svmc_rows rows = {{2, 3, data->values, false, (int64_t[]){0, 3, 4}, cases[at].indices}};
        svmc_rows_form form;
        CHECK(!svmc_check_rows(&(svmc_runtime){0}, &rows, 4, &form) && form == cases[at].form);
    }
}

void test_linear_svm(void)
{
    /* For the Hessian, the products of rows, coordinate descent, conjugate gradients, two
     * huge columns that make the Hessian ill-conditioned, and such columns as a dense block. */
    const struct {
        int64_t rows, columns;
        double density, C;
        int container;
        double offset;
    } shapes[] = {{700, 9, 1, 1, DENSE_SINGLE},  {150, 21, 0.5, 1, CSR_SINGLE},
                  {25, 70, 1, 1, DENSE},         {300, 280, 0.02, 0.1, CSR},
                  {300, 280, 0.02, 30, CSR},     {60, 4, 1, 1, DENSE, 2e6},
                  {300, 280, 0.02, 1, CSR, 1e3}, {60, 1400, 0.004, 1, CSR, 1e3}};
    for (int at = 0; at < LENGTH(shapes); at++) {
        dataset data =
            make_dataset(shapes[at].rows, shapes[at].columns, CLASSES, shapes[at].density);
        for (int64_t cell = 0; cell < 2 * data.rows; cell++)
            data.values[cell / 2 * data.columns + cell % 2] += shapes[at].offset;
        for (int form = 0; form < FORMS; form++) {
            describe("shape %d, form %d", at, form);
            check_form(&data, form, shapes[at].container, shapes[at].C, (at + form) % 3 == 0);
        }
        if (at == 1)
            check_sparse_rows(&data);
    }
}
