#include "kernels/types.h"

#include <string.h>

ws_status ws_type_named(const char *name, ws_type *type) {
    for (int i = 0; i < WS_TYPE_COUNT; i++)
        if (!strcmp(name, ws_types[i].name)) return *type = (ws_type)i, WS_OK;
    return ws_fail(WS_INVALID, "There is no type named %s.", name);
}

/* A file has value i's fifth bit at bit i. Kernels want that of value 4j + b at bit 8b + j, in its own byte. */
static uint32_t spread_fifth_bits(uint32_t bits) {
    uint32_t spread = 0;
    for (int j = 0; j < 8; j++) spread |= ((bits >> 4 * j & 15) * 0x00204081 & 0x01010101) << j;
    return spread;
}

/* The two changes beyond interleaving: fifth bits are moved, and Q8_0's codes are made unsigned like all others. */
static uint32_t adapt(ws_type type, int at, uint32_t word) {
    if (type == WS_Q8_0) return word ^ 0x80808080;
    if ((type == WS_Q5_0 && at == 2) || (type == WS_Q5_1 && at == 4)) return spread_fifth_bits(word);
    return word;
}

static void pack_block(ws_type type, const uint8_t *block, size_t row_bytes, int rows, uint8_t *out) {
    const ws_type_info *info = &ws_types[type];
    for (int at = 0; at < info->block_bytes;) {
        uint8_t *field = out + WS_PANEL_ROWS * at;
        if (at >= info->halves_at && at < info->halves_at + 2 * info->halves) {
            for (int row = 0; row < rows; row++) memcpy(field + 2 * row, block + (size_t)row * row_bytes + at, 2);
            at += 2;
            continue;
        }
        for (int row = 0; row < rows; row++) {
            uint32_t word;
            memcpy(&word, block + (size_t)row * row_bytes + at, 4);
            word = adapt(type, at, word);
            memcpy(field + 4 * row, &word, 4);
        }
        at += 4;
    }
}

void ws_pack(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels) {
    size_t row_bytes = ws_row_bytes(type, columns), block_bytes = (size_t)ws_types[type].block_bytes;
    for (int64_t first = 0; first < row_count; first += WS_PANEL_ROWS) {
        int count = row_count - first < WS_PANEL_ROWS ? (int)(row_count - first) : WS_PANEL_ROWS;
        const uint8_t *from = rows + (size_t)first * row_bytes;
        uint8_t *panel = panels + (size_t)first * row_bytes;
        if (count < WS_PANEL_ROWS) memset(panel, 0, WS_PANEL_ROWS * row_bytes);
        for (size_t at = 0; at < row_bytes; at += block_bytes)
            pack_block(type, from + at, row_bytes, count, panel + WS_PANEL_ROWS * at);
    }
}
