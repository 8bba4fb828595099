#include "kernels/types.h"

#include <string.h>

#include "kernels/grids.h"

#define INLINE static inline __attribute__((always_inline))

ws_status ws_type_named(const char *name, ws_type *type) {
    for (int i = 0; i < WS_TYPE_COUNT; i++)
        if (!strcmp(name, ws_types[i].name)) return *type = (ws_type)i, WS_OK;
    return ws_fail(WS_INVALID, "There is no type named %s.", name);
}

/* From each of 4 bytes: `count` bits, from bit `from` on. */
INLINE uint32_t bits_at(const uint8_t *bytes, int from, int count) {
    uint32_t word;
    memcpy(&word, bytes, 4);
    return word >> from & 0x01010101u * ((1u << count) - 1);
}

/* The lowest 4 bits, one in each byte. */
INLINE uint32_t spread(uint32_t bits) { return (bits & 15) * 0x00204081 & 0x01010101; }

/* In the 32-value types, value i shares a byte with value i + 16, and has its fifth bit at bit i of a word. */
INLINE uint32_t nibbles(const uint8_t *bytes, int quad) { return bits_at(bytes + quad % 4 * 4, quad / 4 * 4, 4); }
INLINE uint32_t fifth_bits(const uint8_t *bytes, int quad) { return spread(bytes[quad / 2] >> quad % 2 * 4) << 4; }

/* In Q4_K and Q5_K, two neighbouring parts share 32 bytes. */
INLINE uint32_t k_nibbles(const uint8_t *bytes, int part, int quad) {
    return bits_at(bytes + part / 2 * 32 + quad * 4, part % 2 * 4, 4);
}

/* In the types with 2-bit fields, four neighbouring parts share 32 bytes. */
INLINE uint32_t k_pairs(const uint8_t *bytes, int part, int quad) {
    return bits_at(bytes + part / 4 * 32 + quad * 4, part % 4 * 2, 2);
}

INLINE uint32_t number_at(const uint8_t *bytes, size_t width) {
    uint32_t number = 0;
    memcpy(&number, bytes, width);
    return number;
}

/* Eight signs are stored as seven, and an even number of them are set. */
INLINE uint32_t with_last_sign(uint32_t seven) { return (seven & 127) | (uint32_t)__builtin_parity(seven & 127) << 7; }

/* Half of a vector of the grid, and of its 8 signs. */
INLINE uint32_t iq2_codes(uint32_t vector, uint32_t signs, int quad) {
    uint32_t levels = vector >> quad % 2 * 8 & 255;
    return ((levels | levels << 6 | levels << 12 | levels << 18) & 0x03030303) | spread(signs >> quad % 2 * 4) << 2;
}

/* A whole vector, and half of the 8 signs that it shares with its neighbour. */
INLINE uint32_t iq3_codes(uint32_t vector, uint32_t signs, int quad) {
    uint32_t pairs = (vector | vector << 8) & 0x00ff00ff;
    return ((pairs | pairs << 4) & 0x07070707) | spread(signs >> quad % 2 * 4) << 3;
}

INLINE uint32_t read_grid_quad(ws_type type, const uint8_t *block, int part, int quad) {
    const int eight = 4 * part + quad / 2, four = 8 * part + quad; /* which run of so many values this is in */
    switch (type) {
    case WS_IQ3_S: /* 64 low bytes of indices, their ninth bits, and 256 signs */
        return iq3_codes(ws_iq3_s_grid[block[2 + four] | (block[66 + part] >> quad & 1) << 8], block[74 + eight], quad);
    case WS_IQ3_XXS: /* 64 indices, then for each part a word of 28 signs and a factor */
        return iq3_codes(ws_iq3_xxs_grid[block[2 + four]],
                         with_last_sign(number_at(block + 66 + 4 * part, 4) >> quad / 2 * 7), quad);
    case WS_IQ2_S: /* 32 low bytes of indices, 256 signs, and the indices' upper two bits */
        return iq2_codes(ws_iq2_s_grid[block[2 + eight] | (block[66 + part] >> quad / 2 * 2 & 3) << 8],
                         block[34 + eight], quad);
    case WS_IQ2_XS: /* 32 times 9 bits of index and 7 of signs */
        return iq2_codes(ws_iq2_xs_grid[number_at(block + 2 + 2 * eight, 2) & 511],
                         with_last_sign(block[3 + 2 * eight] >> 1), quad);
    default: /* IQ2_XXS: for each part 4 indices, and a word of 28 signs and a factor */
        return iq2_codes(ws_iq2_xxs_grid[block[2 + 8 * part + quad / 2]],
                         with_last_sign(number_at(block + 6 + 8 * part, 4) >> quad / 2 * 7), quad);
    }
}

