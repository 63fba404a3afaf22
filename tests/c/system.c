/* The Makefile points the library's calls for memory, threads and time at these. */
#include "base/platform.h"
#include "check.h"

/* All bits set is NaN as a real and -1 as an index, so memory read before it is written shows. */
system_state hooks = {.garbage = 0xFF};

/* A scope aligns its array within a larger block. At this offset from a 64-byte boundary the
 * padding falls before the array, which then ends where AddressSanitizer starts to watch. */
enum { OFFSET = 33 };

void *hooked_malloc(size_t bytes)
{
    int64_t number = hooks.allocations++;
    void *start;
    if ((hooks.refuse_first <= number && number < hooks.refuse_end) ||
        posix_memalign(&start, 64, bytes + OFFSET))
        return NULL;
    hooks.live++;
    return memset((char *)start + OFFSET, hooks.garbage, bytes);
}

void *hooked_calloc(size_t count, size_t size)
{
    void *block = hooked_malloc(count * size);
    return block ? memset(block, 0, count * size) : NULL;
}

void hooked_free(void *block)
{
    if (!block)
        return;
    hooks.live--;
    free((char *)block - OFFSET);
}

bool hooked_svmc_thread_start(thread_handle *thread, thread_result (*run)(void *), void *argument)
{
    if (hooks.refuse_threads)
        return false;
    hooks.threads_started++;
    return svmc_thread_start(thread, run, argument);
}

double hooked_svmc_monotonic_seconds(void)
{
    if (!hooks.hasten)
        return svmc_monotonic_seconds();
    /* Relaxed, so that reading the clock orders nothing and hides no race. */
    return (double)atomic_fetch_add_explicit(&hooks.ticks, 1, memory_order_relaxed);
}

void refuse_each_allocation_of(svmc_error (*call)(void *), void *argument)
{
    for (bool refused = true; refused;) {
        hooks.refuse_first = hooks.refuse_end;
        hooks.refuse_end++;
        hooks.allocations = 0;
        svmc_error error = call(argument);
        refused = hooks.allocations > hooks.refuse_first;
        CHECK(error == (refused ? SVMC_NO_MEMORY : SVMC_OK) && hooks.live == 0);
    }
    hooks.refuse_end = 0;
}
