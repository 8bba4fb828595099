/* The gated delta rule. Each head has a matrix S [key width][value width], and for each token
 *
 *   S *= decay;   u = strength * (v - k S);   S += outer(k, u);   out = q S
 *
 * where k has been scaled to length 1, and q to 1 / sqrt(key width).
 *
 * S itself is written only where a chunk starts. Within the chunk, it is that matrix, faded by the decays since, plus
 * each position's faded outer(k, u). So k S is a product with the matrix and a short attention to the chunk's record.
 * Prompts thus run on the float matrix kernel, decoding reads the matrix without writing it, and forgetting a token is
 * ignoring its record. Chunks lie at fixed positions, so a token's bits are the same in any step.
 *
 * A head's part of a page is made of float panels, with the values padded to a multiple of 32:
 *
 *   matrix   [each 32 values][key width][32]
 *   updates  [each 32 values][position][32]
 *   keys     [key width][position]
 *   decays   [position] */
#include "kernels/products.h"

enum { CHUNK = WS_CHUNK_POSITIONS, WIDEST_HEAD = 4096 };
_Static_assert(CHUNK == 32, "a chunk's keys are one panel");

static const float LENGTH_EPSILON = 1e-6f;
/* What has faded this far is dropped, before its products become subnormal and slow. */
static const float FORGOTTEN = 1e-20f;

typedef struct {
    const ws_call *call;
    const ws_cache *cache;
    int64_t key_heads, key_width, heads, value_width;
    int64_t value_stride, head_values;
    size_t per_thread_bytes;
} delta_job;

typedef struct {
    float *matrix, *updates, *keys, *decays;
} head_state;

/* How much is left of the matrix, and of each position's update. */
typedef struct {
    float matrix;
    vf updates[VECTORS_PER_32];
} fading;

/* One thread's memory. Token i has the rows 2i, for k, and 2i + 1, for q. */
typedef struct {
    const delta_job *job;
    int64_t head;
    float *passing; /* the state in a chunk that has no page */
    float *rows, *sums, *scores, *faded_keys;
    const float **pointers;
} worker;

static size_t lay_out(const delta_job *job, char *memory, worker *w) {
    size_t bytes = 0, offsets[6];
    int64_t counts[6] = {job->head_values,  2 * CHUNK * job->key_width, 2 * CHUNK * job->value_stride,
                         2 * CHUNK * CHUNK, job->key_width * CHUNK,     2 * greatest(2 * CHUNK, job->key_width)};
    for (int i = 0; i < 6; i++) offsets[i] = set_aside(&bytes, (size_t)counts[i] * sizeof(float));
    if (!memory) return bytes;
    w->passing = (void *)(memory + offsets[0]), w->rows = (void *)(memory + offsets[1]);
    w->sums = (void *)(memory + offsets[2]), w->scores = (void *)(memory + offsets[3]);
    w->faded_keys = (void *)(memory + offsets[4]), w->pointers = (void *)(memory + offsets[5]);
    return bytes;
}

static head_state state_at(const worker *w, const ws_sequence *sequence, int64_t position) {
    const delta_job *job = w->job;
    float *page = ws_sequence_state(sequence, job->cache, position);
    float *matrix = page ? page + w->head * job->head_values : w->passing;
    float *updates = matrix + job->key_width * job->value_stride, *keys = updates + CHUNK * job->value_stride;
    return (head_state){matrix, updates, keys, keys + job->key_width * CHUNK};
}

/* Lets the position `at` pass. */
static void fade(fading *left, const head_state *state, int64_t at) {
    const float decay = state->decays[at];
    left->matrix = left->matrix * decay < FORGOTTEN ? 0 : left->matrix * decay;
    UNROLLED (v, VECTORS_PER_32) {
        vf faded = left->updates[v] * decay;
        left->updates[v] = vf_select(faded < FORGOTTEN, (vf){0}, faded);
    }
    left->updates[at / LANES][at % LANES] = 1;
}