/* A quad of a block as GGUF has it: an unsigned code in each byte. */
INLINE uint32_t read_quad(ws_type type, const uint8_t *block, int part, int quad) {
    switch (type) {
    case WS_Q8_0: return bits_at(block + 2 + quad * 4, 0, 8) ^ 0x80808080;
    case WS_Q4_0:
    case WS_IQ4_NL: return nibbles(block + 2, quad);
    case WS_Q4_1: return nibbles(block + 4, quad);
    case WS_Q5_0: return nibbles(block + 6, quad) | fifth_bits(block + 2, quad);
    case WS_Q5_1: return nibbles(block + 8, quad) | fifth_bits(block + 4, quad);
    case WS_Q4_K: return k_nibbles(block + 16, part, quad);
    case WS_Q5_K: return k_nibbles(block + 48, part, quad) | bits_at(block + 16 + quad * 4, part, 1) << 4;
    case WS_Q6_K: /* each 4 parts share 64 bytes of nibbles */
        return bits_at(block + part / 4 * 64 + part % 2 * 32 + quad * 4, part % 4 / 2 * 4, 4) |
               k_pairs(block + 128, part, quad) << 4;
    case WS_Q2_K: return k_pairs(block + 16, part, quad);
    case WS_Q3_K: return k_pairs(block + 32, part, quad) | bits_at(block + quad * 4, part, 1) << 2;
    case WS_IQ4_XS: return nibbles(block + 8 + 16 * part, quad);
    case WS_TQ2_0: return k_pairs(block, part, quad);
    case WS_MXFP4: return nibbles(block + 1, quad);
    default: return read_grid_quad(type, block, part, quad);
    }
}

/* For the types whose header is f16 fields and then a byte at a time: the `nth` of those bytes. */
INLINE int read_factor(ws_type type, const uint8_t *block, int nth) {
    switch (type) {
    case WS_Q3_K:
        return ((block[96 + nth % 8] >> nth / 8 * 4 & 15) | (block[104 + nth % 4] >> nth / 4 * 2 & 3) << 4) - 32;
    case WS_IQ4_XS:
        return ((block[4 + nth / 2] >> nth % 2 * 4 & 15) | (block[2 + nth / 4] >> nth % 4 * 2 & 3) << 4) - 32;
    case WS_IQ3_S: return 1 + 2 * (block[106 + nth / 2] >> nth % 2 * 4 & 15);
    case WS_IQ3_XXS: return 1 + 2 * (block[69 + 4 * nth] >> 4);
    case WS_IQ2_S: return block[74 + nth];
    case WS_IQ2_XS: return block[66 + nth];
    case WS_IQ2_XXS: return (block[9 + 8 * nth] >> 4) * 0x11; /* the same for both halves of a part */
    default: return block[nth];
    }
}

INLINE uint8_t *pack_header(ws_type type, const uint8_t *block, int row, uint8_t *out) {
    const ws_type_info info = ws_types[type];
#pragma GCC unroll 18
    for (int at = 0; at < info.header_bytes;) {
        int width = at >= info.halves_at && at < info.halves_at + 2 * info.halves ? 2 : info.field_bytes;
        if (width == 1)
            out[row] = (uint8_t)read_factor(type, block, at - 2 * info.halves);
        else
            memcpy(out + row * width, block + info.header_at + at, (size_t)width);
        at += width, out += WS_PANEL_ROWS * width;
    }
    return out;
}

INLINE void place_quad(int bits, int quad, uint32_t codes, uint32_t *fields) {
    if (bits == 8) {
        fields[quad] = codes;
    } else if (bits == 2) {
        fields[quad / 4] |= codes << quad % 4 * 2;
    } else if (bits == 3 && quad < 6) {
        fields[quad / 2] |= codes << quad % 2 * 3;
    } else if (bits == 3) {
        fields[quad - 6] |= (codes & 0x03030303) << 6;
        fields[2] |= (codes & 0x04040404) << (quad - 2);
    } else {
        int upper = quad * (bits - 4);
        fields[quad % 4] |= (codes & 0x0f0f0f0f) << quad / 4 * 4;
        fields[4 + upper / 8] |= (codes >> 4 & 0x0f0f0f0f) << upper % 8;
    }
}

INLINE void pack_block(ws_type type, const uint8_t *block, int row, uint8_t *out) {
    const ws_type_info info = ws_types[type];
    out = pack_header(type, block, row, out);
    for (int part = 0; part < info.block_values / 32; part++) {
        uint32_t fields[8] = {0};
#pragma GCC unroll 8
        for (int quad = 0; quad < 8; quad++) place_quad(info.bits, quad, read_quad(type, block, part, quad), fields);
        for (int i = 0; i < info.bits; i++, out += WS_PANEL_ROWS * 4) memcpy(out + row * 4, &fields[i], 4);
    }
}

INLINE void pack_as(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *out) {
    size_t row_bytes = ws_row_bytes(type, columns);
    for (int64_t first = 0; first < row_count; first += WS_PANEL_ROWS) {
        int count = row_count - first < WS_PANEL_ROWS ? (int)(row_count - first) : WS_PANEL_ROWS;
        const uint8_t *from = rows + (size_t)first * row_bytes;
        if (count < WS_PANEL_ROWS) memset(out, 0, ws_panel_bytes(type, columns));
        for (size_t at = 0; at < row_bytes; at += (size_t)ws_types[type].block_bytes) {
            for (int row = 0; row < count; row++) pack_block(type, from + (size_t)row * row_bytes + at, row, out);
            out += WS_PANEL_ROWS * ws_packed_block_bytes(type);
        }
    }
}

void ws_pack(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels) {
    switch (type) {
#define CASE(TYPE) \
    case TYPE: pack_as(TYPE, rows, row_count, columns, panels); break;
        WS_EACH_QUANTIZED_TYPE(CASE)
        CASE(WS_F32)
    default: pack_as(WS_F16, rows, row_count, columns, panels);
    }
}
