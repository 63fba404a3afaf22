/* Platt's sigmoid on decision values, and the coupling of pairwise probabilities by the second
 * method of Wu, Lin and Weng, with LIBSVM's stopping rule. */
#include <math.h>

#include "base/pool.h"
#include "simd/dispatch.h"
#include "svmcache.h"

typedef struct {
    const vector_loops *vector;
    const double *values;
    const int64_t *starts;
    double prior_rows, *slopes, *offsets;
} sigmoid_job;

/* Of the log loss in (slope, offset): the gradient, then the Hessian's three entries. */
static void derivatives(const sigmoid_job *job, const int64_t *starts, const double at[2],
                        double sums[5])
{
    enum { SPAN = 512 };
    double p[SPAN], found[5] = {0};
    for (int side = 0; side < 2; side++) {
        /* Platt's targets, short of 0 and 1, keep separable values from an infinite slope. */
        double margin = 1 / ((double)(starts[side + 1] - starts[side]) / job->prior_rows + 2),
               target = side ? margin : 1 - margin;
        for (int64_t first = starts[side]; first < starts[side + 1]; first += SPAN) {
            int count = (int)MIN(SPAN, starts[side + 1] - first);
            const double *values = job->values + first;
            for (int k = 0; k < count; k++)
                p[k] = at[0] * values[k] + at[1];
            job->vector->logistic(p, count);
            for (int k = 0; k < count; k++) {
                double error = target - p[k], spread = p[k] * (1 - p[k]);
                found[0] += error * values[k], found[1] += error;
                found[2] += spread * values[k] * values[k], found[3] += spread * values[k],
                    found[4] += spread;
            }
        }
    }
    memcpy(sums, found, sizeof found);
}

static void fit_sigmoid(void *argument, int64_t pair, int worker)
{
    const sigmoid_job *job = argument;
    const int64_t *starts = job->starts + 2 * pair;
    double prior = log((double)(starts[2] - starts[1] + 1) / (double)(starts[1] - starts[0] + 1));
    double at[2] = {0, prior}, d[5];
    derivatives(job, starts, at, d);
    double typical_value = d[2] > d[4] ? sqrt(d[2] / d[4]) : 1; /* their root mean square */
    for (int iteration = 0; iteration < 100; iteration++) {
        double a = d[2] * (1 + 1e-12) + 1e-100, b = d[3], c = d[4] * (1 + 1e-12) + 1e-12;
        double step[2] = {(b * d[1] - c * d[0]) / (a * c - b * b),
                          (b * d[0] - a * d[1]) / (a * c - b * b)};
        double descent = -(step[0] * d[0] + step[1] * d[1]), next[2];
        if (!(descent > 1e-10))
            break;
        /* The loss is convex, so a step is halved until it no longer ends well up the far side. */
        for (double length = 1; length > 1e-10; length /= 2) {
            next[0] = at[0] + length * step[0], next[1] = at[1] + length * step[1];
            derivatives(job, starts, next, d);
            if (step[0] * d[0] + step[1] * d[1] <= 0.1 * descent)
                break;
        }
        at[0] = next[0], at[1] = next[1];
    }
    /* Held-out values that point the wrong way are noise: keep the prior, and the model's order. */
    bool follows = at[0] < 0;
    job->slopes[pair] = follows ? at[0] : -1e-3 / typical_value;
    job->offsets[pair] = follows ? at[1] : prior;
}

svmc_error svmc_fit_sigmoids(const svmc_runtime *runtime, const double *values,
                             const int64_t *starts, int64_t pairs, double prior_rows,
                             double *slopes, double *offsets)
{
    pool threads;
    svmc_pool_open(&threads, runtime);
    sigmoid_job job = {
        LOOPS_FOR(vector, runtime->isa), values, starts, prior_rows, slopes, offsets};
    svmc_pool_run(&threads, fit_sigmoid, &job, pairs, 100 * (double)starts[2 * pairs]);
    return svmc_pool_close(&threads);
}

typedef struct {
    const vector_loops *vector;
    const double *logits;
    int64_t rows, classes, task_rows, room;
    double *probabilities, *work;
} couple_job;

/* Minimises p'Qp over the simplex, one coordinate at a time. */
static void couple(const vector_loops *vector, const double *pairwise, int64_t classes, double *Q,
                   double *Qp, double *p)
{
    for (int64_t own = 0; own < classes; own++)
        Q[own * classes + own] = 0, p[own] = 1 / (double)classes;
    for (int64_t low = 0; low < classes; low++)
        for (int64_t high = low + 1; high < classes; high++) {
            double wins = *pairwise++, loses = 1 - wins;
            Q[low * classes + low] += loses * loses;
            Q[high * classes + high] += wins * wins;
            Q[low * classes + high] = Q[high * classes + low] = -wins * loses;
        }
    for (int64_t iteration = 0; iteration < MAX(100, classes); iteration++) {
        for (int64_t own = 0; own < classes; own++)
            Qp[own] = vector->dot(Q + own * classes, p, classes);
        double pQp = vector->dot(p, Qp, classes), worst = 0, total = 1;
        for (int64_t own = 0; own < classes; own++)
            worst = MAX(worst, fabs(Qp[own] - pQp));
        if (worst < 0.005 / (double)classes)
            return;
        /* p is normalised once a pass; in between it adds up to `total`. */
        for (int64_t own = 0; own < classes; own++) {
            double diagonal = Q[own * classes + own], change = (pQp / total - Qp[own]) / diagonal;
            pQp += change * (change * diagonal + 2 * Qp[own]);
            vector->add_scaled(Qp, change, Q + own * classes, classes);
            p[own] += change, total += change;
        }
        for (int64_t own = 0; own < classes; own++)
            p[own] /= total;
    }
}

static void couple_rows(void *argument, int64_t task, int worker)
{
    static const double LEAST = 1e-7;
    const couple_job *job = argument;
    int64_t classes = job->classes, pairs = classes * (classes - 1) / 2;
    double *Q = job->work + worker * job->room, *Qp = Q + classes * classes,
           *pairwise = Qp + classes;
    for (int64_t row = task * job->task_rows; row < MIN((task + 1) * job->task_rows, job->rows);
         row++) {
        double *p = job->probabilities + row * classes;
        for (int64_t pair = 0; pair < pairs; pair++)
            pairwise[pair] = job->logits[row * pairs + pair];
        job->vector->logistic(pairwise, pairs);
        for (int64_t pair = 0; pair < pairs; pair++)
            pairwise[pair] = MAX(LEAST, MIN(pairwise[pair], 1 - LEAST));
        if (classes == 2)
            p[0] = pairwise[0], p[1] = 1 - pairwise[0];
        else
            couple(job->vector, pairwise, classes, Q, Qp, p);
    }
}

svmc_error svmc_couple(const svmc_runtime *runtime, const double *logits, int64_t rows,
                       int64_t classes, double *probabilities)
{
    pool threads;
    scope memory = {0};
    svmc_pool_open(&threads, runtime);
    int64_t row_cycles = 10 * classes * classes;
    couple_job job = {LOOPS_FOR(vector, runtime->isa),
                      logits,
                      rows,
                      classes,
                      1 + 20000 / row_cycles,
                      round_up(2 * classes * classes + 16, 16),
                      probabilities,
                      NULL};
    if (RESERVE(&memory, job.work, svmc_pool_width(&threads) * job.room))
        svmc_pool_run(&threads, couple_rows, &job, divide_up(rows, job.task_rows),
                      (double)(rows * row_cycles));
    return pool_finish(&threads, &memory);
}
