/* Byte-pair encoding of one piece: merge the pair of the lowest rank, the leftmost of equals, until none is left.
 * Symbols form a linked list and their pairs wait in a heap, so a piece of n symbols takes O(n log n). */
#include "vocab/encoder.h"

#define NONE UINT32_MAX
enum { PAIR_BITS = 2 * WS_VOCAB_ID_BITS };

typedef struct {
    uint32_t id, previous, next;
    uint32_t slot; /* of the merge of this symbol with the next, or NONE */
} symbol;

typedef struct {
    const ws_image *vocab;
    symbol *symbols;
    uint64_t *heap; /* rank above position. A merge takes one entry and adds up to two, so 2n is room enough. */
    size_t count, capacity, queued;
} word;

static uint32_t find_merge(const ws_image *vocab, uint32_t left, uint32_t right) {
    uint64_t pair = (uint64_t)left << WS_VOCAB_ID_BITS | right;
    size_t slot = ws_home_slot(pair * 0x9E3779B97F4A7C15u, vocab->merge_homes);
    for (; slot < vocab->merge_slot_count && vocab->merge_slots[slot] != UINT64_MAX; slot++)
        if ((vocab->merge_slots[slot] & (((uint64_t)1 << PAIR_BITS) - 1)) == pair) return (uint32_t)slot;
    return NONE;
}

static uint64_t heap_entry(const word *w, uint32_t position) {
    return w->vocab->merge_slots[w->symbols[position].slot] >> PAIR_BITS << 32 | position;
}

static void queue_pair(word *w, uint32_t position) {
    symbol *left = &w->symbols[position];
    left->slot = left->next == NONE ? NONE : find_merge(w->vocab, left->id, w->symbols[left->next].id);
    if (left->slot == NONE) return;
    uint64_t entry = heap_entry(w, position);
    size_t hole = w->queued++;
    for (; hole && w->heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2) w->heap[hole] = w->heap[(hole - 1) / 2];
    w->heap[hole] = entry;
}

static uint64_t take_lowest(word *w) {
    uint64_t lowest = w->heap[0], last = w->heap[--w->queued];
    size_t hole = 0;
    for (size_t child = 1; child < w->queued; hole = child, child = 2 * hole + 1) {
        child += child + 1 < w->queued && w->heap[child + 1] < w->heap[child];
        if (w->heap[child] >= last) break;
        w->heap[hole] = w->heap[child];
    }
    w->heap[hole] = last;
    return lowest;
}

static ws_status merge_symbols(ws_encoder *encoder, word *w) {
    w->symbols[w->count - 1].next = NONE;
    for (uint32_t position = 0; position < w->count; position++) {
        WS_TRY(ws_worked(encoder, 1));
        queue_pair(w, position);
    }
    while (w->queued) {
        WS_TRY(ws_worked(encoder, 1));
        uint64_t entry = take_lowest(w);
        uint32_t position = (uint32_t)entry;
        symbol *left = &w->symbols[position];
        if (left->slot == NONE || heap_entry(w, position) != entry) continue; /* the pair has changed since */

        left->id = (uint32_t)w->vocab->merge_results[left->slot];
        if (left->id >= w->vocab->token_count)
            return ws_fail(WS_DAMAGED, "The vocabulary image is damaged: a merge gives no token. Make it again.");
        symbol *right = &w->symbols[left->next];
        right->slot = NONE;
        left->next = right->next;
        if (left->next != NONE) w->symbols[left->next].previous = position;
        if (left->previous != NONE) queue_pair(w, left->previous);
        queue_pair(w, position);
    }
    return WS_OK;
}

/* -1 is dropped. Symbols beyond the capacity are counted, for the caller to notice. */
static void add_symbol(word *w, int32_t id) {
    if (id < 0) return;
    uint32_t position = (uint32_t)w->count;
    if (w->count++ < w->capacity) w->symbols[position] = (symbol){(uint32_t)id, position - 1, position + 1, NONE};
}

static int32_t find_in_model(const ws_image *vocab, const uint8_t *start, const uint8_t *end) {
    ws_bytes key = {start, (size_t)(end - start)};
    int32_t id = ws_image_find(vocab, key, !(vocab->options & WS_VOCAB_BYTE_LEVEL));
    return id < 0 || vocab->flags[id] & WS_TOKEN_ADDED_ONLY ? -1 : id;
}

static bool add_as_bytes(word *w, const uint8_t *start, const uint8_t *end) {
    for (const uint8_t *at = start; at < end; at++)
        if (w->vocab->byte_ids[*at] < 0) return false;
    for (const uint8_t *at = start; at < end; at++) add_symbol(w, w->vocab->byte_ids[*at]);
    return true;
}

/* One symbol per byte, or per character. As in the reference, an unknown token waits for the next known character,
 * even past characters that fall back to bytes. */
static ws_status add_symbols(ws_encoder *encoder, word *w, ws_piece piece) {
    const ws_image *vocab = w->vocab;
    int32_t waiting = -1;
    for (const uint8_t *at = piece.start; at < piece.end && w->count <= w->capacity;) {
        WS_TRY(ws_worked(encoder, 1));
        const uint8_t *start = at;
        int32_t id;
        if (vocab->options & WS_VOCAB_BYTE_LEVEL) {
            id = vocab->byte_ids[*at++];
        } else {
            ws_next_point(&at, piece.end);
            id = find_in_model(vocab, start, at);
        }
        if (id >= 0) {
            add_symbol(w, waiting);
            add_symbol(w, id);
            waiting = -1;
        } else if (!(vocab->options & WS_VOCAB_BYTE_FALLBACK && add_as_bytes(w, start, at))) {
            if (!(vocab->options & WS_VOCAB_FUSE_UNKNOWN)) add_symbol(w, waiting);
            waiting = vocab->unknown;
        }
    }
    add_symbol(w, waiting);
    return w->count <= w->capacity ? WS_OK : ws_scratch_is_full();
}

ws_status ws_merge_piece(ws_encoder *encoder, ws_piece piece) {
    if (encoder->vocab->options & WS_VOCAB_IGNORE_MERGES) {
        int32_t whole = find_in_model(encoder->vocab, piece.start, piece.end);
        if (whole >= 0) {
            ws_emit(encoder, whole);
            return WS_OK;
        }
    }
    /* A piece has at most a symbol per byte, and may well fit in less. */
    size_t size = (size_t)(piece.end - piece.start);
    size_t room = (size_t)(encoder->limit - encoder->free) / (sizeof(symbol) + 2 * sizeof(uint64_t));
    if (size > INT32_MAX) return ws_fail(WS_INVALID, "The text has an unbroken piece of over 2 GiB. Cut it up.");
    word w = {.vocab = encoder->vocab, .capacity = size < room ? size : room};
    w.symbols = (symbol *)encoder->limit - w.capacity;
    w.heap = (uint64_t *)w.symbols - 2 * w.capacity;

    WS_TRY(add_symbols(encoder, &w, piece));
    if (!w.count) return WS_OK;
    WS_TRY(merge_symbols(encoder, &w));
    for (uint32_t at = 0; at != NONE; at = w.symbols[at].next) ws_emit(encoder, (int32_t)w.symbols[at].id);
    return WS_OK;
}
