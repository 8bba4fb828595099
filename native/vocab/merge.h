/* BPE's core: merge the pair of the lowest rank, the leftmost of equals, until none is left. */
#pragma once

#include "vocab/encoder.h"

enum { WS_FEW_SYMBOLS = 32 };

/* Symbols form a linked list. A merge changes the left one's id, and unlinks the right one. */
typedef struct {
    uint32_t id, previous, next;
    uint32_t rank, merged; /* of the merge of this symbol with the next */
} ws_symbol;

/* Takes the ids of `count` symbols, at least one. Afterwards `next` leads from the first token to `count`.
 * For more than WS_FEW_SYMBOLS, `heap` has room for twice the count. */
ws_status ws_merge_symbols(ws_encoder *encoder, ws_symbol *symbols, uint32_t count, uint64_t *heap);
