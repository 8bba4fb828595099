/* A plan, checked and bound to its weights. src/woodstar/runtime/plan_file.py describes its bytes. */
#pragma once

#include "kernels/levels.h"
#include "runtime/call.h"
#include "runtime/pager.h"

typedef enum { WS_INPUT, WS_OUTPUT, WS_SLOT, WS_WEIGHT, WS_CONSTANT, WS_ABSENT } ws_space;
typedef enum {
    WS_NUMBER,
    WS_SYMBOL,
    WS_PLUS,
    WS_MINUS,
    WS_TIMES,
    WS_FLOOR_DIVIDE,
    WS_LEAST,
    WS_GREATEST,
    WS_NOT_ONE
} ws_operator;

/* A number (`left`), a symbol, or an operator on two earlier sizes. */
typedef struct {
    ws_operator op;
    int64_t left, right;
} ws_size;

/* False if the result overflows, or for a division by zero. */
static inline bool ws_operate(ws_operator op, int64_t left, int64_t right, int64_t *result) {
    switch (op) {
    case WS_PLUS: return !__builtin_add_overflow(left, right, result);
    case WS_MINUS: return !__builtin_sub_overflow(left, right, result);
    case WS_TIMES: return !__builtin_mul_overflow(left, right, result);
    case WS_FLOOR_DIVIDE:
        if (!right || (right == -1 && left == INT64_MIN)) return false;
        return *result = left / right - (left % right && (left < 0) != (right < 0)), true;
    case WS_NOT_ONE: return *result = left == 1 ? right : left, true;
    case WS_LEAST: return *result = left < right ? left : right, true;
    default: return *result = left > right ? left : right, true;
    }
}

/* The sizes to work out at one point of a run. Each is worked out when it is first needed, as its symbols are known. */
typedef struct {
    int32_t first, end;
} ws_size_range;

typedef struct {
    const void *data;
    size_t bytes;
} ws_memory;

typedef struct {
    uint8_t space, type, rank;
    bool packed;
    int32_t index;
    int32_t sizes[WS_MAX_RANK]; /* indices into the entry's sizes */
    ws_memory fixed;            /* a weight's or a constant's bytes; a paged weight's `data` is its ws_stack */
} ws_operand;

typedef struct {
    bool is_real;
    ws_parameter value; /* a real, or an index into the entry's sizes */
} ws_planned_parameter;

typedef struct {
    ws_kernel *run;
    const char *kernel, *label, *advice;
    int number; /* counts through the whole plan */
    int input_count, output_count, parameter_count, bind_count;
    int function;   /* which generated function it can use; 0 is none */
    int stands_for; /* so many of the next calls, which run only if this one has no code yet, or fails */
    ws_size_range before, once_bound;
    int32_t *binds;       /* indices into the entry's sizes */
    ws_operand *operands; /* inputs, then outputs */
    ws_planned_parameter *parameters;
} ws_planned_call;

typedef struct {
    int call_count;
    ws_planned_call *calls;
    int32_t cost, divisible_cost; /* in picoseconds, as indices into the entry's sizes */
} ws_task;

/* Either tasks, or a repeat of other stages. */
typedef struct ws_stage {
    int task_count, stage_count;
    ws_task *tasks;
    bool repeats, has_costs;
    ws_size_range before;
    int32_t trips, counter, proceed; /* indices into the entry's sizes */
    struct ws_stage *stages;
} ws_stage;

typedef struct {
    const char *name;
    ws_operand operand;
} ws_port;

typedef struct {
    const char *name;
    int size_count, input_count, output_count, stage_count;
    int first_size; /* counts through the whole plan */
    ws_size_range of_inputs, of_outputs;
    ws_size *sizes;
    ws_port *inputs, *outputs;
    ws_stage *stages;
} ws_entry;

typedef struct {
    const ws_level *level;
    int entry_count, cache_count, slot_count, call_count, size_count, most_outputs;
    ws_memory text; /* of the string constants */
    ws_entry *entries;
    ws_cache_shape *caches;
    int function_count;
    ws_code **functions; /* counted from 1; read and written atomically */
    ws_memory code;
    ws_sgemm *sgemm;
    const char **weight_names;
    int stack_count;
    ws_stack *stacks; /* the paged weights, in order */
    ws_pager *pager;  /* owned */
    ws_buffer arena;  /* holds all of the above, in the order of execution */
} ws_plan;

/* The weights are used in place and must outlive the plan; `bytes` need not. A weight with a size and no address is
 * paged, and the plan then needs a `pager` before it runs. A plan of another release is WS_STALE. */
ws_status ws_plan_load(ws_memory bytes, const ws_memory *weights, size_t weight_count, const ws_level *level,
                       ws_plan **out);
void ws_plan_free(ws_plan *plan);
/* Gives the plan its generated functions, once, while any number of runs are under way. `code` is machine code for any
 * address, and is trusted. A function's offset in it is negative if there is none. */
ws_status ws_plan_install(ws_plan *plan, ws_memory code, const int64_t *offsets, size_t count);
ws_status ws_plan_entry(const ws_plan *plan, const char *name, const ws_entry **out);

/* False if a size is negative or the total overflows. */
static inline bool ws_tensor_bytes(const ws_tensor *tensor, size_t *bytes) {
    const ws_type_info *type = &ws_types[tensor->type];
    bool can_be_packed = tensor->rank >= 2 && (tensor->type == WS_F32 || tensor->type > WS_STRING);
    if (tensor->packed ? !can_be_packed : type->block_values != 1) return false;
    /* Sizes of zero are left out of `bound`, so that no product of a tensor's sizes can overflow in a kernel. */
    int64_t bound = ws_packed_block_bytes(tensor->type);
    bool empty = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t size = tensor->shape[axis];
        if (size < 0 || size > INT32_MAX) return false;
        if (tensor->packed && axis == tensor->rank - 2) size = ws_panels(size) * WS_PANEL_ROWS;
        if (tensor->packed && axis == tensor->rank - 1) {
            if (size % type->block_values) return false;
            size /= type->block_values;
        }
        empty |= !size;
        if (size && (__builtin_mul_overflow(bound, size, &bound) || bound >> 48)) return false;
    }
    *bytes = empty ? 0 : (size_t)bound;
    return true;
}
