#include "vocab/stream.h"

#include <string.h>

/* A Knuth-Morris-Pratt matcher. Its state is also how much text has to be held back for it. */
typedef struct {
    const uint8_t *bytes;
    size_t *fallback; /* [size]: the longest proper prefix that ends at each byte */
    size_t size, matched;
} stop_string;

struct ws_text_stream {
    const ws_image *vocab;
    bool skip_special, at_start, owes_space, stopped;
    uint8_t partial[4], partial_size; /* a character that is still arriving */
    uint8_t *text;                    /* what the last call showed, then what it held back */
    size_t shown, size;
    size_t stop_count;
    stop_string stops[];
};

/* One push adds at most U+FFFD for a partial character, a space, and U+FFFD for each byte of the token. */
enum { MOST_PER_PUSH = 3 * (2 + WS_VOCAB_MAX_TOKEN_BYTES) };

static size_t stop_bytes(const ws_stream_options *options) {
    size_t total = 0;
    for (size_t i = 0; i < options->stop_count; i++) total += options->stops[i].size;
    return total;
}

size_t ws_text_stream_size(const ws_stream_options *options) {
    /* Each byte of a stop string has a fallback, a copy, and room to be held back. */
    return sizeof(ws_text_stream) + options->stop_count * sizeof(stop_string) +
           stop_bytes(options) * (sizeof(size_t) + 2) + MOST_PER_PUSH;
}

static size_t advance(const stop_string *stop, size_t matched, uint8_t byte) {
    while (matched && stop->bytes[matched] != byte) matched = stop->fallback[matched - 1];
    return matched + (stop->bytes[matched] == byte);
}

ws_text_stream *ws_text_stream_start(const ws_image *vocab, const ws_stream_options *options, void *memory) {
    ws_text_stream *stream = memory;
    *stream = (ws_text_stream){.vocab = vocab,
                               .skip_special = options->skip_special,
                               .at_start = !options->continuation,
                               .stop_count = options->stop_count};
    size_t *fallback = (size_t *)(stream->stops + stream->stop_count);
    uint8_t *bytes = (uint8_t *)(fallback + stop_bytes(options));
    for (size_t i = 0; i < stream->stop_count; i++) {
        stop_string *stop = &stream->stops[i];
        *stop = (stop_string){bytes, fallback, options->stops[i].size, 0};
        memcpy(bytes, options->stops[i].bytes, stop->size);
        for (size_t at = 0; at < stop->size; at++) fallback[at] = at ? advance(stop, fallback[at - 1], bytes[at]) : 0;
        fallback += stop->size;
        bytes += stop->size;
    }
    stream->text = bytes;
    return stream;
}

/* The stop string that is complete first wins, and the longest of those, however the text falls into tokens. */
static void add_character(ws_text_stream *stream, const uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size && !stream->stopped; at++) {
        stream->text[stream->size++] = bytes[at];
        size_t found = 0;
        for (stop_string *stop = stream->stops; stop < stream->stops + stream->stop_count; stop++) {
            stop->matched = advance(stop, stop->matched, bytes[at]);
            if (stop->matched == stop->size && stop->size > found) found = stop->size;
        }
        stream->size -= found;
        stream->stopped = found > 0;
    }
}

static void replace_partial(ws_text_stream *stream) {
    if (stream->partial_size) add_character(stream, (const uint8_t *)"\xEF\xBF\xBD", 3);
    stream->partial_size = 0;
}

/* The second byte's range rules out overlong forms, surrogates, and points beyond U+10FFFF. */
static bool continues_partial(const ws_text_stream *stream, uint8_t byte) {
    uint8_t lead = stream->partial_size == 1 ? stream->partial[0] : 0;
    return byte >= (lead == 0xE0   ? 0xA0
                    : lead == 0xF0 ? 0x90
                                   : 0x80) &&
           byte <= (lead == 0xED   ? 0x9F
                    : lead == 0xF4 ? 0x8F
                                   : 0xBF);
}

static void add_byte(ws_text_stream *stream, uint8_t byte) {
    if (!continues_partial(stream, byte)) replace_partial(stream);
    stream->partial[stream->partial_size++] = byte;
    uint8_t lead = stream->partial[0];
    if (lead >= 0x80 && (lead < 0xC2 || lead > 0xF4)) {
        replace_partial(stream);
    } else if (stream->partial_size == 1 + (lead >= 0x80) + (lead >= 0xE0) + (lead >= 0xF0)) {
        add_character(stream, stream->partial, stream->partial_size);
        stream->partial_size = 0;
    }
}

static bool spells(const stop_string *stop, ws_bytes text) {
    return stop->size == text.size && !memcmp(stop->bytes, text.bytes, text.size);
}

/* The options that apply to a token at the start of the text. */
static uint32_t start_options(const ws_image *vocab, uint32_t id) {
    if (vocab->flags[id] & WS_TOKEN_STARTS_WHOLE) return 0;
    return vocab->flags[id] & WS_TOKEN_STARTS_CUT ? WS_VOCAB_STRIP_SPACE : vocab->options;
}

static void add_token(ws_text_stream *stream, uint32_t id) {
    const ws_image *vocab = stream->vocab;
    ws_bytes text = ws_image_string(&vocab->texts, id);
    if (stream->skip_special && vocab->flags[id] & WS_TOKEN_SPECIAL) {
        for (stop_string *stop = stream->stops; stop < stream->stops + stream->stop_count; stop++) {
            if (!spells(stop, text) && !spells(stop, ws_image_string(&vocab->keys, id))) continue;
            replace_partial(stream);
            stream->stopped = true;
        }
        return;
    }
    uint32_t options = stream->at_start ? start_options(vocab, id) : 0;
    if (text.size && options & WS_VOCAB_SPELL_FIRST_TOKEN) text = ws_image_string(&vocab->keys, id);
    if (stream->owes_space) add_byte(stream, ' ');
    stream->owes_space = text.size && vocab->flags[id] & WS_TOKEN_ENDS_WORD;
    for (size_t at = 0; at < text.size - stream->owes_space; at++) {
        uint32_t strips = at ? WS_VOCAB_STRIP_FIRST_TOKEN : WS_VOCAB_STRIP_FIRST_TOKEN | WS_VOCAB_STRIP_SPACE;
        if (!(text.bytes[at] == ' ' && options & strips)) add_byte(stream, text.bytes[at]);
    }
    if (text.size) stream->at_start = false;
}

static void forget_shown(ws_text_stream *stream) {
    stream->size -= stream->shown;
    memmove(stream->text, stream->text + stream->shown, stream->size);
}

static ws_bytes show(ws_text_stream *stream) {
    size_t held = 0;
    for (size_t i = 0; i < stream->stop_count && !stream->stopped; i++)
        if (stream->stops[i].matched > held) held = stream->stops[i].matched;
    stream->shown = stream->size - held;
    return (ws_bytes){stream->text, stream->shown};
}

ws_bytes ws_text_stream_push(ws_text_stream *stream, int32_t id) {
    forget_shown(stream);
    if ((uint32_t)id < stream->vocab->token_count) add_token(stream, (uint32_t)id);
    return show(stream);
}

ws_bytes ws_text_stream_finish(ws_text_stream *stream) {
    forget_shown(stream);
    replace_partial(stream);
    for (size_t i = 0; i < stream->stop_count; i++) stream->stops[i].matched = 0;
    return show(stream);
}

bool ws_text_stream_stopped(const ws_text_stream *stream) { return stream->stopped; }
