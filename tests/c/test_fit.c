/* Training reaches the optimum by every path, and by the same bits on any number of threads. */
#include "examples.h"

#define FOR_EACH_FORMULATION(f) for (svmc_formulation f = SVMC_C_SVC; f <= SVMC_NU_SVR; f++)

typedef struct {
    dataset data;
    svmc_kernel kernel;
    const double *gram;
} example;

static example with_kernel(dataset data, kernel_kind kind)
{
    example e = {data, make_kernel(kind, &data), NULL};
    e.gram = naive_kernel(&e.kernel, &e.data, &e.data);
    return e;
}

static training *pose(const example *e, int container, svmc_formulation formulation)
{
    return make_training(&e->data, e->kernel, e->gram, container, formulation);
}

static void solve(training *t, svmc_runtime runtime, const char *why)
{
    const svmc_matrix *m = &t->problems.matrix;
    describe(
        "%s: %lld x %lld, csr %d, single %d, formulation %d, kernel %d, isa %d, threads %d, set %d",
        why, (long long)m->rows, (long long)m->columns, m->indptr != NULL, m->single,
        t->settings.formulation, t->problems.kernel.kind, runtime.isa, runtime.threads,
        t->settings.working_set_size);
    CHECK(train(t, &runtime) == SVMC_OK);
    check_optimal(t);
    CHECK(hooks.live == 0);
}

static void solve_on_each_isa(training *t, const char *why)
{
    FOR_EACH_ISA (isa)
        solve(t, (svmc_runtime){.isa = isa, .threads = 1}, why);
}

static bool same_bits(const training *a, const training *b)
{
    for (int64_t problem = 0; problem < a->problems.count; problem++)
        if (a->reports[problem].intercept != b->reports[problem].intercept ||
            a->reports[problem].steps != b->reports[problem].steps)
            return false;
    return !memcmp(a->coefficients, b->coefficients,
                   (size_t)(a->problems.count * a->data.rows) * sizeof(double));
}

static void every_combination(dataset data)
{
    for (kernel_kind kind = KERNEL_LINEAR; kind <= KERNEL_CALLABLE; kind++) {
        example e = with_kernel(allowed_by(kind, data), kind);
        int containers = kind == KERNEL_CALLABLE      ? 1
                         : kind == KERNEL_PRECOMPUTED ? CSR
                                                      : CONTAINERS;
        for (int container = 0; container < containers; container++)
            FOR_EACH_FORMULATION (f)
                if (kind <= KERNEL_SIGMOID || kind >= KERNEL_PRECOMPUTED ||
                    (container + f) % 4 == 0)
                    solve_on_each_isa(pose(&e, container, f), "defaults");
    }
}

static void every_setting(dataset data, kernel_kind kind)
{
    const int sizes[] = {2, 3, 17, 100};
    example e = with_kernel(data, kind);
    FOR_EACH_FORMULATION (f) {
        for (int at = 0; at < LENGTH(sizes); at++) {
            training *t = pose(&e, DENSE, f);
            t->settings.working_set_size = sizes[at];
            t->settings.nu = at % 2 ? t->settings.nu : 0.85;
            t->settings.shrinking = below(3);
            t->settings.force_double = below(2);
            t->settings.cache_bytes = (double[]){1, 2e4, 1e6}[below(3)];
            solve_on_each_isa(t, "settings");
        }
    }
}

static int watch_active_rows(void *context)
{
    training **t = context;
    svmc_progress *fewest = &t[1]->progress;
    if (t[0]->progress.active_rows && t[0]->progress.active_rows < fewest->active_rows)
        *fewest = t[0]->progress;
    return 0;
}

static void shrinking_drops_rows_and_keeps_the_optimum(const example *e)
{
    for (int shrinking = 0; shrinking < 2; shrinking++) {
        training fewest = {.progress.active_rows = e->data.rows},
                 *t[] = {pose(e, DENSE, SVMC_C_SVC), &fewest};
        t[0]->settings.shrinking = shrinking;
        t[0]->settings.cache_bytes = 1e4; /* rows that are all cached need not shrink */
        hooks.hasten = true;
        solve(t[0], (svmc_runtime){svmc_best_isa(), 1, watch_active_rows, t}, "shrinking");
        hooks.hasten = false;
        CHECK((fewest.progress.active_rows < e->data.rows) == shrinking);
    }
}

/* float32 alone cannot resolve these tolerances, so its gradients must be corrected. */
static void float32_is_refined(const example *e)
{
    training *single = pose(e, DENSE, SVMC_C_SVC), *twice = pose(e, DENSE, SVMC_C_SVC);
    twice->settings.force_double = true;
    for (double tolerance = 1e-3; tolerance > 1e-8; tolerance /= 100) {
        single->settings.C = twice->settings.C = 30;
        single->settings.tolerance = twice->settings.tolerance = tolerance;
        solve_on_each_isa(single, "float32");
        solve_on_each_isa(twice, "float64");
        CHECK(!same_bits(single, twice));
    }
}

