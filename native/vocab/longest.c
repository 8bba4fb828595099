/* The models that take the longest token at each place: WordPiece, plain longest match, and whole words. */
#include "vocab/encoder.h"
#include "vocab/lookup.h"

enum { STEPS_PER_LOOKUP = 8 };

/* The longest token from `start` that ends after `*end`, or -1. `*end` becomes its end. */
static ws_status find_longest(ws_encoder *encoder, const uint8_t *start, const uint8_t **end, const uint8_t *limit,
                              int32_t *longest) {
    const uint8_t *seen = *end;
    *longest = -1;
    for (int32_t id; (id = ws_next_token(encoder->vocab, start, &seen, limit)) >= 0; *end = seen) *longest = id;
    WS_TRY(ws_worked(encoder, STEPS_PER_LOOKUP * (size_t)(seen - start)));
    return ws_reread(encoder, (size_t)(seen - *end));
}

ws_status ws_run_longest(ws_encoder *encoder, size_t stage, ws_piece *piece) {
    for (const uint8_t *start = piece->start, *end = start; start < piece->end; start = end) {
        int32_t id;
        WS_TRY(find_longest(encoder, start, &end, piece->end, &id));
        if (id >= 0)
            ws_emit(encoder, stage, id, start, end);
        else
            WS_TRY(ws_emit_unknown(encoder, stage, start, end = ws_after_symbol(encoder->vocab, start, piece->end)));
    }
    return WS_OK;
}

ws_status ws_run_words(ws_encoder *encoder, size_t stage, ws_piece *word) {
    int32_t id = ws_find_in_model(encoder->vocab, word->start, word->end);
    if (id < 0) return ws_emit_unknown(encoder, stage, word->start, word->end);
    ws_emit(encoder, stage, id, word->start, word->end);
    return WS_OK;
}

static bool is_too_long(const ws_image *vocab, const ws_piece *word) {
    if ((size_t)(word->end - word->start) <= vocab->longest_word) return false;
    const uint8_t *at = word->start;
    for (uint32_t count = 0; count < vocab->longest_word && at < word->end; count++)
        at = ws_after_symbol(vocab, at, word->end);
    return at < word->end;
}

/* Works on a copy of the word, in which the mark of a continuation is written over what has been used. */
static ws_status cut_word(ws_encoder *encoder, size_t stage, const ws_piece *word, bool *known) {
    ws_bytes mark = encoder->vocab->continuation;
    size_t size = (size_t)(word->end - word->start);
    uint8_t *copy = ws_take(encoder, mark.size + size, 1);
    if (!copy) return ws_scratch_is_full();
    copy = memcpy(copy + mark.size, word->start, size);
    for (size_t at = 0; at < size;) {
        const uint8_t *start = at ? memcpy(copy + at - mark.size, mark.bytes, mark.size) : copy, *end = copy + at;
        int32_t id;
        WS_TRY(find_longest(encoder, start, &end, copy + size, &id));
        if (id < 0) return WS_OK;
        ws_emit(encoder, stage, id, word->start + at, word->start + (end - copy));
        at = (size_t)(end - copy);
    }
    *known = true;
    return WS_OK;
}

ws_status ws_run_wordpiece(ws_encoder *encoder, size_t stage, ws_piece *word) {
    if (is_too_long(encoder->vocab, word)) return ws_emit_unknown(encoder, stage, word->start, word->end);
    int32_t id = ws_find_in_model(encoder->vocab, word->start, word->end);
    if (id >= 0) {
        ws_emit(encoder, stage, id, word->start, word->end);
        return WS_OK;
    }
    size_t count = encoder->count;
    uint8_t *limit = encoder->limit;
    bool known = false;
    WS_TRY(cut_word(encoder, stage, word, &known));
    encoder->limit = limit;
    if (known) return WS_OK;
    encoder->count = count;
    return ws_emit_unknown(encoder, stage, word->start, word->end);
}
