/* The ids of recent words, by their bytes. Nine words in ten have been seen before, even in fresh text, and for those
 * one comparison takes the place of every later stage. A new word replaces whichever had its entry. */
#include "vocab/together.h"

enum { KIND_SHIFT = 60, COUNT_SHIFT = 61 };

/* The key's spare bits have the word's kind, and the count of its ids. */
struct ws_memo_entry {
    ws_short_word key;
    int32_t ids[WS_SHORT_IDS];
};

void ws_open_memo(ws_encoder *encoder, void *memory, size_t size) {
    if (size < 4 * sizeof(ws_memo_entry)) return;
    /* The first word names the owner. The entries start so that none straddles two cache lines. */
    uint64_t *owner = memory, tag = encoder->vocab->checksum + 2 * (uint64_t)encoder->vocab->special[WS_ROLE_UNK];
    if (*owner && *owner != (tag | 1)) memset(memory, 0, size);
    *owner = tag | 1;
    size_t skipped = sizeof(ws_memo_entry) - (uintptr_t)memory % sizeof(ws_memo_entry);
    size_t entries = (size - skipped) / sizeof(ws_memo_entry);
    encoder->memo = (ws_memo_entry *)((uint8_t *)memory + skipped);
    encoder->memo_entries = entries < UINT32_MAX ? (uint32_t)entries : UINT32_MAX;
}

/* A part that is too long gets a key with no size, and a kind that is never stored without one. */
static inline ws_short_word key_of(const uint8_t *start, size_t size, const uint8_t *limit, ws_memo_kind kind) {
    if (size > WS_SHORT_BYTES) return (ws_short_word){0, (uint64_t)1 << KIND_SHIFT};
    ws_short_word key = ws_short_word_at(start, size, limit);
    key.high |= (uint64_t)kind << KIND_SHIFT;
    return key;
}

typedef struct {
    ws_short_word key;
    ws_memo_entry *entry;
} query;

static inline bool is_answered(const query *q) {
    return !((q->entry->key.low ^ q->key.low) | (q->entry->key.high ^ q->key.high) << (64 - COUNT_SHIFT));
}

static inline void store(const query *q, const int32_t *ids, size_t count) {
    q->entry->key = (ws_short_word){q->key.low, q->key.high | (uint64_t)count << COUNT_SHIFT};
    memcpy(q->entry->ids, ids, sizeof q->entry->ids);
}

static ws_status learn(ws_encoder *encoder, ws_stage_fn *encode, size_t stage, ws_piece part, const query *q) {
    size_t before = encoder->count, size = (size_t)(part.end - part.start);
    WS_TRY(encode(encoder, stage, &part));
    size_t count = encoder->count - before;
    if (size && size <= WS_SHORT_BYTES && count <= WS_SHORT_IDS && before + WS_SHORT_IDS <= encoder->request->capacity)
        store(q, encoder->request->ids + before, count);
    return WS_OK;
}

/* Enters new words ahead of their turn. Whichever stays unknown is then learned alone. */
static void learn_together(ws_encoder *encoder, const query *queries, size_t count) {
    uint8_t *limit = encoder->limit;
    struct {
        const query *unknown[WS_TOGETHER];
        ws_short_word words[WS_TOGETHER];
        ws_short_ids results[WS_TOGETHER];
    } *batch = ws_take(encoder, 1, sizeof *batch);
    for (const query *next = queries; batch && next < queries + count;) {
        size_t found = 0, distinct = 0;
        for (; next < queries + count && found < WS_TOGETHER; next++) {
            batch->unknown[found] = next;
            found += !is_answered(next);
        }
        for (size_t i = 0; i < found; i++) {
            const query *q = batch->unknown[distinct] = batch->unknown[i];
            if (!ws_short_size(q->key) || is_answered(q)) continue;
            batch->words[distinct++] = q->entry->key = q->key; /* which hides the word's repeats */
        }
        if (distinct) ws_encode_together(encoder, batch->words, distinct, batch->results);
        for (size_t i = 0; i < distinct; i++) {
            store(batch->unknown[i], batch->results[i].ids, batch->results[i].count);
            if (!batch->results[i].count) batch->unknown[i]->entry->key = (ws_short_word){0};
        }
    }
    encoder->limit = limit;
}

ws_status ws_recall(ws_encoder *encoder, ws_memo_kind kind, ws_stage_fn *encode, size_t stage, ws_piece within,
                    const ws_vocab_span *parts, size_t count) {
    uint8_t *limit = encoder->limit;
    query *queries = ws_take(encoder, count, sizeof *queries);
    if (!queries) return ws_scratch_is_full();
    /* All entries are fetched first, so that their cache misses overlap. */
    ws_memo_entry *memo = encoder->memo;
    uint32_t entries = encoder->memo_entries;
    const ws_copy *source = encoder->states[stage].source;
    ws_bytes readable = source ? (ws_bytes){source->bytes, source->capacity} : encoder->request->text;
    const uint8_t *end = readable.bytes + readable.size;
    for (size_t i = 0; i < count; i++) {
        ws_short_word key = key_of(within.start + parts[i].start, parts[i].end - parts[i].start, end, kind);
        uint64_t hash = (key.low ^ (key.high * WS_GOLDEN >> 7)) * WS_GOLDEN;
        queries[i] = (query){key, &memo[ws_scaled(hash, entries)]};
        __builtin_prefetch(queries[i].entry);
    }
    if (kind == WS_MEMO_WORD && stage == encoder->vocab->stage_count && encoder->vocab->crossings.size)
        learn_together(encoder, queries, count);
    int32_t *ids = encoder->request->ids;
    size_t emitted = encoder->count, capacity = encoder->request->capacity;
    for (size_t i = 0; i < count; i++) {
        ws_memo_entry *entry = queries[i].entry;
        if (__builtin_expect(is_answered(&queries[i]) && emitted + WS_SHORT_IDS <= capacity, 1)) {
            memcpy(ids + emitted, entry->ids, sizeof entry->ids);
            emitted += (size_t)(entry->key.high >> COUNT_SHIFT);
            continue;
        }
        encoder->count = emitted;
        ws_piece part = {within.start + parts[i].start, within.start + parts[i].end, false};
        WS_TRY(learn(encoder, encode, stage, part, &queries[i]));
        emitted = encoder->count;
    }
    encoder->count = emitted;
    encoder->limit = limit;
    return WS_OK;
}
