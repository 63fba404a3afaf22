/* Poses problems, and judges their solutions from the kernel matrix alone. */
#include "examples.h"

static bool classifies(const training *t)
{
    return t->settings.formulation == SVMC_C_SVC || t->settings.formulation == SVMC_NU_SVC;
}

static bool regresses(const training *t)
{
    return t->settings.formulation == SVMC_EPSILON_SVR || t->settings.formulation == SVMC_NU_SVR;
}

static int look_up(void *context, const int32_t *rows, int64_t row_count, const int32_t *columns,
                   int64_t column_count, double *block)
{
    const training *t = context;
    for (int64_t i = 0; i < row_count; i++)
        for (int64_t j = 0; j < column_count; j++)
            *block++ = t->gram[rows[i] * t->data.rows + columns[j]];
    return 0;
}

static void list_problems(training *t)
{
    int64_t classes = classifies(t) ? t->data.classes : 1, count = 0;
    int32_t *members = NEW(int32_t, t->data.rows);
    int64_t *starts = NEW(int64_t, classes + 1);
    for (int64_t own = 0; own < classes; starts[++own] = count)
        for (int64_t row = own; row < t->data.rows; row += classes)
            members[count++] = (int32_t)row;
    t->problems.count = MAX(1, classes * (classes - 1) / 2);
    int64_t *span = NEW(int64_t, 4 * t->problems.count);
    t->problems.members = members;
    t->problems.member_count = count;
    t->problems.spans = span;
    span[1] = count;
    for (int64_t low = 0; low < classes; low++)
        for (int64_t high = low + 1; high < classes; high++, span += 4)
            memcpy(span, (int64_t[]){starts[low], starts[low + 1], starts[high], starts[high + 1]},
                   4 * sizeof *span);
}

training *make_training(const dataset *data, svmc_kernel kernel, const double *gram, int container,
                        svmc_formulation formulation)
{
    training *t = NEW(training, 1);
    t->data = *data;
    t->gram = gram;
    t->settings = (svmc_settings){.formulation = formulation,
                                  .C = 2,
                                  .nu = formulation == SVMC_NU_SVC ? 0.8 : 0.3,
                                  .epsilon = 0.1,
                                  .tolerance = 1e-3,
                                  .max_steps = -1,
                                  .max_seconds = INFINITY,
                                  .cache_bytes = 4 << 20,
                                  .shrinking = true};
    svmc_problems *p = &t->problems;
    *p = (svmc_problems){
        .kernel = kernel, .weights = data->weights, .targets = regresses(t) ? data->targets : NULL};
    if (kernel.kind == KERNEL_CALLABLE) {
        p->matrix.rows = data->rows;
        p->kernel.evaluate = look_up;
        p->kernel.context = t;
    } else if (kernel.kind == KERNEL_PRECOMPUTED) {
        p->matrix = make_matrix(gram, data->rows, data->rows, container);
    } else {
        svmc_profile profile;
        p->matrix = make_matrix(data->values, data->rows, data->columns, container);
        CHECK(svmc_profile_matrix(&(svmc_runtime){.threads = 1}, &p->matrix, &profile) == SVMC_OK);
        p->nonzeros = profile.nonzeros;
    }
    list_problems(t);
    t->reports = NEW(svmc_report, p->count);
    t->coefficients = NEW(double, p->count * data->rows);
    return t;
}

svmc_error train(training *t, const svmc_runtime *runtime)
{
    svmc_support *support;
    t->progress = (svmc_progress){0};
    svmc_error error =
        svmc_fit(runtime, &t->problems, &t->settings, &t->progress, t->reports, &support);
    CHECK((error == SVMC_OK) == (support != NULL));
    if (error)
        return error;
    int64_t total = 0;
    for (int64_t problem = 0; problem < t->problems.count; problem++)
        total += t->reports[problem].support_count;
    int32_t *rows = NEW(int32_t, total);
    double *values = NEW(double, total);
    svmc_support_copy(support, rows, values);
    svmc_support_free(support);
    memset(t->coefficients, 0, (size_t)(t->problems.count * t->data.rows) * sizeof(double));
    for (int64_t problem = 0; problem < t->problems.count; problem++)
        for (int64_t at = 0; at < t->reports[problem].support_count; at++) {
            CHECK(*values != 0);
            t->coefficients[problem * t->data.rows + *rows++] = *values++;
        }
    return SVMC_OK;
}

/* One problem by row of the data. Rows that it leaves out have no room to move. */
typedef struct {
    double *b, *lower, *upper, *linear;
    double size, share; /* sum|b|, and what nu allows */
    double rescaling;   /* nu-SVC's, which `b` is without */
} program;

