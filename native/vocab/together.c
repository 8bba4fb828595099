#include "vocab/together.h"

enum {
    PLACES = WS_SHORT_BYTES + 1,
    PLACE_BITS = 4,
    KEY_BASE = 1 << 30,
    NO_MERGE = KEY_BASE | WS_NO_RANK << PLACE_BITS
};

/* A word while it is merged. A symbol stays at the place of its first byte. */
typedef struct {
    int32_t keys[PLACES]; /* the rank of each symbol's merge with the next, above its place */
    uint32_t ids[PLACES], merged[PLACES];
    uint32_t starts; /* a bit for each symbol's place, and one for the end */
    uint32_t size;
    ws_short_ids *result;
} lane;

/* A lookup that is under way. */
typedef struct {
    uint64_t pair;
    const ws_merge *slot;
    uint32_t lane, place;
} question;

typedef struct {
    lane lanes[WS_TOGETHER];
    uint32_t active[WS_TOGETHER];
    question questions[2 * WS_TOGETHER];
    uint64_t hashes[WS_TOGETHER];
    int32_t whole[WS_TOGETHER];
} workspace;

static inline uint32_t next_place(const lane *word, uint32_t place) {
    return (uint32_t)__builtin_ctz(word->starts & ~1u << place);
}

static inline void ask(const ws_image *vocab, question *asked, uint32_t index, uint32_t place, uint64_t pair) {
    asked->pair = pair, asked->lane = index, asked->place = place;
    __builtin_prefetch(ws_pilot(&vocab->merge_hash, pair * WS_GOLDEN));
}

/* Returns false if one of the bytes has no token. */
static bool start_lane(const ws_encoder *encoder, const ws_short_word *text, lane *word) {
    const uint8_t *bytes = (const uint8_t *)text;
    uint32_t size = ws_short_size(*text), all_ids = 0;
    for (uint32_t at = 0; at < PLACES; at++) word->keys[at] = NO_MERGE;
    for (uint32_t at = 0; at < size; at++) {
        ws_byte_merge merge = encoder->ascii->merges[bytes[at]][bytes[at + 1]];
        all_ids |= word->ids[at] = (uint32_t)encoder->vocab->byte_ids[bytes[at]];
        word->keys[at] = (int32_t)(KEY_BASE | merge.rank << PLACE_BITS | at);
        word->merged[at] = merge.merged;
    }
    word->keys[size - 1] = NO_MERGE;
    word->ids[size] = 0;
    word->size = size;
    word->starts = (2u << size) - 1;
    return (int32_t)all_ids >= 0;
}

static void answer(const ws_image *vocab, workspace *work, const question *end) {
    for (question *q = work->questions; q < end; q++) __builtin_prefetch(q->slot = ws_merge_slot(vocab, q->pair));
    for (const question *q = work->questions; q < end; q++) {
        lane *word = &work->lanes[q->lane];
        uint32_t rank = ws_rank_in(vocab, q->slot, q->pair, &word->merged[q->place]);
        word->keys[q->place] = (int32_t)(KEY_BASE | rank << PLACE_BITS | q->place);
    }
}

static inline float lower(float a, float b) { return a < b ? a : b; }

/* With KEY_BASE a key is also an ordinary float, in the same order. SSE2 has a minimum only for those. */
static inline int32_t lowest_key(const lane *word) {
    float keys[PLACES], low[4];
    memcpy(keys, word->keys, sizeof keys);
#pragma GCC unroll 1
    for (size_t at = 0; at < 4; at++)
        low[at] = lower(lower(keys[at], keys[at + 4]), lower(keys[at + 8], keys[at + 12]));
    int32_t key;
    memcpy(&key, &(float){lower(lower(low[0], low[1]), lower(low[2], low[3]))}, sizeof key);
    return key;
}

/* Makes the word's best merge, and asks about the new symbol's neighbours. Returns false if there is none. */
static inline bool merge_best(const ws_image *vocab, workspace *work, uint32_t index, question **asked) {
    lane *word = &work->lanes[index];
    int32_t best = lowest_key(word);
    if (best >= NO_MERGE) return false;
    uint32_t at = (uint32_t)best % PLACES, gone = next_place(word, at), id = word->ids[at] = word->merged[at];
    word->starts ^= 1u << gone;
    word->keys[at] = word->keys[gone] = NO_MERGE;
    uint32_t before = 31 - (uint32_t)__builtin_clz((word->starts & ((1u << at) - 1)) | 1), after = next_place(word, at);
    ask(vocab, *asked, index, before, ws_pair_key(word->ids[before], id));
    *asked += at > 0;
    ask(vocab, *asked, index, at, ws_pair_key(id, word->ids[after]));
    *asked += (after - word->size) >> 31; /* a comparison would become a branch */
    return true;
}

static void finish_lane(const lane *word) {
    uint32_t end = 1u << word->size, starts = word->starts, count = 0;
    for (size_t i = 0; i < WS_SHORT_IDS; i++, starts = (starts & (starts - 1)) | end) {
        word->result->ids[i] = (int32_t)word->ids[__builtin_ctz(starts)];
        count += starts != end;
    }
    word->result->count = starts == end ? count : 0;
}

void ws_encode_together(ws_encoder *encoder, const ws_short_word *words, size_t count, ws_short_ids *results) {
    const ws_image *vocab = encoder->vocab;
    uint8_t *limit = encoder->limit;
    workspace *work = ws_take(encoder, 1, sizeof *work);
    if (!work) {
        memset(results, 0, count * sizeof *results);
        return;
    }
    ws_find_whole(vocab, words, count, work->hashes, work->whole);
    uint32_t candidates = 0, active = 0;
    for (uint32_t i = 0; i < count; i++) {
        results[i] = (ws_short_ids){work->whole[i] >= 0, {work->whole[i]}};
        /* Other scripts than Latin would mostly give too many ids, and are better cut into fragments first. */
        bool is_ascii = !((words[i].low | words[i].high) & WS_HIGH_BITS);
        work->active[candidates] = i;
        candidates += is_ascii & (work->whole[i] < 0);
    }
    for (uint32_t i = 0; i < candidates; i++) {
        uint32_t index = work->active[active] = work->active[i];
        work->lanes[index].result = &results[index];
        active += start_lane(encoder, &words[index], &work->lanes[index]);
    }
    while (active) {
        question *asked = work->questions;
        uint32_t kept = 0;
        for (uint32_t i = 0; i < active; i++) {
            if (merge_best(vocab, work, work->active[i], &asked))
                work->active[kept++] = work->active[i];
            else
                finish_lane(&work->lanes[work->active[i]]);
        }
        answer(vocab, work, asked);
        active = kept;
    }
    encoder->limit = limit;
}
