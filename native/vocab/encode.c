/* Drives a text through the stages, and keeps the scratch. */
#include <string.h>

#include "vocab/encoder.h"

ws_status ws_scratch_is_full(void) { return ws_fail(WS_NO_MEMORY, "The scratch memory is too small for this text."); }

ws_status ws_too_many_rereads(void) {
    return ws_fail(WS_INVALID, "This vocabulary's rules would take quadratic time on this text, which has a very long "
                               "run of one kind of character. Shorten the run.");
}

ws_status ws_ask_interrupted(ws_encoder *encoder) {
    encoder->work = 0;
    bool (*interrupted)(void) = encoder->request->interrupted;
    return interrupted && interrupted() ? ws_fail(WS_INTERRUPTED, "Encoding was interrupted.") : WS_OK;
}

ws_status ws_append(ws_encoder *encoder, const void *bytes, size_t size) {
    if (size > (size_t)(encoder->limit - encoder->free)) return ws_scratch_is_full();
    memcpy(encoder->free, bytes, size);
    encoder->free += size;
    return ws_worked(encoder, 1);
}

void *ws_take(ws_encoder *encoder, size_t count, size_t item_size) {
    size_t room = (size_t)(encoder->limit - encoder->free) & ~(size_t)7;
    if (count > room / item_size) return NULL;
    return encoder->limit -= (count * item_size + 7) & ~(size_t)7;
}

ws_status ws_encode_piece(ws_encoder *encoder, size_t stage, ws_piece piece) {
    if (piece.start == piece.end) return WS_OK;
    if (stage == encoder->vocab->stage_count) return ws_merge_piece(encoder, piece);
    switch (encoder->vocab->stages[stage].kind) {
    case WS_STAGE_ADDED: return ws_match_added(encoder, stage, piece);
    case WS_STAGE_SPLIT: return ws_split(encoder, stage, piece);
    default: return ws_rewrite(encoder, stage, piece);
    }
}

ws_status ws_encode(const ws_image *vocab, const ws_encode_request *request, size_t *count) {
    ws_bytes text = request->text;
    ws_encoder encoder = {
        .vocab = vocab,
        .request = request,
        .free = request->scratch,
        .limit = (uint8_t *)request->scratch + (request->scratch_size & ~(size_t)7),
        .rereads_left = (1 << 26) + 256 * (int64_t)text.size,
    };
    const uint8_t **marks = ws_take(&encoder, request->literal_count, sizeof *marks);
    if (!marks) return ws_scratch_is_full();
    for (size_t i = 0; i < request->literal_count; i++) {
        if (request->literals[i] > text.size || (i && request->literals[i] < request->literals[i - 1]))
            return ws_fail(WS_INVALID, "Literal offsets must ascend, and lie within the text.");
        marks[i] = text.bytes + request->literals[i];
    }
    ws_literals literals = {marks, marks + request->literal_count};
    WS_TRY(ws_encode_piece(&encoder, 0, (ws_piece){text.bytes, text.bytes + text.size, true, &literals}));
    *count = encoder.count;
    return WS_OK;
}
