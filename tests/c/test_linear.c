/* Momentum SGD and the sweep of fair training, against naive loops and with memory refused. */
#include "examples.h"
#include "linear.h"

enum { ROWS = 300, CLASSES = 5, EPOCHS = 3 };

static double score_of(const dataset *data, int64_t row, const double *model)
{
    double score = model[data->columns];
    for (int64_t k = 0; k < data->columns; k++)
        score += model[k] * data->values[row * data->columns + k];
    return score;
}

static double target_of(int64_t row, int own) { return row % CLASSES == own ? 1 : -1; }

/* Unified momentum on the hinge loss, moving every weight at every step. */
static double *naive_descent(const dataset *data, const svmc_descent *descent, int own)
{
    int64_t size = data->columns + 1;
    double *model = NEW(double, size), *velocity = NEW(double, size),
           step = descent->coef_steps.first;
    for (int64_t visit = 0; visit < EPOCHS * ROWS; visit++) {
        int64_t row = visit % ROWS;
        double slope =
            target_of(row, own) * score_of(data, row, model) <= 1 ? -target_of(row, own) : 0;
        for (int64_t k = 0; k < size; k++) {
            double gradient = k == data->columns ? slope
                                                 : slope * data->values[row * data->columns + k] +
                                                       descent->alpha * model[k];
            velocity[k] = descent->beta * velocity[k] - step * gradient;
            model[k] +=
                (1 - descent->s * (1 - descent->beta)) * velocity[k] - descent->s * step * gradient;
        }
    }
    return model;
}

typedef struct {
    svmc_runtime runtime;
    svmc_linear_problem problem;
    svmc_descent descent;
    double *models, positives[CLASSES], losses[CLASSES];
} descent_case;

static svmc_error descend(void *argument)
{
    descent_case *c = argument;
    int64_t size = c->problem.X.columns + 1;
    svmc_learner learners[CLASSES];
    c->models = NEW(double, CLASSES *size);
    for (int own = 0; own < CLASSES; own++)
        learners[own] = (svmc_learner){c->positives[own] = own, c->models + own * size,
                                       NEW(double, size), NEW(double, size), NEW(int64_t, 1)};
    svmc_error error =
        svmc_run_epochs(&c->runtime, &c->problem, &c->descent, learners, CLASSES, 0, EPOCHS);
    return error ? error
                 : svmc_total_losses(&c->runtime, &c->problem, c->models, c->positives, CLASSES,
                                     c->losses);
}

static void momentum_follows_its_formula(const dataset *data, int container, svmc_runtime runtime,
                                         double alpha)
{
    svmc_example *examples = NEW(svmc_example, ROWS);
    for (int row = 0; row < ROWS; row++)
        examples[row] = (svmc_example){row % CLASSES, 1, 0, 0};
    svmc_schedule constant = {.first = 0.0123, .delay = INFINITY, .power = 1};
    descent_case c = {runtime,
                      {make_matrix(data->values, ROWS, data->columns, container), examples,
                       NEW(double, data->columns)},
                      {alpha, 0.8, 0.5, constant, constant, data->columns, 1, 1e30}};
    refuse_each_allocation_of(descend, &c);
    for (int own = 0; own < CLASSES; own++) {
        double *found = c.models + own * (data->columns + 1),
               *expected = naive_descent(data, &c.descent, own), loss = 0;
        for (int64_t k = 0; k <= data->columns; k++)
            CHECK_AT_MOST(fabs(found[k] - expected[k]), 1e-9);
        for (int row = 0; row < ROWS; row++)
            loss += fmax(0, 1 - target_of(row, own) * score_of(data, row, found));
        CHECK_AT_MOST(fabs(c.losses[own] - loss), 1e-9);
    }
    double products[ROWS], squares[ROWS];
    CHECK(svmc_measure_rows(&runtime, &c.problem.X, data->values, NULL, products, squares) ==
          SVMC_OK);
    CHECK_AT_MOST(fabs(products[0] - squares[0]), 1e-12);
}

