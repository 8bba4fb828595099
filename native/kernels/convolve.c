/* A causal convolution of each channel with its own few taps, along each sequence.
 *
 * A chunk's page is [taps - 1 + WS_CHUNK_POSITIONS][channels]: the inputs just before the chunk, and then its own. */
#include "kernels/kernels.h"

enum { MOST_TAPS = 16, BLOCK = 256 /* channels */ };

typedef struct {
    const ws_call *call;
    const ws_cache *cache;
    int64_t channels, taps;
} convolve_job;

/* One block of channels of one sequence. */
typedef struct {
    const convolve_job *job;
    const ws_sequence *sequence;
    int64_t start, first_channel; /* the position of the step's first token */
    const float *x;               /* at that token and channel */
} strip;

/* Where the page of the chunk that starts at `chunk` has the input at `position`. NULL if it has no page. */
static float *recorded(const strip *in, int64_t chunk, int64_t position) {
    float *page = ws_sequence_state(in->sequence, in->job->cache, chunk);
    return page ? page + (position - chunk + in->job->taps - 1) * in->job->channels + in->first_channel : NULL;
}

static const float *input_at(const strip *in, int64_t position) {
    static const float zeros[BLOCK];
    if (position >= in->start) return in->x + (position - in->start) * in->job->channels;
    return position < 0 ? zeros : recorded(in, (in->start - 1) / WS_CHUNK_POSITIONS * WS_CHUNK_POSITIONS, position);
}

static void record(const strip *in, int64_t end, int64_t width) {
    for (int64_t chunk = in->start / WS_CHUNK_POSITIONS * WS_CHUNK_POSITIONS; chunk < end;
         chunk += WS_CHUNK_POSITIONS) {
        if (!recorded(in, chunk, chunk)) continue;
        int64_t position = chunk < in->start ? in->start : chunk - in->job->taps + 1;
        for (; position < least(chunk + WS_CHUNK_POSITIONS, end); position++)
            memcpy(recorded(in, chunk, position), input_at(in, position), (size_t)width * sizeof(float));
    }
}

static void convolve(const strip *in, int64_t end, int64_t width, float (*weights)[BLOCK], float *out) {
    const int64_t taps = in->job->taps;
    for (int64_t position = in->start; position < end; position++, out += in->job->channels) {
        const float *rows[MOST_TAPS];
        for (int64_t tap = 0; tap < taps; tap++) rows[tap] = input_at(in, position - taps + 1 + tap);
        for (int64_t i = 0; i < width; i += LANES) {
            vf sum = {0};
            for (int64_t tap = 0; tap < taps; tap++)
                sum = vf_fma(vf_load_some(rows[tap] + i, width - i, 0), vf_load(weights[tap] + i), sum);
            vf_store_some(out + i, width - i, sum);
        }
    }
}

static void convolve_blocks(const void *argument, int64_t first, int64_t end, int thread) {
    const convolve_job *job = argument;
    const ws_call *call = job->call;
    (void)thread;
    for (int64_t channel = first * BLOCK; channel < end * BLOCK; channel += BLOCK) {
        const int64_t width = least(BLOCK, job->channels - channel);
        const float *stored = (float *)call->inputs[1].data + channel * job->taps;
        float weights[MOST_TAPS][BLOCK];
        for (int64_t tap = 0; tap < job->taps; tap++)
            for (int64_t i = 0; i < BLOCK; i++) weights[tap][i] = i < width ? stored[i * job->taps + tap] : 0;
        int64_t at = channel;
        for (const ws_piece *piece = call->pieces; piece < call->pieces + call->piece_count; piece++) {
            strip in = {job, piece->sequence, ws_sequence_length(piece->sequence), channel,
                        (float *)call->inputs->data + at};
            convolve(&in, in.start + piece->count, width, weights, (float *)call->outputs->data + at);
            record(&in, in.start + piece->count, width);
            at += piece->count * job->channels;
        }
    }
}

ws_status convolve_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 1) && call->piece_count > 0 && ws_is(&call->inputs[1], WS_F32, 2));
    const int64_t tokens = ws_step_tokens(call), channels = call->inputs[1].shape[0], taps = call->inputs[1].shape[1];
    const ws_cache *cache = ws_sequence_cache(call->pieces->sequence, call->parameters->size);
    WS_EXPECT(call,
              ws_is_matrix(call->inputs, WS_F32, tokens, channels) && channels > 0 && taps > 0 && taps <= MOST_TAPS);
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, tokens, channels));
    WS_EXPECT(call, cache && cache->shape.state_values == (taps - 1 + WS_CHUNK_POSITIONS) * channels);
    call->bytes_read = 4.0 * (double)((tokens + taps * (call->piece_count + 1)) * channels);
    call->operations = 2.0 * (double)(tokens * channels * taps);
    for_rows(call, divide_up(channels, BLOCK), (tokens + 4) * taps * BLOCK, convolve_blocks,
             &(convolve_job){call, cache, channels, taps});
    return WS_OK;
}
