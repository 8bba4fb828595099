/* AVX-512 F, BW, DQ and VL, with VNNI; or WITHOUT_VNNI, with the integer product of avx2.h. */
#pragma once

#ifndef SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#endif

#define LANES 16
#include "kernels/simd/lanes.h"

#ifdef WITHOUT_VNNI
enum { DOT_CODE_BITS = 6, DOT_SIGNED = 0, DOT_SUMS = 16, DOT_TOKENS = 4, FLOAT_SUMS = 16, FLOAT_TOKENS = 8 };
enum { REGISTERS = 32, DOT_SWAPS = 0, SHUFFLES_BYTES = 1 };
#define DOT_IN_HALVES 1
#else
enum { DOT_CODE_BITS = 8, DOT_SIGNED = 0, DOT_SUMS = 12, DOT_TOKENS = 6, FLOAT_SUMS = 16, FLOAT_TOKENS = 8 };
enum { REGISTERS = 32, DOT_SWAPS = 0, SHUFFLES_BYTES = 1 };
#define DOT_IN_HALVES 0
#endif

INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vi vi_max(vi a, vi b) { return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b); }

INLINE vi vi_swap(vi v, int distance) {
    __m512i lanes = (__m512i)v;
    if (distance == 8) return (vi)_mm512_shuffle_i32x4(lanes, lanes, 0x4e);
    if (distance == 4) return (vi)_mm512_shuffle_i32x4(lanes, lanes, 0xb1);
    return (vi)(distance == 2 ? _mm512_shuffle_epi32(lanes, _MM_PERM_BADC)
                              : _mm512_shuffle_epi32(lanes, _MM_PERM_CDAB));
}

INLINE vi vi_from_i8(const int8_t *from) { return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)); }
INLINE vi vi_from_u8(const uint8_t *from) { return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from)); }
INLINE vu vu_from_u16(const void *from) { return (vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)); }
INLINE vf vf_from_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE void vf_to_f16(uint16_t *to, vf v) { _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(v, 0)); }

INLINE vu vu_look_up(vu table, vu codes) { return (vu)_mm512_shuffle_epi8((__m512i)table, (__m512i)codes); }

INLINE void store_codes(int8_t *to, const vi *v) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)v[0]));
    _mm_storeu_si128((void *)(to + 16), _mm512_cvtepi32_epi8((__m512i)v[1]));
}

#ifdef WITHOUT_VNNI
typedef vhalves vdot;

INLINE vdot dot_start(vhalves offset) { return offset; }

INLINE vdot in_order(vdot sum) {
    __asm__("" : "+v"(sum));
    return sum;
}

INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
    return in_order(sum + (vhalves)_mm512_maddubs_epi16((__m512i)codes, (__m512i)activations));
}

INLINE vi dot_finish(vdot sum, int factor) {
    return (vi)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16((short)factor));
}
#else
typedef vi vdot;

INLINE vdot dot_start(vu offset) { return (vi)offset; }

INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
#ifdef __AVX512VNNI__
    /* With the intrinsic, GCC copies the sum to another register before every step. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(activations));
    return sum;
#else
    return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)codes, (__m512i)activations); /* emulated */
#endif
}

INLINE vi dot_finish(vdot sum, int factor) { return sum * factor; }
#endif
