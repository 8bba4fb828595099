/* Element and block types, and the panel layout in which kernels read matrices.
 *
 * A panel is 32 rows of a matrix, block after block, with the rows interleaved field by field. So one vector load
 * gives the same field of neighbouring rows, a lane is a row, and no kernel needs a horizontal sum. A panel has exactly
 * the file's values, is the same on every CPU, and is read as one stream.
 *
 * A block starts with its header: its scales, in fields of 2 bytes for f16 and bf16 and of `field_bytes` otherwise.
 * What the header has at byte `i` for row `r` is at 32 * i + r * (the field's width). A float is a block with only a
 * header.
 *
 * The codes follow in parts of 32, unsigned, and laid out alike for all types. A part is a few 4-byte fields, and a
 * quad, 4 neighbouring codes, has a code in each byte of a field. By the bits of a code:
 *
 *   8        quad q is field q
 *   4 to 6   its low nibbles are nibble q / 4 of field q % 4; the fields from 4 on hold the quads' upper bits in order
 *   3        fields 0 to 2 hold two quads each in their low 6 bits; the top bits of fields 0 and 1 are the low two of
 *            quads 6 and 7, and those of field 2 are their third
 *   2        each field holds four quads in order
 *
 * Most panels have the file's number of bytes. Those of Q3_K and IQ4_XS give each 6-bit factor a byte. The IQ2 and IQ3
 * types, whose files have indices into a grid of vectors, get a code for each value: see grids.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/error.h"

// clang-format off
/* The quantized types whose panels differ. See ws_panel_type. */
#define WS_EACH_PANEL_TYPE(X)                                                               \
    X(WS_Q8_0) X(WS_Q4_0) X(WS_Q4_1) X(WS_Q5_0) X(WS_Q5_1) X(WS_Q4_K) X(WS_Q5_K) X(WS_Q6_K) \
    X(WS_Q2_K) X(WS_Q3_K) X(WS_IQ4_NL) X(WS_IQ4_XS) X(WS_TQ2_0) X(WS_MXFP4) X(WS_IQ3_S) X(WS_IQ3_XXS) X(WS_IQ2_S)
#define WS_EACH_QUANTIZED_TYPE(X) WS_EACH_PANEL_TYPE(X) X(WS_IQ2_XS) X(WS_IQ2_XXS)
// clang-format on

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
    WS_Q2_K,
    WS_Q3_K,
    WS_IQ4_NL,
    WS_IQ4_XS,
    WS_TQ2_0,
    WS_MXFP4,
    WS_IQ3_S,
    WS_IQ3_XXS,
    WS_IQ2_S,
    WS_IQ2_XS,
    WS_IQ2_XXS,
    WS_TYPE_COUNT
} ws_type;

/* A quantized value is scale * (code - centre) + minimum. Some types first look their codes up in a table of 16. A
 * type has either minimums or a centre, which is a power of two. From 4 on, no code is twice the centre or more. */
typedef struct {
    char name[8];
    uint16_t block_values, block_bytes;     /* in a file */
    uint8_t header_bytes;                   /* in a panel */
    uint8_t bits, centre, scales, minimums; /* of a stored code; see above; in a part; in a part */
    uint8_t header_at;                      /* in the file's block */
    uint8_t halves_at, halves, field_bytes; /* the header's 2-byte fields; the width of its others */
} ws_type_info;

