/* Element and block types, and the panel layout in which kernels read matrices.
 *
 * A panel is 32 rows of a matrix, block after block, with the rows interleaved field by field. So one vector load
 * gives the same field of neighbouring rows, a lane is a row, and no kernel needs a horizontal sum. A panel has the
 * file's values in the file's number of bytes, is the same on every CPU, and is read as one stream.
 *
 * A block starts with its header: the file's scales, in fields of 2 bytes for f16 and bf16 and of 4 otherwise. What
 * the header has at byte `i` for row `r` is at 32 * i + r * (the field's width). A float is a block with only a header.
 *
 * The codes follow in parts of 32, unsigned, and laid out alike for all types. A part is a few 4-byte fields, and a
 * quad, 4 neighbouring codes, has a code in each byte of a field. With 8 bits, quad q is field q. With fewer, its low
 * nibbles are nibble q / 4 of field q % 4, and the fields from 4 on hold the quads' upper bits in order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/error.h"

#define WS_EACH_QUANTIZED_TYPE(X) \
    X(WS_Q8_0) X(WS_Q4_0) X(WS_Q4_1) X(WS_Q5_0) X(WS_Q5_1) X(WS_Q4_K) X(WS_Q5_K) X(WS_Q6_K)

enum { WS_PANEL_ROWS = 32 };

/* Up to WS_STRING these are the elements of tensors, in the order of plan.py's DTYPES. The rest only store weights. */
typedef enum {
    WS_F32,
    WS_F64,
    WS_BOOL,
    WS_I8,
    WS_I16,
    WS_I32,
    WS_I64,
    WS_U8,
    WS_U16,
    WS_U32,
    WS_U64,
    WS_STRING,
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

/* A quantized value is scale * code + minimum, or without a minimum scale * (code - 2^(bits - 1)). */
typedef struct {
    const char *name;
    int block_values, block_bytes;
    int bits, scales, minimums; /* of a code; in a part; in a part */
    int header_at;              /* in the file's block */
    int halves_at, halves;      /* the header's 2-byte fields */
} ws_type_info;

/* In the header, so that a kernel compiled for one type sees constants. */
static const ws_type_info ws_types[WS_TYPE_COUNT] = {
    // clang-format off
    [WS_F32]  = {"f32",    1,   4,  0, 0, 0,    0,  0, 0},
    [WS_F64]  = {"f64",    1,   8,  0, 0, 0,    0,  0, 0},
    [WS_BOOL] = {"bool",   1,   1,  0, 0, 0,    0,  0, 0},
    [WS_I8]   = {"i8",     1,   1,  0, 0, 0,    0,  0, 0},
    [WS_I16]  = {"i16",    1,   2,  0, 0, 0,    0,  0, 0},
    [WS_I32]  = {"i32",    1,   4,  0, 0, 0,    0,  0, 0},
    [WS_I64]  = {"i64",    1,   8,  0, 0, 0,    0,  0, 0},
    [WS_U8]   = {"u8",     1,   1,  0, 0, 0,    0,  0, 0},
    [WS_U16]  = {"u16",    1,   2,  0, 0, 0,    0,  0, 0},
    [WS_U32]  = {"u32",    1,   4,  0, 0, 0,    0,  0, 0},
    [WS_U64]  = {"u64",    1,   8,  0, 0, 0,    0,  0, 0},
    [WS_STRING] = {"string", 1,   8,  0, 0, 0,    0,  0, 0},
    [WS_F16]  = {"f16",    1,   2,  0, 0, 0,    0,  0, 1},
    [WS_BF16] = {"bf16",   1,   2,  0, 0, 0,    0,  0, 1},
    [WS_Q8_0] = {"q8_0",  32,  34,  8, 1, 0,    0,  0, 1},
    [WS_Q4_0] = {"q4_0",  32,  18,  4, 1, 0,    0,  0, 1},
    [WS_Q4_1] = {"q4_1",  32,  20,  4, 1, 1,    0,  0, 2},
    [WS_Q5_0] = {"q5_0",  32,  22,  5, 1, 0,    0,  0, 1},
    [WS_Q5_1] = {"q5_1",  32,  24,  5, 1, 1,    0,  0, 2},
    [WS_Q4_K] = {"q4_k", 256, 144,  4, 1, 1,    0,  0, 2},
    [WS_Q5_K] = {"q5_k", 256, 176,  5, 1, 1,    0,  0, 2},
    [WS_Q6_K] = {"q6_k", 256, 210,  6, 2, 0,  192, 16, 1},
    // clang-format on
};

ws_status ws_type_named(const char *name, ws_type *type);

static inline int64_t ws_panels(int64_t rows) { return (rows + WS_PANEL_ROWS - 1) / WS_PANEL_ROWS; }

static inline int ws_header_bytes(ws_type type) {
    return ws_types[type].block_bytes - ws_types[type].block_values * ws_types[type].bits / 8;
}

static inline size_t ws_row_bytes(ws_type type, int64_t columns) {
    return (size_t)(columns / ws_types[type].block_values * ws_types[type].block_bytes);
}

static inline size_t ws_panel_bytes(ws_type type, int64_t columns) {
    return WS_PANEL_ROWS * ws_row_bytes(type, columns);
}

/* Writes ws_panels(row_count) panels. Rows that the last one lacks are zero. */
void ws_pack(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels);
