/* Byte-pair encoding of one word, with as little merging as gives the same ids.
 *
 * A word that is a token needs none. A byte-level word is cut into fragments between bytes that no merge joins: most
 * Chinese then falls into single characters, which the memo knows. What is still long is merged a window at a time. */
#include "vocab/lookup.h"
#include "vocab/merge.h"

enum { FIRST_WINDOW = 512, STRETCH = 128, MOST_PER_CHARACTER = 4 };

/* A symbol before any merge. */
typedef struct {
    uint32_t id;
    ws_vocab_span bytes; /* within the word */
} letter;

typedef struct {
    const ws_image *vocab;
    ws_piece word;
    const uint8_t *at;
    letter waiting; /* an unknown token, if it has any bytes */
    letter *letters;
    uint32_t count;
} speller;

static int32_t find_with_affixes(const speller *self, const uint8_t *start, const uint8_t *end) {
    const ws_image *vocab = self->vocab;
    ws_bytes parts[] = {vocab->continuation, {start, (size_t)(end - start)}, vocab->ending};
    uint8_t key[2 * WS_VOCAB_MAX_AFFIX_BYTES + MOST_PER_CHARACTER], *key_end = key;
    for (int i = start == self->word.start; i < 2 + (end == self->word.end); key_end += parts[i++].size)
        memcpy(key_end, parts[i].bytes, parts[i].size);
    return ws_find_in_model(vocab, key, key_end);
}

static int32_t find_letter(const speller *self, const uint8_t *start, const uint8_t *end) {
    const ws_image *vocab = self->vocab;
    if (vocab->continuation.size || vocab->ending.size) return find_with_affixes(self, start, end);
    return vocab->options & WS_VOCAB_BYTE_LEVEL ? vocab->byte_ids[*start] : ws_find_in_model(vocab, start, end);
}

static void add_waiting(speller *self) {
    if (self->waiting.bytes.end) self->letters[self->count++] = self->waiting;
    self->waiting.bytes.end = 0;
}

/* Adds letters until there are `wanted`, and perhaps MOST_PER_CHARACTER more. As in the reference, an unknown token
 * waits for the next known character, even past those that fall back to bytes. Without one, a character is dropped. */
static void spell(speller *self, uint32_t wanted) {
    const ws_image *vocab = self->vocab;
    while (self->at < self->word.end && self->count < wanted) {
        const uint8_t *start = self->at, *end = self->at = ws_after_symbol(vocab, start, self->word.end);
        ws_vocab_span bytes = {(uint32_t)(start - self->word.start), (uint32_t)(end - self->word.start)};
        int32_t id = find_letter(self, start, end), unknown = vocab->special[WS_ROLE_UNK];
        if (id >= 0) {
            add_waiting(self);
            self->letters[self->count++] = (letter){(uint32_t)id, bytes};
        } else if (ws_falls_back(vocab, start, end)) {
            while (start < end) self->letters[self->count++] = (letter){(uint32_t)vocab->byte_ids[*start++], bytes};
        } else if (self->waiting.bytes.end && vocab->options & WS_VOCAB_FUSE_UNKNOWN) {
            self->waiting.bytes.end = bytes.end;
        } else if (unknown >= 0) {
            add_waiting(self);
            self->waiting = (letter){(uint32_t)unknown, bytes};
        }
    }
    if (self->at == self->word.end) add_waiting(self);
}

/* Tokens are the encoding of their text exactly if every two neighbours are the encoding of theirs. So each window
 * starts with a token from well before the end of the last one, and if that token comes out again, all is well.
 * Otherwise `fits` becomes false: the window is too small for this word. */
static ws_status merge_windows(ws_encoder *encoder, size_t stage, ws_piece word, uint32_t window, bool *fits) {
    size_t room = (size_t)window + MOST_PER_CHARACTER + 1;
    speller text = {encoder->vocab, word, word.start, .letters = ws_take(encoder, room, sizeof(letter))};
    ws_symbol *symbols = ws_take(encoder, room, sizeof *symbols);
    uint64_t *heap = ws_take(encoder, room, 2 * sizeof *heap);
    if (!text.letters || !symbols || !heap) return ws_scratch_is_full();
    for (uint32_t overlap = 0;;) {
        spell(&text, window);
        if (!text.count) return WS_OK;
        for (uint32_t i = 0; i < text.count; i++) symbols[i].id = text.letters[i].id;
        WS_TRY(ws_merge_symbols(encoder, symbols, text.count, heap));
        if (overlap && symbols[0].next != overlap) break;

        bool is_last = text.at == word.end;
        uint32_t at = 0;
        for (uint32_t next; at < text.count; at = next) {
            next = symbols[at].next;
            if (!is_last && (next == text.count || symbols[next].next > window - window / 4)) break;
            uint32_t start = text.letters[at].bytes.start, end = text.letters[next - 1].bytes.end;
            ws_emit(encoder, stage, (int32_t)symbols[at].id, word.start + start,
                    word.start + (end > start ? end : start + 1));
        }
        if (is_last) return WS_OK;
        if (!at) break;
        overlap = symbols[at].next - at;
        text.count -= at;
        memmove(text.letters, text.letters + at, text.count * sizeof(letter));
    }
    *fits = false;
    return WS_OK;
}

