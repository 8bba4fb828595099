/* Drives a text through the stages, shares out the scratch, and traces tokens back to the text. */
#include <string.h>

#include "vocab/encoder.h"

ws_status ws_scratch_is_full(void) {
    return ws_fail(WS_NO_MEMORY, "The scratch memory is too small for the longest word of this text.");
}

ws_status ws_too_many_rereads(void) {
    return ws_fail(WS_INVALID, "This vocabulary's rules would take quadratic time on this text, which has a very long "
                               "run of one kind of character. Shorten the run.");
}

ws_status ws_ask_interrupted(ws_encoder *encoder) {
    encoder->work = 0;
    bool (*interrupted)(void) = encoder->request->interrupted;
    return interrupted && interrupted() ? ws_fail(WS_INTERRUPTED, "Encoding was interrupted.") : WS_OK;
}

void *ws_take(ws_encoder *encoder, size_t count, size_t item_size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_size, &bytes) || bytes > (size_t)(encoder->limit - encoder->free))
        return NULL;
    return encoder->limit -= (bytes + 7) & ~(size_t)7;
}

ws_vocab_span ws_origin(const ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    const ws_copy *source = encoder->states[stage].source;
    if (source)
        return (ws_vocab_span){source->origins[start - source->bytes].start,
                               source->origins[end - 1 - source->bytes].end};
    ws_bytes text = encoder->request->text;
    for (int more = 3; more && end < text.bytes + text.size && (*end & 0xC0) == 0x80; more--) end++;
    return (ws_vocab_span){(uint32_t)(ws_point_start(start, text.bytes) - text.bytes), (uint32_t)(end - text.bytes)};
}

void ws_note_offsets(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    ws_vocab_span span = ws_origin(encoder, stage, start, end);
    if (encoder->vocab->options & WS_VOCAB_TRIM_OFFSETS) {
        const uint8_t *text = encoder->request->text.bytes;
        while (span.start < span.end && text[span.start] == ' ') span.start++;
        while (span.start < span.end && text[span.end - 1] == ' ') span.end--;
    }
    encoder->request->offsets[encoder->count] = span;
}

bool ws_falls_back(const ws_image *vocab, const uint8_t *start, const uint8_t *end) {
    if (!(vocab->options & WS_VOCAB_BYTE_FALLBACK)) return false;
    while (start < end && vocab->byte_ids[*start] >= 0) start++;
    return start == end;
}

ws_status ws_emit_unknown(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    const ws_image *vocab = encoder->vocab;
    if (ws_falls_back(vocab, start, end)) {
        for (const uint8_t *at = start; at < end; at++) ws_emit(encoder, stage, vocab->byte_ids[*at], at, at + 1);
    } else if (vocab->special[WS_ROLE_UNK] >= 0) {
        ws_emit(encoder, stage, vocab->special[WS_ROLE_UNK], start, end);
    } else {
        return ws_fail(WS_INVALID,
                       "The vocabulary has no token for the text that starts with U+%04lX, and no unknown token. "
                       "Give it one.",
                       (unsigned long)ws_next_point(&start, end));
    }
    return WS_OK;
}

static ws_status run_model(ws_encoder *encoder, size_t stage, ws_piece *piece) {
    const ws_encode_request *request = encoder->request;
    uint32_t model = encoder->vocab->model;
    if (model == WS_MODEL_UNIGRAM && !request->on_piece) return ws_run_unigram(encoder, stage, piece);
    if (piece->open) return WS_OK; /* the others wait for the whole word */
    if (request->on_piece) {
        if (request->marks_pieces) ws_emit(encoder, stage, -1, piece->start, piece->end);
        return request->on_piece(request->context, (ws_bytes){piece->start, (size_t)(piece->end - piece->start)});
    }
    switch (model) {
    case WS_MODEL_BPE: return ws_run_bpe(encoder, stage, piece);
    case WS_MODEL_WORDPIECE: return ws_run_wordpiece(encoder, stage, piece);
    case WS_MODEL_LONGEST: return ws_run_longest(encoder, stage, piece);
    default: return ws_run_words(encoder, stage, piece);
    }
}

ws_status ws_encode_piece(ws_encoder *encoder, size_t stage, ws_piece *piece) {
    if (piece->start == piece->end) return WS_OK;
    if (stage == encoder->vocab->stage_count) return run_model(encoder, stage, piece);
    switch (encoder->vocab->stages[stage].kind) {
    case WS_STAGE_ADDED: return ws_match_added(encoder, stage, piece);
    case WS_STAGE_SPLIT: return ws_split(encoder, stage, piece);
    default: return ws_rewrite(encoder, stage, piece);
    }
}

