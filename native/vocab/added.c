/* Finds added tokens: the leftmost, and there the longest. One that is passed over hides any others inside it. */
#include <string.h>

#include "vocab/encoder.h"

/* The next byte that some token starts with, or else `stop`. */
static const uint8_t *next_candidate(ws_bytes firsts, const uint8_t *at, const uint8_t *stop) {
    if (firsts.size == 1) {
        const uint8_t *found = memchr(at, firsts.bytes[0], (size_t)(stop - at));
        return found ? found : stop;
    }
    const uint8_t *flags = firsts.bytes;
    while (stop - at >= 4 && !(flags[at[0]] | flags[at[1]] | flags[at[2]] | flags[at[3]])) at += 4;
    while (at < stop && !flags[*at]) at++;
    return at;
}

/* The node of the longest token that starts at `at`, or NULL. `end` becomes its end, and `seen` how far we looked. */
static const ws_trie_node *longest_token(const ws_trie_node *trie, const uint8_t *at, const uint8_t *limit,
                                         const uint8_t **end, const uint8_t **seen) {
    const ws_trie_node *node = &trie[trie->first_child + *at++], *found = NULL;
    for (;; at++) {
        if (node->id >= 0) found = node, *end = at;
        if (at == limit) break;
        const ws_trie_node *child = trie + node->first_child, *last = child + node->children;
        while (child < last && child->byte != *at) child++;
        if (child == last) break;
        node = child;
    }
    *seen = at;
    return found;
}

static bool step_back(const ws_image *vocab, const uint8_t **at, const uint8_t *floor, uint16_t trait) {
    if (*at <= floor) return false;
    const uint8_t *start = ws_point_start(*at - 1, floor), *next = start;
    if (!ws_step_over(vocab, &next, *at, trait)) return false;
    *at = start;
    return true;
}

static bool covers_a_literal(const ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    const size_t *literals = encoder->request->literals;
    size_t count = encoder->request->literal_count, low = 0;
    if (!count) return false;
    ws_vocab_span origin = ws_origin(encoder, stage, start, end);
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (literals[middle] < origin.start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && literals[low] < origin.end;
}

static bool stays_text(const ws_encoder *encoder, size_t stage, const ws_trie_node *token, const ws_piece *piece,
                       const uint8_t *start, const uint8_t *end) {
    const ws_image *vocab = encoder->vocab;
    if (vocab->flags[token->id] & WS_TOKEN_SPECIAL &&
        (!encoder->request->parse_special || covers_a_literal(encoder, stage, start, end)))
        return true;
    return token->flags & WS_ADDED_SINGLE_WORD && (step_back(vocab, &start, piece->start, WS_TRAIT_WORD) ||
                                                   ws_step_over(vocab, &end, piece->end, WS_TRAIT_WORD));
}

/* In an open piece, a token that starts before this is followed by more than spaces. One that starts later strips no
 * space before this. */
static const uint8_t *safe_stop(const ws_image *vocab, const ws_stage *stage, const ws_piece *piece) {
    const uint8_t *stop = piece->end;
    while (step_back(vocab, &stop, piece->start, WS_TRAIT_SPACE)) continue;
    if ((size_t)(stop - piece->start) <= (size_t)stage->mode + 1) return piece->start;
    stop = ws_point_start(stop - stage->mode - 1, piece->start);
    while (step_back(vocab, &stop, piece->start, WS_TRAIT_SPACE)) continue;
    return stop;
}

/* An added token is not spelled in byte letters, so trimming takes every kind of whitespace off its offsets. */
static void emit_added(ws_encoder *encoder, size_t stage, int32_t id, const uint8_t *start, const uint8_t *end) {
    const ws_encode_request *request = encoder->request;
    size_t index = encoder->count;
    ws_emit(encoder, stage, id, start, end);
    if (!request->offsets || index >= request->capacity || !(encoder->vocab->options & WS_VOCAB_TRIM_OFFSETS)) return;
    const uint8_t *text = request->text.bytes;
    start = text + request->offsets[index].start, end = text + request->offsets[index].end;
    while (ws_step_over(encoder->vocab, &start, end, WS_TRAIT_SPACE)) continue;
    while (step_back(encoder->vocab, &end, start, WS_TRAIT_SPACE)) continue;
    request->offsets[index] = (ws_vocab_span){(uint32_t)(start - text), (uint32_t)(end - text)};
}

ws_status ws_match_added(ws_encoder *encoder, size_t index, ws_piece *piece) {
    const ws_image *vocab = encoder->vocab;
    const ws_stage *stage = &vocab->stages[index];
    ws_stage_state *state = &encoder->states[index];
    size_t size = (size_t)(piece->end - piece->start);
    if (state->added.searched > size || state->added.done > size) state->added.searched = state->added.done = 0;
    const uint8_t *at = piece->start + state->added.searched, *done = piece->start + state->added.done;
    const uint8_t *stop = piece->open ? safe_stop(vocab, stage, piece) : piece->end;
    while (at < stop && (at = next_candidate(stage->text, at, stop)) < stop) {
        const uint8_t *start = at, *end = at + 1, *seen;
        const ws_trie_node *token =
            longest_token((const ws_trie_node *)stage->table.bytes, at, piece->end, &end, &seen);
        WS_TRY(ws_reread(encoder, (size_t)(seen - end)));
        at = end;
        if (!token || stays_text(encoder, index, token, piece, start, end)) continue;

        if (token->flags & WS_ADDED_LSTRIP) {
            if (start < done) start = done;
            while (step_back(vocab, &start, done, WS_TRAIT_SPACE)) continue;
        }
        if (token->flags & WS_ADDED_RSTRIP) {
            while (ws_step_over(vocab, &end, piece->end, WS_TRAIT_SPACE)) continue;
            /* As in the reference, the search goes on from the token's own end, within the stripped spaces. */
            WS_TRY(ws_reread(encoder, (size_t)(end - at)));
        }
        if (done < start) WS_TRY(ws_encode_whole(encoder, index + 1, done, start));
        if (start < end) emit_added(encoder, index, token->id, start, end);
        done = end;
    }

    ws_piece rest = {done, stop, piece->open};
    if (done < stop) WS_TRY(ws_encode_piece(encoder, index + 1, &rest));
    /* One more character stays than is needed, for a single word to see what it follows. */
    const uint8_t *needed = rest.start < at ? rest.start : at;
    if (piece->open && needed > piece->start) piece->start = ws_point_start(needed - 1, piece->start);
    state->added.searched = piece->open ? (size_t)(at - piece->start) : 0;
    state->added.done = piece->open ? (size_t)(rest.start - piece->start) : 0;
    return WS_OK;
}
