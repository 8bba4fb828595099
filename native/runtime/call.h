/* What a kernel is given. src/woodstar/runtime/plan.py lists each kernel's operands. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/types.h"
#include "runtime/buffer.h"
#include "runtime/error.h"
#include "runtime/kv.h"
#include "runtime/pool.h"
#include "runtime/text.h"

enum { WS_MAX_RANK = 8, WS_MAX_OPERANDS = 512, WS_MAX_PARAMETERS = 32 };

/* Contiguous and row-major, or in panels if `packed`. An absent input has no `data`. */
typedef struct {
    void *data;
    ws_type type;
    bool packed;
    int rank;
    int64_t shape[WS_MAX_RANK];
} ws_tensor;

typedef union {
    int64_t size;
    double real;
} ws_parameter;

/* One sequence's share of a step. The pieces' tokens follow one another in the step's tensors. */
typedef struct {
    ws_sequence *sequence;
    const int32_t *tokens;
    int64_t count;
    int64_t logits; /* how many of its last tokens need them */
} ws_piece;

/* A generated function. Its real type is known to the kernel that it was made for. */
typedef void ws_code(void);

/* CBLAS's sgemm. */
typedef void ws_sgemm(int order, int a_turned, int b_turned, int rows, int columns, int depth, float alpha,
                      const float *a, int a_step, const float *b, int b_step, float beta, float *out, int out_step);

typedef struct {
    const char *kernel;
    ws_code *code;   /* NULL until the call's generated function has arrived */
    ws_sgemm *sgemm; /* NULL without a BLAS */
    const ws_tensor *inputs, *outputs;
    const ws_parameter *parameters;
    int input_count, output_count, parameter_count;
    const ws_piece *pieces;
    int64_t piece_count;
    ws_team *team;
    ws_buffer *scratch;
    ws_text *text;
    struct ws_pager *pager; /* NULL if all weights are in memory */
    struct ws_frame *frame; /* the executor's, for ws_bind */
    size_t l2_bytes;
    double bytes_read, operations; /* set by the kernel, for profiles */
} ws_call;

typedef ws_status ws_kernel(ws_call *call);

/* Gives values to the symbols that the call binds. Only then do its outputs have shapes and addresses. An output's
 * buffer keeps what it held. */
ws_status ws_bind(ws_call *call, int count, const int64_t *values);

/* Calls `run` on runs of rows, on the pool if there are enough values to pay for it. */
typedef void ws_rows_fn(const void *job, int64_t first, int64_t end, int thread);
void ws_for_rows(ws_call *call, int64_t rows, int64_t row_values, ws_rows_fn *run, const void *job);

/* A plan is untrusted, so each kernel checks its operands before it touches them. */
#define WS_EXPECT(call, condition)                                                                               \
    do {                                                                                                         \
        if (!(condition))                                                                                        \
            return ws_fail(WS_DAMAGED, "The plan's call of %s breaks the rule %s.", (call)->kernel, #condition); \
    } while (0)

static inline bool ws_call_takes(const ws_call *call, int inputs, int outputs, int parameters) {
    return call->input_count == inputs && call->output_count == outputs && call->parameter_count == parameters;
}

static inline int64_t ws_step_tokens(const ws_call *call) {
    int64_t tokens = 0;
    for (int64_t i = 0; i < call->piece_count; i++) tokens += call->pieces[i].count;
    return tokens;
}

static inline int64_t ws_count(const ws_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static inline bool ws_holds(const ws_tensor *tensor, ws_type type) {
    return tensor->data && !tensor->packed && tensor->type == type;
}

static inline bool ws_holds_count(const ws_tensor *tensor, ws_type type, int64_t count) {
    return ws_holds(tensor, type) && ws_count(tensor) == count;
}

static inline bool ws_is(const ws_tensor *tensor, ws_type type, int rank) {
    return ws_holds(tensor, type) && tensor->rank == rank;
}

static inline bool ws_is_vector(const ws_tensor *tensor, ws_type type, int64_t size) {
    return ws_is(tensor, type, 1) && tensor->shape[0] == size;
}

static inline bool ws_is_matrix(const ws_tensor *tensor, ws_type type, int64_t rows, int64_t columns) {
    return ws_is(tensor, type, 2) && tensor->shape[0] == rows && tensor->shape[1] == columns;
}

/* f32 [tokens, heads, width] */
static inline bool ws_is_heads(const ws_tensor *tensor, int64_t tokens, int64_t heads, int64_t width) {
    return ws_is(tensor, WS_F32, 3) && tensor->shape[0] == tokens && tensor->shape[1] == heads &&
           tensor->shape[2] == width;
}
