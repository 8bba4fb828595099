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
    /* The first word names the owner. */
    const ws_image *vocab = encoder->vocab;
    uint64_t *owner = memory, variant = (uint64_t)vocab->special[WS_ROLE_UNK] << 8 | vocab->stage_count;
    uint64_t tag = (vocab->checksum + 2 * variant + size * WS_GOLDEN) | 1;
    ws_ascii_tables *tables = size >= 3 * WS_MOST_ASCII_TABLES / 2 ? (ws_ascii_tables *)(owner + 1) : NULL;
    if (*owner != tag) {
        if (*owner) memset(memory, 0, size);
        if (tables) ws_fill_ascii_tables(vocab, tables);
        *owner = tag;
    }
    /* The entries start so that none straddles two cache lines. */
    size_t skipped = sizeof *owner + (tables ? tables->size : 0);
    skipped += -((uintptr_t)memory + skipped) % sizeof(ws_memo_entry);
    size_t entries = (size - skipped) / sizeof(ws_memo_entry);
    encoder->ascii = tables;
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

static inline size_t ids_in(const ws_memo_entry *entry) { return (size_t)(entry->key.high >> COUNT_SHIFT); }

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

/* A part that the memo lacked, and how many of the known ids go before it. */
typedef struct {
    uint32_t part, after;
} miss;

/* Enters new words ahead of their turn. Whichever stays unknown is then learned alone. */
static void learn_together(ws_encoder *encoder, const query *queries, const miss *misses, size_t count) {
    uint8_t *limit = encoder->limit;
    struct {
        const query *unknown[WS_TOGETHER];
        ws_short_word words[WS_TOGETHER];
        ws_short_ids results[WS_TOGETHER];
    } *batch = ws_take(encoder, 1, sizeof *batch);
    if (!batch) return;
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++) {
        const query *q = batch->unknown[distinct] = &queries[misses[i].part];
        if (!ws_short_size(q->key) || is_answered(q)) continue;
        batch->words[distinct++] = q->entry->key = q->key; /* which hides the word's repeats */
    }
    if (distinct) ws_encode_together(encoder, batch->words, distinct, batch->results);
    for (size_t i = 0; i < distinct; i++) {
        store(batch->unknown[i], batch->results[i].ids, batch->results[i].count);
        if (!batch->results[i].count) batch->unknown[i]->entry->key = (ws_short_word){0};
    }
    encoder->limit = limit;
}

/* Copies whole blocks where there is room, since the count cannot be predicted. So it reads past the ids. */
enum { BLOCK_IDS = 16 };
static inline void emit_all(ws_encoder *encoder, const int32_t *ids, size_t count) {
    int32_t *all = encoder->request->ids;
    size_t capacity = encoder->request->capacity, start = encoder->count, at = 0;
    encoder->count += count;
    if (encoder->count + BLOCK_IDS <= capacity) {
        do memcpy(all + start + at, ids + at, BLOCK_IDS * sizeof *ids);
        while ((at += BLOCK_IDS) < count);
    } else {
        for (; at < count && start + at < capacity; at++) all[start + at] = ids[at];
    }
}

/* The parts on their way through the memo. An entry is fetched LEAD parts before it is read. */
enum { LEAD = 48 };
typedef struct {
    const uint8_t *text, *readable_end;
    const ws_vocab_span *parts;
    size_t count, next;
    ws_memo_kind kind;
    query *queries;
    int32_t *known; /* the ids of the parts that the memo has */
    size_t known_count;
} recall;

static inline void ask(const recall *all, size_t index, ws_memo_entry *memo, uint32_t entries) {
    ws_vocab_span part = all->parts[index];
    ws_short_word key = key_of(all->text + part.start, part.end - part.start, all->readable_end, all->kind);
    ws_memo_entry *entry = &memo[ws_scaled((key.low ^ (key.high * WS_GOLDEN >> 7)) * WS_GOLDEN, entries)];
    all->queries[index] = (query){key, entry};
    __builtin_prefetch(entry);
}

/* Goes on until WS_TOGETHER parts are missing, and returns how many are. */
static __attribute__((noinline)) size_t take_known(const ws_encoder *encoder, recall *state, miss *misses) {
    const recall all = *state;
    ws_memo_entry *memo = encoder->memo;
    uint32_t entries = encoder->memo_entries;
    size_t next = all.next, known = 0, missing = 0;
    for (size_t i = 0; !next && i < LEAD && i < all.count; i++) ask(&all, i, memo, entries);
    while (next < all.count) {
        if (next + LEAD < all.count) ask(&all, next + LEAD, memo, entries);
        const query *q = &all.queries[next++];
        if (__builtin_expect(is_answered(q), 1)) {
            size_t count = ids_in(q->entry);
            memcpy(all.known + known, q->entry->ids, sizeof q->entry->ids);
            known += count;
        } else {
            misses[missing++] = (miss){(uint32_t)next - 1, (uint32_t)known};
            if (missing == WS_TOGETHER) break;
        }
    }
    state->next = next;
    state->known_count = known;
    return missing;
}

ws_status ws_recall(ws_encoder *encoder, ws_memo_kind kind, ws_stage_fn *encode, size_t stage, ws_piece within,
                    const ws_vocab_span *parts, size_t count) {
    uint8_t *limit = encoder->limit;
    const ws_copy *source = encoder->states[stage].source;
    ws_bytes readable = source ? (ws_bytes){source->bytes, source->capacity} : encoder->request->text;
    recall all = {within.start, readable.bytes + readable.size, parts, count, .kind = kind};
    all.queries = ws_take(encoder, count, sizeof *all.queries);
    all.known = ws_take(encoder, count * WS_SHORT_IDS + BLOCK_IDS, sizeof *all.known);
    miss *misses = ws_take(encoder, WS_TOGETHER, sizeof *misses);
    if (!all.queries || !all.known || !misses) return ws_scratch_is_full();
    bool together = kind == WS_MEMO_WORD && stage == encoder->vocab->stage_count && encoder->vocab->crossings.size &&
                    encoder->ascii;
    while (all.next < count) {
        size_t missing = take_known(encoder, &all, misses), done = 0;
        if (together && missing) learn_together(encoder, all.queries, misses, missing);
        for (const miss *m = misses; m < misses + missing; done = m++->after) {
            emit_all(encoder, all.known + done, m->after - done);
            const query *q = &all.queries[m->part];
            ws_piece part = {within.start + parts[m->part].start, within.start + parts[m->part].end, false};
            if (is_answered(q) && encoder->count + WS_SHORT_IDS <= encoder->request->capacity) {
                memcpy(encoder->request->ids + encoder->count, q->entry->ids, sizeof q->entry->ids);
                encoder->count += ids_in(q->entry);
            } else {
                WS_TRY(learn(encoder, encode, stage, part, q));
            }
        }
        emit_all(encoder, all.known + done, all.known_count - done);
    }
    encoder->limit = limit;
    return WS_OK;
}
