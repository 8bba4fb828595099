/* The kernels that treat each row on its own. */
#include "kernels/kernels.h"

static float *row_of(const ws_tensor *tensor, int64_t row) { return (float *)tensor->data + row * tensor->shape[1]; }

/* `effort` is what a value costs, in vector passes. */
static ws_status run_on_input_rows(ws_call *call, ws_rows_fn *run, int effort) {
    const ws_tensor *x = call->inputs;
    int64_t row_values = x->shape[1] * (x->rank == 3 ? x->shape[2] : 1);
    call->bytes_read = 4.0 * (double)(x->shape[0] * row_values);
    for_rows(call, x->shape[0], row_values * effort, run, call);
    return WS_OK;
}

void rms_norm_row(const float *x, const float *gain, float epsilon, int64_t width, float *out) {
    vf squares[4] = {0};
    for (int64_t i = 0; i < width; i += 4 * LANES)
        UNROLLED (part, 4) {
            vf v = vf_load_some(x + i + part * LANES, width - i - part * LANES, 0);
            squares[part] = vf_fma(v, v, squares[part]);
        }
    float mean = vf_total(squares[0] + squares[1] + (squares[2] + squares[3]))[0] / (float)width;
    /* Squares that overflow would otherwise turn the row into zeros, and hide it. */
    float scale = isinf(mean) ? NAN : 1 / sqrtf(mean + epsilon);
    for (int64_t i = 0; i < width; i++) out[i] = x[i] * scale * gain[i];
}

static void rms_norm_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    (void)thread;
    for (int64_t row = first; row < end; row++)
        rms_norm_row(row_of(call->inputs, row), call->inputs[1].data, (float)call->parameters[0].real,
                     call->inputs->shape[1], row_of(call->outputs, row));
}

ws_status rms_norm_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 1) && ws_is(x, WS_F32, 2));
    WS_EXPECT(call, ws_is_vector(&call->inputs[1], WS_F32, x->shape[1]));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, x->shape[0], x->shape[1]));
    return run_on_input_rows(call, rms_norm_rows, 1);
}

static void layer_norm_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const float *gain = call->inputs[1].data, *bias = call->inputs[2].data;
    (void)thread;
    for (int64_t row = first, width = call->inputs->shape[1]; row < end; row++) {
        const float *x = row_of(call->inputs, row);
        float *out = row_of(call->outputs, row);
        vf sums[4] = {0};
        for (int64_t i = 0; i < width; i += 4 * LANES)
            UNROLLED (part, 4) sums[part] += vf_load_some(x + i + part * LANES, width - i - part * LANES, 0);
        float mean = vf_total(sums[0] + sums[1] + (sums[2] + sums[3]))[0] / (float)width;
        for (int64_t i = 0; i < width; i++) out[i] = x[i] - mean;
        rms_norm_row(out, gain, (float)call->parameters[0].real, width, out);
        for (int64_t i = 0; i < width; i++) out[i] += bias[i];
    }
}

ws_status layer_norm_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 1) && ws_is(x, WS_F32, 2));
    WS_EXPECT(call, ws_is_vector(x + 1, WS_F32, x->shape[1]) && ws_is_vector(x + 2, WS_F32, x->shape[1]));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, x->shape[0], x->shape[1]));
    return run_on_input_rows(call, layer_norm_rows, 3);
}

/* Five rounds, in each of which the values a power of two apart become their sum and their difference. */
static void hadamard_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    float *out = row_of(call->outputs, first);
    vf signs[HALVINGS];
    (void)thread;
    UNROLLED (round, HALVINGS)
        UNROLLED (lane, LANES) signs[round][lane] = lane >> round & 1 ? -1 : 1;
    for (const float *x = row_of(call->inputs, first), *last = row_of(call->inputs, end); x < last;
         x += 32, out += 32) {
        vf v[VECTORS_PER_32];
        UNROLLED (i, VECTORS_PER_32) {
            v[i] = vf_load(x + i * LANES);
            UNROLLED (round, HALVINGS) v[i] = vf_fma(v[i], signs[round], (vf)vi_swap((vi)v[i], 1 << round));
        }
        UNROLLED (round, 5 - HALVINGS)
            UNROLLED (i, VECTORS_PER_32)
                if (i >> round & 1) {
                    vf earlier = v[i ^ 1 << round];
                    v[i ^ 1 << round] = earlier + v[i], v[i] = earlier - v[i];
                }
        UNROLLED (i, VECTORS_PER_32) vf_store(out + i * LANES, v[i]);
    }
}

