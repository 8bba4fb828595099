/* The ws_vocab_* calls that need nothing of an operating system. */
#include "api/vocab.h"

#include "api/options.h"
#include "vocab/encode.h"
#include "vocab/lz4.h"
#include "vocab/stream.h"
#include "vocab/utf8_check.h"

enum { MOST_STOPS = 32, ALIGNMENT = 8, HANDLE_BYTES = (sizeof(ws_vocab) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT };
_Static_assert(ALIGNMENT + HANDLE_BYTES <= WS_VOCAB_STORAGE, "Programs have reserved this much.");

/* Callers need not align what they lend: `size` loses the bytes that are skipped. */
static void *aligned(void *memory, size_t *size) {
    size_t skipped = -(uintptr_t)memory % ALIGNMENT;
    *size = memory && *size > skipped ? *size - skipped : 0;
    return *size ? (uint8_t *)memory + skipped : NULL;
}

size_t ws_vocab_storage_size(const void *image, size_t size) {
    size_t unpacked = 0; /* it stays so for a damaged frame, which opening then reports */
    if (image && ws_is_lz4(image, size)) ws_lz4_unpack(image, size, NULL, SIZE_MAX, &unpacked);
    return ALIGNMENT + HANDLE_BYTES + unpacked;
}

ws_status ws_vocab_open_memory(const void *image, size_t size, void *storage, size_t storage_size, ws_vocab **out) {
    *out = NULL;
    if (!image) return ws_fail(WS_INVALID, "The vocabulary image is NULL.");
    size_t needed = ws_vocab_storage_size(image, size);
    if (!storage || storage_size < needed)
        return ws_fail(WS_NO_MEMORY, "This vocabulary needs %zu bytes of storage, and has %zu.", needed, storage_size);
    ws_vocab *vocab = aligned(storage, &storage_size);
    *vocab = (ws_vocab){0};
    if (ws_is_lz4(image, size)) {
        uint8_t *unpacked = (uint8_t *)vocab + HANDLE_BYTES;
        WS_TRY(ws_lz4_unpack(image, size, unpacked, storage_size - HANDLE_BYTES, &size));
        image = unpacked;
    }
    WS_TRY(ws_image_open(image, size, &vocab->image));
    *out = vocab;
    return WS_OK;
}

void ws_vocab_close(ws_vocab *vocab) {
    if (vocab && vocab->close) vocab->close(vocab);
}

size_t ws_vocab_size(const ws_vocab *vocab) { return vocab->image.token_count; }

int32_t ws_vocab_find(const ws_vocab *vocab, const char *token, size_t size) {
    ws_bytes key = {(const uint8_t *)(size ? token : ""), size};
    int32_t id = ws_image_find(&vocab->image, key, false);
    return id >= 0 ? id : ws_image_find(&vocab->image, key, true);
}

const char *ws_vocab_token(const ws_vocab *vocab, int32_t id, size_t *size) {
    ws_bytes key = {0};
    if ((uint32_t)id < vocab->image.token_count) key = ws_image_string(&vocab->image.keys, (uint32_t)id);
    *size = key.size;
    return (const char *)key.bytes;
}

int32_t ws_vocab_special_id(const ws_vocab *vocab, ws_role role) {
    return (unsigned)role < WS_ROLES ? vocab->image.special[role] : -1;
}

ws_status ws_vocab_set_special_id(ws_vocab *vocab, ws_role role, int32_t id) {
    return ws_image_set_special(&vocab->image, role, id);
}

ws_status ws_vocab_encode(const ws_vocab *vocab, const char *text, size_t size, const ws_vocab_encode_options *given,
                          void *scratch, size_t scratch_size, int32_t *ids, size_t capacity, size_t *count) {
    *count = 0;
    ws_vocab_encode_options options;
    WS_TRY(ws_read_options(given, &options, sizeof options));
    if ((size && !text) || (capacity && !ids) || !(scratch = aligned(scratch, &scratch_size)))
        return ws_fail(WS_INVALID, "Encoding needs a text, a scratch, and ids unless their capacity is 0.");
    if (!ws_is_utf8(text, size)) return ws_fail(WS_INVALID, "The text is not UTF-8.");
    void *cache = aligned(options.cache, &options.cache_size);
    ws_encode_request request = {.text = {(const uint8_t *)(size ? text : ""), size},
                                 .add_special = options.add_special,
                                 .parse_special = options.parse_special,
                                 .ids = ids,
                                 .offsets = options.offsets,
                                 .capacity = capacity,
                                 .scratch = scratch,
                                 .scratch_size = scratch_size,
                                 .memo = cache,
                                 .memo_size = options.cache_size};
    WS_TRY(ws_encode(&vocab->image, &request, count));
    if (*count <= capacity) return WS_OK;
    return ws_fail(WS_TOO_SMALL, "The text has %zu tokens, and there is room for %zu.", *count, capacity);
}

struct ws_vocab_decoder {
    ws_text_stream *stream;
    size_t token_count;
};

ws_status ws_vocab_decoder_start(const ws_vocab *vocab, const ws_vocab_decode_options *given, void *scratch,
                                 size_t scratch_size, ws_vocab_decoder **out) {
    *out = NULL;
    ws_vocab_decode_options options;
    WS_TRY(ws_read_options(given, &options, sizeof options));
    if (options.stop_count > MOST_STOPS)
        return ws_fail(WS_INVALID, "There can be at most %d stop strings.", MOST_STOPS);
    ws_bytes stops[MOST_STOPS];
    for (size_t i = 0; i < options.stop_count; i++) {
        const ws_string_view stop = options.stops ? options.stops[i] : (ws_string_view){0};
        if (!stop.data || !stop.size || !ws_is_utf8(stop.data, stop.size))
            return ws_fail(WS_INVALID, "A stop string is empty, or is not UTF-8.");
        stops[i] = (ws_bytes){(const uint8_t *)stop.data, stop.size};
    }
    ws_stream_options stream = {stops, options.stop_count, options.continuation, options.skip_special};
    ws_vocab_decoder *decoder = aligned(scratch, &scratch_size);
    if (scratch_size < sizeof *decoder + ws_text_stream_size(&stream))
        return ws_fail(WS_NO_MEMORY, "The scratch is too small for decoding. Give WS_VOCAB_DECODE_SCRATCH bytes, or "
                                     "more for long stop strings.");
    *decoder = (ws_vocab_decoder){ws_text_stream_start(&vocab->image, &stream, decoder + 1), ws_vocab_size(vocab)};
    *out = decoder;
    return WS_OK;
}

static void give(ws_bytes part, const char **text, size_t *size) {
    *text = (const char *)part.bytes;
    *size = part.size;
}

ws_status ws_vocab_decoder_push(ws_vocab_decoder *decoder, int32_t id, const char **text, size_t *size) {
    if ((uint32_t)id >= decoder->token_count) {
        give((ws_bytes){(const uint8_t *)"", 0}, text, size);
        return ws_fail(WS_INVALID, "Token id %ld is out of range: this vocabulary has %zu ids.", (long)id,
                       decoder->token_count);
    }
    give(ws_text_stream_push(decoder->stream, id), text, size);
    return WS_OK;
}

void ws_vocab_decoder_finish(ws_vocab_decoder *decoder, const char **text, size_t *size) {
    give(ws_text_stream_finish(decoder->stream), text, size);
}

bool ws_vocab_decoder_stopped(const ws_vocab_decoder *decoder) { return ws_text_stream_stopped(decoder->stream); }

ws_status ws_vocab_decode(const ws_vocab *vocab, const int32_t *ids, size_t count,
                          const ws_vocab_decode_options *options, void *scratch, size_t scratch_size, char *text,
                          size_t capacity, size_t *size) {
    *size = 0;
    if ((count && !ids) || (capacity && !text))
        return ws_fail(WS_INVALID, "Decoding needs ids, and a text unless its capacity is 0.");
    ws_vocab_decoder *decoder;
    WS_TRY(ws_vocab_decoder_start(vocab, options, scratch, scratch_size, &decoder));
    for (size_t i = 0; i <= count; i++) {
        const char *part;
        size_t part_size;
        if (i < count)
            WS_TRY(ws_vocab_decoder_push(decoder, ids[i], &part, &part_size));
        else
            ws_vocab_decoder_finish(decoder, &part, &part_size);
        if (*size < capacity) memcpy(text + *size, part, part_size < capacity - *size ? part_size : capacity - *size);
        *size += part_size;
    }
    if (*size <= capacity) return WS_OK;
    return ws_fail(WS_TOO_SMALL, "The text has %zu bytes, and there is room for %zu.", *size, capacity);
}
