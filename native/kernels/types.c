#include "kernels/types.h"

#include <string.h>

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

/* In the 32-value types, value i shares a byte with value i + 16, and has its fifth bit at bit i of a word. */
INLINE uint32_t nibbles(const uint8_t *bytes, int quad) { return bits_at(bytes + quad % 4 * 4, quad / 4 * 4, 4); }
INLINE uint32_t fifth_bits(const uint8_t *bytes, int quad) {
    return ((uint32_t)(bytes[quad / 2] >> quad % 2 * 4 & 15) * 0x00204081 & 0x01010101) << 4;
}

/* In Q4_K and Q5_K, two neighbouring parts share 32 bytes. */
INLINE uint32_t k_nibbles(const uint8_t *bytes, int part, int quad) {
    return bits_at(bytes + part / 2 * 32 + quad * 4, part % 2 * 4, 4);
}

/* A quad of a block as GGUF has it: an unsigned code in each byte. */
INLINE uint32_t read_quad(ws_type type, const uint8_t *block, int part, int quad) {
    switch (type) {
    case WS_Q8_0: return bits_at(block + 2 + quad * 4, 0, 8) ^ 0x80808080;
    case WS_Q4_0: return nibbles(block + 2, quad);
    case WS_Q4_1: return nibbles(block + 4, quad);
    case WS_Q5_0: return nibbles(block + 6, quad) | fifth_bits(block + 2, quad);
    case WS_Q5_1: return nibbles(block + 8, quad) | fifth_bits(block + 4, quad);
    case WS_Q4_K: return k_nibbles(block + 16, part, quad);
    case WS_Q5_K: return k_nibbles(block + 48, part, quad) | bits_at(block + 16 + quad * 4, part, 1) << 4;
    default: /* Q6_K: each 4 parts share 64 bytes of nibbles, and 32 bytes of upper bits */
        return bits_at(block + part / 4 * 64 + part % 2 * 32 + quad * 4, part % 4 / 2 * 4, 4) |
               bits_at(block + 128 + part / 4 * 32 + quad * 4, part % 4 * 2, 2) << 4;
    }
}

INLINE void pack_block(ws_type type, const uint8_t *block, int row, uint8_t *out) {
    const ws_type_info info = ws_types[type];
    for (int at = 0, width; at < ws_header_bytes(type); at += width, out += WS_PANEL_ROWS * width) {
        width = at >= info.halves_at && at < info.halves_at + 2 * info.halves ? 2 : 4;
        memcpy(out + row * width, block + info.header_at + at, (size_t)width);
    }
    for (int part = 0; part < info.block_values / 32; part++) {
        uint32_t fields[8] = {0};
#pragma GCC unroll 8
        for (int quad = 0; quad < 8; quad++) {
            uint32_t codes = read_quad(type, block, part, quad);
            if (info.bits == 8) {
                fields[quad] = codes;
                continue;
            }
            int upper = quad * (info.bits - 4);
            fields[quad % 4] |= (codes & 0x0f0f0f0f) << quad / 4 * 4;
            fields[4 + upper / 8] |= (codes >> 4 & 0x0f0f0f0f) << upper % 8;
        }
        for (int i = 0; i < info.bits; i++, out += WS_PANEL_ROWS * 4) memcpy(out + row * 4, &fields[i], 4);
    }
}

INLINE void pack_as(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels) {
    size_t row_bytes = ws_row_bytes(type, columns);
    for (int64_t first = 0; first < row_count; first += WS_PANEL_ROWS) {
        int count = row_count - first < WS_PANEL_ROWS ? (int)(row_count - first) : WS_PANEL_ROWS;
        const uint8_t *from = rows + (size_t)first * row_bytes;
        uint8_t *panel = panels + (size_t)first * row_bytes;
        if (count < WS_PANEL_ROWS) memset(panel, 0, WS_PANEL_ROWS * row_bytes);
        for (size_t at = 0; at < row_bytes; at += (size_t)ws_types[type].block_bytes)
            for (int row = 0; row < count; row++)
                pack_block(type, from + (size_t)row * row_bytes + at, row, panel + WS_PANEL_ROWS * at);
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