ws_status hadamard_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && ws_is(x, WS_F32, 2) && x->shape[1] % 32 == 0);
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, x->shape[0], x->shape[1]));
    return run_on_input_rows(call, hadamard_rows, 1);
}

static float largest_of(const float *values, int64_t count, bool *all_finite) {
    vf largest[2] = {vf_all(values[0]), vf_all(values[0])};
    vi sizes = {0};
    for (int64_t i = 0; i < count; i += 2 * LANES)
        UNROLLED (part, 2) {
            vf v = vf_load_some(values + i + part * LANES, count - i - part * LANES, values[0]);
            largest[part] = vf_max(largest[part], v);
            sizes = vi_max(sizes, vf_size_bits(v));
        }
    *all_finite = vi_largest(sizes)[0] < vf_size_bits(vf_all(INFINITY))[0];
    return vf_largest(vf_max(largest[0], largest[1]))[0];
}

int64_t find_largest_value(const float *values, int64_t count) {
    enum { RUN = 1024 }; /* only the best run is searched value by value */
    int64_t best = 0;
    float largest = -INFINITY;
    for (int64_t first = 0; first < count; first += RUN) {
        bool all_finite;
        float found = largest_of(values + first, least(RUN, count - first), &all_finite);
        if (!all_finite) return -1;
        if (found > largest) largest = found, best = first;
    }
    while (values[best] != largest) best++;
    return best;
}

double exponentiate_values(const float *values, int64_t count, float largest, float scale, float *out) {
    enum { RUN = 64 * LANES }; /* short enough to sum in f32 */
    double total = 0;
    for (int64_t first = 0; first < count; first += RUN) {
        vf sums = {0};
        for (int64_t i = first; i < least(first + RUN, count); i += LANES) {
            vf v = vf_exp((vf_load_some(values + i, count - i, -INFINITY) - largest) * scale);
            vf_store_some(out + i, count - i, v);
            sums += v;
        }
        total += vf_total(sums)[0];
    }
    return total;
}

static void softmax_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    (void)thread;
    for (int64_t row = first, width = call->inputs->shape[1]; row < end; row++) {
        float *x = row_of(call->inputs, row), *out = row_of(call->outputs, row);
        bool all_finite;
        float total = (float)exponentiate_values(x, width, largest_of(x, width, &all_finite), 1, out);
        for (int64_t i = 0; i < width; i++) out[i] /= total;
    }
}

ws_status softmax_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && ws_is(x, WS_F32, 2));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, x->shape[0], x->shape[1]));
    return x->shape[1] ? run_on_input_rows(call, softmax_rows, 4) : WS_OK;
}

static void sum_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    (void)thread;
    for (int64_t row = first, width = call->inputs->shape[1]; row < end; row++) {
        vf sums = {0};
        for (int64_t i = 0; i < width; i += LANES) sums += vf_load_some(row_of(call->inputs, row) + i, width - i, 0);
        *row_of(call->outputs, row) = vf_total(sums)[0];
    }
}

ws_status sum_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && ws_is(call->inputs, WS_F32, 2));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, call->inputs->shape[0], 1));
    return run_on_input_rows(call, sum_rows, 1);
}

/* NaN outranks every number, so that it reaches the result instead of quietly losing. */
static bool outranks(float a, float b) { return !(a <= b) && !isnan(b); }

/* Offers one more value to a list of the best `k`, largest first, which has seen `seen` before. */
static void offer(float value, int64_t index, int64_t seen, int64_t k, float *best, int32_t *indices) {
    if (seen >= k && !outranks(value, best[k - 1])) return;
    int64_t place = least(seen, k - 1);
    for (; place && outranks(value, best[place - 1]); place--)
        best[place] = best[place - 1], indices[place] = indices[place - 1];
    best[place] = value, indices[place] = (int32_t)index;
}

