/* Plain C with the compiler's generic vectors. */
#pragma once

#define LANES 4
#include "kernels/simd/lanes.h"

enum { DOT_CODE_BITS = 6, DOT_SIGNED = 0, DOT_SUMS = 2, DOT_TOKENS = 2, FLOAT_SUMS = 8, FLOAT_TOKENS = 4 };
enum { REGISTERS = 16, DOT_SWAPS = 0, SHUFFLES_BYTES = 0 };
#define DOT_IN_HALVES 1
/* Each step takes many instructions here. Unrolled and over whole panels, products are six times the code and no
 * faster. */
#define DOT_LOOP ROLLED

INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
INLINE vf vf_max(vf a, vf b) { return vf_select(a > b, a, b); }
INLINE vi vi_max(vi a, vi b) { return vi_select(a > b, a, b); }
INLINE vi vi_swap(vi v, int distance) { return (vi){v[distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance]}; }

INLINE vi vi_from_i8(const int8_t *from) { return (vi){from[0], from[1], from[2], from[3]}; }
INLINE vi vi_from_u8(const uint8_t *from) { return (vi){from[0], from[1], from[2], from[3]}; }

INLINE vu vu_from_u16(const void *from) {
    uint16_t halves[LANES];
    memcpy(halves, from, sizeof halves);
    return (vu){halves[0], halves[1], halves[2], halves[3]};
}

INLINE vf vf_from_f16(const void *from) {
    vu half = vu_from_u16(from), exponent = half & 0x7c00, bits = ((half & 0x7fff) << 13) + (112 << 23);
    vf subnormal = (vf)(bits + (1 << 23)) - 0x1p-14f;
    bits += (vu)(exponent == 0x7c00) & 112 << 23; /* infinity and NaN keep an exponent of all ones */
    return (vf)((vu)vf_select(exponent == 0, subnormal, (vf)bits) | (half & 0x8000) << 16);
}

INLINE void vf_to_f16(uint16_t *to, vf v) {
    vi size = (vi)v & 0x7fffffff;
    vi normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    vi subnormal = (vi)((vf)size + 0.5f) - (vi)vf_all(0.5f); /* the addition rounds to units of 2^-24 */
    vi half = vi_select(size < 113 << 23, subnormal, normal);
    half = vi_select(size >= 143 << 23, 0x7c00 | ((size > 0x7f800000) & 0x200), half) | ((vi)v >> 16 & 0x8000);
    for (int lane = 0; lane < LANES; lane++) to[lane] = (uint16_t)half[lane];
}

/* Not inlined: a kernel would have hundreds of copies. */
static __attribute__((noinline, const, unused)) vu vu_look_up(vu table, vu codes) {
    uint8_t entries[16], places[16];
    memcpy(entries, &table, 16), memcpy(places, &codes, 16);
    uint32_t found[LANES] = {0};
    for (int i = 0; i < 16; i++) found[i / 4] |= (uint32_t)entries[places[i]] << i % 4 * 8;
    return (vu){found[0], found[1], found[2], found[3]};
}

INLINE void store_codes(int8_t *to, const vi *vectors) {
    for (int i = 0; i < 32; i++) to[i] = (int8_t)vectors[i / LANES][i % LANES];
}

typedef vhalves vdot;
typedef int16_t signed_halves __attribute__((vector_size(4 * LANES)));

INLINE vdot dot_start(vhalves offset) { return offset; }
INLINE vdot in_order(vdot sum) { return sum; }

INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
    vhalves even = (vhalves)((signed_halves)((vhalves)activations << 8) >> 8);
    vhalves odd = (vhalves)((signed_halves)activations >> 8);
    return sum + ((vhalves)codes & 0xff) * even + ((vhalves)codes >> 8) * odd;
}

INLINE vi dot_finish(vdot sum, int factor) { return (((vi)((vu)sum << 16) >> 16) + ((vi)sum >> 16)) * factor; }
