/* Cuts a piece where a pattern matches. Python has compiled the pattern to a deterministic automaton.
 *
 * moves[state][class] is twice the next state, plus 1 if a match ends *before* this character: deciding one character
 * late is what lets a pattern look ahead. State 0 is dead, state 1 starts, and the last class is the piece's end. */
#include "vocab/encoder.h"

static inline uint16_t next_class(const ws_image *vocab, bool bytes, const uint8_t **at, const uint8_t *end) {
    uint16_t traits = bytes ? vocab->byte_traits[*(*at)++] : ws_point_value(&vocab->traits, ws_next_point(at, end));
    return traits & WS_TRAIT_CLASS;
}

/* The end of the match at `start`, or `start` if there is none. `seen` becomes how far the automaton looked. */
static const uint8_t *match_end(const ws_image *vocab, const ws_stage *stage, const uint8_t *start, const uint8_t *end,
                                const uint8_t **seen) {
    const uint16_t *moves = (const uint16_t *)stage->data.bytes;
    const uint8_t *at = start, *matched = start;
    size_t width = vocab->class_count + 1, state = 1;
    bool bytes = stage->mode & WS_SPLIT_BYTES;
    while (state && at < end) {
        const uint8_t *before = at;
        uint16_t move = moves[state * width + next_class(vocab, bytes, &at, end)];
        if (move & 1) matched = before;
        state = move >> 1;
    }
    *seen = at;
    return moves[state * width + width - 1] & 1 ? at : matched;
}

/* Gathers the spans of a piece, matches and gaps alike, into the parts that go on to the next stage. */
typedef struct {
    ws_encoder *encoder;
    size_t next_stage;
    uint32_t mode;
    ws_piece piece;
    const uint8_t *start, *end; /* the part so far */
    bool ends_in_match;
} cutter;

static ws_status pass_on(cutter *cut) {
    const uint8_t *start = cut->start;
    cut->start = cut->end;
    if (cut->ends_in_match && (cut->mode & WS_SPLIT_BEHAVIOR) == WS_SPLIT_REMOVED) return WS_OK;
    return ws_encode_piece(cut->encoder, cut->next_stage, ws_part(cut->piece, start, cut->end));
}

static bool joins(uint32_t mode, bool after_match, bool is_match) {
    switch (mode & WS_SPLIT_BEHAVIOR) {
    case WS_SPLIT_WITH_PREVIOUS: return is_match && !after_match;
    case WS_SPLIT_WITH_NEXT: return after_match && !is_match;
    case WS_SPLIT_CONTIGUOUS: return is_match == after_match;
    default: return false;
    }
}

static ws_status add_span(cutter *cut, const uint8_t *end, bool matched) {
    if (end == cut->end) return WS_OK;
    bool is_match = matched != (bool)(cut->mode & WS_SPLIT_INVERT);
    if (!joins(cut->mode, cut->ends_in_match, is_match)) WS_TRY(pass_on(cut));
    cut->end = end;
    cut->ends_in_match = is_match;
    return WS_OK;
}

ws_status ws_split(ws_encoder *encoder, size_t index, ws_piece piece) {
    const ws_stage *stage = &encoder->vocab->stages[index];
    cutter cut = {encoder, index + 1, stage->mode, piece, piece.start, piece.start, false};
    for (const uint8_t *at = piece.start; at < piece.end;) {
        const uint8_t *seen, *end = match_end(encoder->vocab, stage, at, piece.end, &seen);
        WS_TRY(ws_reread(encoder, (size_t)(seen - end)));
        if (end == at) {
            next_class(encoder->vocab, stage->mode & WS_SPLIT_BYTES, &at, piece.end);
            continue;
        }
        WS_TRY(add_span(&cut, at, false));
        WS_TRY(add_span(&cut, end, true));
        at = end;
    }
    WS_TRY(add_span(&cut, piece.end, false));
    return pass_on(&cut);
}
