/* The lookups of the models' inner loops. src/woodstar/vocab/tables.py builds their tables. */
#pragma once

#include <string.h>

#include "vocab/image.h"

#define WS_GOLDEN 0x9E3779B97F4A7C15u
enum { WS_NO_RANK = (1 << (64 - 2 * WS_VOCAB_ID_BITS)) - 1 };

static inline uint64_t ws_load64(const void *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Scales the top of a hash to below `count`. */
static inline uint32_t ws_scaled(uint64_t hash, uint32_t count) { return (uint32_t)((hash >> 32) * count >> 32); }

static inline uint32_t ws_slot(const ws_perfect_hash *table, uint64_t hash) {
    uint64_t pilot = table->pilots[ws_scaled(hash, table->buckets)];
    return ws_scaled((hash ^ pilot * WS_GOLDEN) * 0xD6E8FEB86659FD93u, table->slots);
}

/* The rank of the merge of two tokens, or WS_NO_RANK. Which it is cannot be predicted, so there is no branch. */
static inline uint32_t ws_find_merge(const ws_image *vocab, uint32_t left, uint32_t right, uint32_t *merged) {
    uint64_t pair = (uint64_t)left << WS_VOCAB_ID_BITS | right;
    const ws_merge *slot = &vocab->merges[ws_slot(&vocab->merge_hash, pair * WS_GOLDEN)];
    uint64_t found = ws_load64(slot->halves);
    uint32_t is_wrong = ((found ^ pair) << (64 - 2 * WS_VOCAB_ID_BITS) != 0) | (slot->merged >= vocab->token_count);
    *merged = slot->merged;
    return (uint32_t)(found >> 2 * WS_VOCAB_ID_BITS) | (-is_wrong & WS_NO_RANK);
}

/* The token that the model has for these bytes, or -1. */
int32_t ws_find_in_model(const ws_image *vocab, const uint8_t *start, const uint8_t *end);

/* Steps `*end` on, to the end of the next longer token of the model that begins at `start`, and returns that token.
 * At -1 there is none, and `*end` is how far the search looked. */
int32_t ws_next_token(const ws_image *vocab, const uint8_t *start, const uint8_t **end, const uint8_t *limit);

/* Enters all that the model's tokens start with in `stems`, which is zeroed and not empty. */
void ws_mark_stems(const ws_image *vocab, uint8_t *stems, size_t size);
