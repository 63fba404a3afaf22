/* Sigmoids must minimise their loss, and coupling must recover consistent probabilities. */
#include "check.h"

static void sigmoids_are_stationary(svmc_runtime runtime)
{
    enum { PAIRS = 4 };
    const int64_t starts[2 * PAIRS + 1] = {0, 1, 2, 32, 1033, 9033, 15000, 15040, 15100};
    const double separations[PAIRS] = {5, 1, 0.3, 20};
    double *values = NEW(double, starts[2 * PAIRS]), slopes[PAIRS], offsets[PAIRS];
    for (int part = 0; part < 2 * PAIRS; part++)
        for (int64_t at = starts[part]; at < starts[part + 1]; at++)
            values[at] = bell() + (part % 2 ? -1 : 1) * separations[part / 2];
    CHECK(svmc_fit_sigmoids(&runtime, values, starts, PAIRS, 0.5, slopes, offsets) == SVMC_OK);
    for (int pair = 0; pair < PAIRS; pair++) {
        double by_slope = 0, by_offset = 0;
        for (int part = 2 * pair; part < 2 * pair + 2; part++) {
            double count = (double)(starts[part + 1] - starts[part]);
            double target = (part % 2 ? 0.5 : count + 0.5) / (count + 1);
            for (int64_t at = starts[part]; at < starts[part + 1]; at++) {
                double error = target - 1 / (1 + exp(slopes[pair] * values[at] + offsets[pair]));
                by_slope += error * values[at], by_offset += error;
            }
        }
        CHECK(slopes[pair] < 0);
        CHECK_AT_MOST(fabs(by_slope) + fabs(by_offset), 1e-3);
    }
}

static void coupling_recovers(svmc_runtime runtime, int64_t rows, int64_t classes)
{
    double *truth = NEW(double, rows *classes), *found = NEW(double, rows *classes);
    double *logits = NEW(double, rows * classes * (classes - 1) / 2), *logit = logits;
    for (double *p = truth; p < truth + rows * classes; p += classes) {
        double total = 0;
        for (int64_t own = 0; own < classes; own++)
            total += p[own] = exp(bell());
        for (int64_t own = 0; own < classes; own++)
            p[own] /= total;
        for (int64_t low = 0; low < classes; low++)
            for (int64_t high = low + 1; high < classes; high++)
                *logit++ = log(p[high] / p[low]);
    }
    CHECK(svmc_couple(&runtime, logits, rows, classes, found) == SVMC_OK);
    for (int64_t row = 0; row < rows; row++) {
        double total = 0;
        for (int64_t cell = row * classes; cell < (row + 1) * classes; cell++) {
            /* LIBSVM's stopping rule ends this far from the answer. */
            CHECK_AT_MOST(fabs(found[cell] - truth[cell]), classes == 2 ? 1e-12 : 0.01);
            total += found[cell];
        }
        CHECK_AT_MOST(fabs(total - 1), 1e-12);
    }
}

void test_probability(void)
{
    FOR_EACH_ISA (isa) {
        for (int threads = 1; threads <= 3; threads += 2) {
            svmc_runtime runtime = {.isa = isa, .threads = threads};
            describe("probabilities: isa %d, %d threads", isa, threads);
            sigmoids_are_stationary(runtime);
            coupling_recovers(runtime, 50, 2);
            coupling_recovers(runtime, 50, 3);
            coupling_recovers(runtime, 400, 19);
        }
    }
}
