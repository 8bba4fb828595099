/* What the kernel files share. Each is compiled once for each level, so every name here gets the level's ending. */
#pragma once

#include "kernels/simd/vector.h"
#include "runtime/call.h"

#define JOINED(name, level) ws_##name##_##level
#define NAME_AT(name, level) JOINED(name, level)
#define AT_LEVEL(name) NAME_AT(name, WS_LEVEL)

#define apply_kernel AT_LEVEL(apply_kernel)
#define attend_kernel AT_LEVEL(attend_kernel)
#define attention_kernel AT_LEVEL(attention_kernel)
#define bags_kernel AT_LEVEL(bags_kernel)
#define convolve_kernel AT_LEVEL(convolve_kernel)
#define delta_rule_kernel AT_LEVEL(delta_rule_kernel)
#define dot_kernel AT_LEVEL(dot_kernel)
#define gather_kernel AT_LEVEL(gather_kernel)
#define grouped_top_k_kernel AT_LEVEL(grouped_top_k_kernel)
#define is_long_kernel AT_LEVEL(is_long_kernel)
#define hadamard_kernel AT_LEVEL(hadamard_kernel)
#define layer_norm_kernel AT_LEVEL(layer_norm_kernel)
#define map_kernel AT_LEVEL(map_kernel)
#define product_kernel AT_LEVEL(product_kernel)
#define rms_norm_kernel AT_LEVEL(rms_norm_kernel)
#define rope_kernel AT_LEVEL(rope_kernel)
#define segment_attention_kernel AT_LEVEL(segment_attention_kernel)
#define softmax_kernel AT_LEVEL(softmax_kernel)
#define sum_kernel AT_LEVEL(sum_kernel)
#define top_k_kernel AT_LEVEL(top_k_kernel)
#define weighted_sum_kernel AT_LEVEL(weighted_sum_kernel)
ws_kernel apply_kernel, attend_kernel, bags_kernel, product_kernel, attention_kernel, dot_kernel, gather_kernel,
    map_kernel, rms_norm_kernel, rope_kernel, softmax_kernel, sum_kernel, top_k_kernel, weighted_sum_kernel;
ws_kernel convolve_kernel, delta_rule_kernel, grouped_top_k_kernel, is_long_kernel;
ws_kernel hadamard_kernel, layer_norm_kernel, segment_attention_kernel;

/* See ws_level. */
#define find_largest_value AT_LEVEL(find_largest_value)
int64_t find_largest_value(const float *values, int64_t count);
#define exponentiate_values AT_LEVEL(exponentiate_values)
double exponentiate_values(const float *values, int64_t count, float largest, float scale, float *out);
#define read_cache_lines AT_LEVEL(read_cache_lines)
void read_cache_lines(const uint8_t *bytes, size_t count, int way);
#define spin_in_registers AT_LEVEL(spin_in_registers)
double spin_in_registers(int64_t rounds, bool integers);

#define rms_norm_row AT_LEVEL(rms_norm_row)
void rms_norm_row(const float *x, const float *gain, float epsilon, int64_t width, float *out);

/* RoPE's cosines and sines, [tokens, pairs]. With no pairs it only copies. */
typedef struct {
    const float *cos, *sin;
    int64_t pairs;
    bool halves;
} rotation;

#define read_rotation AT_LEVEL(read_rotation)
ws_status read_rotation(ws_call *call, const ws_tensor *x, const ws_tensor *cos, const ws_tensor *sin, int64_t pairing,
                        rotation *out);
#define rotate_head AT_LEVEL(rotate_head)
void rotate_head(const rotation *by, int64_t token, const float *head, int64_t width, float *out);

#define for_rows ws_for_rows

/* Lays out a call's scratch memory: returns the offset of the next `bytes`, on a cache line of its own. */
INLINE size_t set_aside(size_t *total, size_t bytes) {
    size_t offset = *total;
    *total += (size_t)round_up((int64_t)bytes, 2 * CACHE_LINE);
    return offset;
}

INLINE void *in_scratch(const ws_call *call, size_t offset) { return (char *)call->scratch->data + offset; }
