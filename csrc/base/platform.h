/* All that differs between operating systems and processors. <windows.h> stays out of this header,
 * since it defines `near`, `far` and `small`. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#ifndef _WIN32
#include <pthread.h>
#endif

/* For deadlines, polling and waiting. No result but one cut short by max_time depends on it. */
double svmc_monotonic_seconds(void);

/* The first touch of small pages costs more than computing the kernel values that fill them. */
void svmc_prefer_huge_pages(char *array, size_t bytes);
enum { HUGE_PAGE = 2 << 20 };

#ifdef _WIN32
typedef void *thread_handle;
typedef unsigned thread_result;
#else
typedef pthread_t thread_handle;
typedef void *thread_result;
#endif

/* False if the system refuses. The thread takes no signal, so that Ctrl-C reaches the caller. */
bool svmc_thread_start(thread_handle *thread, thread_result (*run)(void *), void *argument);
void svmc_thread_join(thread_handle thread);
/* No two running threads have the same. */
uintptr_t svmc_thread_id(void);
void svmc_thread_yield(void);

/* One turn of a spin loop. */
static inline void spin_pause(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* A condition variable with its mutex. What the threads wait for must be atomic. */
typedef struct {
#ifdef _WIN32
    void *mutex, *variable;
#else
    pthread_mutex_t mutex;
    pthread_cond_t variable;
#endif
    _Atomic int sleepers;
} condition;

void svmc_condition_open(condition *self);
void svmc_condition_close(condition *self);
/* Sleeps unless `ready`: until it is notified, or for about `seconds`, which may be infinite. It
 * may also wake for no reason. */
void svmc_condition_wait(condition *self, bool (*ready)(void *), void *argument, double seconds);
/* Call it after making `ready` true. It costs one load when nobody sleeps. */
void svmc_condition_notify_all(condition *self);
