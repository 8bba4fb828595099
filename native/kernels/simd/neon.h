/* Arm64: the level `neon`, or `dotprod` when compiled for a CPU with SDOT. */
#pragma once

#include <arm_neon.h>

#define LANES 4
#include "kernels/simd/lanes.h"

enum { DOT_SIGNED = 1, DOT_TOKENS = 4, FLOAT_SUMS = 24, FLOAT_TOKENS = 6 };
enum { REGISTERS = 32, DOT_SWAPS = 0, SHUFFLES_BYTES = 1 };
#define DOT_IN_HALVES 0

INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_max(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vi vi_max(vi a, vi b) { return vmaxq_s32(a, b); }
INLINE vi vi_swap(vi v, int distance) { return distance == 2 ? vextq_s32(v, v, 2) : vrev64q_s32(v); }

INLINE vi vi_from_i8(const int8_t *from) {
    int32_t bytes;
    memcpy(&bytes, from, 4);
    return vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(bytes))));
}

INLINE vi vi_from_u8(const uint8_t *from) { return vi_from_i8((const int8_t *)from) & 255; }
INLINE vu vu_from_u16(const void *from) { return vmovl_u16(vld1_u16(from)); }
INLINE vf vf_from_f16(const void *from) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))); }
INLINE void vf_to_f16(uint16_t *to, vf v) { vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

INLINE vu vu_look_up(vu table, vu codes) { return (vu)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)codes); }

INLINE void store_codes(int8_t *to, const vi *v) {
    for (int i = 0; i < 4; i++) vst1_s8(to + 8 * i, vmovn_s16(vmovn_high_s32(vmovn_s32(v[2 * i]), v[2 * i + 1])));
}

#ifdef __ARM_FEATURE_DOTPROD
enum { DOT_CODE_BITS = 8, DOT_SUMS = 16 };
typedef vi vdot;

INLINE vdot dot_start(vu offset) { return (vi)offset; }
INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
    return vdotq_s32(sum, (int8x16_t)codes, (int8x16_t)activations);
}
INLINE vi dot_finish(vdot sum, int factor) { return sum * factor; }
#else
enum { DOT_CODE_BITS = 6, DOT_SUMS = 8 };

/* Each of a lane's 4 codes has a 16-bit sum of its own, which is small enough without centring. */
typedef struct {
    int16x8_t low, high;
    vi offset;
} vdot;

INLINE vdot dot_start(vu offset) { return (vdot){vdupq_n_s16(0), vdupq_n_s16(0), (vi)offset}; }

INLINE vdot dot_step(vdot sum, vu codes, vi activations) {
    sum.low = vmlal_s8(sum.low, vget_low_s8((int8x16_t)codes), vget_low_s8((int8x16_t)activations));
    sum.high = vmlal_high_s8(sum.high, (int8x16_t)codes, (int8x16_t)activations);
    return sum;
}

INLINE vi dot_finish(vdot sum, int factor) {
    return (vpaddq_s32(vpaddlq_s16(sum.low), vpaddlq_s16(sum.high)) + sum.offset) * factor;
}
#endif
