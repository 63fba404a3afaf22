/* One pass over a site's rows. */
#include "linear/fair.h"
#include "simd/rows.h"

INLINE double sum_rows(storage form, pool *threads, svmc_site site, svmc_models models,
                       svmc_loss loss)
{
    double total = 0;
    for (int64_t row = 0, visited = 0; row < site.X.rows; row++) {
        row_view x = row_of(form, &site.X, row);
        for (int64_t model = 0; model < models.count; model++) {
            const double *weights = models.values + model * (models.features + 1);
            double *gradient = site.gradient + model * (models.features + 1);
            double score = row_dot(form, x, weights, 1) + weights[models.features];
            double target = target_of(&loss, site.labels[row], site.positives[model]);
            double excess = excess_of(&loss, score, target);
            if (!(excess < 0)) { /* so NaN reaches the total */
                double weight = site.weights ? site.weights[row] : 1;
                double slope = weight * slope_at(&loss, excess, score, target);
                total += weight * loss_at(&loss, excess);
                add_row(form, x, slope, gradient, 1);
                gradient[models.features] += slope;
            }
            if (stopped_after(threads, &visited, x))
                return NAN;
        }
    }
    return total;
}

static void sweep(pool *threads, svmc_site *site, svmc_models models, svmc_loss loss)
{
    int64_t size = models.count * (models.features + 1);
    memset(site->gradient, 0, (size_t)size * sizeof *site->gradient);
    loss.regression = false; /* spares the loop a test */
    site->loss =
        FOR_STORAGE(&site->X, sum_rows, threads, *site, models, loss) / (double)site->X.rows;
    for (int64_t at = 0; at < size; at++)
        site->gradient[at] /= (double)site->X.rows;
}

DEFINE_LOOPS(fair_loops, fair) = {sweep};
