/* Kernels that move elements to places that sizes alone decide. */
#include "kernels/walk.h"

enum { PIECE = 1024 }; /* elements; what threads share out */

typedef struct {
    const ws_walk *walk;
    char *out;
    int64_t count;
} walk_job;

static void read_pieces(const void *argument, int64_t first, int64_t end, int thread) {
    const walk_job *job = argument;
    (void)thread;
    first *= PIECE, end = end * PIECE < job->count ? end * PIECE : job->count;
    ws_walk_read(job->walk, first, end - first, job->out + first * job->walk->element_bytes);
}

static ws_status write_walk(ws_call *call, const ws_walk *walk) {
    walk_job job = {walk, call->outputs->data, ws_count(call->outputs)};
    ws_for_rows(call, (job.count + PIECE - 1) / PIECE, PIECE / 2, read_pieces, &job);
    return WS_OK;
}

static bool keeps_element(const ws_call *call, int parameters) {
    return ws_call_takes(call, 1, 1, parameters) && ws_is_plain(call->inputs) &&
           ws_holds(call->outputs, call->inputs->type);
}

/* x -> as many elements, in any shape */
ws_status ws_copy_kernel(ws_call *call) {
    WS_EXPECT(call, keeps_element(call, 0) && ws_count(call->inputs) == ws_count(call->outputs));
    ws_move(call->outputs->data, call->inputs->data, ws_count(call->inputs) * ws_element_bytes(call->inputs));
    return WS_OK;
}

/* rows [r, c]; how many the output has so far -> [that + r, c]. It binds that sum. */
ws_status ws_append_kernel(ws_call *call) {
    const ws_tensor *rows = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && ws_is_plain_of(rows, 2));
    int64_t before = call->parameters->size, row_bytes = rows->shape[1] * ws_element_bytes(rows);
    WS_EXPECT(call, before >= 0 && before <= INT32_MAX);
    int64_t total = before + rows->shape[0];
    WS_TRY(ws_bind(call, 1, &total));
    WS_EXPECT(call, ws_is_matrix(call->outputs, rows->type, total, rows->shape[1]));
    ws_move((char *)call->outputs->data + before * row_bytes, rows->data, rows->shape[0] * row_bytes);
    return WS_OK;
}

/* x [a, n, b]; start, step -> [a, length, b] */
ws_status ws_slice_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs, *out = call->outputs;
    WS_EXPECT(call, keeps_element(call, 2) && x->rank == 3);
    int64_t length = out->shape[1], start = call->parameters[0].size, step = call->parameters[1].size;
    WS_EXPECT(call, ws_is_cube(out, x->type, x->shape[0], length, x->shape[2]));
    if (!length) return WS_OK;
    if (length == 1) step = 1;
    int64_t size = x->shape[1], row_bytes = x->shape[2] * ws_element_bytes(x);
    bool starts_inside = start >= 0 && start < size && step >= -size && step <= size;
    if (!starts_inside || (uint64_t)(start + (length - 1) * step) >= (uint64_t)size)
        return ws_fail(WS_INVALID, "A slice reaches beyond its tensor.");
    if (!ws_count(out)) return WS_OK;
    ws_walk walk;
    ws_walk_start(&walk, x);
    walk.start += start * row_bytes;
    ws_walk_around(&walk, x->shape[2], walk.element_bytes);
    ws_walk_around(&walk, length, step * row_bytes);
    ws_walk_around(&walk, x->shape[0], size * row_bytes);
    return write_walk(call, &walk);
}

/* x; for each axis of the output, which of x's it is */
ws_status ws_transpose_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs, *out = call->outputs;
    WS_EXPECT(call, call->input_count == 1 && keeps_element(call, x->rank) && out->rank == x->rank);
    int64_t steps[WS_MAX_RANK], step = ws_element_bytes(x);
    for (int axis = x->rank - 1; axis >= 0; step *= x->shape[axis--]) steps[axis] = step;
    ws_walk walk;
    ws_walk_start(&walk, x);
    for (int axis = x->rank - 1, seen = 0; axis >= 0; axis--) {
        int64_t from = call->parameters[axis].size;
        WS_EXPECT(call, from >= 0 && from < x->rank && !(seen >> from & 1) && out->shape[axis] == x->shape[from]);
        seen |= 1 << from;
        ws_walk_around(&walk, x->shape[from], steps[from]);
    }
    return write_walk(call, &walk);
}

ws_status ws_broadcast_kernel(ws_call *call) {
    WS_EXPECT(call, keeps_element(call, 0));
    ws_walk walk;
    WS_TRY(ws_walk_broadcast(&walk, call->inputs, call->outputs));
    return write_walk(call, &walk);
}

static void concat_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    (void)thread;
    int64_t width = ws_element_bytes(call->outputs), row_bytes = call->outputs->shape[1] * width;
    char *column = call->outputs->data;
    for (const ws_tensor *x = call->inputs; x < call->inputs + call->input_count; x++) {
        const char *from = x->data;
        int64_t bytes = x->shape[1] * width;
        for (int64_t row = first; row < end; row++) ws_move(column + row * row_bytes, from + row * bytes, bytes);
        column += bytes;
    }
}

/* each [r, its own columns] -> [r, all columns] */
ws_status ws_concat_kernel(ws_call *call) {
    const ws_tensor *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, call->input_count, 1, 0) && ws_is_plain_of(out, 2));
    int64_t columns = 0;
    for (const ws_tensor *x = call->inputs; x < call->inputs + call->input_count; columns += x++->shape[1])
        WS_EXPECT(call, ws_is_matrix(x, out->type, out->shape[0], x->shape[1]));
    WS_EXPECT(call, columns == out->shape[1]);
    if (columns) ws_for_rows(call, out->shape[0], columns / 2, concat_rows, call);
    return WS_OK;
}