static program pose(const training *t, int64_t problem)
{
    int64_t rows = t->data.rows;
    svmc_formulation kind = t->settings.formulation;
    const int64_t *span = t->problems.spans + 4 * problem;
    const double *found = t->coefficients + problem * rows;
    program q = {
        NEW(double, rows), NEW(double, rows), NEW(double, rows), NEW(double, rows), 0, 0, 1};
    for (int side = 0; side < 2; side++)
        for (int64_t at = span[2 * side]; at < span[2 * side + 1]; at++) {
            int32_t row = t->problems.members[at];
            double C = kind == SVMC_NU_SVC || kind == SVMC_ONE_CLASS ? 1 : t->settings.C;
            double bound = C * t->data.weights[row];
            q.upper[row] = side ? 0 : bound;
            q.lower[row] = side || regresses(t) ? -bound : 0;
            q.linear[row] = regresses(t)         ? t->data.targets[row]
                            : kind == SVMC_C_SVC ? 1 - 2 * side
                                                 : 0;
            q.share += t->settings.nu * bound;
            q.size += fabs(found[row]);
        }
    if (kind == SVMC_NU_SVC)
        q.rescaling = q.size / q.share;
    for (int64_t row = 0; row < rows; row++)
        q.b[row] = found[row] / q.rescaling;
    return q;
}

static const double NEARLY = 1 - 1e-9;

void check_feasible(const training *t)
{
    for (int64_t problem = 0; problem < t->problems.count; problem++) {
        program q = pose(t, problem);
        double sum = t->settings.formulation == SVMC_ONE_CLASS ? -q.share : 0;
        for (int64_t row = 0; row < t->data.rows; row++) {
            CHECK(q.lower[row] <= NEARLY * q.b[row] && NEARLY * q.b[row] <= q.upper[row]);
            sum += q.b[row];
        }
        CHECK_AT_MOST(fabs(sum), 1e-10 * q.size / q.rescaling);
        if (t->settings.formulation == SVMC_NU_SVR)
            CHECK_AT_MOST(NEARLY * q.size, q.share);
        CHECK(isfinite(t->reports[problem].intercept));
    }
}

static void check_problem(const training *t, int64_t problem)
{
    const svmc_report *report = &t->reports[problem];
    svmc_formulation kind = t->settings.formulation;
    program q = pose(t, problem);
    /* A nu-SVR that does not use up nu has a tube of no width, and so one bias. */
    bool two_groups = kind == SVMC_NU_SVC || (kind == SVMC_NU_SVR && q.size > (1 - 1e-6) * q.share);
    double epsilon = kind == SVMC_EPSILON_SVR ? t->settings.epsilon : 0, objective = 0;
    double rise[2] = {-INFINITY, -INFINITY}, fall[2] = {INFINITY, INFINITY};
    for (int64_t row = 0; row < t->data.rows; row++) {
        if (q.lower[row] == q.upper[row])
            continue;
        double gradient = q.linear[row], b = q.b[row];
        for (int64_t other = 0; other < t->data.rows; other++)
            if (q.b[other] != 0)
                gradient -= t->gram[row * t->data.rows + other] * q.b[other];
        objective += epsilon * fabs(b) - b * (q.linear[row] + gradient) / 2;
        for (int side = 0; side < 2; side++) {
            int group = two_groups ? side : 0;
            double value = side ? fmin(b, 0) : fmax(b, 0),
                   own = gradient + (side ? epsilon : -epsilon);
            if (value < (side ? 0 : NEARLY * q.upper[row]))
                rise[group] = fmax(rise[group], own);
            if (value > (side ? NEARLY * q.lower[row] : 0))
                fall[group] = fmin(fall[group], own);
        }
    }
    double allowed = 1.5 * t->settings.tolerance, intercept = report->intercept / q.rescaling;
    /* Rows around the origin leave a one-class boundary no margin. */
    bool no_margin =
        kind == SVMC_ONE_CLASS && fabs(objective) < 1e-4 && report->status == SVMC_MARGIN_COLLAPSED;
    CHECK(report->status == SVMC_CONVERGED || no_margin);
    CHECK_AT_MOST(report->violation, t->settings.tolerance);
    CHECK_AT_MOST(rise[0] - fall[0], allowed);
    CHECK_AT_MOST(rise[1] - fall[1], allowed);
    CHECK_AT_MOST((rise[0] + rise[two_groups]) / 2 - intercept, allowed);
    CHECK_AT_MOST(intercept - (fall[0] + fall[two_groups]) / 2, allowed);
    CHECK_AT_MOST(fabs(report->objective - objective), 1e-4 * (1 + fabs(objective)));
}

void check_optimal(const training *t)
{
    check_feasible(t);
    for (int64_t problem = 0; problem < t->problems.count; problem++)
        check_problem(t, problem);
}
