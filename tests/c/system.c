/* The Makefile points the library's calls for memory, threads and time at these. */
#include <errno.h>
#include <pthread.h>
#include <time.h>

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

int hooked_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*run)(void *),
                          void *argument)
{
    if (hooks.refuse_threads)
        return EAGAIN;
    hooks.threads_started++;
    return pthread_create(thread, options, run, argument);
}

int hooked_clock_gettime(clockid_t which, struct timespec *now)
{
    if (!hooks.hasten)
        return clock_gettime(which, now);
    /* Relaxed, so that reading the clock orders nothing and hides no race. */
    *now = (struct timespec){.tv_sec =
                                 atomic_fetch_add_explicit(&hooks.ticks, 1, memory_order_relaxed)};
    return 0;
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
