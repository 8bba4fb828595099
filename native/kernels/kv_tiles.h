/* Writes keys and values to their pages, and hands them to `multiply_floats`. runtime/kv.h has the layout. */
#pragma once

#include "kernels/products.h"

/* `head` is what ws_sequence_head gives. The key and the value are padded with zeros to a multiple of 32, and may
 * be overwritten. */
#define store_position AT_LEVEL(store_position)
void store_position(const ws_cache *cache, uint8_t *head, int64_t position, float *key, float *value);

/* The keys of the 32 positions that include `position`: [dimension][32]. */
INLINE uint8_t *keys_at(const ws_cache *cache, uint8_t *head, int64_t position) {
    return head + (size_t)(position % WS_PAGE_POSITIONS / 32) * (cache->key_bytes / (WS_PAGE_POSITIONS / 32));
}

/* The values of a page, from `dimension`, a multiple of 32: [position][32]. */
INLINE uint8_t *values_at(const ws_cache *cache, uint8_t *head, int64_t dimension) {
    return head + cache->key_bytes + (size_t)(dimension / 32 * (WS_PAGE_POSITIONS / 32)) * cache->tile_bytes;
}

/* Turns Q8_0 tiles into an f32 panel, and prefetches as many bytes from `ahead`. */
#define widen_tiles AT_LEVEL(widen_tiles)
void widen_tiles(const uint8_t *tiles, int64_t count, bool are_keys, const uint8_t *ahead, float *panel);
