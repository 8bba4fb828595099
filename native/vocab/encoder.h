/* What the encoder's stages share. Each stage cuts or rewrites a piece and hands the results to the next one, and BPE
 * takes what comes out of the last. So the text is walked once, depth first, and scratch is used as a stack. */
#pragma once

#include "vocab/encode.h"

/* Where the request's literals have got to, in the current copy of the text. */
typedef struct {
    const uint8_t **next, **end;
} ws_literals;

typedef struct {
    const uint8_t *start, *end;
    bool first;            /* it starts where the whole text does */
    ws_literals *literals; /* shared by the pieces of one copy, which are visited in order */
} ws_piece;

typedef struct {
    const ws_image *vocab;
    const ws_encode_request *request;
    size_t count;
    uint8_t *free, *limit; /* the unused scratch: rewritten text grows from below, and arrays are taken from above */
    size_t work;           /* since the caller was last asked about an interrupt */
    int64_t rereads_left;
} ws_encoder;

ws_status ws_encode_piece(ws_encoder *encoder, size_t stage, ws_piece piece);
ws_status ws_match_added(ws_encoder *encoder, size_t stage, ws_piece piece);
ws_status ws_rewrite(ws_encoder *encoder, size_t stage, ws_piece piece);
ws_status ws_split(ws_encoder *encoder, size_t stage, ws_piece piece);
ws_status ws_merge_piece(ws_encoder *encoder, ws_piece piece);
ws_status ws_append_nfc(ws_encoder *encoder, const uint8_t *start, const uint8_t *end);

ws_status ws_append(ws_encoder *encoder, const void *bytes, size_t size);
/* An array from the top of the scratch, or NULL. The caller gives it back by restoring `limit`. */
void *ws_take(ws_encoder *encoder, size_t count, size_t item_size);
ws_status ws_scratch_is_full(void);
ws_status ws_ask_interrupted(ws_encoder *encoder);
ws_status ws_too_many_rereads(void);

static inline ws_status ws_worked(ws_encoder *encoder, size_t steps) {
    encoder->work += steps;
    return encoder->work < 1u << 18 ? WS_OK : ws_ask_interrupted(encoder);
}

/* Bytes that a search looked at and did not use. A rule such as \s+$ could otherwise take quadratic time. */
static inline ws_status ws_reread(ws_encoder *encoder, size_t bytes) {
    encoder->rereads_left -= (int64_t)bytes;
    return encoder->rereads_left >= 0 ? ws_worked(encoder, bytes + 1) : ws_too_many_rereads();
}

static inline void ws_emit(ws_encoder *encoder, int32_t id) {
    if (encoder->count < encoder->request->capacity) encoder->request->ids[encoder->count] = id;
    encoder->count++;
}

static inline ws_piece ws_part(ws_piece piece, const uint8_t *start, const uint8_t *end) {
    return (ws_piece){start, end, piece.first && start == piece.start, piece.literals};
}

/* Reads the character at `*at`, which is before `end`, and steps over it. Bad UTF-8 gives some code point. */
static inline uint32_t ws_next_point(const uint8_t **at, const uint8_t *end) {
    uint32_t point = *(*at)++;
    if (point < 0xC0) return point;
    int more = point < 0xE0 ? 1 : point < 0xF0 ? 2 : 3;
    for (point &= 0x3Fu >> more; more && *at < end; more--) point = point << 6 | (*(*at)++ & 0x3F);
    return point < WS_CODE_POINTS ? point : 0xFFFD;
}
