#include "base/pool.h"

#include <math.h>

#include "base/memory.h"

static const double POLL_SECONDS = 0.02;
/* Long enough to bridge the serial part of a solver round, short enough to leave a busy core. */
static const double SPIN_SECONDS = 1e-3;
static const double CYCLES_IN_A_CLAIM = 5e4, CYCLES_BETWEEN_POLLS = 1e6;

void svmc_pool_fail(pool *threads, svmc_error error)
{
    int none = SVMC_OK;
    atomic_compare_exchange_strong(&threads->error, &none, (int)error);
}

bool svmc_pool_poll(pool *threads)
{
    if (threads->runtime.poll && !pool_failed(threads) && pool_on_owner(threads) &&
        svmc_monotonic_seconds() >= threads->next_poll) {
        if (threads->runtime.poll(threads->runtime.context))
            svmc_pool_fail(threads, SVMC_INTERRUPTED);
        threads->next_poll = svmc_monotonic_seconds() + POLL_SECONDS;
    }
    return pool_failed(threads);
}

static bool any_left(uint64_t range) { return (uint32_t)range < range >> 32; }

/* Odd workers claim from the far end, so that from job to job a thread meets the data that its
 * own cache holds. Nobody waits for a thread that has claimed nothing. */
static void drain(pool *threads, int worker)
{
    uint64_t range = atomic_load(&threads->unclaimed);
    while (any_left(range)) {
        uint64_t count = MIN(threads->grain, (range >> 32) - (uint32_t)range);
        uint64_t rest = worker % 2 ? range - (count << 32) : range + count;
        if (!atomic_compare_exchange_weak(&threads->unclaimed, &range, rest))
            continue;
        uint64_t first = worker % 2 ? rest >> 32 : (uint32_t)range;
        for (uint64_t index = first;
             index < first + count && (index > first || !svmc_pool_poll(threads)); index++)
            threads->task(threads->job, (int64_t)index, worker);
        if (atomic_fetch_sub(&threads->unfinished, (int64_t)count) == (int64_t)count)
            svmc_condition_notify_all(&threads->finished);
        range = atomic_load(&threads->unclaimed);
    }
}

static bool called_for(void *argument)
{
    pool *threads = argument;
    return any_left(atomic_load(&threads->unclaimed)) || atomic_load(&threads->closing);
}

static bool all_finished(void *threads) { return atomic_load(&((pool *)threads)->unfinished) == 0; }

static bool spin_until(pool *threads, bool (*ready)(void *))
{
    double end = svmc_monotonic_seconds() + SPIN_SECONDS;
    do {
        for (int turn = 0; turn < 512; turn++) {
            if (ready(threads))
                return true;
            spin_pause();
        }
        svmc_thread_yield();
    } while (svmc_monotonic_seconds() < end);
    return false;
}

static thread_result help(void *argument)
{
    pool *threads = argument;
    int worker = atomic_fetch_add(&threads->numbered, 1) + 1;
    while (!atomic_load(&threads->closing)) {
        drain(threads, worker);
        if (!spin_until(threads, called_for))
            while (!called_for(threads))
                svmc_condition_wait(&threads->called, called_for, threads, INFINITY);
    }
    return 0;
}

/* One that cannot start costs only time. */
static void start_helpers(pool *threads, int wanted)
{
    while (threads->started < wanted &&
           svmc_thread_start(&threads->helpers[threads->started], help, threads))
        threads->started++;
}

int svmc_pool_width(const pool *threads) { return threads->busy ? 1 : threads->runtime.threads; }

void svmc_pool_run(pool *threads, pool_task *task, void *job, int64_t count, double cycles)
{
    if (svmc_pool_width(threads) > 1 && count > 1 && cycles >= CYCLES_WORTH_SHARING) {
        threads->serial_cycles += cycles;
        double affordable = MIN(threads->serial_cycles / CYCLES_WORTH_STARTING, (double)count - 1);
        start_helpers(threads, (int)MIN(affordable, threads->runtime.threads - 1));
        if (threads->started) {
            threads->busy = true;
            threads->task = task;
            threads->job = job;
            /* Every claim moves a cache line between cores, so a short job is claimed in few parts.
             */
            double share = MIN(1.0 / (threads->started + 1), CYCLES_IN_A_CLAIM / cycles);
            atomic_store_explicit(&threads->grain, 1 + (uint64_t)(share * (double)(count - 1)),
                                  memory_order_relaxed);
            atomic_store(&threads->unfinished, count);
            atomic_store(&threads->unclaimed, (uint64_t)count << 32);
            svmc_condition_notify_all(&threads->called);
            drain(threads, 0);
            for (bool done = spin_until(threads, all_finished); !done;
                 done = all_finished(threads)) {
                svmc_pool_poll(threads);
                svmc_condition_wait(&threads->finished, all_finished, threads, POLL_SECONDS / 4);
            }
            threads->busy = false;
            return;
        }
    }
    bool (*stopped)(pool *) = cycles < CYCLES_BETWEEN_POLLS ? pool_failed : svmc_pool_poll;
    for (int64_t index = 0; index < count && !stopped(threads); index++)
        task(job, index, 0);
}

void svmc_pool_open(pool *threads, const svmc_runtime *runtime)
{
    *threads = (pool){
        .runtime = *runtime,
        .owner = svmc_thread_id(),
        .next_poll = svmc_monotonic_seconds() + POLL_SECONDS,
    };
    svmc_condition_open(&threads->called);
    svmc_condition_open(&threads->finished);
    threads->runtime.threads = MAX(1, MIN(runtime->threads, MAX_THREADS));
}

svmc_error svmc_pool_close(pool *threads)
{
    atomic_store(&threads->closing, true);
    svmc_condition_notify_all(&threads->called);
    for (int helper = 0; helper < threads->started; helper++)
        svmc_thread_join(threads->helpers[helper]);
    svmc_condition_close(&threads->called);
    svmc_condition_close(&threads->finished);
    return (svmc_error)atomic_load(&threads->error);
}
