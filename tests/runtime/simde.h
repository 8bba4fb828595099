/* Included before each kernel file, so that the avx512 level can be tested on a CPU with AVX2 alone. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* What SIMDe 0.7 lacks, from two halves. */
typedef union {
    simde__m512i whole;
    __m256i half[2];
} zmm_parts;

#define JOIN(low, high) ((zmm_parts){.half = {(__m256i)(low), (__m256i)(high)}}.whole)
#define HALF(v, i) ((zmm_parts){(simde__m512i)(v)}.half[i])
#define UPPER(v) _mm256_extracti128_si256(v, 1)
#define LOWER(v) _mm256_castsi256_si128(v)

#undef _mm512_shuffle_epi32
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtepi32_epi8
#define _mm512_shuffle_epi32(v, order) \
    JOIN(_mm256_shuffle_epi32(HALF(v, 0), order), _mm256_shuffle_epi32(HALF(v, 1), order))
#define _mm512_cvtepi8_epi32(v) JOIN(_mm256_cvtepi8_epi32(v), _mm256_cvtepi8_epi32(_mm_srli_si128(v, 8)))
#define _mm512_cvtepu8_epi32(v) JOIN(_mm256_cvtepu8_epi32(v), _mm256_cvtepu8_epi32(_mm_srli_si128(v, 8)))
#define _mm512_cvtepu16_epi32(v) JOIN(_mm256_cvtepu16_epi32(LOWER(v)), _mm256_cvtepu16_epi32(UPPER(v)))
#define _mm512_cvtph_ps(v) ((simde__m512)JOIN(_mm256_cvtph_ps(LOWER(v)), _mm256_cvtph_ps(UPPER(v))))
#define _mm512_cvtps_ph(v, mode) \
    _mm256_set_m128i(_mm256_cvtps_ph((__m256)HALF(v, 1), mode), _mm256_cvtps_ph((__m256)HALF(v, 0), mode))
#define _mm512_cvtepi32_epi8(v)                                                   \
    ((__m128i) __builtin_convertvector((int __attribute__((vector_size(64))))(v), \
                                       char __attribute__((vector_size(16)))))