/* Pair steps alone crawl on unscaled columns, and on a kernel of low rank at a large C. */
static void newton_solves_what_crawls(kernel_kind kind, svmc_formulation formulation)
{
    dataset data = make_dataset(160, 3, 2, 1);
    for (int64_t cell = 0; kind == KERNEL_LINEAR && cell < data.rows * data.columns; cell += 3)
        data.values[cell] *= 256;
    example e = with_kernel(data, kind);
    training *t = pose(&e, DENSE, formulation);
    t->settings.C = kind == KERNEL_LINEAR ? 100 : 1e5;
    solve_on_each_isa(t, "fallback");
    t->settings.max_steps = MAX(t->reports->steps, 1000);
    t->settings.working_set_size = 2;
    CHECK(train(t, &(svmc_runtime){.isa = svmc_best_isa(), .threads = 1}) == SVMC_OK);
    CHECK(t->reports->status == SVMC_MAX_ITER && t->reports->steps == t->settings.max_steps);
    check_feasible(t);
}

static void far_apart_clusters(void)
{
    for (double distance = 256; distance < 1e5; distance *= 256) {
        dataset data = make_dataset(200, 30, 2, 0.15);
        for (int64_t cell = 0; cell < data.rows * data.columns / 2; cell += data.columns)
            data.values[cell] = (float)(data.values[cell] + distance);
        example e = {data, {.kind = KERNEL_RBF, .gamma = 1}, NULL};
        e.gram = naive_kernel(&e.kernel, &data, &data);
        solve_on_each_isa(pose(&e, CSR, SVMC_C_SVC), "far apart");
    }
}

static void check_ending(training *t, svmc_status status, const char *why)
{
    const unsigned char garbage[] = {0, 0x7F, 0xFF};
    FOR_EACH_ISA (isa) {
        for (int at = 0; at < LENGTH(garbage); at++) {
            describe("%s: %lld rows, isa %d, new memory holds %d", why, (long long)t->data.rows,
                     isa, garbage[at]);
            hooks.garbage = garbage[at];
            CHECK(train(t, &(svmc_runtime){.isa = isa, .threads = 1}) == SVMC_OK);
            CHECK(t->reports->status == status);
        }
    }
}

static void hopeless_problems_say_why(int64_t rows)
{
    example e = with_kernel(make_dataset(rows, 2, 2, 1), KERNEL_POLY);
    training *t = pose(&e, DENSE, SVMC_C_SVC);
    t->problems.kernel.gamma = 1e200;
    check_ending(t, SVMC_OVERFLOW, "overflow");

    /* Each class holds a copy of one row. */
    memcpy(e.data.values, e.data.values + 2, 2 * sizeof(double));
    e.kernel.kind = KERNEL_LINEAR;
    t = pose(&e, DENSE, SVMC_C_SVC);
    t->settings.C = INFINITY;
    check_ending(t, SVMC_NO_HARD_MARGIN, "no hard margin");
    t = pose(&e, DENSE, SVMC_NU_SVC);
    t->settings.nu = 1 / (double)rows;
    check_ending(t, SVMC_MARGIN_COLLAPSED, "no margin");
}

static void any_start_reaches_the_optimum(const example *e)
{
    FOR_EACH_FORMULATION (f) {
        training *t = pose(e, DENSE, f);
        solve_on_each_isa(t, "cold start");
        int64_t cold_steps = t->reports->steps;
        svmc_matrix starts = make_matrix(t->coefficients, t->problems.count, e->data.rows, DENSE);
        int32_t *columns = NEW(int32_t, e->data.rows), *lines = NEW(int32_t, 2 * t->problems.count);
        for (int32_t row = 0; row < e->data.rows; row++)
            columns[row] = row;
        for (int32_t at = 0; at < 2 * t->problems.count; at++)
            lines[at] = at / 2;
        t->problems.starts = &starts, t->problems.start_columns = columns,
        t->problems.start_lines = lines;
        solve_on_each_isa(t, "start at the optimum");
        CHECK(t->reports->steps <= cold_steps / 4);
        for (int64_t cell = 0; cell < t->problems.count * e->data.rows; cell++)
            t->coefficients[cell] = 3 * bell();
        starts = make_matrix(t->coefficients, t->problems.count, e->data.rows, DENSE);
        solve_on_each_isa(t, "infeasible start");
    }
}