static fading fading_before(const head_state *state, int64_t end) {
    fading left = {.matrix = 1};
    for (int64_t at = 0; at < end; at++) fade(&left, state, at);
    return left;
}

static void multiply(const worker *w, const float *panel, int64_t width, int64_t rows, float *sums, int64_t stride,
                     bool adds) {
    const uint8_t *bytes = (const uint8_t *)panel;
    multiply_floats(
        &(float_product){WS_F32, bytes, width, w->pointers, rows, 0, sums, stride, adds, bytes + FAR_BYTES});
}

/* The next chunk's matrix, from a full chunk. They may be in the same place. */
static void fold(const worker *w, const head_state *full, float *matrix) {
    const int64_t key_width = w->job->key_width;
    const fading left = fading_before(full, CHUNK);
    for (int64_t i = 0; i < key_width; i++) {
        float *row = w->faded_keys + i * CHUNK;
        UNROLLED (v, VECTORS_PER_32)
            vf_store(row + v * LANES, vf_load(full->keys + i * CHUNK + v * LANES) * left.updates[v]);
        w->pointers[i] = row;
    }
    for (int64_t value = 0; value < w->job->value_stride; value += 32) {
        for (int64_t i = value * key_width; i < (value + 32) * key_width; i += LANES)
            vf_store(matrix + i, vf_load(full->matrix + i) * left.matrix);
        multiply(w, full->updates + value * CHUNK, CHUNK, key_width, matrix + value * key_width, 32, true);
    }
}

static void scale_to_length(const float *x, int64_t width, float length, float *out) {
    vf squares = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vf v = vf_load_some(x + i, width - i, 0);
        squares = vf_fma(v, v, squares);
    }
    const float total = vf_total(squares)[0], scale = isinf(total) ? NAN : length / sqrtf(total + LENGTH_EPSILON);
    for (int64_t i = 0; i < width; i++) out[i] = x[i] * scale;
}

static const float *row_of(const ws_tensor *tensor, int64_t token) {
    return (const float *)tensor->data + token * tensor->shape[1];
}

/* Records the tokens' keys and decays, and multiplies their rows by the matrix and by the chunk's keys. */
static void take_in(const worker *w, const head_state *state, int64_t at, int64_t token, int64_t count) {
    const delta_job *job = w->job;
    const int64_t width = job->key_width;
    for (int64_t i = 0; i < count; i++) {
        const float *q = row_of(job->call->inputs, token + i) + w->head % job->key_heads * width;
        float *key = w->rows + 2 * i * width;
        scale_to_length(q + job->key_heads * width, width, 1, key);
        scale_to_length(q, width, 1 / sqrtf((float)width), key + width);
        w->pointers[2 * i] = key, w->pointers[2 * i + 1] = key + width;
        for (int64_t j = 0; j < width; j++) state->keys[j * CHUNK + at + i] = key[j];
        state->decays[at + i] = row_of(&job->call->inputs[1], token + i)[w->head];
    }
    for (int64_t value = 0; value < job->value_stride; value += 32)
        multiply(w, state->matrix + value * width, width, 2 * count, w->sums + value, job->value_stride, false);
    multiply(w, state->keys, width, 2 * count, w->scores, CHUNK, false);
}

