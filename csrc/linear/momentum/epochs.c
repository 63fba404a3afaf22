/* Cuts epochs into segments of one step size, and shares the learners among threads. */
#include "loops.h"

/* Opening and closing a segment visit every weight, so a segment lasts at least a step for every
 * few columns. Only the shape counts, so that sparse and dense rows give the same model. */
enum { COLUMNS_PER_STEP = 4 };
/* With few columns, segments stay this short and their tables stay in the cache. */
enum { SHORT_SEGMENT = 2048 };
/* Otherwise a segment adds one step for every few taken so far. */
enum { STEPS_PER_NEW_STEP = 2 };
/* A penalty that is paid at the end of a segment takes at most about this share of a weight. */
static const double MOST_SHRINKAGE = 0.25;
enum { SHUFFLE_POLL_ROWS = 1 << 16 };

typedef struct {
    scope memory;
    int32_t *order;
    double *scratch;
    update_table table;
} workspace;

typedef struct {
    pool *threads;
    const momentum_loops *loops;
    const svmc_linear_problem *problem;
    const svmc_descent *descent;
    svmc_descent lazy; /* as the lazy update sees it */
    svmc_learner *learners;
    int64_t count, steps, epochs, mean_length;
    int batch_size;
    double center_square;
    workspace *spaces; /* one for each worker */
} epochs_job;

/* SplitMix64 (Steele, Lea and Flood, 2014). */
static uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* The upper half of a 64-bit draw times `end`, which is below 2^32. */
static int64_t random_below(uint64_t *state, uint64_t end)
{
    uint64_t bits = next_random(state);
    return (int64_t)(((bits >> 32) * end + ((bits & UINT32_MAX) * end >> 32)) >> 32);
}

/* The order depends on the seed and `steps` alone, not on how epochs are divided among calls. */
static void order_rows(const epochs_job *job, int32_t *order, int64_t steps)
{
    int64_t rows = job->problem->X.rows;
    uint64_t state = job->descent->seed;
    state = next_random(&state) + (uint64_t)steps * 0x9e3779b97f4a7c15;
    bool shuffle = job->descent->shuffle;
    for (int64_t row = 0; row < rows; row++) {
        int64_t place = shuffle ? random_below(&state, (uint64_t)row + 1) : row;
        order[row] = (int32_t)row; /* read back when place == row */
        order[row] = order[place];
        order[place] = (int32_t)row;
        if ((row + 1) % SHUFFLE_POLL_ROWS == 0 && svmc_pool_poll(job->threads))
            return;
    }
    for (int extra = 0; extra < LOOKAHEAD; extra++)
        order[rows + extra] = 0;
}

/* Keeps five leading bits, so that a step size, and so its table, lasts for several segments. */
static double coarse(double count)
{
    int exponent;
    double fraction = frexp(count, &exponent);
    return ldexp(round(32 * fraction) / 32, exponent);
}

static double step_at(const svmc_schedule *schedule, double steps, double updates)
{
    double clock = coarse(schedule->by_updates ? updates : steps);
    return schedule->first /
           (pow(1 + clock / schedule->delay, schedule->power) + schedule->pull * coarse(steps));
}

/* `left` steps remain in the epoch. They are divided evenly, so that no sliver remains. */
static int64_t segment_length(const epochs_job *job, int64_t steps, int64_t left)
{
    const svmc_descent *descent = job->descent;
    int64_t length = MAX(1 + descent->features / COLUMNS_PER_STEP, steps / STEPS_PER_NEW_STEP);
    length = MIN(length, MAX(SHORT_SEGMENT, descent->features));
    if (job->problem->preconditioner) {
        double step = step_at(&descent->coef_steps, (double)steps, 0) / (1 - descent->beta);
        if (step * descent->alpha * (double)length > MOST_SHRINKAGE)
            length = 1 + (int64_t)(MOST_SHRINKAGE / (step * descent->alpha));
    }
    return divide_up(left, divide_up(left, length));
}

