/* Byte-level BPE for several short words at once. A new word costs some twenty lookups that each wait for the one
 * before, and that miss the cache. Taking the same step for all words in turn lets those waits overlap. */
#pragma once

#include "vocab/encoder.h"
#include "vocab/lookup.h"

enum { WS_TOGETHER = 128, WS_SHORT_IDS = 4 };

typedef struct {
    uint32_t count; /* 0 if the word is left to ws_run_bpe */
    int32_t ids[WS_SHORT_IDS];
} ws_short_ids;

/* Takes up to WS_TOGETHER words, none of them empty. The vocabulary has crossings, and the encoder ASCII tables. */
void ws_encode_together(ws_encoder *encoder, const ws_short_word *words, size_t count, ws_short_ids *results);
