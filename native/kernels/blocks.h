/* Reads codes and scales from a panel, for LANES rows at once. `lane` is the panel row of the first of them. */
#pragma once

#include "kernels/kernels.h"

/* Where 32 columns of a panel are. */
typedef struct {
    const uint8_t *header, *codes;
    const uint8_t *own; /* its factors, if the header has them a byte at a time */
    unsigned index;     /* within its block */
} part;

INLINE part part_of(ws_type type, const uint8_t *panel, uint64_t nth) {
    const unsigned parts = (unsigned)ws_types[type].block_values / 32, index = (unsigned)(nth % parts);
    const uint8_t *header = panel + nth / parts * WS_PANEL_ROWS * (unsigned)ws_packed_block_bytes(type);
    const unsigned before = (unsigned)ws_types[type].header_bytes + index * 4 * (unsigned)ws_types[type].bits;
    const unsigned shared = 2 * (unsigned)ws_types[type].halves, each = (ws_types[type].header_bytes - shared) / parts;
    return (part){header, header + WS_PANEL_ROWS * before, header + WS_PANEL_ROWS * (shared + index * each), index};
}

INLINE vu word_at(const uint8_t *fields, size_t offset, int lane) {
    return vu_load(fields + WS_PANEL_ROWS * offset + 4 * lane);
}

INLINE vf half_at(const uint8_t *fields, size_t offset, int lane) {
    return vf_from_f16(fields + WS_PANEL_ROWS * offset + 2 * lane);
}

INLINE vi byte_at(const uint8_t *fields, int offset, int lane) {
    return vi_from_u8(fields + WS_PANEL_ROWS * offset + lane);
}

INLINE vi signed_byte_at(const uint8_t *fields, int offset, int lane) {
    return vi_from_i8((const int8_t *)fields + WS_PANEL_ROWS * offset + lane);
}

/* In each byte: `count` bits, moved from bit `from` to bit `to`. */
INLINE vu bits_of(vu word, int from, int count, int to) {
    return (from > to ? word >> (from - to) : word << (to - from)) & 0x01010101u * (((1u << count) - 1) << to);
}

/* A code in each byte, as it is stored. */
INLINE vu stored_codes(ws_type type, part from, int quad, int lane) {
    const int bits = ws_types[type].bits, upper = bits - 4;
    if (bits == 8) return word_at(from.codes, 4 * quad, lane);
    if (bits == 2) return bits_of(word_at(from.codes, quad / 4 * 4, lane), quad % 4 * 2, 2, 0);
    if (bits == 3 && quad < 6) return bits_of(word_at(from.codes, quad / 2 * 4, lane), quad % 2 * 3, 3, 0);
    if (bits == 3)
        return bits_of(word_at(from.codes, quad % 2 * 4, lane), 6, 2, 0) |
               bits_of(word_at(from.codes, 8, lane), quad, 1, 2);
    vu low = bits_of(word_at(from.codes, quad % 4 * 4, lane), quad / 4 * 4, 4, 0);
    if (!upper) return low;
    return low | bits_of(word_at(from.codes, 16 + quad * upper / 8 * 4, lane), quad * upper % 8, upper, 4);
}

/* What each stored code is worth, in units of decode_scale. NULL where codes stand for themselves. */
INLINE const int8_t *values_of(ws_type type) {
    static const int8_t iq4[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                        mxfp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                        iq3_s[16] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15},
                        iq3_xxs[16] = {2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31},
                        iq2[16] = {8, 25, 43, 0, -8, -25, -43, 0};
    switch (type) {
    case WS_IQ4_NL:
    case WS_IQ4_XS: return iq4;
    case WS_MXFP4: return mxfp4;
    case WS_IQ3_S: return iq3_s;
    case WS_IQ3_XXS: return iq3_xxs;
    case WS_IQ2_S: return iq2;
    default: return NULL;
    }
}

/* Those values plus the centre, as vu_look_up takes them. It is a constant. */
INLINE vu table_of(ws_type type) {
    vu table = {0};
    UNROLLED (lane, LANES)
        UNROLLED (i, 4) table[lane] |= (uint32_t)(values_of(type)[lane % 4 * 4 + i] + ws_types[type].centre) << 8 * i;
    return table;
}

/* A code in each byte. */
INLINE vu decode_codes(ws_type type, part from, int quad, int lane) {
    vu codes = stored_codes(type, from, quad, lane);
    return values_of(type) ? vu_look_up(table_of(type), codes) : codes;
}

/* Q4_K and Q5_K keep 6-bit factors in three words: `which` is 0 for the scale's and 1 for the minimum's. The first
 * four parts have theirs in word `which`; the others have a nibble of the third word, and that word's top bits. */
INLINE vf k_factor(part from, int which, int lane) {
    vu own = word_at(from.header, 4 + 4 * which, lane);
    if (from.index >= 4) own = bits_of(word_at(from.header, 12, lane), 4 * which, 4, 0) | bits_of(own, 6, 2, 4);
    return half_at(from.header, 2 * which, lane) * vf_from_vi((vi)(own >> from.index % 4 * 8 & 63));
}

/* 2 to the power of a byte less 128. The two smallest are subnormal. */
INLINE vf power_of_two(vi byte) { return (vf)vi_max((byte + 1) << 21, (vi)((vu)(byte - 1) << 23)); }

INLINE vf decode_scale(ws_type type, part from, int nth, int lane) {
    if (type == WS_Q4_K || type == WS_Q5_K) return k_factor(from, 0, lane);
    if (type == WS_MXFP4) return power_of_two(byte_at(from.header, 0, lane));
    const unsigned own = (unsigned)ws_types[type].scales * from.index + (unsigned)nth; /* among the block's scales */
    const vf whole = half_at(from.header, (size_t)ws_types[type].halves_at, lane);
    switch (type) {
    case WS_Q6_K: return whole * vf_from_vi((vi)(word_at(from.header, own / 4 * 4, lane) << (3 - own % 4) * 8) >> 24);
    case WS_Q2_K: return whole * vf_from_vi(byte_at(from.own, nth, lane) & 15);
    case WS_Q3_K:
    case WS_IQ4_XS:
    case WS_IQ3_S: return whole * vf_from_vi(signed_byte_at(from.own, nth, lane));
    case WS_IQ3_XXS: return whole * 0.5f * vf_from_vi(byte_at(from.own, nth, lane));
    case WS_IQ2_S:
        return whole * vf_fma(vf_from_vi(byte_at(from.own, 0, lane) & 15 << 4 * nth), vf_all(nth ? 0x1p-6f : 0x1p-2f),
                              vf_all(0.125f));
    default: return whole;
    }
}

INLINE vf decode_minimum(ws_type type, part from, int nth, int lane) {
    if (type == WS_Q4_K || type == WS_Q5_K) return -k_factor(from, 1, lane);
    if (type != WS_Q2_K) return half_at(from.header, 2, lane);
    return -(half_at(from.header, 2, lane) * vf_from_vi(byte_at(from.own, nth, lane) >> 4));
}

/* One column of a float panel. */
INLINE vf decode_floats(ws_type type, const uint8_t *column, int lane) {
    if (type == WS_F32) return vf_load(column + 4 * lane);
    return type == WS_F16 ? vf_from_f16(column + 2 * lane) : (vf)(vu_from_u16(column + 2 * lane) << 16);
}
