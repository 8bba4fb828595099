#include "runtime/step.h"

static ws_status count_tokens(const ws_piece *pieces, int64_t piece_count, int64_t *tokens) {
    *tokens = 0;
    for (const ws_piece *piece = pieces; piece < pieces + piece_count; piece++) {
        if (piece->count < 1 || piece->logits < 0 || piece->logits > piece->count)
            return ws_fail(WS_INVALID, "A step got %lld tokens for a sequence, and was asked for %lld rows of logits.",
                           (long long)piece->count, (long long)piece->logits);
        for (const ws_piece *earlier = pieces; earlier < piece; earlier++)
            if (earlier->sequence == piece->sequence) return ws_fail(WS_INVALID, "A step got one sequence twice.");
        *tokens += piece->count;
    }
    return WS_OK;
}

ws_status ws_step(ws_executor *executor, const ws_entry *entry, ws_buffer *packing, const ws_piece *pieces,
                  int64_t piece_count, const ws_tensor *logits) {
    int64_t total, token = 0, row_count = 0;
    WS_TRY(count_tokens(pieces, piece_count, &total));
    WS_TRY(ws_buffer_reserve(packing, 3 * (size_t)total * sizeof(int32_t)));
    int32_t *tokens = packing->data, *positions = tokens + total, *rows = positions + total;
    ws_status status = WS_OK;
    for (const ws_piece *piece = pieces; piece < pieces + piece_count && status == WS_OK; piece++) {
        status = ws_sequence_prepare(piece->sequence, piece->count);
        for (int64_t i = 0; i < piece->count; i++, token++) {
            tokens[token] = piece->tokens[i];
            positions[token] = (int32_t)(ws_sequence_length(piece->sequence) + i);
            if (i >= piece->count - piece->logits) rows[row_count++] = (int32_t)token;
        }
    }
    const ws_tensor inputs[] = {{tokens, WS_I32, false, 1, {total}},
                                {positions, WS_I32, false, 1, {total}},
                                {rows, WS_I32, false, 1, {row_count}}};
    if (status == WS_OK) status = ws_execute(executor, &(ws_request){entry, inputs, logits, 3, 1, pieces, piece_count});
    for (const ws_piece *piece = pieces; piece < pieces + piece_count; piece++)
        ws_sequence_commit(piece->sequence, status == WS_OK ? piece->count : 0);
    return status;
}
