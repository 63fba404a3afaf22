/* Makes up models, and works out what they predict from the kernel matrix alone. */
#include "examples.h"

/* Far below what float32 can see, and above the error allowed to float64. */
static const double NEAR_BOUNDARY = 1e-8, ALLOWED_ERROR = 1e-10;

static double class_sum(const svmc_model *m, const double *kernel_row, int64_t own, int64_t line)
{
    double sum = 0;
    for (int64_t at = m->class_starts[own]; at < m->class_starts[own + 1]; at++)
        sum += m->coefficients[line * m->vectors.rows + at] * kernel_row[m->support[at]];
    return sum;
}

void expect_from(prediction *p, const double *gram)
{
    memset(p->expected, 0, (size_t)(p->rows.rows * p->functions) * sizeof *p->expected);
    const svmc_model *m = &p->model;
    double *value = p->expected;
    for (int64_t row = 0; row < p->rows.rows; row++, gram += m->vectors.rows) {
        if (m->classes == 1)
            *value++ = class_sum(m, gram, 0, 0);
        for (int64_t low = 0; low < m->classes; low++)
            for (int64_t high = low + 1; high < m->classes; high++)
                *value++ = class_sum(m, gram, low, high - 1) + class_sum(m, gram, high, low);
    }
    for (int64_t f = 0; f < MIN(p->functions, p->rows.rows); f++)
        p->intercepts[f] =
            (uniform() < 0.5 ? 1 : -1) * NEAR_BOUNDARY - p->expected[f * p->functions + f];
    for (int64_t cell = 0; cell < p->rows.rows * p->functions; cell++)
        p->expected[cell] += p->intercepts[cell % p->functions];
}

prediction *make_prediction(const dataset *vectors, const dataset *rows, kernel_kind kind,
                            int container)
{
    int64_t classes = vectors->classes, count = vectors->rows, lines = MAX(classes - 1, 1);
    bool precomputed = kind == KERNEL_PRECOMPUTED;
    int64_t *starts = NEW(int64_t, classes + 1);
    int32_t *support = NEW(int32_t, count), *ranks = NEW(int32_t, classes + 1);
    double *coefficients = NEW(double, lines *count);
    for (int64_t own = 0; own <= classes; own++)
        starts[own] = count * own * own / (classes * classes), ranks[own] = (int32_t)own;
    for (int64_t at = 0; at < count; at++)
        support[at] = (int32_t)(precomputed ? count - 1 - at : at);
    for (int64_t cell = 0; cell < lines * count; cell++)
        coefficients[cell] = uniform() < 0.3 ? 0 : bell();

    prediction *p = NEW(prediction, 1);
    p->model = (svmc_model){.kernel = make_kernel(kind, vectors),
                            .vectors = {count, count},
                            .support = support,
                            .classes = classes,
                            .lines = MAX(classes - 1, 1),
                            .ranks = ranks,
                            .class_starts = starts,
                            .coefficients = coefficients};
    const double *gram = naive_kernel(&p->model.kernel, rows, vectors);
    if (!precomputed)
        p->model.vectors = make_matrix(vectors->values, count, vectors->columns, container);
    p->rows = make_matrix(precomputed ? gram : rows->values, rows->rows,
                          precomputed ? count : rows->columns, container);
    p->functions = MAX(1, classes * (classes - 1) / 2);
    p->model.intercepts = p->intercepts = NEW(double, p->functions);
    p->expected = NEW(double, rows->rows * p->functions);
    p->decisions = NEW(double, rows->rows * p->functions);
    p->winners = NEW(int32_t, rows->rows);
    expect_from(p, gram);
    return p;
}

svmc_error predict(prediction *p, const svmc_runtime *runtime)
{
    svmc_predictor *predictor;
    memset(p->decisions, 0xFF, (size_t)(p->rows.rows * p->functions) * sizeof *p->decisions);
    memset(p->winners, 0xFF, (size_t)p->rows.rows * sizeof *p->winners);
    svmc_error error = svmc_predictor_create(runtime, &p->model, &predictor);
    CHECK((error == SVMC_OK) == (predictor != NULL));
    if (!error)
        error = svmc_vote(runtime, predictor, &p->rows, p->winners);
    if (!error)
        error = svmc_decide(runtime, predictor, &p->rows, p->decisions);
    svmc_predictor_free(predictor);
    return error;
}

void check_predicted(const prediction *p)
{
    int64_t classes = MAX(p->model.classes, 2), cell = 0;
    for (int64_t row = 0; row < p->rows.rows; row++) {
        int votes[classes], winner = 0;
        memset(votes, 0, sizeof votes);
        for (int64_t low = 0; low < classes; low++)
            for (int64_t high = low + 1; high < classes; high++, cell++) {
                double expected = p->expected[cell];
                CHECK_AT_MOST(fabs(p->decisions[cell] - expected),
                              ALLOWED_ERROR * (1 + fabs(expected)));
                votes[expected > 0 ? low : high]++;
            }
        for (int other = 1; other < classes; other++)
            winner = votes[other] > votes[winner] ? other : winner;
        CHECK(p->winners[row] == winner);
    }
}
