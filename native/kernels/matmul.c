/* Matrix products of f64 and of integers, which models seldom have. product.c has those of f32. */
#include "kernels/general.h"

/* Integers of any sign wrap alike. */
#define MULTIPLY_AS(T)                        \
    for (int64_t k = 0; k < depth; k++)       \
        for (int64_t j = 0; j < columns; j++) \
    ((T *)out)[j] += (T)(1u * ((const T *)row)[k] * ((const T *)matrix)[k * columns + j])

static void multiply_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *a = call->inputs, *b = a + 1;
    int64_t depth = b->shape[1], columns = b->shape[2], width = ws_element_bytes(a);
    (void)thread;
    for (int64_t i = first; i < end; i++) {
        const void *row = (const char *)a->data + i * depth * width;
        const void *matrix = (const char *)b->data + i / a->shape[1] * depth * columns * width;
        void *out = memset((char *)call->outputs->data + i * columns * width, 0, (size_t)(columns * width));
        switch (a->type == WS_F64 ? 0 : width) {
        case 0: MULTIPLY_AS(double); break;
        case 1: MULTIPLY_AS(uint8_t); break;
        case 2: MULTIPLY_AS(uint16_t); break;
        case 4: MULTIPLY_AS(uint32_t); break;
        default: MULTIPLY_AS(uint64_t);
        }
    }
}

/* a [s, m, k], b [s, k, n] -> [s, m, n] */
ws_status ws_matmul_kernel(ws_call *call) {
    const ws_tensor *a = call->inputs, *b = a + 1, *out = call->outputs;
    WS_EXPECT(call,
              ws_call_takes(call, 2, 1, 0) && ws_is_plain_of(a, 3) && (a->type == WS_F64 || ws_is_integer(a->type)));
    WS_EXPECT(call, ws_is_cube(b, a->type, a->shape[0], a->shape[2], b->shape[2]));
    WS_EXPECT(call, ws_is_cube(out, a->type, a->shape[0], a->shape[1], b->shape[2]));
    if (ws_count(out)) ws_for_rows(call, a->shape[0] * a->shape[1], b->shape[1] * b->shape[2], multiply_rows, call);
    return WS_OK;
}