/* The rewriting stages share half of the scratch. They keep origins if any stage after them will ask for those. */
static ws_status prepare_stages(ws_encoder *encoder) {
    const ws_image *vocab = encoder->vocab;
    size_t copies = 0;
    bool traced = encoder->request->offsets;
    for (const ws_stage *stage = vocab->stages; stage < vocab->stages + vocab->stage_count; stage++) {
        bool asks = stage->kind == WS_STAGE_ADDED
                        ? encoder->request->literal_count > 0
                        : stage->kind == WS_STAGE_PREPEND && stage->mode == WS_PREPEND_IF_MISSING_AT_START;
        traced |= asks && copies;
        copies += stage->kind < WS_STAGE_ADDED;
    }
    if (!(encoder->states = ws_take(encoder, vocab->stage_count + 1, sizeof *encoder->states)))
        return ws_scratch_is_full();
    memset(encoder->states, 0, (vocab->stage_count + 1) * sizeof *encoder->states);
    if (!copies) return WS_OK;

    size_t capacity = (size_t)(encoder->limit - encoder->free) / 2 / copies / (traced ? 1 + sizeof(ws_vocab_span) : 1);
    if (capacity < 16) return ws_scratch_is_full();
    if (capacity > INT32_MAX) capacity = INT32_MAX;
    for (size_t i = 0; i < vocab->stage_count; i++) {
        ws_stage_state *state = &encoder->states[i];
        state[1].source = state->source;
        if (vocab->stages[i].kind >= WS_STAGE_ADDED) continue;
        state->copy.capacity = capacity;
        state->copy.bytes = ws_take(encoder, capacity, 1);
        state->copy.origins = traced ? ws_take(encoder, capacity, sizeof(ws_vocab_span)) : NULL;
        state[1].source = &state->copy;
    }
    return WS_OK;
}

static void prepare_memo(ws_encoder *encoder) {
    enum { BORROWED = 64 * 1024, WORTH_CLEARING = 2048 };
    const ws_encode_request *request = encoder->request;
    if (request->offsets || request->on_piece || request->on_merge) return;
    if (request->memo) {
        ws_open_memo(encoder, request->memo, request->memo_size);
    } else if (request->text.size >= WORTH_CLEARING && request->scratch_size >= 3 * BORROWED) {
        ws_open_memo(encoder, memset(ws_take(encoder, BORROWED, 1), 0, BORROWED), BORROWED);
    }
}

static void emit_surrounding(ws_encoder *encoder, const ws_surrounding *side) {
    const ws_encode_request *request = encoder->request;
    for (size_t i = 0; request->add_special && i < side->count; i++, encoder->count++) {
        if (encoder->count >= request->capacity) continue;
        request->ids[encoder->count] = side->ids[i];
        if (request->offsets) request->offsets[encoder->count] = (ws_vocab_span){0, 0};
    }
}

ws_status ws_encode(const ws_image *vocab, const ws_encode_request *request, size_t *count) {
    ws_bytes text = request->text;
    if (text.size > INT32_MAX) return ws_fail(WS_INVALID, "The text has 2 GiB or more. Encode it in parts.");
    for (size_t i = 0; i < request->literal_count; i++)
        if (request->literals[i] > text.size || (i && request->literals[i] < request->literals[i - 1]))
            return ws_fail(WS_INVALID, "Literal offsets must ascend, and lie within the text.");
    ws_encoder encoder = {
        .vocab = vocab,
        .request = request,
        .free = request->scratch,
        .limit = (uint8_t *)request->scratch + (request->scratch_size & ~(size_t)7),
        .rereads_left = (1 << 26) + 256 * (int64_t)text.size,
        .rewrites_left = (1 << 16) + 256 * (int64_t)text.size,
    };
    prepare_memo(&encoder);
    WS_TRY(prepare_stages(&encoder));
    emit_surrounding(&encoder, &vocab->prefix);
    if (text.size) WS_TRY(ws_encode_whole(&encoder, 0, text.bytes, text.bytes + text.size));
    emit_surrounding(&encoder, &vocab->suffix);
    *count = encoder.count;
    return WS_OK;
}