/* In the header, so that a kernel compiled for one type sees constants. Most files get a copy, so it is kept small. */
static const ws_type_info ws_types[WS_TYPE_COUNT] = {
    // clang-format off
    [WS_F32]     = {"f32",       1,   4,   4,  0,   0, 0, 0,    0,  0, 0, 4},
    [WS_F64]     = {"f64",       1,   8,   8,  0,   0, 0, 0,    0,  0, 0, 8},
    [WS_BOOL]    = {"bool",      1,   1,   1,  0,   0, 0, 0,    0,  0, 0, 1},
    [WS_I8]      = {"i8",        1,   1,   1,  0,   0, 0, 0,    0,  0, 0, 1},
    [WS_I16]     = {"i16",       1,   2,   2,  0,   0, 0, 0,    0,  0, 0, 2},
    [WS_I32]     = {"i32",       1,   4,   4,  0,   0, 0, 0,    0,  0, 0, 4},
    [WS_I64]     = {"i64",       1,   8,   8,  0,   0, 0, 0,    0,  0, 0, 8},
    [WS_U8]      = {"u8",        1,   1,   1,  0,   0, 0, 0,    0,  0, 0, 1},
    [WS_U16]     = {"u16",       1,   2,   2,  0,   0, 0, 0,    0,  0, 0, 2},
    [WS_U32]     = {"u32",       1,   4,   4,  0,   0, 0, 0,    0,  0, 0, 4},
    [WS_U64]     = {"u64",       1,   8,   8,  0,   0, 0, 0,    0,  0, 0, 8},
    [WS_STRING]  = {"string",    1,   8,   8,  0,   0, 0, 0,    0,  0, 0, 8},
    [WS_F16]     = {"f16",       1,   2,   2,  0,   0, 0, 0,    0,  0, 1, 0},
    [WS_BF16]    = {"bf16",      1,   2,   2,  0,   0, 0, 0,    0,  0, 1, 0},
    [WS_Q8_0]    = {"q8_0",     32,  34,   2,  8, 128, 1, 0,    0,  0, 1, 0},
    [WS_Q4_0]    = {"q4_0",     32,  18,   2,  4,   8, 1, 0,    0,  0, 1, 0},
    [WS_Q4_1]    = {"q4_1",     32,  20,   4,  4,   0, 1, 1,    0,  0, 2, 0},
    [WS_Q5_0]    = {"q5_0",     32,  22,   2,  5,  16, 1, 0,    0,  0, 1, 0},
    [WS_Q5_1]    = {"q5_1",     32,  24,   4,  5,   0, 1, 1,    0,  0, 2, 0},
    [WS_Q4_K]    = {"q4_k",    256, 144,  16,  4,   0, 1, 1,    0,  0, 2, 4},
    [WS_Q5_K]    = {"q5_k",    256, 176,  16,  5,   0, 1, 1,    0,  0, 2, 4},
    [WS_Q6_K]    = {"q6_k",    256, 210,  18,  6,  32, 2, 0,  192, 16, 1, 4},
    [WS_Q2_K]    = {"q2_k",    256,  84,  20,  2,   0, 2, 2,   80,  0, 2, 1},
    [WS_Q3_K]    = {"q3_k",    256, 110,  18,  3,   4, 2, 0,  108,  0, 1, 1},
    [WS_IQ4_NL]  = {"iq4_nl",   32,  18,   2,  4, 128, 1, 0,    0,  0, 1, 0},
    [WS_IQ4_XS]  = {"iq4_xs",  256, 136,  10,  4, 128, 1, 0,    0,  0, 1, 1},
    [WS_TQ2_0]   = {"tq2_0",   256,  66,   2,  2,   1, 1, 0,   64,  0, 1, 0},
    [WS_MXFP4]   = {"mxfp4",    32,  17,   1,  4,  16, 1, 0,    0,  0, 0, 1},
    [WS_IQ3_S]   = {"iq3_s",   256, 110,  10,  4,  16, 1, 0,    0,  0, 1, 1},
    [WS_IQ3_XXS] = {"iq3_xxs", 256,  98,  10,  4,  32, 1, 0,    0,  0, 1, 1},
    [WS_IQ2_S]   = {"iq2_s",   256,  82,  10,  3,  64, 2, 0,    0,  0, 1, 1},
    [WS_IQ2_XS]  = {"iq2_xs",  256,  74,  10,  3,  64, 2, 0,    0,  0, 1, 1},
    [WS_IQ2_XXS] = {"iq2_xxs", 256,  66,  10,  3,  64, 2, 0,    0,  0, 1, 1},
    // clang-format on
};

ws_status ws_type_named(const char *name, ws_type *type);

static inline int64_t ws_panels(int64_t rows) { return (rows + WS_PANEL_ROWS - 1) / WS_PANEL_ROWS; }

/* The IQ2 types differ in their grids, which panels do without, so they share their kernels. */
static inline ws_type ws_panel_type(ws_type type) { return type == WS_IQ2_XS || type == WS_IQ2_XXS ? WS_IQ2_S : type; }

/* What one row's block takes in a panel, which is never less than in a file. */
static inline int ws_packed_block_bytes(ws_type type) {
    return ws_types[type].header_bytes + ws_types[type].block_values * ws_types[type].bits / 8;
}

/* In a file. */
static inline size_t ws_row_bytes(ws_type type, int64_t columns) {
    return (size_t)(columns / ws_types[type].block_values * ws_types[type].block_bytes);
}

static inline size_t ws_panel_bytes(ws_type type, int64_t columns) {
    return WS_PANEL_ROWS * (size_t)(columns / ws_types[type].block_values * ws_packed_block_bytes(type));
}

/* Writes ws_panels(row_count) panels. Rows that the last one lacks are zero. */
void ws_pack(ws_type type, const uint8_t *rows, int64_t row_count, int64_t columns, uint8_t *panels);
