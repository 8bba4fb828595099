/* The ids of recent words, by their bytes. Nine words in ten have been seen before, even in fresh text, and for those
 * one comparison takes the place of every later stage. A new word replaces whichever had its entry. */
#include "vocab/encoder.h"
#include "vocab/lookup.h"

enum { MOST_BYTES = 15, MOST_IDS = 4, SIZE_SHIFT = 56, KIND_SHIFT = 60, COUNT_SHIFT = 61 };

/* The word's bytes, zeros, and in the last byte its size, its kind and the count of its ids. */
typedef struct {
    uint64_t low, high;
} memo_key;

struct ws_memo_entry {
    memo_key key;
    int32_t ids[MOST_IDS];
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
static inline memo_key key_of(const uint8_t *start, size_t size, const uint8_t *limit, ws_memo_kind kind) {
    static const uint8_t masks[32] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    if (size > MOST_BYTES) return (memo_key){0, (uint64_t)1 << KIND_SHIFT};
    uint8_t padded[16] = {0};
    if (limit - start < 16) start = memcpy(padded, start, size);
    uint64_t label = (uint64_t)size << SIZE_SHIFT | (uint64_t)kind << KIND_SHIFT;
    return (memo_key){ws_load64(start) & ws_load64(masks + 16 - size),
                      (ws_load64(start + 8) & ws_load64(masks + 24 - size)) | label};
}

static ws_status learn(ws_encoder *encoder, ws_stage_fn *encode, size_t stage, ws_piece part, ws_memo_entry *entry,
                       memo_key key) {
    size_t before = encoder->count, size = (size_t)(part.end - part.start);
    WS_TRY(encode(encoder, stage, &part));
    size_t count = encoder->count - before;
    if (size && size <= MOST_BYTES && count <= MOST_IDS && before + MOST_IDS <= encoder->request->capacity) {
        entry->key = (memo_key){key.low, key.high | (uint64_t)count << COUNT_SHIFT};
        memcpy(entry->ids, encoder->request->ids + before, sizeof entry->ids);
    }
    return WS_OK;
}

typedef struct {
    memo_key key;
    ws_memo_entry *entry;
} query;

ws_status ws_recall(ws_encoder *encoder, ws_memo_kind kind, ws_stage_fn *encode, size_t stage, ws_piece within,
                    const ws_vocab_span *parts, size_t count) {
    uint8_t *limit = encoder->limit;
    query *queries = ws_take(encoder, count, sizeof *queries);
    if (!queries) return ws_scratch_is_full();
    /* All entries are fetched first, so that their cache misses overlap. */
    ws_memo_entry *memo = encoder->memo;
    uint32_t entries = encoder->memo_entries;
    for (size_t i = 0; i < count; i++) {
        memo_key key = key_of(within.start + parts[i].start, parts[i].end - parts[i].start, within.end, kind);
        uint64_t hash = (key.low ^ (key.high * WS_GOLDEN >> 7)) * WS_GOLDEN;
        queries[i] = (query){key, &memo[ws_scaled(hash, entries)]};
        __builtin_prefetch(queries[i].entry);
    }
    int32_t *ids = encoder->request->ids;
    size_t emitted = encoder->count, capacity = encoder->request->capacity;
    for (size_t i = 0; i < count; i++) {
        ws_memo_entry *entry = queries[i].entry;
        memo_key key = queries[i].key;
        uint64_t differs = (entry->key.low ^ key.low) | (entry->key.high ^ key.high) << (64 - COUNT_SHIFT);
        if (__builtin_expect(!differs && emitted + MOST_IDS <= capacity, 1)) {
            memcpy(ids + emitted, entry->ids, sizeof entry->ids);
            emitted += (size_t)(entry->key.high >> COUNT_SHIFT);
            continue;
        }
        encoder->count = emitted;
        ws_piece part = {within.start + parts[i].start, within.start + parts[i].end, false};
        WS_TRY(learn(encoder, encode, stage, part, entry, key));
        emitted = encoder->count;
    }
    encoder->count = emitted;
    encoder->limit = limit;
    return WS_OK;
}