static void run_segment(const epochs_job *job, workspace *space, svmc_learner *learners, int size,
                        int64_t steps, segment part)
{
    const svmc_descent *descent = &job->lazy;
    const svmc_matrix *X = &job->problem->X;
    double middle = (double)steps + (double)(part.length - 1) / 2;
    member batch[BATCH];
    part.window = X->indptr ? part.length : 0;
    for (int place = 0; place < size; place++) {
        member *one = &batch[place];
        double updates = (double)*learners[place].updates;
        one->learner = &learners[place];
        one->step = step_at(&descent->coef_steps, middle, updates);
        one->intercept_step = step_at(&descent->intercept_steps, middle, updates);
        int64_t window =
            part.window ? svmc_find_modes(&one->basis, descent, one->step, part.length) : 0;
        part.window = MIN(part.window, window);
    }
    /* The eigenbasis is faster, unless the pass over all weights after each window outweighs the
     * rows. */
    if (part.window == part.length || X->columns <= 2 * part.window * (job->mean_length + 4)) {
        job->loops->run_in_eigenbasis(job->threads, *job->problem, *descent, part, batch, size);
        return;
    }
    update_table *table = &space->table;
    int64_t room = MIN(X->rows, MAX(SHORT_SEGMENT, descent->features)) + 1;
    if (!RESERVE(&space->memory, table->updates_by_lag, room) ||
        !RESERVE(&space->memory, table->readings, room))
        svmc_pool_fail(job->threads, SVMC_NO_MEMORY);
    part.updates_by_lag = table->updates_by_lag;
    part.readings = table->readings;
    for (int place = 0; place < size && !pool_failed(job->threads); place++) {
        svmc_tabulate_updates(table, descent, batch[place].step, part.length);
        job->loops->run_with_timestamps(job->threads, *job->problem, *descent, part, &batch[place]);
    }
}

static bool any_diverged(const svmc_learner *learners, int size)
{
    bool found = false;
    for (int place = 0; place < size; place++)
        found |= learners[place].diverged;
    return found;
}

static void train_batch(void *argument, int64_t index, int worker)
{
    const epochs_job *job = argument;
    const svmc_matrix *X = &job->problem->X;
    svmc_learner *learners = job->learners + index * job->batch_size;
    int size = (int)MIN(job->batch_size, job->count - index * job->batch_size);
    workspace *space = &job->spaces[worker];
    if (!RESERVE(&space->memory, space->order, X->rows + LOOKAHEAD) ||
        !RESERVE(&space->memory, space->scratch, scratch_size(X->columns, size))) {
        svmc_pool_fail(job->threads, SVMC_NO_MEMORY);
        return;
    }
    for (int64_t epoch = 0, steps = job->steps; epoch < job->epochs; epoch++) {
        if (job->descent->shuffle || epoch == 0)
            order_rows(job, space->order, steps);
        for (int64_t done = 0; done < X->rows;) {
            if (any_diverged(learners, size) || svmc_pool_poll(job->threads))
                return;
            int64_t length = segment_length(job, steps, X->rows - done);
            double kept = (double)steps / (double)(steps + length);
            segment part = {
                .order = space->order + done,
                .length = length,
                .mean_length = job->mean_length,
                .center_square = job->center_square,
                .alpha = job->descent->alpha,
                .share = 1 - pow(kept, job->descent->average_power + 1),
                .scratch = space->scratch,
            };
            run_segment(job, space, learners, size, steps, part);
            done += length;
            steps += length;
        }
    }
}

svmc_error svmc_run_epochs(const svmc_runtime *runtime, const svmc_linear_problem *problem,
                           const svmc_descent *descent, svmc_learner *learners, int64_t count,
                           int64_t steps, int64_t epochs)
{
    pool threads;
    workspace spaces[MAX_THREADS] = {0};
    const svmc_matrix *X = &problem->X;
    epochs_job job = {
        .threads = &threads,
        .loops = LOOPS_FOR(momentum, runtime->isa),
        .problem = problem,
        .descent = descent,
        .lazy = *descent,
        .learners = learners,
        .count = count,
        .steps = steps,
        .epochs = epochs,
        .mean_length = X->indptr ? X->indptr[X->rows] / X->rows : X->columns,
        .batch_size = X->indptr ? BATCH : 1,
        .spaces = spaces,
    };
    const double *center = problem->center, *scales = problem->preconditioner;
    job.lazy.alpha = scales ? 0 : descent->alpha;
    for (int64_t column = 0; column < X->columns; column++)
        job.center_square += center[column] * (center[column] * (scales ? scales[column] : 1));
    svmc_pool_open(&threads, runtime);
    svmc_pool_run(&threads, train_batch, &job, divide_up(count, job.batch_size),
                  3 * pass_cycles(X) * (double)epochs * (double)count);
    for (int worker = 0; worker < svmc_pool_width(&threads); worker++)
        svmc_scope_release(&spaces[worker].memory);
    return svmc_pool_close(&threads);
}
