#include "kernels/kernels.h"

ws_status read_rotation(ws_call *call, const ws_tensor *x, const ws_tensor *cos, const ws_tensor *sin, int64_t pairing,
                        rotation *out) {
    *out = (rotation){cos->data, sin->data, 0, pairing == 1};
    if (!cos->data) return WS_OK;
    out->pairs = cos->shape[1];
    WS_EXPECT(call, ws_is_matrix(cos, WS_F32, x->shape[0], out->pairs) && 2 * out->pairs <= x->shape[2]);
    WS_EXPECT(call, ws_is_matrix(sin, WS_F32, x->shape[0], out->pairs) && (pairing == 0 || pairing == 1));
    return WS_OK;
}

/* Pair i is at i * step and i * step + gap. */
INLINE void rotate_pairs(const rotation *by, int64_t token, const float *restrict head, int64_t step, int64_t gap,
                         float *restrict out) {
    const float *cos = by->cos + token * by->pairs, *sin = by->sin + token * by->pairs;
    for (int64_t i = 0, pairs = by->pairs; i < pairs; i++) {
        float first = head[i * step], second = head[i * step + gap];
        out[i * step] = first * cos[i] - second * sin[i];
        out[i * step + gap] = second * cos[i] + first * sin[i];
    }
}

/* Never inlined: one copy of the loop gives every caller the same bits, however the compiler vectorizes it. */
__attribute__((noinline)) void rotate_head(const rotation *by, int64_t token, const float *head, int64_t width,
                                           float *out) {
    if (by->pairs && by->halves)
        rotate_pairs(by, token, head, 1, by->pairs, out);
    else if (by->pairs)
        rotate_pairs(by, token, head, 2, 1, out);
    for (int64_t i = 2 * by->pairs; i < width; i++) out[i] = head[i];
}

typedef struct {
    const ws_tensor *x, *out;
    rotation by;
} rope_job;

static void rope_rows(const void *argument, int64_t first, int64_t end, int thread) {
    const rope_job *job = argument;
    int64_t heads = job->x->shape[1], width = job->x->shape[2];
    (void)thread;
    for (int64_t head = first * heads; head < end * heads; head++)
        rotate_head(&job->by, head / heads, (float *)job->x->data + head * width, width,
                    (float *)job->out->data + head * width);
}

ws_status rope_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 1) && ws_is(x, WS_F32, 3));
    WS_EXPECT(call, ws_is_heads(call->outputs, x->shape[0], x->shape[1], x->shape[2]));
    rope_job job = {.x = x, .out = call->outputs};
    WS_TRY(read_rotation(call, x, &call->inputs[1], &call->inputs[2], call->parameters[0].size, &job.by));
    for_rows(call, x->shape[0], x->shape[1] * x->shape[2], rope_rows, &job);
    return WS_OK;
}

ws_status is_long_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 0, 1, 0) && ws_is_matrix(call->outputs, WS_F32, ws_step_tokens(call), 1));
    float *out = call->outputs->data;
    for (const ws_piece *piece = call->pieces; piece < call->pieces + call->piece_count; piece++)
        for (int64_t i = 0; i < piece->count; i++) *out++ = ws_sequence_is_long(piece->sequence);
    return WS_OK;
}
