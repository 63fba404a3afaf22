/* A thread pool that lives for one call, and the one place where a call learns that it must stop.
 * It is not OpenMP because libgomp hangs after fork and a second libomp crashes on macOS. */
#pragma once

#include <stdatomic.h>

#include "base/platform.h"
#include "base/memory.h"
#include "base/costs.h"

enum { MAX_THREADS = 256 };

/* `worker` is below svmc_pool_width(), and no two tasks of a job run under one number at once. */
typedef void pool_task(void *job, int64_t index, int worker);

typedef struct {
    svmc_runtime runtime;
    uintptr_t owner;
    thread_handle helpers[MAX_THREADS];
    int started;
    bool busy;
    double serial_cycles, next_poll;
    /* The first task in the low half, and the end in the high. */
    _Alignas(64) _Atomic uint64_t unclaimed;
    _Atomic uint64_t grain;
    pool_task *task;
    void *job;
    _Alignas(64) _Atomic int64_t unfinished;
    _Alignas(64) _Atomic int error;
    _Atomic int numbered;
    _Atomic bool closing;
    condition called, finished; /* where the helpers sleep, and where the owner does */
} pool;

void svmc_pool_open(pool *threads, const svmc_runtime *runtime);
/* Returns the first failure recorded. */
svmc_error svmc_pool_close(pool *threads);

/* Runs tasks 0 to count - 1 (below 2^31) in any order, skipping the rest after a failure. `cycles`
 * estimates the whole job and decides only whether threads are worth waking. A job started from
 * inside a shared job runs on the thread that starts it, as worker 0. */
void svmc_pool_run(pool *threads, pool_task *task, void *job, int64_t count, double cycles);
int svmc_pool_width(const pool *threads);

/* Any thread may call these. Long tasks call svmc_pool_poll at least every few milliseconds. */
void svmc_pool_fail(pool *threads, svmc_error error);
bool svmc_pool_poll(pool *threads); /* lets the caller interrupt, then answers as pool_failed */
static inline bool pool_failed(pool *threads)
{
    return atomic_load_explicit(&threads->error, memory_order_relaxed) != SVMC_OK;
}
/* Records the failure if `memory` has refused a request. False after any failure. */
static inline bool pool_survives(pool *threads, const scope *memory)
{
    if (memory->failed)
        svmc_pool_fail(threads, SVMC_NO_MEMORY);
    return !pool_failed(threads);
}
static inline bool pool_on_owner(const pool *threads) { return svmc_thread_id() == threads->owner; }

/* Ends a call: records a refused allocation, frees `memory`, and returns the first failure. */
static inline svmc_error pool_finish(pool *threads, scope *memory)
{
    pool_survives(threads, memory);
    svmc_scope_release(memory);
    return svmc_pool_close(threads);
}
