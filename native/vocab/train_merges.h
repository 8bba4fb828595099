/* Finds the pair of neighbouring tokens that is the most frequent in a corpus, and merges it, again and again. */
#pragma once

#include "vocab/train_words.h"

typedef struct ws_merger ws_merger;

typedef struct {
    uint32_t left, right;
    uint64_t count;
} ws_pair;

/* Starts from the words as `seed` encodes them. Merges take the ids after its own, up to `size` - 1. */
ws_status ws_merger_new(const ws_words *words, const ws_image *seed, uint32_t size, uint64_t min_count,
                        bool (*interrupted)(void), ws_merger **merger);
void ws_merger_free(ws_merger *merger);

/* The most frequent pair, and of equals the one with the lower ids. Its count is 0 if none occurs `min_count` times. */
ws_status ws_merger_best(ws_merger *merger, ws_pair *pair);

/* One of these answers each best pair. A pair that was passed over may be offered again. */
ws_status ws_merger_merge(ws_merger *merger);
void ws_merger_pass_over(ws_merger *merger);
