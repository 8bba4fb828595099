/* The activations of ranking models, within 1e-6 of themselves. compiler/codegen/scalars.py repeats these very steps,
 * so that generated kernels give the same bits. */
#pragma once

#include "kernels/kernels.h"

/* As ir/linear.py's ACTIVATIONS. */
typedef enum { BY_NOTHING, BY_RELU, BY_SIGMOID, BY_TANH, BY_SILU, BY_EXP } activation;

/* vf_exp, continued up to where f32 overflows. */
INLINE vf exp_of_any(vf x) {
    vi is_large = x > 88.0f;
    vf powers = vf_exp(vf_select(is_large, vf_select(x > 89.0f, vf_all(88), x - 1), x));
    return vf_select(is_large, powers * 2.71828183f, powers);
}

/* Near zero the usual form would cancel, so there it is Taylor's series. */
INLINE vf tanh_of(vf x) {
    vf size = (vf)vf_size_bits(x), square = x * x;
    vf series = vf_fma(square, vf_all(62.0f / 2835), vf_all(-17.0f / 315));
    series = vf_fma(vf_fma(series, square, vf_all(2.0f / 15)), square, vf_all(-1.0f / 3));
    vf falling = vf_exp(-2 * size);
    vf result = vf_select(size < 0.3f, vf_fma(series * square, size, size), (1 - falling) / (1 + falling));
    return (vf)((vi)result | ((vi)x & INT32_MIN));
}

INLINE vf activated(activation by, vf x) {
    if (by == BY_TANH) return tanh_of(x);
    return by == BY_EXP ? exp_of_any(x) : (by == BY_SILU ? x : vf_all(1)) / (1 + exp_of_any(-x));
}

INLINE void activate_by(activation by, const float *x, int64_t count, float *out) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) vf_store(out + i, activated(by, vf_load(x + i)));
    if (i < count) vf_store_some(out + i, count - i, activated(by, vf_load_some(x + i, count - i, 0)));
}

/* For those after BY_RELU. `out` may be `x`. */
static inline void activate(activation by, const float *x, int64_t count, float *out) {
    switch (by) {
    case BY_SIGMOID: activate_by(BY_SIGMOID, x, count, out); break;
    case BY_TANH: activate_by(BY_TANH, x, count, out); break;
    case BY_SILU: activate_by(BY_SILU, x, count, out); break;
    default: activate_by(BY_EXP, x, count, out);
    }
}
