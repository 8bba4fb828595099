/* Hashes of strings. A model's rows were trained under them, so each gives TensorFlow's very bits. */
#include "kernels/hashes.h"

#include <string.h>

enum { FARM, MURMUR, SIP };

static const uint64_t K0 = 0xC3A5C85C97CB3127, K1 = 0xB492B66FBE98F273, K2 = 0x9AE16A3B2F90404F;

typedef struct {
    uint64_t first, second;
} two_words;

/* Up to eight bytes, little-endian like every platform that we run on. */
static inline uint64_t partial_word(const char *bytes, size_t count) {
    uint64_t value = 0;
    memcpy(&value, bytes, count);
    return value;
}

static inline uint64_t word(const char *bytes) { return partial_word(bytes, 8); }
static inline uint64_t right(uint64_t x, int bits) { return x >> bits | x << (-bits & 63); }
static inline uint64_t fold(uint64_t x) { return x ^ x >> 47; }

static inline uint64_t pair(uint64_t u, uint64_t v, uint64_t factor) {
    return fold((v ^ fold((u ^ v) * factor)) * factor) * factor;
}

static inline two_words quad(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t salt) {
    return (two_words){right(a + b, 43) + right(c, 30) + d, a + right(b + salt, 18) + c};
}

static inline two_words absorb(const char *bytes, uint64_t a, uint64_t b) {
    uint64_t start = a + word(bytes), total = start + word(bytes + 8) + word(bytes + 16), last = word(bytes + 24);
    return (two_words){total + last, right(b + start + last, 21) + right(total, 44) + start};
}

/* Blocks of 64 bytes. The last overlaps the one before it, and is mixed with other factors. */
static uint64_t farm_hash_long(const char *bytes, size_t size) {
    uint64_t x = 81 * K2 + word(bytes), y = 81 * K1 + 113, z = fold(y * K2 + 113) * K2, factor = K1, weight = 1;
    two_words v = {0, 0}, w = {0, 0};
    for (size_t at = 0; at < size; at += 64) {
        const char *block = bytes + at;
        if (size - at <= 64) {
            block = bytes + size - 64, factor = K1 + 2 * (z & 0xFF), weight = 9;
            w.first += (size - 1) % 64;
            v.first += w.first;
            w.first += v.first;
        }
        uint64_t next_z = right(x + y + v.first + word(block + 8), 37) * factor ^ w.second * weight;
        y = right(y + v.second + word(block + 48), 42) * factor + v.first * weight + word(block + 40);
        x = right(z + w.first, 33) * factor;
        z = next_z;
        v = absorb(block, v.second * factor, z + w.first);
        w = absorb(block + 32, x + w.second, y + word(block + 16));
    }
    return pair(pair(v.first, w.first, factor) + fold(y) * K0 + z, pair(v.second, w.second, factor) + x, factor);
}

/* FarmHash's Fingerprint64. */
uint64_t ws_farm_hash(ws_span text) {
    const char *start = text.bytes, *end = start + text.length;
    const uint64_t size = text.length, factor = K2 + 2 * size;
    if (size > 64) return farm_hash_long(start, size);
    if (size > 16) {
        uint64_t a = word(start) * (size > 32 ? K2 : K1);
        two_words outer = quad(a, word(start + 8), word(end - 8) * factor, word(end - 16) * K2, K2);
        uint64_t z = pair(outer.first, outer.second, factor);
        if (size <= 32) return z;
        two_words inner = quad(word(start + 16) * factor, word(start + 24), (outer.first + word(end - 32)) * factor,
                               (z + word(end - 24)) * factor, a);
        return pair(inner.first, inner.second, factor);
    }
    if (size >= 8) {
        uint64_t a = word(start) + K2, b = word(end - 8);
        return pair(right(b, 37) * factor + a, (right(a, 25) + b) * factor, factor);
    }
    if (size >= 4) return pair(size + 8 * partial_word(start, 4), partial_word(end - 4, 4), factor);
    if (!size) return K2;
    const uint8_t *bytes = (const uint8_t *)start;
    return fold((bytes[0] + 256u * bytes[size / 2]) * K2 ^ (size + 4u * bytes[size - 1]) * K0) * K2;
}

/* MurmurHash64A. */
static uint64_t murmur_hash(ws_span text, uint64_t seed) {
    const uint64_t factor = 0xC6A4A7935BD1E995;
    uint64_t state = seed ^ text.length * factor;
    size_t at = 0;
    for (; at + 8 <= text.length; at += 8) state = (state ^ fold(word(text.bytes + at) * factor) * factor) * factor;
    if (at < text.length) state = (state ^ partial_word(text.bytes + at, text.length - at)) * factor;
    return fold(fold(state) * factor);
}

static inline void sip_step(uint64_t *a, uint64_t *b, int left, int turn) {
    uint64_t total = *a + *b;
    *a = right(total, turn), *b = right(*b, 64 - left) ^ total;
}

static void sip_stir(uint64_t v[4], int rounds) {
    while (rounds--) {
        sip_step(v, v + 1, 13, 32), sip_step(v + 2, v + 3, 16, 0);
        sip_step(v, v + 3, 21, 0), sip_step(v + 2, v + 1, 17, 32);
    }
}

/* SipHash-2-4. */
static uint64_t sip_hash(ws_span text, uint64_t first_key, uint64_t second_key) {
    uint64_t v[4] = {first_key ^ 0x736F6D6570736575, second_key ^ 0x646F72616E646F6D, first_key ^ 0x6C7967656E657261,
                     second_key ^ 0x7465646279746573};
    for (size_t at = 0; at <= text.length; at += 8) {
        size_t left = text.length - at;
        uint64_t next = left >= 8 ? word(text.bytes + at) : partial_word(text.bytes + at, left) | text.length << 56;
        v[3] ^= next;
        sip_stir(v, 2);
        v[0] ^= next;
    }
    v[2] ^= 0xFF;
    sip_stir(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* strings; kind, buckets, two keys -> i64 */
ws_status ws_hash_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 4) && ws_holds(call->inputs, WS_STRING));
    const int64_t count = ws_count(call->inputs), kind = call->parameters[0].size;
    const uint64_t buckets = (uint64_t)call->parameters[1].size;
    const uint64_t first_key = (uint64_t)call->parameters[2].size, second_key = (uint64_t)call->parameters[3].size;
    WS_EXPECT(call, ws_holds_count(call->outputs, WS_I64, count) && kind >= FARM && kind <= SIP);
    const ws_string *strings = call->inputs->data;
    uint64_t *out = call->outputs->data;
    for (int64_t i = 0; i < count; i++) {
        ws_span text = ws_text_read(call->text, strings[i]);
        uint64_t hash = kind == FARM     ? ws_farm_hash(text)
                        : kind == MURMUR ? murmur_hash(text, first_key)
                                         : sip_hash(text, first_key, second_key);
        out[i] = buckets ? hash % buckets : hash;
    }
    return WS_OK;
}
