/* Products of panels with the rows of many tokens. For one output, the order of float operations is the same
 * whatever the number of tokens: that is what makes a token's logits independent of its company. */
#pragma once

#include "kernels/kernels.h"

/* A stream of weights is fetched in two hops: from memory to the second-level cache, which can wait for many more lines
 * at once than the first, and from there to the first. These are how far ahead each hop is asked for. */
enum { FAR_BYTES = 4096, NEAR_BYTES = 512 };

/* AMD's cores up to Zen 3, known here by their small cache, take every prefetch to the first level. A long way ahead
 * is slower there. */
INLINE int lookahead_for(size_t l2_bytes) { return l2_bytes >= 1 << 20 ? FAR_BYTES : 2 * NEAR_BYTES; }

/* 32 activations as int8. A lane's sum starts at a multiple of an offset, which centres unsigned codes. */
typedef struct {
    int8_t codes[32];
    float scale;
    float sum;            /* of the values that the codes stand for */
    float half_sums[2];   /* the same for each 16 */
    int32_t offset;       /* minus the sum of the codes; see DOT_IN_HALVES */
    int32_t first_offset; /* the same for the first 16 */
} activations;

/* `width` is a multiple of 32. */
#define quantize_row AT_LEVEL(quantize_row)
void quantize_row(const float *x, int64_t width, activations *out);

/* Up to this many rows, a product is one pass over its panels, and memory is the limit. */
enum { ONE_PASS_ROWS = DOT_TOKENS < 4 ? DOT_TOKENS : 4 };

/* sums[panel][row][32] = the products of some panels of one type with the same rows. In one pass the panels are read
 * in turns, since a core gets more bytes per second from several streams than from one. */
typedef struct {
    ws_type type;
    const uint8_t *const *panels;
    int panel_count;
    int64_t width;
    const activations *const *rows;
    int64_t row_count;
    float *sums;
    const float *const *needed_next; /* runs of 32 floats to prefetch along the way, if there are several passes */
    int64_t needed_count;
    int lookahead; /* bytes, if there is one pass */
    bool in_one_hop;
} quantized_product;

#define multiply_quantized AT_LEVEL(multiply_quantized)
void multiply_quantized(const quantized_product *product);

/* sums[row * sums_stride + i] (+)= the sum over c < width of rows[row][first_column + c] * panel[c][i] */
typedef struct {
    ws_type type;
    const uint8_t *panel;
    int64_t width;
    const float *const *rows;
    int64_t row_count, first_column;
    float *sums;
    int64_t sums_stride;
    bool adds;            /* to what `sums` holds */
    const uint8_t *ahead; /* as many bytes as the panel has are prefetched from here */
} float_product;

#define multiply_floats AT_LEVEL(multiply_floats)
void multiply_floats(const float_product *product);

/* The most vectors of a panel, a power of two, for which `sums_each` running sums each fit in `room` registers. */
INLINE int tile_vectors(int room, int sums_each) {
    int fit = room / sums_each;
    return (int)least(VECTORS_PER_32, fit >= 8 ? 8 : fit >= 4 ? 4 : fit >= 2 ? 2 : 1);
}

INLINE void prefetch(const uint8_t *line) { __builtin_prefetch(line, 0, 2); }
INLINE void prefetch_near(const uint8_t *line) { __builtin_prefetch(line, 0, 3); }
