/* From a token's id to its bytes, and back. */
#include <string.h>

#include "vocab/image.h"

/* One-to-one in each argument, so a change to any one word changes the hash. */
static inline uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9E3779B97F4A7C15u;
    return state << 29 | state >> 35;
}

static inline uint64_t word_at(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

uint64_t ws_image_hash(const void *data, size_t size) {
    const uint8_t *bytes = data;
    uint64_t hash = size;
    if (size >= 32) {
        /* Four independent chains hide the multiplication's latency. */
        uint64_t a = 1, b = 2, c = 3, d = 4;
        for (; size >= 32; bytes += 32, size -= 32) {
            a = mix(a, word_at(bytes));
            b = mix(b, word_at(bytes + 8));
            c = mix(c, word_at(bytes + 16));
            d = mix(d, word_at(bytes + 24));
        }
        hash = mix(mix(mix(mix(hash, a), b), c), d);
    }
    for (; size >= 8; bytes += 8, size -= 8) hash = mix(hash, word_at(bytes));
    uint64_t tail = 0;
    for (size_t i = 0; i < size; i++) tail |= (uint64_t)bytes[i] << 8 * i;
    return mix(mix(hash, tail), 0);
}

ws_bytes ws_image_string(const ws_string_table *table, uint32_t id) {
    uint32_t start = table->offsets[id], end = table->offsets[id + 1];
    if (end > table->all.size || start > end || end - start > WS_VOCAB_MAX_TOKEN_BYTES) start = end = 0;
    return (ws_bytes){table->all.bytes + start, end - start};
}

int32_t ws_image_find(const ws_image *vocab, ws_bytes key, bool verbatim) {
    if (key.size > WS_VOCAB_MAX_TOKEN_BYTES) return -1;
    size_t slot = ws_home_slot(ws_image_hash(key.bytes, key.size), vocab->token_homes);
    for (; slot < vocab->token_slots.count; slot++) {
        uint32_t id = (uint32_t)vocab->token_slots.ids[slot];
        if (id >= vocab->token_count) break;
        ws_bytes found = ws_image_string(&vocab->keys, id);
        if (found.size == key.size && !memcmp(found.bytes, key.bytes, key.size) &&
            (bool)(vocab->flags[id] & WS_TOKEN_VERBATIM) == verbatim)
            return (int32_t)id;
    }
    return -1;
}
