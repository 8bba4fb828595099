#include "kernels/kv_tiles.h"

#include <float.h>

enum { TILE_VALUES = 32 * 32, Q8_TILE_BYTES = TILE_VALUES + 32 * 2 };

/* `width` is padded to a multiple of 32. */
static bool fits(ws_type type, const float *x, int64_t width) {
    vi sizes = {0};
    for (int64_t i = 0; i < width; i += LANES) sizes = vi_max(sizes, vf_size_bits(vf_load(x + i)));
    return ((vf)vi_largest(sizes))[0] <= (type == WS_F32 ? FLT_MAX : type == WS_F16 ? 65504 : 65504 * 127);
}

/* Stores 32 dimensions of the tile's position `at`. They lie `step` values apart, from value `first` on. */
INLINE void store_in_tile(ws_type type, uint8_t *tile, int64_t at, int64_t first, int step, const float *x) {
    uint16_t halves[32];
    if (type == WS_F32) {
        for (int i = 0; i < 32; i++) ((float *)tile)[first + i * step] = x[i];
    } else if (type == WS_F16) {
        UNROLLED (v, VECTORS_PER_32) vf_to_f16(halves + v * LANES, vf_load(x + v * LANES));
        for (int i = 0; i < 32; i++) ((uint16_t *)tile)[first + i * step] = halves[i];
    } else {
        activations block;
        quantize_row(x, 32, &block);
        for (int i = 0; i < 32; i++) ((int8_t *)tile)[first + i * step] = block.codes[i];
        vf_to_f16(halves, vf_all(block.scale));
        ((uint16_t *)(tile + TILE_VALUES))[at] = halves[0];
    }
}

void store_position(const ws_cache *cache, uint8_t *head, int64_t position, float *key, float *value) {
    /* A NaN key fails exactly the tokens that attend to it. An infinite key could pass for a masked one, and a value
     * that is not finite would also spoil the earlier tokens of its tile, as 0 * NaN. */
    if (!fits(cache->type, key, cache->shape.key_width) || !fits(cache->type, value, cache->shape.value_width)) {
        key[0] = NAN;
        memset(value, 0, (size_t)cache->shape.value_width * sizeof(float));
    }
    int64_t at = position % 32;
    uint8_t *tile = keys_at(cache, head, position);
    for (int64_t i = 0; i < cache->shape.key_width; i += 32, tile += cache->tile_bytes)
        store_in_tile(cache->type, tile, at, at, 32, key + i);
    for (int64_t i = 0; i < cache->shape.value_width; i += 32) {
        tile = values_at(cache, head, i) + (size_t)(position % WS_PAGE_POSITIONS / 32) * cache->tile_bytes;
        store_in_tile(cache->type, tile, at, at * 32, 1, value + i);
    }
}

void widen_tiles(const uint8_t *tiles, int64_t count, bool are_keys, const uint8_t *ahead, float *panel) {
    for (; count; count--, tiles += Q8_TILE_BYTES, ahead += Q8_TILE_BYTES) {
        float scales[32];
        UNROLLED (v, VECTORS_PER_32) vf_store(scales + v * LANES, vf_from_f16(tiles + TILE_VALUES + 2 * v * LANES));
        prefetch(ahead + TILE_VALUES);
        for (int line = 0; line < 32; line++, panel += 32) {
            prefetch(ahead + line * 32);
            UNROLLED (v, VECTORS_PER_32) {
                vf codes = vf_from_vi(vi_from_i8((const int8_t *)tiles + line * 32 + v * LANES));
                vf_store(panel + v * LANES, codes * (are_keys ? vf_load(scales + v * LANES) : vf_all(scales[line])));
            }
        }
    }
}
