/* Reads codes and scales from a panel, for LANES rows at once. `lane` is the panel row of the first of them. */
#pragma once

#include "kernels/kernels.h"

/* Where 32 columns of a panel are. */
typedef struct {
    const uint8_t *header, *codes;
    unsigned index; /* within its block */
} part;

INLINE part part_of(ws_type type, const uint8_t *panel, uint64_t nth) {
    const unsigned parts = (unsigned)ws_types[type].block_values / 32, index = (unsigned)(nth % parts);
    const uint8_t *header = panel + nth / parts * WS_PANEL_ROWS * (unsigned)ws_types[type].block_bytes;
    return (part){header, header + WS_PANEL_ROWS * (ws_header_bytes(type) + index * 4 * ws_types[type].bits), index};
}

INLINE vu word_at(const uint8_t *fields, size_t offset, int lane) {
    return vu_load(fields + WS_PANEL_ROWS * offset + 4 * lane);
}

INLINE vf half_at(const uint8_t *fields, size_t offset, int lane) {
    return vf_from_f16(fields + WS_PANEL_ROWS * offset + 2 * lane);
}

/* In each byte: `count` bits, moved from bit `from` to bit `to`. */
INLINE vu bits_of(vu word, int from, int count, int to) {
    return (from > to ? word >> (from - to) : word << (to - from)) & 0x01010101u * (((1u << count) - 1) << to);
}

/* A code in each byte. */
INLINE vu decode_codes(ws_type type, part from, int quad, int lane) {
    const int upper = ws_types[type].bits - 4;
    if (upper == 4) return word_at(from.codes, 4 * quad, lane);
    vu low = bits_of(word_at(from.codes, quad % 4 * 4, lane), quad / 4 * 4, 4, 0);
    if (!upper) return low;
    return low | bits_of(word_at(from.codes, 16 + quad * upper / 8 * 4, lane), quad * upper % 8, upper, 4);
}

/* Q4_K and Q5_K keep 6-bit factors in three words: `which` is 0 for the scale's and 1 for the minimum's. The first
 * four parts have theirs in word `which`; the others have a nibble of the third word, and that word's top bits. */
INLINE vf k_factor(part from, int which, int lane) {
    vu own = word_at(from.header, 4 + 4 * which, lane);
    if (from.index >= 4) own = bits_of(word_at(from.header, 12, lane), 4 * which, 4, 0) | bits_of(own, 6, 2, 4);
    return half_at(from.header, 2 * which, lane) * vf_from_vi((vi)(own >> from.index % 4 * 8 & 63));
}

INLINE vf decode_scale(ws_type type, part from, int nth, int lane) {
    if (type == WS_Q4_K || type == WS_Q5_K) return k_factor(from, 0, lane);
    if (type != WS_Q6_K) return half_at(from.header, 0, lane);
    unsigned byte = 2 * from.index + (unsigned)nth;
    vi factor = (vi)(word_at(from.header, byte / 4 * 4, lane) << (3 - byte % 4) * 8) >> 24;
    return half_at(from.header, 16, lane) * vf_from_vi(factor);
}

INLINE vf decode_minimum(ws_type type, part from, int lane) {
    return type == WS_Q4_K || type == WS_Q5_K ? -k_factor(from, 1, lane) : half_at(from.header, 2, lane);
}

/* One column of a float panel. */
INLINE vf decode_floats(ws_type type, const uint8_t *column, int lane) {
    if (type == WS_F32) return vf_load(column + 4 * lane);
    return type == WS_F16 ? vf_from_f16(column + 2 * lane) : (vf)(vu_from_u16(column + 2 * lane) << 16);
}