/* Steps times p on some columns are plain steps on those columns times the root of p. */
static void a_preconditioner_scales_columns(const dataset *data, int container,
                                            svmc_runtime runtime)
{
    svmc_example *examples = NEW(svmc_example, ROWS);
    double *factors = NEW(double, data->columns), *scaled = NEW(double, ROWS * data->columns);
    for (int64_t at = 0; at < ROWS * data->columns; at++) {
        double root = at % data->columns % 2 ? 0.25 : 1;
        examples[at % ROWS] = (svmc_example){at % ROWS % CLASSES, 1, 0, 0};
        factors[at % data->columns] = root * root, scaled[at] = root * data->values[at];
    }
    svmc_schedule constant = {.first = 0.0123, .delay = INFINITY, .power = 1};
    descent_case c = {runtime,
                      {make_matrix(data->values, ROWS, data->columns, container), examples,
                       NEW(double, data->columns), .preconditioner = factors},
                      {0, 0.8, 0.5, constant, constant, data->columns, 1, 1e30}};
    refuse_each_allocation_of(descend, &c);
    dataset plain = *data;
    plain.values = scaled;
    double *expected = naive_descent(&plain, &c.descent, 0);
    for (int64_t k = 0; k < data->columns; k++)
        CHECK_AT_MOST(fabs(c.models[k] - sqrt(factors[k]) * expected[k]), 1e-9);
}

typedef struct {
    svmc_runtime runtime;
    svmc_site sites[2];
    svmc_models models;
} sweep_case;

static svmc_error sweep(void *argument)
{
    sweep_case *c = argument;
    return svmc_sweep_sites(&c->runtime, c->sites, 2, c->models, (svmc_loss){.squared = true});
}

static void sites_sum_their_losses(const dataset *data, int container, svmc_runtime runtime)
{
    int64_t size = data->columns + 1, *columns = NEW(int64_t, size);
    double *model = NEW(double, size), *labels = NEW(double, ROWS), *gradient = NEW(double, size),
           loss = 0;
    for (int64_t k = 0; k < size; k++)
        model[k] = bell(), columns[k] = k;
    for (int row = 0; row < ROWS; row++) {
        double excess = fmax(0, 1 - target_of(row, 0) * score_of(data, row, model));
        labels[row] = row % CLASSES;
        loss += excess * excess / ROWS;
        for (int64_t k = 0; k < size; k++)
            gradient[k] -= 2 * excess * target_of(row, 0) *
                           (k < data->columns ? data->values[row * data->columns + k] : 1) / ROWS;
    }
    sweep_case c = {runtime, .models = {model, 1, data->columns}};
    for (int site = 0; site < 2; site++)
        c.sites[site] = (svmc_site){make_matrix(data->values, ROWS, data->columns, container),
                                    site ? columns : NULL,
                                    labels,
                                    NULL,
                                    NEW(double, 1),
                                    0,
                                    NEW(double, size)};
    refuse_each_allocation_of(sweep, &c);
    for (int site = 0; site < 2; site++) {
        CHECK_AT_MOST(fabs(c.sites[site].loss - loss), 1e-9);
        for (int64_t k = 0; k < size; k++)
            CHECK_AT_MOST(fabs(c.sites[site].gradient[k] - gradient[k]), 1e-9);
    }

    svmc_matrix X = make_matrix(data->values, ROWS, data->columns, DENSE);
    double products[ROWS], *sums = NEW(double, size), both_ways = 0;
    svmc_multiply_rows(runtime.isa, &X, false, model, products);
    svmc_multiply_rows(runtime.isa, &X, true, labels, sums);
    for (int row = 0; row < ROWS; row++)
        both_ways += labels[row] * products[row];
    for (int64_t k = 0; k < data->columns; k++)
        both_ways -= sums[k] * model[k];
    CHECK_AT_MOST(fabs(both_ways), 1e-9);
}

void test_linear(void)
{
    dataset data = make_dataset(ROWS, 37, CLASSES, 0.3);
    FOR_EACH_ISA (isa)
        for (int container = 0; container < CONTAINERS; container++) {
            describe("isa %d, container %d", isa, container);
            svmc_runtime runtime = {.isa = isa, .threads = 1 + container % 2};
            /* Sparse rows take the eigenbasis under a small penalty, and timestamps under a large.
             */
            momentum_follows_its_formula(&data, container, runtime, 1e-3);
            momentum_follows_its_formula(&data, container, runtime, 1);
            a_preconditioner_scales_columns(&data, container, runtime);
            sites_sum_their_losses(&data, container, runtime);
        }
}
