/* Calls that are refused memory, interrupted or out of time, at one point after another. */
#include "examples.h"

/* An emulated build, being slow, tries only one point in this many. */
#ifndef THINNING
#define THINNING 1
#endif

/* How many to try of the polls and the readings of the clock, which can be thousands. */
enum { POINTS = 40 / THINNING };

typedef struct {
    const char *name;
    training *training; /* or */
    prediction *prediction;
    int threads;
    int64_t polls, interrupt_at;
} trial;

static int count_poll(void *context)
{
    trial *t = context;
    CHECK(t->polls <= t->interrupt_at);
    return t->polls++ == t->interrupt_at;
}

static svmc_error attempt(trial *t, int64_t interrupt_at)
{
    svmc_runtime runtime = {svmc_best_isa(), t->threads, count_poll, t};
    hooks.allocations = 0;
    hooks.ticks = 0;
    t->polls = 0;
    t->interrupt_at = interrupt_at;
    svmc_error error =
        t->training ? train(t->training, &runtime) : predict(t->prediction, &runtime);
    CHECK(hooks.live == 0);
    return error;
}

static void check_answer(const trial *t)
{
    if (t->training)
        check_optimal(t->training);
    else
        check_predicted(t->prediction);
}

/* With threads the number of allocations varies, so the loop runs until none was refused. */
static void refuse_each_allocation(trial *t, bool for_good)
{
    int64_t number = 0;
    for (;; number += THINNING) {
        describe("%s on %d threads: allocation %lld fails, for good %d", t->name, t->threads,
                 (long long)number, for_good);
        hooks.refuse_first = number;
        hooks.refuse_end = for_good ? INT64_MAX : number + 1;
        svmc_error error = attempt(t, INT64_MAX);
        if (hooks.allocations <= number) {
            CHECK(error == SVMC_OK);
            break;
        }
        CHECK(error == SVMC_NO_MEMORY);
    }
    hooks.refuse_end = 0;
    CHECK(number > 5);
    check_answer(t);
}

static void interrupt_throughout(trial *t)
{
    describe("%s on %d threads: a hasty clock", t->name, t->threads);
    CHECK(attempt(t, INT64_MAX) == SVMC_OK);
    check_answer(t);
    CHECK(t->polls > 0 || t->threads > 1);
    for (int64_t at = 0, polls = t->polls; at < polls; at += divide_up(polls, POINTS)) {
        describe("%s on %d threads: poll %lld interrupts", t->name, t->threads, (long long)at);
        svmc_error error = attempt(t, at);
        CHECK(error == (t->polls > at ? SVMC_INTERRUPTED : SVMC_OK));
    }
}

static void run_out_of_time_throughout(trial *t)
{
    training *fit = t->training;
    int64_t timed_out = 0;
    fit->settings.max_seconds = 1e9;
    CHECK(attempt(t, INT64_MAX) == SVMC_OK);
    for (int64_t at = 1, ticks = hooks.ticks; at < ticks; at += divide_up(ticks, POINTS)) {
        describe("%s on %d threads: time ends at %lld", t->name, t->threads, (long long)at);
        fit->settings.max_seconds = (double)at;
        CHECK(attempt(t, INT64_MAX) == SVMC_OK);
        check_feasible(fit);
        bool converged = true;
        for (const svmc_report *r = fit->reports; r < fit->reports + fit->problems.count; r++) {
            CHECK(r->status == SVMC_CONVERGED || r->status == SVMC_MAX_TIME);
            converged &= r->status == SVMC_CONVERGED;
        }
        if (converged)
            check_optimal(fit);
        timed_out += !converged;
    }
    CHECK(timed_out > 0);
    fit->settings.max_seconds = INFINITY;
}

static void withstand(trial t)
{
    refuse_each_allocation(&t, false);
    if (t.threads == 1)
        refuse_each_allocation(&t, true);
    hooks.hasten = true;
    interrupt_throughout(&t);
    if (t.training)
        run_out_of_time_throughout(&t);
    hooks.hasten = false;
}

