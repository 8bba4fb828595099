/* AVX2 with FMA and F16C. It multiplies bytes only into saturating 16-bit pairs, hence the narrow codes. */
#pragma once

#include <immintrin.h>

#define LANES 8
#include "kernels/simd/lanes.h"

enum { DOT_CODE_BITS = 6, DOT_SIGNED = 0, DOT_SUMS = 8, DOT_TOKENS = 4, FLOAT_SUMS = 12, FLOAT_TOKENS = 6 };
enum { REGISTERS = 16, DOT_SWAPS = 1, SHUFFLES_BYTES = 1 };
#define DOT_IN_HALVES 1

INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vi vi_max(vi a, vi b) { return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b); }

INLINE vi vi_swap(vi v, int distance) {
    if (distance == 4) return (vi)_mm256_permute2x128_si256((__m256i)v, (__m256i)v, 1);
    return (vi)(distance == 2 ? _mm256_shuffle_epi32((__m256i)v, 0x4e) : _mm256_shuffle_epi32((__m256i)v, 0xb1));
}

INLINE vi vi_from_i8(const int8_t *from) { return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)); }
INLINE vi vi_from_u8(const uint8_t *from) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from)); }
INLINE vu vu_from_u16(const void *from) { return (vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)); }
INLINE vf vf_from_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE void vf_to_f16(uint16_t *to, vf v) { _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, 0)); }

INLINE vu vu_look_up(vu table, vu codes) { return (vu)_mm256_shuffle_epi8((__m256i)table, (__m256i)codes); }

INLINE void store_codes(int8_t *to, const vi *v) {
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                       _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
    _mm256_storeu_si256((void *)to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

typedef vhalves vdot;

INLINE vdot dot_start(vhalves offset) { return offset; }

/* Left alone, the compiler does all the multiplications first, and spills their results. */
INLINE vdot in_order(vdot sum) {
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
    return in_order(sum + (vhalves)_mm256_maddubs_epi16((__m256i)codes, (__m256i)activations));
}

INLINE vi dot_finish(vdot sum, int factor) {
    return (vi)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16((short)factor));
}
