/* Float panels times f32 rows, for float weights and for attention. Each sum is one chain of FMAs in column order. */
#include "kernels/blocks.h"
#include "kernels/products.h"

INLINE void multiply_tile(ws_type type, int tokens, const float_product *product, int64_t first_row) {
    const int vectors = tile_vectors(FLOAT_SUMS, tokens), column_bytes = WS_PANEL_ROWS * ws_types[type].block_bytes;
    const int64_t width = product->width, stride = product->sums_stride;
    const float *rows[FLOAT_TOKENS];
    UNROLLED (t, tokens) rows[t] = product->rows[first_row + t] + product->first_column;
#pragma GCC unroll 1
    for (int lane = 0; lane < WS_PANEL_ROWS; lane += vectors * LANES) {
        float *out = product->sums + first_row * stride + lane;
        vf sums[FLOAT_TOKENS][VECTORS_PER_32];
        UNROLLED (t, tokens)
            UNROLLED (v, vectors) sums[t][v] = product->adds ? vf_load(out + t * stride + v * LANES) : (vf){0};
        const uint8_t *column = product->panel, *ahead = product->ahead;
#pragma GCC unroll 2
        for (int64_t c = 0; c < width; c++, column += column_bytes, ahead += column_bytes) {
            UNROLLED (line, column_bytes / CACHE_LINE) prefetch(ahead + line * CACHE_LINE);
            /* Whichever side is shorter is held in registers while the other passes. */
            if (tokens < vectors)
                UNROLLED (v, vectors) {
                    vf weights = decode_floats(type, column, lane + v * LANES);
                    UNROLLED (t, tokens) sums[t][v] = vf_fma(weights, vf_all(rows[t][c]), sums[t][v]);
                }
            else
                UNROLLED (t, tokens)
                    UNROLLED (v, vectors)
                        sums[t][v] =
                            vf_fma(decode_floats(type, column, lane + v * LANES), vf_all(rows[t][c]), sums[t][v]);
        }
        UNROLLED (t, tokens)
            UNROLLED (v, vectors) vf_store(out + t * stride + v * LANES, sums[t][v]);
    }
}

INLINE void multiply_as(ws_type type, const float_product *product) {
    for (int64_t done = 0, left; (left = product->row_count - done);) {
        if (left >= FLOAT_TOKENS)
            multiply_tile(type, FLOAT_TOKENS, product, done), done += FLOAT_TOKENS;
        else if (left >= 4)
            multiply_tile(type, 4, product, done), done += 4;
        else if (left == 3)
            multiply_tile(type, 3, product, done), done += 3;
        else if (left == 2)
            multiply_tile(type, 2, product, done), done += 2;
        else
            multiply_tile(type, 1, product, done), done += 1;
    }
}

void multiply_floats(const float_product *product) {
    if (product->type == WS_F16)
        multiply_as(WS_F16, product);
    else if (product->type == WS_BF16)
        multiply_as(WS_BF16, product);
    else
        multiply_as(WS_F32, product);
}
