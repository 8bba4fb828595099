/* The lookups of the models' inner loops. src/woodstar/vocab/tables.py builds their tables. */
#pragma once

#include <string.h>

#include "vocab/image.h"

#define WS_HIGH_BITS 0x8080808080808080u /* none of which 8 bytes of ASCII have */
#define WS_GOLDEN 0x9E3779B97F4A7C15u
enum { WS_NO_RANK = (1 << (64 - 2 * WS_VOCAB_ID_BITS)) - 1 };

static inline uint64_t ws_load64(const void *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* A word of a few bytes as two numbers, which are compared and hashed with no loop: its bytes, zeros, and in the last
 * byte its size. */
enum { WS_SHORT_BYTES = 15, WS_SHORT_SIZE_SHIFT = 56 };
typedef struct {
    uint64_t low, high;
} ws_short_word;

/* `size` is at most WS_SHORT_BYTES. Memory may be read up to `limit`. */
static inline ws_short_word ws_short_word_at(const uint8_t *start, size_t size, const uint8_t *limit) {
    static const uint8_t masks[32] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    uint8_t padded[16];
    if (__builtin_expect(limit - start < 16, 0)) {
        memcpy(memset(padded, 0, sizeof padded), start, size);
        start = padded;
    }
    return (ws_short_word){ws_load64(start) & ws_load64(masks + 16 - size),
                           (ws_load64(start + 8) & ws_load64(masks + 24 - size)) | (uint64_t)size
                                                                                       << WS_SHORT_SIZE_SHIFT};
}

static inline uint32_t ws_short_size(ws_short_word word) { return word.high >> WS_SHORT_SIZE_SHIFT & WS_SHORT_BYTES; }

/* One-to-one in each argument, so a change to any one word changes the hash. */
static inline uint64_t ws_mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * WS_GOLDEN;
    return state << 29 | state >> 35;
}

/* As ws_image_hash, with no branch on the size. */
static inline uint64_t ws_short_hash(ws_short_word word) {
    uint64_t size = ws_short_size(word), first = ws_mix(size * WS_GOLDEN, word.low);
    uint64_t second = ws_mix(first, word.high << 8 >> 8), has_second = -(size >> 3);
    return ws_mix((second & has_second) | (first & ~has_second), 0);
}

/* Scales the top of a hash to below `count`. */
static inline uint32_t ws_scaled(uint64_t hash, uint32_t count) { return (uint32_t)((hash >> 32) * count >> 32); }

static inline const uint32_t *ws_pilot(const ws_perfect_hash *table, uint64_t hash) {
    return &table->pilots[ws_scaled(hash, table->buckets)];
}

/* Most absent keys get slot 0, which therefore stays in the cache. */
static inline uint32_t ws_slot(const ws_perfect_hash *table, uint64_t hash) {
    uint32_t word = *ws_pilot(table, hash);
    uint32_t marks = word >> 16 >> (hash >> 24 & 15) & word >> 16 >> (hash >> 28 & 15);
    uint32_t slot = ws_scaled((hash ^ (word & 0xFFFF) * WS_GOLDEN) * 0xD6E8FEB86659FD93u, table->slots);
    return slot & -(marks & 1);
}

static inline uint64_t ws_pair_key(uint32_t left, uint32_t right) { return (uint64_t)left << WS_VOCAB_ID_BITS | right; }

static inline const ws_merge *ws_merge_slot(const ws_image *vocab, uint64_t pair) {
    return &vocab->merges[ws_slot(&vocab->merge_hash, pair * WS_GOLDEN)];
}

/* The rank of the merge of two tokens, or WS_NO_RANK. Which it is cannot be predicted, so there is no branch. */
static inline uint32_t ws_rank_in(const ws_image *vocab, const ws_merge *slot, uint64_t pair, uint32_t *merged) {
    uint64_t found = ws_load64(slot->halves);
    uint32_t is_wrong = ((found ^ pair) << (64 - 2 * WS_VOCAB_ID_BITS) != 0) | (slot->merged >= vocab->token_count);
    *merged = slot->merged;
    return (uint32_t)(found >> 2 * WS_VOCAB_ID_BITS) | (-is_wrong & WS_NO_RANK);
}

/* Whether some token has these two bytes side by side. The vocabulary has crossings. */
static inline bool ws_may_join(const ws_image *vocab, uint32_t first, uint32_t second) {
    uint32_t pair = second << 8 | first;
    return vocab->crossings.bytes[pair / 8] >> pair % 8 & 1;
}

/* The token that the model has for these bytes, or -1. */
int32_t ws_find_in_model(const ws_image *vocab, const uint8_t *start, const uint8_t *end);

/* The whole token, or -1, of each of several byte-level words, whose cache misses then overlap. `hashes` is room to
 * work in. */
void ws_find_whole(const ws_image *vocab, const ws_short_word *words, size_t count, uint64_t *hashes, int32_t *ids);

/* Steps `*end` on, to the end of the next longer token of the model that begins at `start`, and returns that token.
 * At -1 there is none, and `*end` is how far the search looked. */
int32_t ws_next_token(const ws_image *vocab, const uint8_t *start, const uint8_t **end, const uint8_t *limit);

/* Enters all that the model's tokens start with in `stems`, which is zeroed and not empty. */
void ws_mark_stems(const ws_image *vocab, uint8_t *stems, size_t size);
