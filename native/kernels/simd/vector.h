/* The vector layer: the level that this file is being compiled for, and what can be built from any level. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include WS_SIMD_HEADER

#if DOT_IN_HALVES
typedef vhalves voffset;

/* The dot product with 32-bit sums, at one more instruction a step. It takes codes of 7 bits. */
INLINE vdot wide_start(voffset offset, int factor) { return (vdot)dot_finish(offset, factor); }
INLINE vdot wide_step(vdot sum, vu codes, vi activations) {
    return in_order((vdot)((vi)sum + dot_finish(dot_step((vdot){0}, codes, activations), 1)));
}
INLINE vi wide_finish(vdot sum) { return (vi)sum; }
#else
typedef vu voffset;

INLINE vdot wide_start(voffset offset, int factor) { return dot_start(offset * (unsigned)factor); }
INLINE vdot wide_step(vdot sum, vu codes, vi activations) { return dot_step(sum, codes, activations); }
INLINE vi wide_finish(vdot sum) { return dot_finish(sum, 1); }
#endif

/* A loop whose count is a constant after inlining. Unrolled, its arrays become registers. */
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0, i##_end = (count); i < i##_end; i++)
#define ROLLED(i, count) _Pragma("GCC unroll 1") for (int i = 0, i##_end = (count); i < i##_end; i++)
#ifndef DOT_LOOP
#define DOT_LOOP UNROLLED /* over the quads of a quantized product */
#endif

enum { CACHE_LINE = 64, VECTORS_PER_32 = 32 / LANES, HALVINGS = __builtin_ctz(LANES) };

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greatest(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/* Up to LANES values; the other lanes get `fill`. A tail thus takes the same arithmetic as the rest. */
INLINE vf vf_load_some(const float *from, int64_t count, float fill) {
    if (count >= LANES) return vf_load(from);
    vf v = vf_all(fill);
    for (int lane = 0; lane < count; lane++) v[lane] = from[lane];
    return v;
}

INLINE void vf_store_some(float *to, int64_t count, vf v) {
    if (count >= LANES)
        vf_store(to, v);
    else
        for (int lane = 0; lane < count; lane++) to[lane] = v[lane];
}

/* These four give the result in every lane. */
INLINE vf vf_total(vf v) {
    UNROLLED (i, HALVINGS) v += (vf)vi_swap((vi)v, 1 << i);
    return v;
}

INLINE vi vi_total(vi v) {
    UNROLLED (i, HALVINGS) v += vi_swap(v, 1 << i);
    return v;
}

INLINE vf vf_largest(vf v) {
    UNROLLED (i, HALVINGS) v = vf_max(v, (vf)vi_swap((vi)v, 1 << i));
    return v;
}

INLINE vi vi_largest(vi v) {
    UNROLLED (i, HALVINGS) v = vi_max(v, vi_swap(v, 1 << i));
    return v;
}

/* Sizes as integers: in that order NaN is above infinity, so a maximum never loses either. */
INLINE vi vf_size_bits(vf v) { return (vi)v & 0x7fffffff; }

/* Adding this leaves a small float's nearest integer in the low bits. */
static const float ROUNDER = 0x1.8p23f;

/* e^x for x up to 88, within 3e-7 of itself. It is 0 below -87, and NaN for NaN. */
INLINE vf vf_exp(vf x) {
    vf shifted = vf_fma(x, vf_all(1.44269504f), vf_all(ROUNDER)), twos = shifted - ROUNDER;
    vf r = vf_fma(twos, vf_all(-0x1.62e4p-1f), x); /* ln 2 in two parts; the first product is exact */
    r = vf_fma(twos, vf_all(-0x1.7f7d1cp-20f), r);
    /* A minimax fit of e^r for |r| up to ln 2 / 2. */
    vf series = vf_fma(r, vf_all(0.00829031505f), vf_all(0.0418979302f));
    series = vf_fma(series, r, vf_all(0.166676357f));
    series = vf_fma(series, r, vf_all(0.499991506f));
    series = vf_fma(series, r, vf_all(0.999999702f));
    series = vf_fma(series, r, vf_all(1));
    return (vf)((vi)(series * (vf)(((vu)shifted << 23) + (127 << 23))) & ~(x < -87.0f));
}
