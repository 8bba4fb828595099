/* Finds added tokens: the leftmost, and there the longest. One that is passed over hides any others inside it. */
#include "vocab/encoder.h"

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

/* Steps `*at` over the next character if that has the trait. */
static bool step_forward(const ws_image *vocab, const uint8_t **at, const uint8_t *limit, uint16_t trait) {
    const uint8_t *next = *at;
    if (next >= limit || !(ws_point_value(&vocab->traits, ws_next_point(&next, limit)) & trait)) return false;
    *at = next;
    return true;
}

static bool step_back(const ws_image *vocab, const uint8_t **at, const uint8_t *limit, uint16_t trait) {
    if (*at <= limit) return false;
    const uint8_t *start = *at - 1;
    while (start > limit && (*start & 0xC0) == 0x80) start--;
    const uint8_t *next = start;
    if (!step_forward(vocab, &next, *at, trait)) return false;
    *at = start;
    return true;
}

static bool stays_text(const ws_encoder *encoder, const ws_trie_node *token, ws_piece piece, const uint8_t *start,
                       const uint8_t *end) {
    const ws_image *vocab = encoder->vocab;
    if (vocab->flags[token->id] & WS_TOKEN_SPECIAL) {
        if (!encoder->request->parse_special) return true;
        for (const uint8_t **literal = piece.literals->next; literal < piece.literals->end && *literal < end; literal++)
            if (*literal >= start) return true;
    }
    return token->flags & WS_ADDED_SINGLE_WORD && (step_back(vocab, &start, piece.start, WS_TRAIT_WORD) ||
                                                   step_forward(vocab, &end, piece.end, WS_TRAIT_WORD));
}

ws_status ws_match_added(ws_encoder *encoder, size_t stage, ws_piece piece) {
    const ws_image *vocab = encoder->vocab;
    const ws_trie_node *trie = (const ws_trie_node *)vocab->stages[stage].data.bytes;
    const uint8_t *done = piece.start;
    /* Later stages need the literals from `done` on, so this search keeps its own place among them. */
    ws_literals ahead = *piece.literals;
    ws_piece searched = {piece.start, piece.end, piece.first, &ahead};
    for (const uint8_t *at = piece.start; at < piece.end;) {
        const uint8_t *start = at, *end = at + 1, *seen;
        const ws_trie_node *token = longest_token(trie, start, piece.end, &end, &seen);
        WS_TRY(ws_reread(encoder, (size_t)(seen - end)));
        at = end;
        if (!token) continue;
        while (ahead.next < ahead.end && *ahead.next < start) ahead.next++;
        if (stays_text(encoder, token, searched, start, end)) continue;

        if (token->flags & WS_ADDED_LSTRIP) {
            if (start < done) start = done;
            while (step_back(vocab, &start, done, WS_TRAIT_SPACE)) continue;
        }
        if (token->flags & WS_ADDED_RSTRIP) {
            while (step_forward(vocab, &end, piece.end, WS_TRAIT_SPACE)) continue;
            /* As in the reference, the search goes on from the token's own end, within the stripped spaces. */
            WS_TRY(ws_reread(encoder, (size_t)(end - at)));
        }
        if (done < start) WS_TRY(ws_encode_piece(encoder, stage + 1, ws_part(piece, done, start)));
        if (start < end) ws_emit(encoder, token->id);
        *piece.literals = ahead;
        done = end;
    }
    return ws_encode_piece(encoder, stage + 1, ws_part(piece, done, piece.end));
}