static void threads_change_no_bit(const example *e, svmc_formulation formulation,
                                  int working_set_size)
{
    training *alone = pose(e, DENSE, formulation), *shared = pose(e, DENSE, formulation);
    alone->settings.working_set_size = shared->settings.working_set_size = working_set_size;
    alone->settings.cache_bytes = shared->settings.cache_bytes = 3e5;
    solve(alone, (svmc_runtime){.isa = svmc_best_isa(), .threads = 1}, "one thread");
    for (int threads = 2; threads <= 4; threads++) {
        hooks.garbage = (unsigned char)(0x3F * (threads - 2));
        hooks.refuse_threads = threads == 4;
        solve(shared, (svmc_runtime){.isa = svmc_best_isa(), .threads = threads}, "threads");
        CHECK(same_bits(alone, shared));
    }
    hooks.garbage = 0xFF;
    hooks.refuse_threads = false;
}

static void profiles_and_symmetry(const example *e)
{
    const dataset *data = &e->data;
    describe("profiles and symmetry");
    FOR_EACH_ISA (isa) {
        svmc_runtime runtime = {.isa = isa, .threads = 2};
        svmc_profile found[CONTAINERS];
        for (int container = 0; container < CONTAINERS; container++) {
            svmc_matrix matrix = make_matrix(data->values, data->rows, data->columns, container);
            CHECK(svmc_profile_matrix(&runtime, &matrix, &found[container]) == SVMC_OK);
            CHECK(!memcmp(&found[container], found, sizeof *found));
        }
        for (const double *x = data->values; x < data->values + data->rows * data->columns; x++)
            if (*x != 0)
                found->nonzeros--, found->sum -= *x - found->shift,
                    found->squares -= pow(*x - found->shift, 2);
        CHECK(found->nonzeros == 0 && fabs(found->sum) < 1e-8 && fabs(found->squares) < 1e-8);

        svmc_symmetry symmetry;
        svmc_matrix square = make_matrix(e->gram, data->rows, data->rows, DENSE);
        ((double *)square.values)[2 * data->rows - 1] = -3;
        CHECK(svmc_measure_symmetry(&runtime, &square, &symmetry) == SVMC_OK);
        CHECK(symmetry.largest == 3 && symmetry.asymmetry == 3 + e->gram[2 * data->rows - 1]);
    }
}

void test_fit(void)
{
    every_combination(make_dataset(41, 3, 3, 1));
    every_combination(make_dataset(211, 37, 2, 1));
    every_combination(make_dataset(173, 70, 2, 0.1));
    every_setting(make_dataset(150, 5, 2, 1), KERNEL_LINEAR);
    every_setting(make_dataset(150, 90, 2, 1), KERNEL_RBF);
    every_setting(make_dataset(150, 50, 2, 0.1), KERNEL_POLY);
    newton_solves_what_crawls(KERNEL_LINEAR, SVMC_C_SVC);
    newton_solves_what_crawls(KERNEL_LINEAR, SVMC_NU_SVR);
    newton_solves_what_crawls(KERNEL_POLY, SVMC_C_SVC);
    newton_solves_what_crawls(KERNEL_POLY, SVMC_EPSILON_SVR);
    far_apart_clusters();

    example narrow = with_kernel(make_dataset(1500, 2, 2, 1), KERNEL_RBF);
    example wide = with_kernel(make_dataset(700, 130, 2, 1), KERNEL_RBF);
    example sparse = with_kernel(make_dataset(601, 100, 4, 0.08), KERNEL_RBF);
    example linear = with_kernel(make_dataset(1200, 12, 2, 1), KERNEL_LINEAR);
    shrinking_drops_rows_and_keeps_the_optimum(&narrow);
    float32_is_refined(&narrow);
    any_start_reaches_the_optimum(&sparse);
    profiles_and_symmetry(&sparse);

    example local = {narrow.data, {.kind = KERNEL_RBF, .gamma = 300}};
    local.gram = naive_kernel(&local.kernel, &local.data, &local.data);
    example uneven = with_kernel(make_dataset(3003, 2, 3, 1), KERNEL_RBF);

    int64_t started = hooks.threads_started;
    threads_change_no_bit(&local, SVMC_C_SVC, 0);
    threads_change_no_bit(&local, SVMC_NU_SVR, 0);
    threads_change_no_bit(&uneven, SVMC_C_SVC, 0);
    threads_change_no_bit(&narrow, SVMC_EPSILON_SVR, 0);
    threads_change_no_bit(&wide, SVMC_C_SVC, 0);
    threads_change_no_bit(&wide, SVMC_ONE_CLASS, 2);
    threads_change_no_bit(&sparse, SVMC_NU_SVC, 0);
    threads_change_no_bit(&sparse, SVMC_NU_SVR, 0);
    threads_change_no_bit(&linear, SVMC_C_SVC, 0);
    CHECK(hooks.threads_started >= started + 6);

    hopeless_problems_say_why(45);
    hopeless_problems_say_why(201);
}
