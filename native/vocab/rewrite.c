/* The stages that change the text. Each writes a copy of the piece to the scratch, and passes that on. */
#include <string.h>

#include "vocab/encoder.h"

static bool starts_with(const uint8_t *start, const uint8_t *end, const uint8_t *prefix, size_t size) {
    return (size_t)(end - start) >= size && !memcmp(start, prefix, size);
}

static ws_status append_replaced(ws_encoder *encoder, const ws_stage *stage, const uint8_t *start, const uint8_t *end) {
    const uint8_t *pattern = stage->data.bytes;
    size_t size = stage->mode;
    for (const uint8_t *at = start; (at = memchr(at, *pattern, (size_t)(end - at)));) {
        if (!starts_with(at, end, pattern, size)) {
            at++;
            continue;
        }
        WS_TRY(ws_append(encoder, start, (size_t)(at - start)));
        WS_TRY(ws_append(encoder, pattern + size, stage->data.size - size));
        start = at += size;
    }
    return ws_append(encoder, start, (size_t)(end - start));
}

static ws_status append_part(ws_encoder *encoder, const ws_stage *stage, const uint8_t *start, const uint8_t *end) {
    switch (stage->kind) {
    case WS_STAGE_NFC: return ws_append_nfc(encoder, start, end);
    case WS_STAGE_REPLACE: return append_replaced(encoder, stage, start, end);
    default: return ws_append(encoder, start, (size_t)(end - start));
    }
}

static bool needs_prefix(const ws_stage *stage, ws_piece piece) {
    if (stage->mode == WS_PREPEND_ALWAYS) return true;
    if (stage->mode == WS_PREPEND_IF_MISSING_AT_START && !piece.first) return false;
    return !starts_with(piece.start, piece.end, stage->data.bytes, stage->data.size);
}

ws_status ws_rewrite(ws_encoder *encoder, size_t index, ws_piece piece) {
    const ws_stage *stage = &encoder->vocab->stages[index];
    uint8_t *copy = encoder->free, *limit = encoder->limit;
    if (stage->kind == WS_STAGE_PREPEND) {
        if (!needs_prefix(stage, piece)) return ws_encode_piece(encoder, index + 1, piece);
        WS_TRY(ws_append(encoder, stage->data.bytes, stage->data.size));
    }

    /* The piece is rewritten from literal to literal, which tells where each of them lands in the copy. */
    ws_literals *old = piece.literals;
    while (old->next < old->end && *old->next < piece.start) old->next++;
    size_t count = 0;
    while (old->next + count < old->end && old->next[count] < piece.end) count++;
    const uint8_t **marks = ws_take(encoder, count, sizeof *marks), *done = piece.start;
    if (!marks) return ws_scratch_is_full();
    for (size_t i = 0; i < count; done = old->next[i++]) {
        WS_TRY(append_part(encoder, stage, done, old->next[i]));
        marks[i] = encoder->free;
    }
    WS_TRY(append_part(encoder, stage, done, piece.end));

    ws_literals moved = {marks, marks + count};
    WS_TRY(ws_encode_piece(encoder, index + 1, (ws_piece){copy, encoder->free, piece.first, &moved}));
    encoder->free = copy;
    encoder->limit = limit;
    return WS_OK;
}
