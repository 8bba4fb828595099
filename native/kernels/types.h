/* Element and block types, and the panel layout in which kernels read matrices.
 *
 * A panel is 32 rows of a matrix, block after block. Within a block the rows are interleaved field by field: what a
 * file has at byte `i` of row `r`'s block, a panel has at 32 * i + r * (the field's width). Fields are 4 bytes wide,
 * or 2 for f16 and bf16 values. So one vector load gives the same field of neighbouring rows, a lane is a row, and no
 * kernel needs a horizontal sum. A panel has exactly the file's bytes, is the same on every CPU, and is one stream. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/error.h"

enum { WS_PANEL_ROWS = 32 };

typedef enum {
    WS_F32,
    WS_I32,
    WS_F16,
    WS_BF16,
    WS_Q8_0,
    WS_Q4_0,
    WS_Q4_1,
    WS_Q5_0,
    WS_Q5_1,
    WS_Q4_K,
    WS_Q5_K,
    WS_Q6_K,
    WS_TYPE_COUNT
} ws_type;

typedef struct {
    const char *name;
    int block_values, block_bytes;
    int halves_at, halves; /* where its 2-byte fields are, and how many */
} ws_type_info;

/* In the header, so that a kernel compiled for one type sees constants. */
static const ws_type_info ws_types[WS_TYPE_COUNT] = {
    [WS_F32] = {"f32", 1, 4, 0, 0},       [WS_I32] = {"i32", 1, 4, 0, 0},       [WS_F16] = {"f16", 1, 2, 0, 1},
    [WS_BF16] = {"bf16", 1, 2, 0, 1},     [WS_Q8_0] = {"q8_0", 32, 34, 0, 1},   [WS_Q4_0] = {"q4_0", 32, 18, 0, 1},
    [WS_Q4_1] = {"q4_1", 32, 20, 0, 2},   [WS_Q5_0] = {"q5_0", 32, 22, 0, 1},   [WS_Q5_1] = {"q5_1", 32, 24, 0, 2},
    [WS_Q4_K] = {"q4_k", 256, 144, 0, 2}, [WS_Q5_K] = {"q5_k", 256, 176, 0, 2}, [WS_Q6_K] = {"q6_k", 256, 210, 208, 1},
};

ws_status ws_type_named(const char *name, ws_type *type);

static inline int64_t ws_panels(int64_t rows) { return (rows + WS_PANEL_ROWS - 1) / WS_PANEL_ROWS; }

static inline size_t ws_row_bytes(ws_type type, int64_t columns) {
    return (size_t)(columns / ws_types[type].block_values * ws_types[type].block_bytes);
}

static inline size_t ws_panel_bytes(ws_type type, int64_t columns) {
    return WS_PANEL_ROWS * ws_row_bytes(type, columns);
}

/* Writes ws_panels(row_count) panels. Rows that the last one lacks are zero. */
void ws_pack(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels);
