/* Writes blocks as GGUF has them, for LANES rows at once. formats/blocks.py describes each layout as it reads it. */
#pragma once

#include "quantize/search.h"

enum { MOST_VALUES = 256, MOST_GROUPS = 16, MOST_BYTES = 212 /* whole words */ };

/* Codes count from the lowest level, and factors from the least. A block with no factors has its line as `units`. */
typedef struct {
    line units;
    vu codes[MOST_VALUES], scales[MOST_GROUPS], minimums[MOST_GROUPS];
} block;

/* Each of these writes a byte to a vector, and returns the next place. */

INLINE vu *put_half(vu *out, vf value) {
    uint16_t halves[LANES];
    vf_to_f16(halves, value);
    out[0] = vu_from_u16(halves) & 255, out[1] = vu_from_u16(halves) >> 8;
    return out + 2;
}

/* Of `count` numbers, `bits` bits from bit `from` on. A run of bytes gets its lowest fields first, then the next. */
INLINE vu *put_fields(vu *out, const vu *numbers, int count, int from, int bits, int run) {
    for (const vu *end = numbers + count; numbers < end; numbers += run * 8 / bits)
        for (int i = 0; i < run; i++) {
            vu byte = {0};
            UNROLLED (field, 8 / bits) byte |= (numbers[field * run + i] >> from & ((1u << bits) - 1)) << field * bits;
            *out++ = byte;
        }
    return out;
}

INLINE vu *put_signed(vu *out, const vu *numbers, int count, unsigned zero) {
    for (int i = 0; i < count; i++) *out++ = (numbers[i] - zero) & 255;
    return out;
}

/* The header of Q4_K and Q5_K. */
INLINE vu *put_six_bit_factors(vu *out, const block *b) {
    out = put_half(put_half(out, b->units.scale), -b->units.minimum);
    for (int i = 0; i < 4; i++) {
        out[i] = b->scales[i] | b->scales[i + 4] >> 4 << 6;
        out[i + 4] = b->minimums[i] | b->minimums[i + 4] >> 4 << 6;
        out[i + 8] = (b->scales[i + 4] & 15) | (b->minimums[i + 4] & 15) << 4;
    }
    return out + 12;
}

static vu *put_block(vu *out, ws_type type, const block *b) {
    switch (type) {
    case WS_Q8_0: return put_signed(put_half(out, b->units.scale), b->codes, 32, 127);
    case WS_Q2_K:
        for (int i = 0; i < 16; i++) *out++ = b->scales[i] | b->minimums[i] << 4;
        return put_half(put_half(put_fields(out, b->codes, 256, 0, 2, 32), b->units.scale), -b->units.minimum);
    case WS_Q3_K:
        out = put_fields(put_fields(out, b->codes, 256, 2, 1, 32), b->codes, 256, 0, 2, 32);
        return put_half(put_fields(put_fields(out, b->scales, 16, 0, 4, 8), b->scales, 16, 4, 2, 4), b->units.scale);
    case WS_Q4_K: return put_fields(put_six_bit_factors(out, b), b->codes, 256, 0, 4, 32);
    case WS_Q5_K:
        return put_fields(put_fields(put_six_bit_factors(out, b), b->codes, 256, 4, 1, 32), b->codes, 256, 0, 4, 32);
    case WS_Q6_K:
        out = put_fields(put_fields(out, b->codes, 256, 0, 4, 64), b->codes, 256, 4, 2, 32);
        return put_half(put_signed(out, b->scales, 16, 128), b->units.scale);
    case WS_IQ4_XS:
        out = put_fields(put_fields(put_half(out, b->units.scale), b->scales, 8, 4, 2, 1), b->scales, 8, 0, 4, 1);
        return put_fields(out, b->codes, 256, 0, 4, 16);
    case WS_TQ2_0: return put_half(put_fields(out, b->codes, 256, 0, 2, 32), b->units.scale);
    default: /* the other types of 32 values */
        out = put_half(out, b->units.scale);
        if (schemes[type].has_minimum) out = put_half(out, b->units.minimum);
        if (type == WS_Q5_0 || type == WS_Q5_1) out = put_fields(out, b->codes, 32, 4, 1, 1);
        return put_fields(out, b->codes, 32, 0, 4, 16);
    }
}

/* Every type's size is even. */
static void write_blocks(ws_type type, const block *b, uint8_t *out, size_t row_bytes, int rows) {
    vu bytes[MOST_BYTES], *end = put_block(bytes, type, b);
    for (vu *at = bytes; at < end; at += 4, out += 4) {
        vu word = at[0] | at[1] << 8;
        if (at + 2 < end) word |= at[2] << 16 | at[3] << 24;
        uint32_t words[LANES];
        memcpy(words, &word, sizeof words);
        for (int row = 0; row < rows; row++)
            if (at + 2 < end)
                memcpy(out + (size_t)row * row_bytes, &words[row], 4);
            else
                memcpy(out + (size_t)row * row_bytes, &words[row], 2);
    }
}
