/* From a token's id to its bytes, and back. */
#include "vocab/lookup.h"

static inline uint64_t load32(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

/* Padded with zeros. Overlapping loads take the place of a loop. */
static inline uint64_t under_8_bytes(const uint8_t *bytes, size_t size) {
    if (size >= 4) return load32(bytes) | load32(bytes + size - 4) << 8 * (size - 4);
    return size ? (uint64_t)(bytes[0] | bytes[size / 2] << 8 * (size / 2) | bytes[size - 1] << 8 * (size - 1)) : 0;
}

static inline uint64_t finish_hash(uint64_t hash, const uint8_t *bytes, size_t size) {
    for (; size >= 8; bytes += 8, size -= 8) hash = ws_mix(hash, ws_load64(bytes));
    return ws_mix(ws_mix(hash, under_8_bytes(bytes, size)), 0);
}

static inline uint64_t hash_bytes(const uint8_t *bytes, size_t size) {
    uint64_t hash = size * WS_GOLDEN;
    if (size >= 32) {
        /* Four independent chains hide the multiplication's latency. */
        uint64_t a = 1, b = 2, c = 3, d = 4;
        for (; size >= 32; bytes += 32, size -= 32) {
            a = ws_mix(a, ws_load64(bytes));
            b = ws_mix(b, ws_load64(bytes + 8));
            c = ws_mix(c, ws_load64(bytes + 16));
            d = ws_mix(d, ws_load64(bytes + 24));
        }
        hash = ws_mix(ws_mix(ws_mix(ws_mix(hash, a), b), c), d);
    }
    return finish_hash(hash, bytes, size);
}

uint64_t ws_image_hash(const void *data, size_t size) { return hash_bytes(data, size); }

ws_bytes ws_image_string(const ws_string_table *table, uint32_t id) {
    uint32_t start = table->offsets[id], end = table->offsets[id + 1];
    if (end > table->all.size || start > end || end - start > WS_VOCAB_MAX_TOKEN_BYTES) start = end = 0;
    return (ws_bytes){table->all.bytes + start, end - start};
}

/* The only token that may have this hash. It is beyond the vocabulary if there is none. */
static inline uint32_t candidate(const ws_image *vocab, uint64_t hash) {
    return vocab->token_slots[ws_slot(&vocab->token_hash, hash)] ^ (uint32_t)hash << WS_VOCAB_ID_BITS;
}

/* A verbatim key is filed under the complement of its hash, since a byte-level one may have the same bytes. */
static inline int32_t find_hashed(const ws_image *vocab, ws_bytes key, uint64_t hash, bool verbatim) {
    if (verbatim) hash = ~hash;
    uint32_t id = candidate(vocab, hash);
    if (id >= vocab->token_count) return -1;
    ws_bytes found = ws_image_string(&vocab->keys, id);
    bool same = found.size == key.size && !memcmp(found.bytes, key.bytes, key.size);
    return same && (bool)(vocab->flags[id] & WS_TOKEN_VERBATIM) == verbatim ? (int32_t)id : -1;
}

int32_t ws_image_find(const ws_image *vocab, ws_bytes key, bool verbatim) {
    return key.size > vocab->longest_key ? -1 : find_hashed(vocab, key, hash_bytes(key.bytes, key.size), verbatim);
}

static inline int32_t if_in_model(const ws_image *vocab, int32_t id) {
    return id < 0 || vocab->flags[id] & WS_TOKEN_ADDED_ONLY ? -1 : id;
}

int32_t ws_find_in_model(const ws_image *vocab, const uint8_t *start, const uint8_t *end) {
    ws_bytes key = {start, (size_t)(end - start)};
    return if_in_model(vocab, ws_image_find(vocab, key, !(vocab->options & WS_VOCAB_BYTE_LEVEL)));
}

void ws_find_whole(const ws_image *vocab, const ws_short_word *words, size_t count, uint64_t *hashes, int32_t *ids) {
    const ws_string_table *keys = &vocab->keys;
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(ws_pilot(&vocab->token_hash, hashes[i] = ws_short_hash(words[i])));
    for (size_t i = 0; i < count; i++) __builtin_prefetch(&vocab->token_slots[ws_slot(&vocab->token_hash, hashes[i])]);
    for (size_t i = 0; i < count; i++) {
        uint32_t id = candidate(vocab, hashes[i]);
        ids[i] = (int32_t)(id &= -(uint32_t)(id < vocab->token_count)); /* token 0 will then fail the comparison */
        __builtin_prefetch(&keys->offsets[id]);
        __builtin_prefetch(&vocab->flags[id]);
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch((const void *)((uintptr_t)keys->all.bytes + keys->offsets[ids[i]]));
    for (size_t i = 0; i < count; i++) {
        ws_bytes key = ws_image_string(keys, (uint32_t)ids[i]);
        ws_short_word found = ws_short_word_at(key.bytes, key.size & WS_SHORT_BYTES, keys->all.bytes + keys->all.size);
        uint64_t flags = vocab->flags[ids[i]] & (WS_TOKEN_WHOLE | WS_TOKEN_VERBATIM | WS_TOKEN_ADDED_ONLY);
        uint64_t differs = (found.low ^ words[i].low) | (found.high ^ words[i].high) | (flags ^ WS_TOKEN_WHOLE);
        ids[i] |= -(int32_t)((differs != 0) | (key.size > WS_SHORT_BYTES));
    }
}

/* A stem sets two bits of one byte. */
static inline uint8_t stem_bits(uint64_t hash) { return (uint8_t)(1u << (hash & 7) | 1u << (hash >> 3 & 7)); }

static inline const uint8_t *after_symbol(const ws_image *vocab, const uint8_t *at, const uint8_t *limit) {
    at++;
    while (!(vocab->options & WS_VOCAB_BYTE_LEVEL) && at < limit && (*at & 0xC0) == 0x80) at++;
    return at;
}

static inline bool may_be_stem(const ws_image *vocab, uint64_t hash) {
    return !(stem_bits(hash) & ~vocab->stems.bytes[ws_scaled(hash, (uint32_t)vocab->stems.size)]);
}

int32_t ws_next_token(const ws_image *vocab, const uint8_t *start, const uint8_t **end, const uint8_t *limit) {
    ws_bytes key = {start, (size_t)(*end - start)};
    bool grows = !key.size || may_be_stem(vocab, hash_bytes(start, key.size));
    while (grows && *end < limit && key.size < vocab->longest_key) {
        *end = after_symbol(vocab, *end, limit);
        key.size = (size_t)(*end - start);
        uint64_t hash = hash_bytes(start, key.size);
        int32_t id = if_in_model(vocab, find_hashed(vocab, key, hash, !(vocab->options & WS_VOCAB_BYTE_LEVEL)));
        if (id >= 0) return id;
        grows = may_be_stem(vocab, hash);
    }
    return -1;
}

void ws_mark_stems(const ws_image *vocab, uint8_t *stems, size_t size) {
    for (uint32_t id = 0; id < vocab->token_count; id++) {
        ws_bytes key = ws_image_string(&vocab->keys, id);
        if (!key.size || vocab->flags[id] & WS_TOKEN_ADDED_ONLY) continue;
        const uint8_t *limit = key.bytes + key.size;
        for (const uint8_t *end = key.bytes; (end = after_symbol(vocab, end, limit)) < limit;) {
            uint64_t hash = hash_bytes(key.bytes, (size_t)(end - key.bytes));
            stems[ws_scaled(hash, (uint32_t)size)] |= stem_bits(hash);
        }
    }
}