/* Whoever watches the merges should see each once, so gets a single window. */
static ws_status merge_any(ws_encoder *encoder, size_t stage, ws_piece word) {
    uint32_t size = (uint32_t)(word.end - word.start);
    size_t count = encoder->count;
    uint8_t *limit = encoder->limit;
    for (uint64_t window = encoder->request->on_merge ? size : FIRST_WINDOW;; window *= 4) {
        bool fits = true;
        WS_TRY(merge_windows(encoder, stage, word, window < size ? (uint32_t)window : size + 1, &fits));
        encoder->limit = limit;
        if (fits) return WS_OK;
        encoder->count = count;
    }
}

/* The common case of a byte-level vocabulary: a few bytes, each with a token. */
static ws_status merge_fragment(ws_encoder *encoder, size_t stage, ws_piece *fragment) {
    const uint8_t *bytes = fragment->start;
    uint32_t count = (uint32_t)(fragment->end - bytes);
    if (count > WS_FEW_SYMBOLS) return merge_any(encoder, stage, *fragment);
    ws_symbol symbols[WS_FEW_SYMBOLS];
    for (uint32_t i = 0; i < count; i++)
        if ((int32_t)(symbols[i].id = (uint32_t)encoder->vocab->byte_ids[bytes[i]]) < 0)
            return merge_any(encoder, stage, *fragment);
    WS_TRY(ws_merge_symbols(encoder, symbols, count, NULL));
    for (uint32_t at = 0; at < count; at = symbols[at].next)
        ws_emit(encoder, stage, (int32_t)symbols[at].id, bytes + at, bytes + symbols[at].next);
    return WS_OK;
}

static bool emit_if_whole(ws_encoder *encoder, size_t stage, ws_piece word) {
    int32_t id = ws_find_in_model(encoder->vocab, word.start, word.end);
    if (id < 0 || !(encoder->vocab->flags[id] & WS_TOKEN_WHOLE)) return false;
    ws_emit(encoder, stage, id, word.start, word.end);
    return true;
}

/* No whole token has a cut in it. */
static ws_status merge_fragments(ws_encoder *encoder, size_t stage, ws_piece word) {
    const uint8_t *bytes = word.start;
    uint32_t size = (uint32_t)(word.end - bytes), start = 0;
    ws_vocab_span fragments[STRETCH + 1];
    for (uint32_t at = 1; start < size;) {
        size_t count = 0;
        for (uint32_t stop = size - at > STRETCH ? at + STRETCH : size; at < stop; at++) {
            bool crosses = ws_may_join(encoder->vocab, bytes[at - 1], bytes[at]);
            fragments[count] = (ws_vocab_span){start, at};
            count += !crosses;
            start = crosses ? start : at;
        }
        if (at == size) {
            if (!start) return emit_if_whole(encoder, stage, word) ? WS_OK : merge_fragment(encoder, stage, &word);
            fragments[count++] = (ws_vocab_span){start, size};
            start = size;
        }
        WS_TRY(ws_worked(encoder, STRETCH));
        if (encoder->memo) WS_TRY(ws_recall(encoder, WS_MEMO_FRAGMENT, merge_fragment, stage, word, fragments, count));
        for (size_t i = 0; !encoder->memo && i < count; i++)
            WS_TRY(merge_fragment(encoder, stage,
                                  &(ws_piece){bytes + fragments[i].start, bytes + fragments[i].end, false}));
    }
    return WS_OK;
}

ws_status ws_run_bpe(ws_encoder *encoder, size_t stage, ws_piece *word) {
    if (encoder->request->on_merge) return merge_any(encoder, stage, *word);
    if (encoder->vocab->crossings.size) return merge_fragments(encoder, stage, *word);
    return emit_if_whole(encoder, stage, *word) ? WS_OK : merge_any(encoder, stage, *word);
}