static training *pose(dataset data, kernel_kind kind, svmc_formulation formulation)
{
    svmc_kernel kernel = make_kernel(kind, &data);
    const double *gram = naive_kernel(&kernel, &data, &data);
    return make_training(&data, kernel, gram, kind == KERNEL_PRECOMPUTED ? DENSE : CSR,
                         formulation);
}

static void fit_withstands(const char *name, training *t, int threads)
{
    withstand((trial){.name = name, .training = t, .threads = threads});
}

static void fits(void)
{
    fit_withstands("shrinking", pose(make_dataset(700, 2, 2, 1), KERNEL_RBF, SVMC_C_SVC), 1);
    fit_withstands("wide", pose(make_dataset(300, 130, 2, 1), KERNEL_RBF, SVMC_EPSILON_SVR), 2);
    fit_withstands("sparse", pose(make_dataset(200, 60, 2, 0.1), KERNEL_POLY, SVMC_NU_SVR), 1);
    fit_withstands("pairs", pose(make_dataset(400, 40, 5, 1), KERNEL_RBF, SVMC_C_SVC), 3);
    fit_withstands("precomputed",
                   pose(make_dataset(150, 4, 2, 1), KERNEL_PRECOMPUTED, SVMC_ONE_CLASS), 1);
    fit_withstands("callable", pose(make_dataset(150, 4, 3, 1), KERNEL_CALLABLE, SVMC_C_SVC), 1);

    dataset spread = make_dataset(1030, 1, 2, 1);
    svmc_kernel local = {.kind = KERNEL_RBF, .gamma = 1e4};
    fit_withstands(
        "local",
        make_training(&spread, local, naive_kernel(&local, &spread, &spread), DENSE, SVMC_C_SVC),
        1);

    training *t = pose(make_dataset(140, 4, 2, 1), KERNEL_RBF, SVMC_C_SVC);
    t->settings.working_set_size = 2;
    t->settings.cache_bytes = 2e4;
    fit_withstands("textbook", t, 1);
    for (kernel_kind kind = KERNEL_LINEAR; kind <= KERNEL_POLY; kind++) {
        t = pose(make_dataset(140, 2, 2, 1), kind, SVMC_C_SVC);
        t->settings.C = 1e5;
        fit_withstands(kind == KERNEL_LINEAR ? "fallback" : "fallback on a factor", t, 1);
    }
    fit_withstands("outliers", pose(make_dataset(140, 30, 2, 1), KERNEL_RBF, SVMC_ONE_CLASS), 1);
}

static int refuse_block(void *context, const int32_t *rows, int64_t row_count,
                        const int32_t *columns, int64_t column_count, double *block)
{
    (void)rows, (void)row_count, (void)columns, (void)column_count, (void)block;
    ++*(int *)context;
    return 1;
}

static void a_failing_kernel_interrupts(void)
{
    int calls = 0;
    training *t = pose(make_dataset(150, 4, 3, 1), KERNEL_CALLABLE, SVMC_NU_SVC);
    t->problems.kernel.evaluate = refuse_block;
    t->problems.kernel.context = &calls;
    describe("a callable kernel that fails");
    CHECK(train(t, &(svmc_runtime){.threads = 2}) == SVMC_INTERRUPTED && calls == 1);
}

static svmc_error train_alone(void *t) { return train(t, &(svmc_runtime){svmc_best_isa(), 1}); }

/* One column is so large that only primal weights can solve it, and without them the fit gives up.
 */
static void huge_column(void)
{
    dataset data = make_dataset(200, 3, 2, 1);
    for (int64_t row = 0; row < data.rows; row++)
        data.values[3 * row] = 0x1p12 * below(1 << 13);
    for (int keeps = 0; keeps < 2; keeps++) {
        describe("a huge column, weights kept %d", keeps);
        training *t =
            make_training(&data, make_kernel(KERNEL_LINEAR, &data), NULL, DENSE, SVMC_C_SVC);
        t->problems.primal_weights = keeps ? NEW(double, 3) : NULL;
        refuse_each_allocation_of(train_alone, t);
        check_feasible(t);
        CHECK(t->reports->status == (keeps ? SVMC_CONVERGED : SVMC_PRECISION_LIMIT));
        CHECK(t->reports->has_weights == keeps);
    }
}

