/* The interpreter of map programs. It runs each instruction over a block of values, so its own cost is small. */
#pragma once

#include "kernels/kernels.h"

enum { MAP_BLOCK = 256, MAP_VALUES = 32 };

/* A program's values are the products of a dot, if any, then the arguments, then each instruction's result. */
typedef struct {
    const ws_tensor *code; /* absent: the result is the first value */
    int product_count, argument_count;
    const ws_tensor *arguments, *out;
} map_program;

/* Rows `rows[0]` and on, or `first_row` and on; columns from `first_column`. `width` is a multiple of LANES, may
 * reach beyond the output, and row_count * width is at most MAP_BLOCK. */
typedef struct {
    const int32_t *rows;
    int64_t first_row, first_column;
    int row_count, width;
} map_area;

#define check_map AT_LEVEL(check_map)
ws_status check_map(ws_call *call, const map_program *program);

/* Each product is [row_count, width]. */
#define run_map AT_LEVEL(run_map)
void run_map(const map_program *program, const float *const *products, const map_area *area);
