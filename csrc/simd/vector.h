/* The thin vector layer on which every hot loop is written once.
 *
 * The build defines SVMC_ISA_NAME and VECTOR_BYTES (64: AVX-512, 32: AVX2 + FMA, 16: SSE2 or NEON).
 * A file may set REAL_BYTES to 4. It includes this header and ends with DEFINE_LOOPS. Everything in
 * between is compiled for that instruction set, so include other headers first. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#ifndef REAL_BYTES
#define REAL_BYTES 8
#endif
#ifndef __x86_64__ /* only the baseline is ever called */
#undef VECTOR_BYTES
#define VECTOR_BYTES 16
#endif

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define TARGET(set) PRAGMA(clang attribute push(__attribute__((target(set))), apply_to = function))
#else
#define TARGET(set) PRAGMA(GCC target(set))
#endif
#if VECTOR_BYTES == 64
TARGET("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma")
#elif VECTOR_BYTES == 32
TARGET("avx2,fma")
#endif
#if VECTOR_BYTES > 16 && defined(__clang__)
#define VECTOR_END PRAGMA(clang attribute pop)
#else
#define VECTOR_END
#endif

#define JOIN(name, isa) svmc_##name##_##isa
#define LOOPS_NAME(name, isa) JOIN(name, isa)
#define DEFINE_LOOPS(type, name) VECTOR_END const type LOOPS_NAME(name, SVMC_ISA_NAME)

#define INLINE static inline __attribute__((always_inline))
#define UNROLL PRAGMA(GCC unroll 16)
#define LANES (VECTOR_BYTES / REAL_BYTES)

#if REAL_BYTES == 4
typedef float real;
typedef int32_t real_bits;
#define BY_WIDTH(narrow, wide) narrow
#else
typedef double real;
typedef int64_t real_bits;
#define BY_WIDTH(narrow, wide) wide
#endif
#define REAL_EPSILON BY_WIDTH(FLT_EPSILON, DBL_EPSILON)
#define MANTISSA_BITS BY_WIDTH(23, 52)

/* Adding this to a small number, and taking it away again, rounds it to a whole one. */
#define ROUNDING_SHIFT ((real)((real_bits)3 << (MANTISSA_BITS - 1)))

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef BY_WIDTH(uint32_t, uint64_t) unsigned_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t byte_vec __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef real unaligned_vec
    __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));

#if VECTOR_BYTES == 64
#define X86(name) BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)
#elif VECTOR_BYTES == 32
#define X86(name) BY_WIDTH(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__x86_64__)
#define X86(name) BY_WIDTH(_mm_##name##_ps, _mm_##name##_pd)
#endif

/* EACH_LANE(f, x) is f(0, x), f(1, x), ... for every lane. */
#define LANES_2(f, x, at) f(at, x), f(at + 1, x)
#define LANES_4(f, x, at) LANES_2(f, x, at), LANES_2(f, x, at + 2)
#define LANES_8(f, x, at) LANES_4(f, x, at), LANES_4(f, x, at + 4)
#if LANES == 16
#define EACH_LANE(f, x) LANES_8(f, x, 0), LANES_8(f, x, 8)
#elif LANES == 8
#define EACH_LANE(f, x) LANES_8(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) LANES_4(f, x, 0)
#else
#define EACH_LANE(f, x) LANES_2(f, x, 0)
#endif
#define LANE_SAME(lane, x) (x)
#define LANE_FLIP(lane, bit) (((lane) ^ (bit)) % LANES)
#define LANE_ZIP(lane, half) ((lane) / 2 + (lane) % 2 * LANES + (half) * LANES / 2)
#ifdef __clang__
#define SHUFFLE(a, b, f, x) __builtin_shufflevector(a, b, EACH_LANE(f, x))
#else
#define SHUFFLE(a, b, f, x) __builtin_shuffle(a, b, (ivec){EACH_LANE(f, x)})
#endif

