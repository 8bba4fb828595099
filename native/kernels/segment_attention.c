/* Attention in both directions within each of many texts, whose tokens are packed with no padding.
 *
 * A chunk of work is one head of one text. Its keys and values are copied into float panels, so both products use the
 * float matrix kernel, a few queries at a time so that their scores stay in the cache. Nothing depends on where a text
 * lies, so its result has the same bits in any company. */
#include "kernels/products.h"

enum { QUERIES = 24 /* whole tiles on any level */, PANEL = WS_PANEL_ROWS };

typedef struct {
    const float *q, *k, *v, *bias;
    const int32_t *ends;
    float *out, scale;
    int64_t heads, width, reach;
    char *room;
    size_t room_bytes, keys_at, values_at, scores_at, biases_at; /* for each thread */
} attention_job;

/* One head of one text: token i's values start at i * step. */
typedef struct {
    int64_t length, width, step;
} head_shape;

/* [panels of 32 tokens][width][32] */
static void pack_keys(const float *k, head_shape head, float *to) {
    const int64_t whole = head.length / PANEL * PANEL;
    if (whole < head.length) memset(to + whole * head.width, 0, (size_t)head.width * PANEL * sizeof *to);
    for (int64_t token = 0; token < head.length; token++, k += head.step) {
        float *lane = to + token / PANEL * PANEL * head.width + token % PANEL;
        for (int64_t i = 0; i < head.width; i++) lane[i * PANEL] = k[i];
    }
}

/* [panels of 32 of a head's values][length][32] */
static void pack_values(const float *v, head_shape head, float *to) {
    for (int64_t first = 0; first < head.width; first += PANEL)
        for (int64_t token = 0; token < head.length; token++, to += PANEL)
            UNROLLED (i, VECTORS_PER_32) {
                int64_t at = first + i * LANES;
                vf_store(to + i * LANES, vf_load_some(v + token * head.step + at, head.width - at, 0));
            }
}

/* Turns scores into weights, and returns their total. Both arrays can be read up to a whole vector. */
static float weigh(float *scores, int64_t count, float scale, const float *biases) {
    vi lanes;
    UNROLLED (lane, LANES) lanes[lane] = lane;
    vf largest = vf_all(-INFINITY), total = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vf score = vf_load(scores + i) * scale;
        if (biases) score += vf_load(biases + i);
        if (count - i < LANES) score = vf_select(lanes < (int32_t)(count - i), score, vf_all(-INFINITY));
        vf_store(scores + i, score);
        largest = vf_max(largest, score); /* a NaN may be lost from this, but not from the total */
    }
    largest = vf_largest(largest);
    for (int64_t i = 0; i < count; i += LANES) {
        vf weight = vf_exp(vf_load(scores + i) - largest);
        vf_store(scores + i, weight);
        total += weight;
    }
    return vf_total(total)[0];
}

static void multiply(const float *const *rows, int64_t count, const float *panel, int64_t width, float *out,
                     int64_t stride) {
    const uint8_t *bytes = (const uint8_t *)panel;
    multiply_floats(&(float_product){WS_F32, bytes, width, rows, count, 0, out, stride, false, bytes});
}

