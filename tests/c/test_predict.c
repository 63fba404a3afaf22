/* Decision values and votes against naive sums, whatever the batch and the threads. */
#include <pthread.h>

#include "examples.h"

static svmc_matrix one_row(svmc_matrix matrix, int64_t row)
{
    if (matrix.indptr)
        matrix.indptr += row;
    else
        matrix.values =
            (const char *)matrix.values + row * matrix.columns * (matrix.single ? 4 : 8);
    matrix.rows = 1;
    return matrix;
}

static void check_batches_agree(const prediction *p, svmc_isa isa)
{
    prediction again = *p;
    size_t row_bytes = (size_t)p->functions * sizeof(double);
    again.decisions = NEW(double, p->rows.rows * p->functions);
    again.winners = NEW(int32_t, p->rows.rows);
    CHECK(predict(&again, &(svmc_runtime){.isa = isa, .threads = 3}) == SVMC_OK);
    CHECK(!memcmp(again.decisions, p->decisions, (size_t)p->rows.rows * row_bytes));
    CHECK(!memcmp(again.winners, p->winners, (size_t)p->rows.rows * sizeof *p->winners));
    for (int64_t row = 0; row < p->rows.rows; row += MAX(p->rows.rows - 1, 1)) {
        again.rows = one_row(p->rows, row);
        CHECK(predict(&again, &(svmc_runtime){.isa = isa, .threads = 1}) == SVMC_OK);
        CHECK(!memcmp(again.decisions, p->decisions + row * p->functions, row_bytes));
        CHECK(again.winners[0] == p->winners[row]);
    }
}

static void check_linear_weights(const prediction *p, const dataset *rows, svmc_isa isa)
{
    svmc_predictor *predictor;
    double *weights = NEW(double, rows->columns);
    CHECK(svmc_predictor_create(&(svmc_runtime){.isa = isa, .threads = 1}, &p->model, &predictor) ==
          SVMC_OK);
    for (int64_t function = 0; function < p->functions; function++) {
        svmc_linear_weights(predictor, function, 1, weights);
        for (int64_t row = 0; row < rows->rows; row++) {
            double value = p->intercepts[function];
            for (int64_t column = 0; column < rows->columns; column++)
                value += weights[column] * rows->values[row * rows->columns + column];
            CHECK_AT_MOST(fabs(value - p->expected[row * p->functions + function]), 1e-10);
        }
    }
    svmc_predictor_free(predictor);
}

static void every_combination(int64_t count, int64_t columns, int64_t classes, double density)
{
    dataset any_vectors = make_dataset(count, columns, classes, density);
    dataset any_rows = make_dataset(83, columns, classes, density);
    for (kernel_kind kind = KERNEL_LINEAR; kind <= KERNEL_PRECOMPUTED; kind++)
        for (int container = 0; container < (kind == KERNEL_PRECOMPUTED ? CSR : CONTAINERS);
             container++) {
            dataset vectors = allowed_by(kind, any_vectors), rows = allowed_by(kind, any_rows);
            prediction *p = make_prediction(&vectors, &rows, kind, container);
            FOR_EACH_ISA (isa) {
                describe("predict: %lld x %lld, %lld classes, kernel %d, container %d, isa %d",
                         (long long)count, (long long)columns, (long long)classes, kind, container,
                         isa);
                CHECK(predict(p, &(svmc_runtime){.isa = isa, .threads = 1}) == SVMC_OK);
                check_predicted(p);
                check_batches_agree(p, isa);
                if (kind == KERNEL_LINEAR)
                    check_linear_weights(p, &rows, isa);
            }
        }
}

typedef struct {
    prediction own;
    svmc_predictor *predictor;
} caller;

static void *call(void *argument)
{
    caller *c = argument;
    svmc_runtime runtime = {.isa = svmc_best_isa(), .threads = 2};
    CHECK(svmc_vote(&runtime, c->predictor, &c->own.rows, c->own.winners) == SVMC_OK);
    CHECK(svmc_decide(&runtime, c->predictor, &c->own.rows, c->own.decisions) == SVMC_OK);
    return NULL;
}

static void callers_share_a_predictor(void)
{
    dataset vectors = make_dataset(600, 20, 3, 1), rows = make_dataset(1500, 20, 3, 1);
    prediction *p = make_prediction(&vectors, &rows, KERNEL_RBF, DENSE);
    svmc_predictor *predictor;
    caller callers[3];
    pthread_t threads[3];
    describe("three callers of one predictor");
    int64_t started = hooks.threads_started;
    CHECK(svmc_predictor_create(&(svmc_runtime){.isa = svmc_best_isa()}, &p->model, &predictor) ==
          SVMC_OK);
    for (int at = 0; at < LENGTH(callers); at++) {
        callers[at] = (caller){*p, predictor};
        callers[at].own.decisions = NEW(double, rows.rows * p->functions);
        callers[at].own.winners = NEW(int32_t, rows.rows);
        CHECK(pthread_create(&threads[at], NULL, call, &callers[at]) == 0);
    }
    for (int at = 0; at < LENGTH(callers); at++) {
        pthread_join(threads[at], NULL);
        check_predicted(&callers[at].own);
    }
    CHECK(hooks.threads_started > started);
    svmc_predictor_free(predictor);
}

void test_predict(void)
{
    every_combination(1, 1, 1, 1);
    every_combination(150, 7, 1, 1);
    every_combination(97, 67, 2, 1);
    every_combination(130, 5, 13, 1); /* the first class has no vectors */
    every_combination(110, 90, 4, 0.1);
    callers_share_a_predictor();
}
