/* A plan, checked and bound to its weights. src/woodstar/runtime/plan_file.py describes its bytes. */
#pragma once

#include "kernels/levels.h"
#include "runtime/call.h"

typedef enum { WS_INPUT, WS_OUTPUT, WS_SLOT, WS_WEIGHT, WS_CONSTANT, WS_ABSENT } ws_space;
typedef enum { WS_NUMBER, WS_SYMBOL, WS_PLUS, WS_MINUS, WS_TIMES, WS_FLOOR_DIVIDE, WS_LEAST, WS_GREATEST } ws_operator;

/* A number (`left`), a symbol, or an operator on two earlier sizes. */
typedef struct {
    ws_operator op;
    int64_t left, right;
} ws_size;

typedef struct {
    const void *data;
    size_t bytes;
} ws_bytes;

typedef struct {
    uint8_t space, type, rank;
    bool packed;
    int32_t index;
    int32_t sizes[WS_MAX_RANK]; /* indices into the entry's sizes */
    ws_bytes fixed;             /* a weight's or a constant's bytes */
} ws_operand;

typedef struct {
    bool is_real;
    ws_parameter value; /* a real, or an index into the entry's sizes */
} ws_planned_parameter;

typedef struct {
    ws_kernel *run;
    const char *kernel, *label;
    int number; /* counts through the whole plan */
    int input_count, output_count, parameter_count;
    ws_operand *operands; /* inputs, then outputs */
    ws_planned_parameter *parameters;
} ws_planned_call;

typedef struct {
    int call_count;
    ws_planned_call *calls;
} ws_task;

typedef struct {
    int task_count;
    ws_task *tasks;
} ws_stage;

typedef struct {
    const char *name;
    ws_operand operand;
} ws_port;

typedef struct {
    const char *name;
    int size_count, input_count, output_count, stage_count;
    ws_size *sizes;
    ws_port *inputs, *outputs;
    ws_stage *stages;
} ws_entry;

typedef struct {
    const ws_level *level;
    int entry_count, cache_count, slot_count, call_count;
    ws_entry *entries;
    ws_cache_shape *caches;
    ws_buffer arena; /* holds all of the above, in the order of execution */
} ws_plan;

/* The weights are used in place and must outlive the plan; `bytes` need not. */
ws_status ws_plan_load(ws_bytes bytes, const ws_bytes *weights, size_t weight_count, const ws_level *level,
                       ws_plan **out);
void ws_plan_free(ws_plan *plan);
ws_status ws_plan_entry(const ws_plan *plan, const char *name, const ws_entry **out);

/* False if a size is negative or the total overflows. */
bool ws_tensor_bytes(const ws_tensor *tensor, size_t *bytes);
