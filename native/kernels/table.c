#include "kernels/kernels.h"
#include "kernels/levels.h"

#define QUOTED(word) #word
#define NAME_OF(level) QUOTED(level)

static const ws_named_kernel kernels[] = {
    {"apply", apply_kernel},
    {"attend", attend_kernel},
    {"attention", attention_kernel},
    {"bags", bags_kernel},
    {"convolve", convolve_kernel},
    {"delta_rule", delta_rule_kernel},
    {"dot", dot_kernel},
    {"gather", gather_kernel},
    {"grouped_top_k", grouped_top_k_kernel},
    {"is_long", is_long_kernel},
    {"hadamard", hadamard_kernel},
    {"layer_norm", layer_norm_kernel},
    {"map", map_kernel},
    {"product", product_kernel},
    {"rms_norm", rms_norm_kernel},
    {"rope", rope_kernel},
    {"segment_attention", segment_attention_kernel},
    {"softmax", softmax_kernel},
    {"sum", sum_kernel},
    {"top_k", top_k_kernel},
    {"weighted_sum", weighted_sum_kernel},
    {NULL, NULL},
};

const ws_level AT_LEVEL(level) = {NAME_OF(WS_LEVEL),   kernels,          find_largest_value,
                                  exponentiate_values, read_cache_lines, spin_in_registers};