static void attend_head(void *argument, int64_t chunk, int thread) {
    const attention_job *job = argument;
    const int64_t text = chunk / job->heads, number = chunk % job->heads, start = text ? job->ends[text - 1] : 0;
    const head_shape head = {job->ends[text] - start, job->width, job->heads * job->width};
    const int64_t origin = start * head.step + number * head.width, stride = round_up(head.length, PANEL);
    char *room = job->room + (size_t)thread * job->room_bytes;
    float *keys = (float *)(room + job->keys_at), *values = (float *)(room + job->values_at);
    float *scores = (float *)(room + job->scores_at), *biases = (float *)(room + job->biases_at);

    pack_keys(job->k + origin, head, keys);
    pack_values(job->v + origin, head, values);
    /* For the distances from -length on. */
    for (int64_t i = 0; job->bias && i < head.length + stride; i++) {
        int64_t distance = greatest(-job->reach, least(job->reach, i - head.length));
        biases[i] = job->bias[(job->reach + distance) * job->heads + number];
    }
    for (int64_t first = 0; first < head.length; first += QUERIES) {
        const int64_t count = least(QUERIES, head.length - first);
        const float *queries[QUERIES], *weights[QUERIES];
        _Alignas(CACHE_LINE) float mixed[QUERIES][PANEL];
        float shares[QUERIES];
        for (int i = 0; i < count; i++) queries[i] = job->q + origin + (first + i) * head.step;
        for (int64_t key = 0; key < stride; key += PANEL)
            multiply(queries, count, keys + key * head.width, head.width, scores + key, stride);
        for (int i = 0; i < count; i++) {
            const float *own_biases = job->bias ? biases + head.length - first - i : NULL;
            weights[i] = scores + i * stride;
            shares[i] = 1 / weigh(scores + i * stride, head.length, job->scale, own_biases);
        }
        for (int64_t column = 0; column < head.width; column += PANEL) {
            multiply(weights, count, values + column * head.length, head.length, *mixed, PANEL);
            for (int i = 0; i < count; i++)
                UNROLLED (v, VECTORS_PER_32) {
                    int64_t at = column + v * LANES;
                    vf_store_some(job->out + origin + (first + i) * head.step + at, head.width - at,
                                  vf_load(mixed[i] + v * LANES) * shares[i]);
                }
        }
    }
}

ws_status segment_attention_kernel(ws_call *call) {
    const ws_tensor *q = call->inputs, *k = q + 1, *v = q + 2, *ends = q + 3, *bias = q + 4;
    WS_EXPECT(call, ws_call_takes(call, 5, 1, 1) && ws_is(q, WS_F32, 3) && ws_is(ends, WS_I32, 1));
    const int64_t tokens = q->shape[0], heads = q->shape[1], width = q->shape[2], texts = ends->shape[0];
    WS_EXPECT(call, heads > 0 && width > 0 && ws_is_heads(call->outputs, tokens, heads, width));
    WS_EXPECT(call, ws_is_heads(k, tokens, heads, width) && ws_is_heads(v, tokens, heads, width));
    WS_EXPECT(call, !bias->data || (ws_is(bias, WS_F32, 2) && bias->shape[0] % 2 && bias->shape[1] == heads));
    attention_job job = {q->data,
                         k->data,
                         v->data,
                         bias->data,
                         ends->data,
                         call->outputs->data,
                         .heads = heads,
                         .width = width,
                         .scale = (float)call->parameters->real,
                         .reach = bias->data ? bias->shape[0] / 2 : 0};

    int64_t start = 0, longest = 0;
    for (int64_t text = 0; text < texts; start = job.ends[text++]) {
        const int64_t length = job.ends[text] - start;
        WS_EXPECT(call, length >= 0);
        longest = greatest(longest, length);
        call->operations += 4.0 * (double)length * (double)length * (double)(heads * width);
    }
    WS_EXPECT(call, start == tokens);
    if (!tokens) return WS_OK;

    const size_t line_bytes = (size_t)round_up(longest, PANEL) * sizeof(float);
    job.keys_at = set_aside(&job.room_bytes, line_bytes * (size_t)width);
    job.values_at = set_aside(&job.room_bytes, line_bytes * (size_t)round_up(width, PANEL));
    job.scores_at = set_aside(&job.room_bytes, line_bytes * QUERIES);
    job.biases_at = set_aside(&job.room_bytes, line_bytes * 2);
    WS_TRY(ws_buffer_reserve(call->scratch, job.room_bytes * (size_t)call->team->threads));
    job.room = call->scratch->data;
    ws_parallel(call->team, texts * heads, attend_head, &job);
    return WS_OK;
}
