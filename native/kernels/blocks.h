/* How each quantized type is read from a panel. A new type is a row of `block_forms` and a case in each decoder.
 *
 * A part is 32 neighbouring values of a block, and a quad is 4 of a part. A value is scale * (code - centre), or
 * scale * code + minimum. `lane` is the panel row of a vector's first lane; offsets are those of the file's block. */
#pragma once

#include "kernels/kernels.h"

#define EACH_QUANTIZED_TYPE(X) X(WS_Q8_0) X(WS_Q4_0) X(WS_Q4_1) X(WS_Q5_0) X(WS_Q5_1) X(WS_Q4_K) X(WS_Q5_K) X(WS_Q6_K)

typedef struct {
    int bits; /* of a code; its centre is 2^(bits - 1) */
    bool has_minimum;
    int scales; /* in a part */
} block_form;

static const block_form block_forms[WS_TYPE_COUNT] = {
    [WS_Q8_0] = {8, false, 1}, [WS_Q4_0] = {4, false, 1}, [WS_Q4_1] = {4, true, 1}, [WS_Q5_0] = {5, false, 1},
    [WS_Q5_1] = {5, true, 1},  [WS_Q4_K] = {4, true, 1},  [WS_Q5_K] = {5, true, 1}, [WS_Q6_K] = {6, false, 2},
};

INLINE vu word_at(const uint8_t *block, int offset, int lane) {
    return vu_load(block + WS_PANEL_ROWS * offset + 4 * lane);
}

INLINE vf half_at(const uint8_t *block, int offset, int lane) {
    return vf_from_f16(block + WS_PANEL_ROWS * offset + 2 * lane);
}

/* In each byte: `count` bits, moved from bit `from` to bit `to`. */
INLINE vu bits_of(vu word, int from, int count, int to) {
    return (from > to ? word >> (from - to) : word << (to - from)) & 0x01010101u * (((1u << count) - 1) << to);
}

/* In the 32-value types, value i shares a byte with value i + 16. */
INLINE vu nibbles_at(const uint8_t *block, int offset, int quad, int lane) {
    return bits_of(word_at(block, offset + quad % 4 * 4, lane), quad / 4 * 4, 4, 0);
}

/* In Q4_K and Q5_K, two neighbouring parts share 32 bytes. */
INLINE vu k_nibbles_at(const uint8_t *block, int offset, int part, int quad, int lane) {
    return bits_of(word_at(block, offset + part / 2 * 32 + quad * 4, lane), part % 2 * 4, 4, 0);
}

/* One byte for each code. */
INLINE vu decode_codes(ws_type type, const uint8_t *block, int part, int quad, int lane) {
    switch (type) {
    case WS_Q8_0: return word_at(block, 2 + quad * 4, lane);
    case WS_Q4_0: return nibbles_at(block, 2, quad, lane);
    case WS_Q4_1: return nibbles_at(block, 4, quad, lane);
    case WS_Q5_0: return nibbles_at(block, 6, quad, lane) | bits_of(word_at(block, 2, lane), quad, 1, 4);
    case WS_Q5_1: return nibbles_at(block, 8, quad, lane) | bits_of(word_at(block, 4, lane), quad, 1, 4);
    case WS_Q4_K: return k_nibbles_at(block, 16, part, quad, lane);
    case WS_Q5_K:
        return k_nibbles_at(block, 48, part, quad, lane) | bits_of(word_at(block, 16 + quad * 4, lane), part, 1, 4);
    default: /* Q6_K: each 4 parts share 64 bytes of nibbles, and 32 bytes of upper bits */
        return bits_of(word_at(block, part / 4 * 64 + part % 2 * 32 + quad * 4, lane), part % 4 / 2 * 4, 4, 0) |
               bits_of(word_at(block, 128 + part / 4 * 32 + quad * 4, lane), part % 4 * 2, 2, 4);
    }
}

/* Q4_K and Q5_K keep 6-bit factors in three words: `which` is 0 for the scale's and 1 for the minimum's. The first
 * four parts have theirs in word `which`; the others have a nibble of the third word, and that word's top bits. */
INLINE vf k_factor(const uint8_t *block, int part, int which, int lane) {
    vu own = word_at(block, 4 + 4 * which, lane);
    if (part >= 4) own = bits_of(word_at(block, 12, lane), 4 * which, 4, 0) | bits_of(own, 6, 2, 4);
    return half_at(block, 2 * which, lane) * vf_from_vi((vi)(own >> part % 4 * 8 & 63));
}

INLINE vf decode_scale(ws_type type, const uint8_t *block, int part, int index, int lane) {
    if (type == WS_Q4_K || type == WS_Q5_K) return k_factor(block, part, 0, lane);
    if (type != WS_Q6_K) return half_at(block, 0, lane);
    int byte = 2 * part + index;
    vi factor = (vi)(word_at(block, 192 + byte / 4 * 4, lane) << (3 - byte % 4) * 8) >> 24;
    return half_at(block, 208, lane) * vf_from_vi(factor);
}

INLINE vf decode_minimum(ws_type type, const uint8_t *block, int part, int lane) {
    return type == WS_Q4_K || type == WS_Q5_K ? -k_factor(block, part, 1, lane) : half_at(block, 2, lane);
}

/* LANES rows of one column of a float panel. */
INLINE vf decode_floats(ws_type type, const uint8_t *column, int lane) {
    if (type == WS_F32) return vf_load(column + 4 * lane);
    return type == WS_F16 ? vf_from_f16(column + 2 * lane) : (vf)(vu_from_u16(column + 2 * lane) << 16);
}