static svmc_error train_on_baseline(void *t) { return train(t, &(svmc_runtime){SVMC_BASELINE, 1}); }

/* Paths that only larger problems take, and rows that are multiplied as integers. */
static void special_paths(void)
{
    describe("screening");
    dataset tall = make_dataset(8000, 3, 2, 1);
    training *t = make_training(&tall, make_kernel(KERNEL_RBF, &tall), NULL, DENSE, SVMC_ONE_CLASS);
    t->settings.nu = 0.17;
    t->settings.max_steps = 1000000; /* which rules it out */
    CHECK(train_alone(t) == SVMC_OK);
    svmc_report plain = *t->reports;
    t->settings.max_steps = -1;
    refuse_each_allocation_of(train_alone, t);
    check_feasible(t);
    CHECK(t->reports->status == SVMC_CONVERGED);
    CHECK_AT_MOST(t->reports->kernel_evaluations, 0.8 * plain.kernel_evaluations);
    CHECK_AT_MOST(fabs(t->reports->objective / plain.objective - 1), 1e-5);

    describe("shared class blocks");
    t = pose(make_dataset(900, 100, 5, 1), KERNEL_RBF, SVMC_C_SVC);
    t->settings.C = 0.1;
    refuse_each_allocation_of(train_on_baseline, t);
    check_optimal(t);
    CHECK(t->reports[0].kernel_evaluations == 180 * 180);

    for (int dense = 0; dense < 2; dense++) {
        dataset data = make_dataset(150, dense ? 301 : 1400, 2, dense ? 1 : 0.23);
        for (int64_t cell = 0; cell < data.rows * data.columns; cell++)
            data.values[cell] = dense ? rint(400 * data.values[cell]) / 8 : data.values[cell] != 0;
        t = pose(data, KERNEL_RBF, SVMC_C_SVC);
        FOR_EACH_ISA (isa) {
            describe("integral rows: dense %d, instruction set %d", dense, isa);
            CHECK(train(t, &(svmc_runtime){isa, 2}) == SVMC_OK);
            check_optimal(t);
        }
    }
}

static void predictions(void)
{
    for (int sparse = 0; sparse < 2; sparse++) {
        dataset vectors = make_dataset(300, 40, 3, sparse ? 0.1 : 1);
        dataset rows = make_dataset(4000, 40, 3, sparse ? 0.1 : 1);
        prediction *p = make_prediction(&vectors, &rows, KERNEL_RBF, sparse ? CSR : DENSE);
        withstand((trial){.name = "predict", .prediction = p, .threads = 1 + sparse});
        rows.rows = 100;
        for (int precomputed = 0; precomputed < 2; precomputed++) {
            p = make_prediction(&vectors, &rows, precomputed ? KERNEL_PRECOMPUTED : KERNEL_LINEAR,
                                sparse && !precomputed ? CSR : DENSE);
            refuse_each_allocation(&(trial){.name = "predict a few", .prediction = p, .threads = 1},
                                   false);
        }
    }
    dataset many = make_dataset(1100, 1, 2, 1), few = make_dataset(20, 1, 2, 1);
    prediction *local = make_prediction(&many, &few, KERNEL_RBF, DENSE);
    local->model.kernel.gamma = 1e4;
    expect_from(local, naive_kernel(&local->model.kernel, &few, &many));
    refuse_each_allocation(&(trial){.name = "predict locally", .prediction = local, .threads = 1},
                           false);

    double probabilities[3];
    describe("coupling without memory");
    hooks.refuse_first = 0, hooks.refuse_end = INT64_MAX;
    CHECK(svmc_couple(&(svmc_runtime){.threads = 1}, (double[3]){0}, 1, 3, probabilities) ==
          SVMC_NO_MEMORY);
    hooks.refuse_end = 0;
}

void test_faults(void)
{
    fits();
    a_failing_kernel_interrupts();
    huge_column();
    special_paths();
    predictions();
}