static void top_k_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    (void)thread;
    for (int64_t row = first, k = call->outputs->shape[1]; row < end; row++) {
        float *x = row_of(call->inputs, row), *best = row_of(call->outputs, row);
        int32_t *indices = (int32_t *)call->outputs[1].data + row * k;
        for (int64_t i = 0; i < call->inputs->shape[1]; i++) offer(x[i], i, i, k, best, indices);
    }
}

ws_status top_k_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs, *values = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 2, 0) && ws_is(x, WS_F32, 2));
    int64_t k = values->shape[1];
    WS_EXPECT(call, ws_is_matrix(values, WS_F32, x->shape[0], k) && k > 0 && k <= x->shape[1]);
    WS_EXPECT(call, ws_is_matrix(&call->outputs[1], WS_I32, x->shape[0], k));
    return run_on_input_rows(call, top_k_rows, 32);
}

enum { MOST_GROUPS = 256 };

/* Marks the `wanted` groups whose two best values have the largest sums. */
static void choose_groups(const float *x, const float *bias, int64_t groups, int64_t size, int64_t wanted,
                          bool *chosen) {
    float best[MOST_GROUPS];
    int32_t indices[MOST_GROUPS], places[2];
    for (int64_t group = 0; group < groups; group++, x += size, bias += size) {
        float two[2] = {0, 0};
        for (int64_t i = 0; i < size; i++) offer(x[i] + bias[i], i, i, 2, two, places);
        offer(two[0] + two[1], group, group, wanted, best, indices);
        chosen[group] = false;
    }
    for (int64_t i = 0; i < wanted; i++) chosen[indices[i]] = true;
}

static void grouped_top_k_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const float *bias = call->inputs[1].data;
    const int64_t k = call->outputs->shape[1], width = call->inputs->shape[1];
    const int64_t groups = call->parameters[0].size, size = width / groups;
    (void)thread;
    for (int64_t row = first; row < end; row++) {
        float *x = row_of(call->inputs, row), *best = row_of(call->outputs, row);
        int32_t *indices = (int32_t *)call->outputs[1].data + row * k;
        bool chosen[MOST_GROUPS];
        choose_groups(x, bias, groups, size, call->parameters[1].size, chosen);
        for (int64_t group = 0, seen = 0; group < groups; group++)
            for (int64_t i = group * size; chosen[group] && i < (group + 1) * size; i++)
                offer(x[i] + bias[i], i, seen++, k, best, indices);
        for (int64_t i = 0; i < k; i++) best[i] = isnan(best[i]) ? NAN : x[indices[i]];
    }
}

ws_status grouped_top_k_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs, *values = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 2, 2, 2) && ws_is(x, WS_F32, 2) && ws_is_vector(x + 1, WS_F32, x->shape[1]));
    int64_t k = values->shape[1], groups = call->parameters[0].size, wanted = call->parameters[1].size;
    WS_EXPECT(call, wanted > 0 && wanted <= groups && groups <= MOST_GROUPS && x->shape[1] % groups == 0);
    WS_EXPECT(call, ws_is_matrix(values, WS_F32, x->shape[0], k) && k > 0 && k <= x->shape[1] / groups * wanted);
    WS_EXPECT(call, ws_is_matrix(&call->outputs[1], WS_I32, x->shape[0], k));
    return run_on_input_rows(call, grouped_top_k_rows, 32);
}

static void weighted_sum_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    int64_t k = call->inputs->shape[1], width = call->inputs->shape[2];
    (void)thread;
    for (int64_t row = first; row < end; row++) {
        const float *x = (float *)call->inputs->data + row * k * width, *weights = row_of(&call->inputs[1], row);
        for (int64_t i = 0; i < width; i += LANES) {
            vf sum = {0};
            for (int64_t j = 0; j < k; j++)
                sum = vf_fma(vf_load_some(x + j * width + i, width - i, 0), vf_all(weights[j]), sum);
            vf_store_some(row_of(call->outputs, row) + i, width - i, sum);
        }
    }
}

ws_status weighted_sum_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 0) && ws_is(x, WS_F32, 3));
    WS_EXPECT(call, ws_is_matrix(&call->inputs[1], WS_F32, x->shape[0], x->shape[1]));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_F32, x->shape[0], x->shape[2]));
    return run_on_input_rows(call, weighted_sum_rows, 1);
}
