/* What each block type can express. A block has groups, and a value is its group's scale * level + minimum. */
#pragma once

#include <stdbool.h>

#include "kernels/types.h"

typedef struct {
    int group;           /* values that share a scale; 0 for a type that is not written */
    int lowest, highest; /* levels */
    bool has_minimum;
    bool curved; /* IQ4's 16 levels, which are closer together near 0 */
    /* A group's scale and minimum are whole multiples of two f16 units of the block. With no factors they are f16. */
    int least_factor, most_factor;
} ws_scheme;

static const ws_scheme schemes[WS_TYPE_COUNT] = {
    // clang-format off
    [WS_Q8_0]   = { 32, -127, 127, false, false,    0,   0}, /* llama.cpp's kernels negate codes, so -128 is out */
    [WS_Q4_0]   = { 32,   -8,   7, false, false,    0,   0},
    [WS_Q4_1]   = { 32,    0,  15, true,  false,    0,   0},
    [WS_Q5_0]   = { 32,  -16,  15, false, false,    0,   0},
    [WS_Q5_1]   = { 32,    0,  31, true,  false,    0,   0},
    [WS_Q2_K]   = { 16,    0,   3, true,  false,    0,  15},
    [WS_Q3_K]   = { 16,   -4,   3, false, false,  -32,  31},
    [WS_Q4_K]   = { 32,    0,  15, true,  false,    0,  63},
    [WS_Q5_K]   = { 32,    0,  31, true,  false,    0,  63},
    [WS_Q6_K]   = { 16,  -32,  31, false, false, -128, 127},
    [WS_IQ4_NL] = { 32, -127, 113, false, true,     0,   0},
    [WS_IQ4_XS] = { 32, -127, 113, false, true,   -32,  31},
    [WS_TQ2_0]  = {256,   -1,   1, false, false,    0,   0},
    // clang-format on
};
