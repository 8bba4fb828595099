/* Text to token ids. Nothing here allocates, or calls more than <string.h> and ws_fail. */
#pragma once

#include "vocab/image.h"

typedef struct {
    ws_bytes text;          /* UTF-8, under 2 GiB */
    bool add_special;       /* whether the vocabulary's prefix and suffix go around the ids */
    bool parse_special;     /* whether a special token's spelling becomes that token */
    const size_t *literals; /* ascending offsets into the text; a special token that covers one stays text */
    size_t literal_count;

    int32_t *ids;
    ws_vocab_span *offsets; /* or NULL. For each id, the bytes of the text's whole characters that it came from */
    size_t capacity;        /* of each of those. All of it may be written to, even beyond the count */
    void *scratch;          /* aligned to 8 bytes */
    size_t scratch_size;

    /* Or NULL. It keeps the ids of recent words from call to call, for whichever vocabulary used it last. It is aligned
     * to 8 bytes and zeroed once. Without it, a long text uses a part of the scratch for the same. */
    void *memo;
    size_t memo_size;

    /* Each may be NULL. */
    bool (*interrupted)(void);                                /* asked every few tens of milliseconds */
    ws_status (*on_piece)(void *context, ws_bytes piece);     /* takes each word instead of the model */
    void (*on_merge)(void *context, const uint32_t merge[4]); /* sees each: left, right, merged and rank */
    void *context;
    bool marks_pieces; /* whether each word that goes to `on_piece` leaves -1 among the ids */
} ws_encode_request;

/* Sets `count` to the number of ids in the text, and writes as many of them as fit.
 * WS_NO_MEMORY means that the scratch is too small for this text. */
ws_status ws_encode(const ws_image *vocab, const ws_encode_request *request, size_t *count);
