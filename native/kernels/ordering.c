/* Kernels that compare elements: by order, in which NaN is above every number, or by equality. */
#include <math.h>

#include "kernels/general.h"

static const uint64_t TOP_BIT = 1ull << 63, NAN_KEY = UINT64_MAX;

static bool is_float(const ws_tensor *x) { return x->type == WS_F32 || x->type == WS_F64; }

/* A number's place in the order, with -0.0 at 0.0. A string's key is its element, to be compared through the text. */
static inline uint64_t key_at(const ws_tensor *x, int64_t index) {
    if (!is_float(x)) {
        uint64_t bits = (uint64_t)ws_integer_at(x->data, x->type, index);
        return x->type >= WS_U64 ? bits : bits ^ TOP_BIT;
    }
    double value = 0.0 + (x->type == WS_F32 ? ((const float *)x->data)[index] : ((const double *)x->data)[index]);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? NAN_KEY : bits & TOP_BIT ? ~bits : bits | TOP_BIT;
}

static ws_string string_of(uint64_t key) { return (ws_string){(uint32_t)key, (uint32_t)(key >> 32)}; }

/* `text` is NULL for numbers. */
static inline int compare(const ws_text *text, uint64_t a, uint64_t b) {
    return text ? ws_text_compare(text, string_of(a), string_of(b)) : (a > b) - (a < b);
}

static void find_in_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *x = call->inputs;
    int64_t count = x->shape[1], inner = x->shape[2], *out = call->outputs->data;
    uint64_t flip = call->parameters->size ? 0 : UINT64_MAX;
    (void)thread;
    for (int64_t place = first; place < end; place++) {
        uint64_t best = 0;
        out[place] = 0;
        for (int64_t i = 0, at = place / inner * count * inner + place % inner; i < count; i++, at += inner) {
            uint64_t key = key_at(x, at);
            if (key != NAN_KEY || !is_float(x)) key ^= flip;
            if (key > best) best = key, out[place] = i;
        }
    }
}

/* x [a, n, b]; whether the largest is wanted, or else the smallest -> its first place, i64 [a, 1, b]. NaN wins both. */
ws_status ws_find_extreme_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && ws_is_plain_of(x, 3));
    WS_EXPECT(call, ws_is_cube(call->outputs, WS_I64, x->shape[0], 1, x->shape[2]));
    int64_t places = ws_count(call->outputs);
    if (places && !x->shape[1]) return ws_fail(WS_INVALID, "An empty axis has no largest or smallest element.");
    ws_for_rows(call, places, 4 * x->shape[1], find_in_rows, call);
    return WS_OK;
}

typedef struct {
    uint64_t key;
    int64_t place;
} item;

/* A merge sort, which keeps equals in order. Returns whichever array holds the result. */
static item *sort(item *items, item *spare, int64_t count, const ws_text *text, int direction) {
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t start = 0; start < count; start += 2 * run) {
            int64_t middle = start + run < count ? start + run : count,
                    end = middle + run < count ? middle + run : count;
            for (int64_t to = start, left = start, right = middle; to < end; to++) {
                bool from_right =
                    left == middle || (right < end && compare(text, items[right].key, items[left].key) * direction < 0);
                spare[to] = items[from_right ? right++ : left++];
            }
        }
        item *merged = spare;
        spare = items, items = merged;
    }
    return items;
}

static void sort_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *x = call->inputs;
    int64_t count = x->shape[1], *out = call->outputs->data;
    item *items = (item *)call->scratch->data + thread * 2 * count;
    const ws_text *text = x->type == WS_STRING ? call->text : NULL;
    for (int64_t row = first; row < end; row++) {
        for (int64_t i = 0; i < count; i++) items[i] = (item){key_at(x, row * count + i), i};
        const item *sorted = sort(items, items + count, count, text, call->parameters->size ? -1 : 1);
        for (int64_t i = 0; i < count; i++) out[row * count + i] = sorted[i].place;
    }
}

/* x [r, n]; descending -> i64 [r, n] */
ws_status ws_argsort_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && ws_is_plain_of(x, 2));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_I64, x->shape[0], x->shape[1]));
    if (!ws_count(x)) return WS_OK;
    WS_TRY(ws_buffer_reserve(call->scratch, (size_t)(call->team->threads * 2 * x->shape[1]) * sizeof(item)));
    ws_for_rows(call, x->shape[0], 32 * x->shape[1], sort_rows, call);
    return WS_OK;
}

