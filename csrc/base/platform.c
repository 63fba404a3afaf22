#include "base/platform.h"

#include <sys/mman.h>
#include <time.h>

#include "runtime.h"

double svmc_monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void svmc_prefer_huge_pages(char *array, size_t bytes)
{
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE = 2 << 20 };
    size_t lead = -(uintptr_t)array % HUGE_PAGE;
    if (bytes >= lead + HUGE_PAGE)
        madvise(array + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

svmc_isa svmc_best_isa(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return SVMC_BASELINE;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        return SVMC_AVX512;
    return SVMC_AVX2;
#else
    return SVMC_BASELINE;
#endif
}
