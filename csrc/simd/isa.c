#include "runtime.h"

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
