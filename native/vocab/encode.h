/* Text to token ids. Nothing here allocates. */
#pragma once

#include "vocab/image.h"

typedef struct {
    ws_bytes text;          /* UTF-8 */
    bool parse_special;     /* whether a special token's spelling becomes that token */
    const size_t *literals; /* ascending offsets into the text; a special token that covers one stays text */
    size_t literal_count;

    int32_t *ids;
    size_t capacity;
    void *scratch; /* aligned to 8 bytes; it needs 32 bytes per symbol of the longest piece, and any rewritten text */
    size_t scratch_size;

    bool (*interrupted)(void); /* or NULL; asked every few tens of milliseconds */
} ws_encode_request;

/* Sets `count` to the number of ids in the text, and writes as many of them as fit.
 * WS_NO_MEMORY means that the scratch is too small for this text. */
ws_status ws_encode(const ws_image *vocab, const ws_encode_request *request, size_t *count);
