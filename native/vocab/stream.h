/* Token ids to text, a token at a time: whole UTF-8 characters, and nothing of a stop string. Nothing here allocates.
 */
#pragma once

#include "vocab/image.h"

typedef struct {
    const ws_bytes *stops; /* UTF-8, and none empty; they are copied */
    size_t stop_count;
    bool continuation; /* the text follows other text, so a space at its start is real */
    bool skip_special;
} ws_stream_options;

typedef struct ws_text_stream ws_text_stream;

size_t ws_text_stream_size(const ws_stream_options *options);

/* Makes a stream in `memory`, which has ws_text_stream_size bytes and is aligned to 8. */
ws_text_stream *ws_text_stream_start(const ws_image *vocab, const ws_stream_options *options, void *memory);

/* Both return the text that may now be shown, which lasts until the next call. An id beyond the vocabulary has no
 * text. Each ill-formed sequence of bytes becomes one U+FFFD, as Unicode recommends. */
ws_bytes ws_text_stream_push(ws_text_stream *stream, int32_t id);
ws_bytes ws_text_stream_finish(ws_text_stream *stream);

/* Whether a stop string has ended the text. */
bool ws_text_stream_stopped(const ws_text_stream *stream);
