#include "dispatch.h"

#ifdef __x86_64__
#define EACH_ISA(prefix, suffix) \
    prefix baseline_##suffix, prefix avx2_##suffix, prefix avx512_##suffix
#else
#define EACH_ISA(prefix, suffix) prefix baseline_##suffix
#endif

extern const tile_loops EACH_ISA(, float_tiles), EACH_ISA(, double_tiles);
extern const scan_loops EACH_ISA(, scans);

const tile_loops *tile_loops_for(svmc_isa isa, bool single)
{
    static const tile_loops *const tables[2][3] = {{EACH_ISA(&, double_tiles)},
                                                   {EACH_ISA(&, float_tiles)}};
    return tables[single][isa];
}

const scan_loops *scan_loops_for(svmc_isa isa)
{
    static const scan_loops *const tables[] = {EACH_ISA(&, scans)};
    return tables[isa];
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