INLINE vec splat(real value) { return (vec){EACH_LANE(LANE_SAME, value)}; }
INLINE ivec lane_numbers(void) { return (ivec){EACH_LANE(LANE_FLIP, 0)}; }
INLINE vec load(const real *from) { return *(const unaligned_vec *)from; }
INLINE void store(real *to, vec value) { *(unaligned_vec *)to = value; }
/* LANES bytes, each as a real. */
INLINE vec load_bytes(const uint8_t *from)
{
#if VECTOR_BYTES > 16
    __m128i bytes = LANES == 16  ? _mm_loadu_si128((const void *)from)
                    : LANES == 8 ? _mm_loadu_si64(from)
                                 : _mm_loadu_si32(from);
#endif
#if VECTOR_BYTES == 64
    return X86(cvtepi32)(BY_WIDTH(_mm512_cvtepu8_epi32, _mm256_cvtepu8_epi32)(bytes));
#elif VECTOR_BYTES == 32
    return X86(cvtepi32)(BY_WIDTH(_mm256_cvtepu8_epi32, _mm_cvtepu8_epi32)(bytes));
#else
#define LANE_BYTE(lane, from) (from)[lane]
    return (vec){EACH_LANE(LANE_BYTE, from)};
#endif
}
INLINE vec choose(ivec mask, vec yes, vec no)
{
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* a * b + c, fused wherever the instruction set can. */
INLINE vec multiply_add(vec a, vec b, vec c)
{
#if VECTOR_BYTES > 16
    return X86(fmadd)(a, b, c);
#elif defined(__aarch64__)
    return BY_WIDTH(vfmaq_f32, vfmaq_f64)(c, a, b);
#else
    return a * b + c;
#endif
}

/* Takes two vectors' bits as 16-bit integers, multiplies them, and adds neighbouring products. */
typedef int32_t sum_vec __attribute__((vector_size(VECTOR_BYTES)));
INLINE sum_vec integer_products(vec a, vec b)
{
#if VECTOR_BYTES == 64
    return (sum_vec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif VECTOR_BYTES == 32
    return (sum_vec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
    return (sum_vec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    __builtin_trap(); /* see HAS_INTEGER_PRODUCTS */
#endif
}

/* The total of the integers within each lane, which must fit 32 bits. */
INLINE vec integer_sums(sum_vec sums)
{
#if REAL_BYTES == 4
    return __builtin_convertvector(sums, vec);
#else
    /* The low half of each lane takes the total, and becomes the mantissa of 2^52 + 2^31 + total.
     */
    ivec total = (ivec)(sums + (sum_vec)((unsigned_vec)sums >> 32)) & UINT32_MAX;
    return (vec)(total ^ (ivec)splat(0x1p52 + 0x1p31)) - (0x1p52 + 0x1p31);
#endif
}

/* Both give `b` where `a` is NaN. */
#ifdef X86
INLINE vec larger(vec a, vec b) { return X86(max)(a, b); }
INLINE vec smaller(vec a, vec b) { return X86(min)(a, b); }
#else
INLINE vec larger(vec a, vec b) { return choose((ivec)(a > b), a, b); }
INLINE vec smaller(vec a, vec b) { return choose((ivec)(a < b), a, b); }
#endif

#ifdef X86
INLINE vec square_root(vec x) { return X86(sqrt)(x); }
#else
#define LANE_ROOT(lane, x) (real) sqrt((x)[lane])
INLINE vec square_root(vec x) { return (vec){EACH_LANE(LANE_ROOT, x)}; }
#endif

INLINE vec magnitude(vec x) { return (vec)((ivec)x & ~(ivec)splat((real)-0.0)); }
INLINE int whole_vectors(int count) { return (count + LANES - 1) / LANES * LANES; }
INLINE vec plus(vec a, vec b) { return a + b; }

#define FOLD_STEP(combine, value, bit) \
    if (LANES > bit) \
    value = combine(value, SHUFFLE(value, value, LANE_FLIP, bit))
#define DEFINE_FOLD(name, combine) \
    INLINE real name(vec value) \
    { \
        FOLD_STEP(combine, value, 8); \
        FOLD_STEP(combine, value, 4); \
        FOLD_STEP(combine, value, 2); \
        FOLD_STEP(combine, value, 1); \
        return value[0]; \
    }
DEFINE_FOLD(largest_lane, larger)
DEFINE_FOLD(sum_of_lanes, plus)

INLINE void transpose(vec rows[LANES])
{
    UNROLL for (int stage = 1; stage < LANES; stage *= 2) {
        vec zipped[LANES];
        UNROLL for (int row = 0; row < LANES / 2; row++) {
            zipped[2 * row] = SHUFFLE(rows[row], rows[row + LANES / 2], LANE_ZIP, 0);
            zipped[2 * row + 1] = SHUFFLE(rows[row], rows[row + LANES / 2], LANE_ZIP, 1);
        }
        UNROLL for (int row = 0; row < LANES; row++) rows[row] = zipped[row];
    }
}

/* 2 to powers that are not much above zero, within two units in the last place, and exactly 1 at
 * zero. Very negative powers and NaN give zero, well before slow denormals would. In float64
 * several vectors go in step, since one alone is a long chain of dependent operations. */
enum { MOST_POWERS = BY_WIDTH(1, 4) };
INLINE void powers_of_two(vec *powers, int count)
{
    /* A minimax fit to (2^f - 1) / f on [-1/2, 1/2], highest degree first. */
    static const real terms[] = {
#if REAL_BYTES == 4
        0.00132647084f, 0.00967151393f, 0.0555073381f, 0.240222421f, 0.693146978f,
#else
        7.038183143196469e-09, 1.0208323763886474e-07, 1.3215653580480707e-06,
        1.5252659423228015e-05, 0.00015403529994254832, 0.0013333558225809045, 0.009618129107983157,
        0.05550410866448176, 0.240226506959091, 0.6931471805599492,
#endif
    };
    const vec lowest = splat(BY_WIDTH(-80, -800));
    vec fractions[MOST_POWERS], results[MOST_POWERS];
#if VECTOR_BYTES == 64
#define NEAREST_WHOLE(x) X86(roundscale)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#else
#define NEAREST_WHOLE(x) ((x) + ROUNDING_SHIFT - ROUNDING_SHIFT)
#endif
    UNROLL for (int v = 0; v < count; v++) {
        fractions[v] = powers[v] - NEAREST_WHOLE(powers[v]);
        results[v] = splat(terms[0]);
    }
    UNROLL for (unsigned term = 1; term < sizeof terms / sizeof *terms; term++)
        UNROLL for (int v = 0; v < count; v++) {
            results[v] = multiply_add(results[v], fractions[v], splat(terms[term]));
#if VECTOR_BYTES > 16 && defined(__clang__) /* which would undo the interleaving */
            __asm__ volatile("" : "+v"(results[v]));
#endif
        }
    UNROLL for (int v = 0; v < count; v++) {
        vec result = multiply_add(results[v], fractions[v], splat(1));
#if VECTOR_BYTES == 64
        powers[v] = X86(maskz_scalef)(BY_WIDTH(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(powers[v], lowest, _CMP_GT_OQ),
                                      result, NEAREST_WHOLE(powers[v]));
#else
        unsigned_vec exponent = (unsigned_vec)(powers[v] + ROUNDING_SHIFT) << MANTISSA_BITS;
        powers[v] = (vec)(((unsigned_vec)result + exponent) & (unsigned_vec)(powers[v] > lowest));
#endif
    }
#undef NEAREST_WHOLE
}

INLINE vec power_of_two(vec power)
{
    powers_of_two(&power, 1);
    return power;
}