static void search_values(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *ordered = call->inputs, *values = ordered + 1;
    int64_t count = ordered->shape[1], *out = call->outputs->data;
    bool counts_equals = call->parameters->size;
    (void)thread;
    for (int64_t i = first; i < end; i++) {
        uint64_t key = key_at(values, i);
        int64_t start = ordered->shape[0] == 1 ? 0 : i / values->shape[1] * count, low = 0;
        for (int64_t high = count; low < high;) {
            int64_t middle = (low + high) / 2;
            uint64_t other = key_at(ordered, start + middle);
            bool is_before = other < key || (counts_equals && other == key);
            low = is_before ? middle + 1 : low, high = is_before ? high : middle;
        }
        out[i] = low;
    }
}

/* sorted [r, n], values [r, m]; right -> i64 [r, m] */
ws_status ws_search_kernel(ws_call *call) {
    const ws_tensor *ordered = call->inputs, *values = ordered + 1;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 1) && ws_is_plain_of(ordered, 2));
    WS_EXPECT(call, ws_is_matrix(values, ordered->type, ordered->shape[0], values->shape[1]));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_I64, values->shape[0], values->shape[1]));
    ws_for_rows(call, ws_count(values), 16, search_values, call);
    return WS_OK;
}

static uint64_t stir(uint64_t bits) {
    bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15;
    return (bits ^ bits >> 29) * 0x9e3779b97f4a7c15;
}

/* The seed is an address, which a caller can't know, so no request can be made of elements that all collide. */
static uint64_t hash_of(const ws_text *text, uint64_t key, uint64_t seed) {
    if (!text) return stir(key ^ seed);
    ws_span span = ws_text_read(text, string_of(key));
    uint64_t hash = stir(span.length ^ seed);
    for (size_t at = 0; at < span.length; at += 8) {
        uint64_t word = 0;
        ws_move(&word, span.bytes + at, span.length - at < 8 ? (int64_t)(span.length - at) : 8);
        hash = stir(hash ^ word);
    }
    return hash;
}

/* x [n] -> the distinct elements [found], and i64 [n]. It binds `found`. */
ws_status ws_unique_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 2, 0) && ws_is_plain_of(x, 1));
    int64_t count = x->shape[0], found = 0, width = ws_element_bytes(x);
    int bits = 65 - __builtin_clzll((uint64_t)count | 1);
    size_t slot_count = (size_t)1 << bits;
    WS_TRY(ws_buffer_reserve(call->scratch, (slot_count + 2 * (size_t)count) * sizeof(int32_t)));
    /* A slot holds a distinct element's number, or -1. `firsts` has where each of those first appears. */
    int32_t *slots = memset(call->scratch->data, -1, slot_count * sizeof(int32_t));
    int32_t *firsts = slots + slot_count, *numbers = firsts + count;
    const ws_text *text = x->type == WS_STRING ? call->text : NULL;
    for (int64_t i = 0; i < count; i++) {
        uint64_t key = key_at(x, i), slot = hash_of(text, key, (uintptr_t)slots) >> (64 - bits);
        while (slots[slot] >= 0 && compare(text, key, key_at(x, firsts[slots[slot]]))) slot = (slot + 1) % slot_count;
        numbers[i] = slots[slot];
        if (numbers[i] >= 0) continue;
        if (key != NAN_KEY || !is_float(x)) slots[slot] = (int32_t)found;
        firsts[found] = (int32_t)i, numbers[i] = (int32_t)found++;
    }
    WS_TRY(ws_bind(call, 1, &found));
    WS_EXPECT(call, ws_is_vector(&call->outputs[0], x->type, found) && ws_is_vector(&call->outputs[1], WS_I64, count));
    for (int64_t i = 0; i < found; i++)
        ws_move((char *)call->outputs[0].data + i * width, (const char *)x->data + firsts[i] * width, width);
    for (int64_t i = 0; i < count; i++) ((int64_t *)call->outputs[1].data)[i] = numbers[i];
    return WS_OK;
}
