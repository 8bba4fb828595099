/* A short word finds its best pair by looking at all of them. In a longer one the pairs wait in a heap. */
#include "vocab/merge.h"

#include "vocab/lookup.h"

enum { POSITION_BITS = 8, STEPS_PER_SYMBOL = 32 };

static inline uint32_t rank_pair(const ws_image *vocab, ws_symbol *symbols, uint32_t count, uint32_t position) {
    ws_symbol *left = &symbols[position];
    bool is_last = left->next == count;
    uint64_t pair = ws_pair_key(left->id, symbols[is_last ? position : left->next].id);
    uint32_t rank = ws_rank_in(vocab, ws_merge_slot(vocab, pair), pair, &left->merged);
    return left->rank = rank | (-(uint32_t)is_last & WS_NO_RANK);
}

/* Returns the position of the symbol that is gone. The first symbol is its own `previous`. */
static inline uint32_t merge_pair(const ws_encode_request *request, ws_symbol *symbols, uint32_t count,
                                  uint32_t position) {
    ws_symbol *left = &symbols[position];
    uint32_t gone = left->next;
    if (request->on_merge)
        request->on_merge(request->context, (uint32_t[]){left->id, symbols[gone].id, left->merged, left->rank});
    left->id = left->merged;
    left->next = symbols[gone].next;
    symbols[gone].rank = WS_NO_RANK;
    symbols[left->next == count ? gone : left->next].previous = position;
    return gone;
}

static void merge_few(const ws_encoder *encoder, ws_symbol *symbols, uint32_t count) {
    const ws_image *vocab = encoder->vocab;
    uint32_t keys[WS_FEW_SYMBOLS]; /* rank above position */
    for (uint32_t at = 0; at < count; at++) keys[at] = rank_pair(vocab, symbols, count, at) << POSITION_BITS | at;
    for (;;) {
        uint32_t best = keys[0];
        for (uint32_t at = 1; at + 1 < count; at++) best = keys[at] < best ? keys[at] : best;
        if (best >> POSITION_BITS == WS_NO_RANK) return;
        uint32_t at = best & ((1 << POSITION_BITS) - 1), before = symbols[at].previous;
        keys[merge_pair(encoder->request, symbols, count, at)] = WS_NO_RANK << POSITION_BITS;
        keys[before] = rank_pair(vocab, symbols, count, before) << POSITION_BITS | before;
        keys[at] = rank_pair(vocab, symbols, count, at) << POSITION_BITS | at;
    }
}

/* An entry is a rank above a position. A merge takes one entry and adds up to two, so 2n is room enough. */
typedef struct {
    uint64_t *entries;
    size_t count;
} heap;

static inline void queue_pair(heap *queue, uint32_t rank, uint32_t position) {
    if (rank == WS_NO_RANK) return;
    uint64_t *entries = queue->entries, entry = (uint64_t)rank << 32 | position;
    size_t hole = queue->count++;
    for (; hole && entries[(hole - 1) / 2] > entry; hole = (hole - 1) / 2) entries[hole] = entries[(hole - 1) / 2];
    entries[hole] = entry;
}

static uint64_t take_lowest(heap *queue) {
    uint64_t *entries = queue->entries, lowest = entries[0], last = entries[--queue->count];
    size_t hole = 0;
    for (size_t child = 1; child < queue->count; hole = child, child = 2 * hole + 1) {
        child += entries[child + 1] < entries[child]; /* at worst that is `last`, still in its old place */
        if (entries[child] >= last) break;
        entries[hole] = entries[child];
    }
    entries[hole] = last;
    return lowest;
}

static ws_status merge_many(ws_encoder *encoder, ws_symbol *symbols, uint32_t count, heap *queue) {
    const ws_image *vocab = encoder->vocab;
    for (uint32_t at = 0; at < count; at++) queue_pair(queue, rank_pair(vocab, symbols, count, at), at);
    while (queue->count) {
        WS_TRY(ws_worked(encoder, STEPS_PER_SYMBOL));
        uint64_t entry = take_lowest(queue);
        uint32_t at = (uint32_t)entry, before = symbols[at].previous;
        if (symbols[at].rank != entry >> 32) continue; /* the pair has changed since */
        merge_pair(encoder->request, symbols, count, at);
        if (at) queue_pair(queue, rank_pair(vocab, symbols, count, before), before);
        queue_pair(queue, rank_pair(vocab, symbols, count, at), at);
    }
    return WS_OK;
}

ws_status ws_merge_symbols(ws_encoder *encoder, ws_symbol *symbols, uint32_t count, uint64_t *entries) {
    for (uint32_t at = 0; at < count; at++) symbols[at].previous = at ? at - 1 : 0, symbols[at].next = at + 1;
    if (count <= WS_FEW_SYMBOLS)
        merge_few(encoder, symbols, count);
    else
        WS_TRY(merge_many(encoder, symbols, count, &(heap){entries, 0}));
    return ws_worked(encoder, STEPS_PER_SYMBOL * (size_t)count);
}