/* Each token's update depends on those before it, so this part takes them in turn. */
static void answer(const worker *w, const head_state *state, int64_t at, int64_t token, int64_t count) {
    const delta_job *job = w->job;
    const int64_t stride = job->value_stride, width = job->value_width;
    fading left = fading_before(state, at);
    for (int64_t i = 0; i < count; i++, at++, token++) {
        float *sums = w->sums + 2 * i * stride, *scores = w->scores + 2 * i * CHUNK;
        fade(&left, state, at);
        for (int64_t j = 0; j < 2 * stride; j += LANES) vf_store(sums + j, vf_load(sums + j) * left.matrix);
        UNROLLED (row, 2) {
            float *own = scores + row * CHUNK;
            UNROLLED (v, VECTORS_PER_32) vf_store(own + v * LANES, vf_load(own + v * LANES) * left.updates[v]);
            w->pointers[row] = own;
        }
        for (int64_t value = 0; value < stride; value += 32)
            multiply(w, state->updates + value * CHUNK, at, 2, sums + value, stride, true);

        const float *v = row_of(job->call->inputs, token) + 2 * job->key_heads * job->key_width + w->head * width;
        const float strength = row_of(&job->call->inputs[2], token)[w->head];
        float *out = (float *)job->call->outputs->data + (token * job->heads + w->head) * width;
        for (int64_t j = 0; j < stride; j += LANES) {
            vf update = (vf_load_some(v + j, width - j, 0) - vf_load(sums + j)) * strength;
            vf_store(state->updates + (j / 32 * CHUNK + at) * 32 + j % 32, update);
            vf_store_some(out + j, width - j, vf_fma(update, vf_all(scores[CHUNK + at]), vf_load(sums + stride + j)));
        }
    }
}

/* One head of one sequence. */
static void run_head(void *argument, int64_t chunk, int thread) {
    const delta_job *job = argument;
    const ws_piece *piece = job->call->pieces;
    worker w = {.job = job, .head = chunk / job->call->piece_count};
    lay_out(job, in_scratch(job->call, (size_t)thread * job->per_thread_bytes), &w);
    int64_t token = 0;
    for (; piece < job->call->pieces + chunk % job->call->piece_count; piece++) token += piece->count;

    int64_t position = ws_sequence_length(piece->sequence);
    for (int64_t end = position + piece->count, count; position < end; position += count, token += count) {
        const head_state state = state_at(&w, piece->sequence, position);
        const int64_t at = position % CHUNK;
        count = least(CHUNK - at, end - position);
        if (!position) {
            memset(state.matrix, 0, (size_t)(job->key_width * job->value_stride) * sizeof(float));
        } else if (!at) {
            const head_state full = state_at(&w, piece->sequence, position - 1);
            fold(&w, &full, state.matrix);
        }
        take_in(&w, &state, at, token, count);
        answer(&w, &state, at, token, count);
    }
}

ws_status delta_rule_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 3) && call->piece_count > 0 && ws_is(call->outputs, WS_F32, 3));
    const int64_t tokens = ws_step_tokens(call), heads = call->outputs->shape[1], value_width = call->outputs->shape[2];
    const int64_t key_heads = call->parameters[1].size, key_width = call->parameters[2].size;
    const ws_cache *cache = ws_sequence_cache(call->pieces->sequence, call->parameters[0].size);
    WS_EXPECT(call, key_heads > 0 && key_heads <= heads && key_width > 0 && key_width <= WIDEST_HEAD);
    WS_EXPECT(call, call->outputs->shape[0] == tokens && value_width > 0 && value_width <= WIDEST_HEAD);
    WS_EXPECT(call, ws_is_matrix(call->inputs, WS_F32, tokens, 2 * key_heads * key_width + heads * value_width));
    WS_EXPECT(call, ws_is_matrix(&call->inputs[1], WS_F32, tokens, heads));
    WS_EXPECT(call, ws_is_matrix(&call->inputs[2], WS_F32, tokens, heads));
    delta_job job = {call, cache, key_heads, key_width, heads, value_width, .value_stride = round_up(value_width, 32)};
    job.head_values = (key_width + CHUNK) * job.value_stride + (key_width + 1) * CHUNK;
    WS_EXPECT(call, cache && cache->shape.state_values == heads * job.head_values);

    job.per_thread_bytes = lay_out(&job, NULL, NULL);
    WS_TRY(ws_buffer_reserve(call->scratch, job.per_thread_bytes * (size_t)call->team->threads));
    call->bytes_read = 4.0 * (double)call->piece_count * (double)cache->shape.state_values;
    call->operations = 6.0 * (double)(tokens * heads) * (double)(key_width * value_width);
    ws_parallel(call->team, heads * call->piece_count, run_head, &job);
    return WS_OK;
}
