#include "base/platform.h"

#include <math.h>

#include "runtime.h"

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

#ifndef __clang__
#error "On Windows, build with clang: GCC does not align the AVX registers that it spills."
#endif
_Static_assert(sizeof(SRWLOCK) == sizeof(void *) && sizeof(CONDITION_VARIABLE) == sizeof(void *),
               "`condition` holds each as a pointer");

double svmc_monotonic_seconds(void)
{
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    return (double)now.QuadPart / (double)frequency.QuadPart;
}

/* Large pages need a privilege that ordinary accounts lack. */
void svmc_prefer_huge_pages(char *array, size_t bytes) {}

/* Windows handles Ctrl-C on a thread of its own. */
bool svmc_thread_start(thread_handle *thread, thread_result (*run)(void *), void *argument)
{
    return (*thread = (thread_handle)_beginthreadex(NULL, 0, run, argument, 0, NULL)) != NULL;
}

void svmc_thread_join(thread_handle thread)
{
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

uintptr_t svmc_thread_id(void) { return GetCurrentThreadId(); }
void svmc_thread_yield(void) { SwitchToThread(); }

void svmc_condition_open(condition *self) { *self = (condition){0}; }
void svmc_condition_close(condition *self) {}

static void lock(condition *self) { AcquireSRWLockExclusive((SRWLOCK *)&self->mutex); }
static void unlock(condition *self) { ReleaseSRWLockExclusive((SRWLOCK *)&self->mutex); }
static void wake_all(condition *self)
{
    WakeAllConditionVariable((CONDITION_VARIABLE *)&self->variable);
}

static void sleep_unlocked(condition *self, double seconds)
{
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&self->variable, (SRWLOCK *)&self->mutex,
                              seconds == INFINITY ? INFINITE : (DWORD)(1e3 * seconds), 0);
}

#else

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

double svmc_monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void svmc_prefer_huge_pages(char *array, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    size_t lead = -(uintptr_t)array % HUGE_PAGE;
    if (bytes >= lead + HUGE_PAGE)
        madvise(array + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

bool svmc_thread_start(thread_handle *thread, thread_result (*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

void svmc_thread_join(thread_handle thread) { pthread_join(thread, NULL); }
uintptr_t svmc_thread_id(void) { return (uintptr_t)pthread_self(); }
void svmc_thread_yield(void) { sched_yield(); }

void svmc_condition_open(condition *self)
{
    *self = (condition){.mutex = PTHREAD_MUTEX_INITIALIZER, .variable = PTHREAD_COND_INITIALIZER};
}

void svmc_condition_close(condition *self)
{
    pthread_cond_destroy(&self->variable);
    pthread_mutex_destroy(&self->mutex);
}

static void lock(condition *self) { pthread_mutex_lock(&self->mutex); }
static void unlock(condition *self) { pthread_mutex_unlock(&self->mutex); }
static void wake_all(condition *self) { pthread_cond_broadcast(&self->variable); }

static void sleep_unlocked(condition *self, double seconds)
{
    if (seconds == INFINITY) {
        pthread_cond_wait(&self->variable, &self->mutex);
        return;
    }
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(1e9 * seconds);
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&self->variable, &self->mutex, &end);
}

#endif

/* The sleeper counts itself before it tests `ready`, and the notifier makes `ready` true before it
 * reads the count, so at least one of them sees the other. */
void svmc_condition_wait(condition *self, bool (*ready)(void *), void *argument, double seconds)
{
    lock(self);
    atomic_fetch_add(&self->sleepers, 1);
    if (!ready(argument))
        sleep_unlocked(self, seconds);
    atomic_fetch_sub(&self->sleepers, 1);
    unlock(self);
}

void svmc_condition_notify_all(condition *self)
{
    if (atomic_load(&self->sleepers)) {
        lock(self);
        wake_all(self);
        unlock(self);
    }
}

#ifdef __x86_64__
#include <cpuid.h> /* after Windows' headers, which declare a function __cpuid */
#endif

/* Not by __builtin_cpu_supports, which finds nothing when zig links it. */
svmc_isa svmc_best_isa(void)
{
#ifdef __x86_64__
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xE6 }; /* the registers that the system must save */
    const unsigned fma = bit_OSXSAVE | bit_AVX | bit_FMA;
    const unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW;
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & fma) != fma ||
        !__get_cpuid_count(7, 0, &a, &b, &c, &d))
        return SVMC_BASELINE;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!(b & bit_AVX2) || (saved & YMM_STATE) != YMM_STATE)
        return SVMC_BASELINE;
    return (b & avx512) == avx512 && (saved & ZMM_STATE) == ZMM_STATE ? SVMC_AVX512 : SVMC_AVX2;
#else
    return SVMC_BASELINE;
#endif
}
