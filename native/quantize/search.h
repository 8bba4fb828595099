/* Chooses a group's scale and minimum, by weighted error. A lane is a row, so LANES groups are searched at once.
 *
 * A try rounds the values with a guessed scale, fits the scale to those levels by least squares, and snaps it to one
 * that the type can store. Five sums give the error of the snapped scale, so no try needs a second pass. */
#pragma once

#include "kernels/simd/vector.h"
#include "quantize/schemes.h"

typedef struct {
    vf scale, minimum;
} line;

typedef struct {
    const ws_scheme *scheme;
    const vf *values, *weights;
    const line *units; /* of the block, in a type with factors; NULL until they are chosen */
    line best;
    vf least_error;
} search;

enum { CURVE_LEVELS = 16, CURVE_TOP_STEP = 23 };
static const float CURVE[CURVE_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

INLINE vf smaller(vf a, vf b) { return vf_select(a < b, a, b); }
INLINE vf size_of(vf v) { return (vf)vf_size_bits(v); }
INLINE vf nearest(vf v) { return v + ROUNDER - ROUNDER; }
INLINE vf between(vf v, int low, int high) { return -vf_max(-vf_max(v, vf_all((float)low)), vf_all((float)-high)); }
INLINE vf over(vf a, vf b) { return (vf)((vi)(a / b) & (size_of(b) > 1e-30f)); }

INLINE vf as_half(vf v) {
    uint16_t halves[LANES];
    vf_to_f16(halves, v);
    return vf_from_f16(halves);
}

/* Two fitted polynomials stand in for a search and a table. The first is within 0.11 of a step, which is enough to
 * compare scales; the second rounds to exactly CURVE. */
INLINE vf near_on_curve(vf x) {
    vf index = vf_fma(vf_fma(x, vf_all(-1.399011e-6f), vf_all(-4.606404e-6f)), x, vf_all(8.121264e-2f));
    vf k = nearest(vf_fma(index, x, vf_all(7.888008f))) - 7.5f;
    vf level = vf_fma(vf_fma(k, vf_all(1.586046e-3f), vf_all(7.866770e-2f)), k, vf_all(-0.1371928f));
    return nearest(vf_fma(vf_fma(level, k, vf_all(11.51721f)), k, vf_all(-4.301251f)));
}

/* The nearest level, and its number from 0. */
INLINE vf level_of(const ws_scheme *scheme, vf x, vu *code) {
    if (!scheme->curved) {
        vf level = nearest(between(x, scheme->lowest, scheme->highest));
        *code = (vu)(level + (ROUNDER - (float)scheme->lowest)) & 255;
        return level;
    }
    vf level = vf_all(CURVE[0]);
    *code = (vu){0};
    UNROLLED (i, CURVE_LEVELS - 1) {
        vi above = x > (CURVE[i] + CURVE[i + 1]) / 2;
        level += (vf)(above & (vi)vf_all(CURVE[i + 1] - CURVE[i]));
        *code -= (vu)above;
    }
    return level;
}

/* The K types subtract their minimum, so its unit is negative here. */
INLINE vf factor_of(const ws_scheme *scheme, vf value, vf unit) {
    return nearest(between(over(value, unit), scheme->least_factor, scheme->most_factor));
}

INLINE vf snap_scale(const search *s, vf scale) {
    if (!s->scheme->most_factor) return as_half(scale);
    return s->units ? factor_of(s->scheme, scale, s->units->scale) * s->units->scale : scale;
}

INLINE vf snap_minimum(const search *s, vf minimum) {
    if (!s->scheme->most_factor) return as_half(minimum);
    return s->units ? factor_of(s->scheme, minimum, s->units->minimum) * s->units->minimum
                    : smaller(minimum, vf_all(0));
}

/* The sums are over what the guess leaves, not over the values: the latter would cancel to nothing in f32. */
INLINE void try_as(search *s, line guess, bool curved, bool has_minimum) {
    const vf inverse = over(vf_all(1), guess.scale);
    const int lowest = s->scheme->lowest, highest = s->scheme->highest;
    vf rr = {0}, rl = {0}, ll = {0}, r1 = {0}, l1 = {0}, total = {0}; /* weighted sums: r is the rest, l the level */
    for (int i = 0; i < s->scheme->group; i++) {
        vf weight = s->weights[i], value = has_minimum ? s->values[i] - guess.minimum : s->values[i];
        vf level = between(value * inverse, lowest, highest);
        level = curved ? near_on_curve(level) : nearest(level);
        vf rest = vf_fma(level, -guess.scale, value), weighted_rest = weight * rest, weighted_level = weight * level;
        rr = vf_fma(weighted_rest, rest, rr);
        rl = vf_fma(weighted_rest, level, rl);
        ll = vf_fma(weighted_level, level, ll);
        if (has_minimum) r1 += weighted_rest, l1 += weighted_level, total += weight;
    }
    vf slope = over(rl, ll);
    if (has_minimum) {
        vf mean = over(l1, total), spread = ll - mean * l1;
        slope = vf_select(spread > 1e-4f * ll, over(rl - mean * r1, spread), slope);
    }
    line found = {snap_scale(s, guess.scale + slope), {0}};
    slope = found.scale - guess.scale;
    vf error = rr + slope * (slope * ll - 2 * rl);
    if (has_minimum) {
        found.minimum = snap_minimum(s, guess.minimum + over(r1 - slope * l1, total));
        vf shift = found.minimum - guess.minimum;
        error += shift * (shift * total + 2 * (slope * l1 - r1));
    }
    vi better = error < s->least_error;
    s->least_error = vf_select(better, error, s->least_error);
    s->best.scale = vf_select(better, found.scale, s->best.scale);
    s->best.minimum = vf_select(better, found.minimum, s->best.minimum);
}

static void try_line(search *s, line guess) {
    if (s->scheme->curved)
        try_as(s, guess, true, false);
    else if (s->scheme->has_minimum)
        try_as(s, guess, false, true);
    else
        try_as(s, guess, false, false);
}

/* Puts the largest value at `count` places around the level `end`: at it, up to a step beyond it, and well within. */
static void try_reaching(search *s, vf peak, int end, int count) {
    float step = s->scheme->curved ? CURVE_TOP_STEP : 1, size = fabsf((float)end), span = step + 0.16f * size;
    for (int i = 0; i < count; i++) {
        float reach = size + step - fmodf(step + span * (float)i / (float)count, span);
        try_line(s, (line){peak * (1 / copysignf(reach, (float)end)), {0}});
    }
}

/* Moves both ends of the range by up to a step, along a sequence that covers a square evenly at any length. */
static void try_ranges(search *s, vf low, vf high, int count) {
    if (s->scheme->most_factor) low = smaller(low, vf_all(0));
    const float levels = (float)s->scheme->highest, outward = 0.015f * levels + 0.1f, span = outward + 0.75f;
    float lower = outward / span, upper = lower;
    for (int i = 0; i < count; i++) {
        float below = lower * span - outward, above = upper * span - outward; /* the steps that are cut off */
        vf scale = (high - low) * (1 / (levels + below + above));
        try_line(s, (line){scale, low + scale * below});
        lower += 0.7548777f, upper += 0.5698403f;
        lower -= (float)(lower >= 1), upper -= (float)(upper >= 1);
    }
}

/* Its scale is NaN if no try had a finite error. */
static line fit_group(const ws_scheme *scheme, const vf *values, const vf *weights, const line *units, int tries) {
    search s = {scheme, values, weights, units, {vf_all(NAN), {0}}, vf_all(INFINITY)};
    vf low = values[0], high = low;
    for (int i = 1; i < scheme->group; i++) low = smaller(low, values[i]), high = vf_max(high, values[i]);
    if (scheme->has_minimum) {
        try_ranges(&s, low, high, tries);
    } else {
        /* The negative side has one more level, and a negative scale lets the largest value use it. */
        vf peak = vf_select(high > -low, high, low);
        int others = scheme->lowest == -scheme->highest ? 0 : tries / 3;
        try_reaching(&s, peak, scheme->lowest, tries - others);
        try_reaching(&s, peak, scheme->highest, others);
    }
    try_line(&s, s.best);
    return s.best;
}

/* Values beyond the threshold keep their sign, and the others become 0. */
static line fit_ternary(const ws_scheme *scheme, const vf *values, const vf *weights, vf *threshold) {
    vf sizes = {0}, kept_sizes = {0}, kept = {0};
    for (int i = 0; i < scheme->group; i++) sizes += size_of(values[i]);
    *threshold = sizes * (0.7f / (float)scheme->group);
    for (int i = 0; i < scheme->group; i++) {
        vf weight = (vf)((vi)weights[i] & (size_of(values[i]) > *threshold));
        kept_sizes = vf_fma(weight, size_of(values[i]), kept_sizes), kept += weight;
    }
    return (line){as_half(over(kept_sizes, kept)), {0}};
}
