/* The interpreter of maps over any elements and any broadcast. It runs each instruction over a block of values.
 *
 * Floats, bools and strings are held as tensors hold them, and so are read and written in place. Every integer is
 * held in 64 bits, and cut back to its own range after each instruction. */
#include <stdatomic.h>

#include "kernels/scalars.h"
#include "kernels/walk.h"

enum { BLOCK = 256, MOST_VALUES = 32 };

/* `type` is that of the operands; a SELECT's first is a bool. A LITERAL has its bits, as held, in the first two
 * operands, and a CAST the type that it gives in the second. */
typedef struct {
    int32_t function, type, operands[3];
} instruction;

typedef struct {
    const ws_text *text;
    const ws_tensor *out;
    int argument_count, value_count;
    int64_t count;
    instruction steps[MOST_VALUES]; /* a copy, since what a plan passes could change after it is checked */
    ws_type types[MOST_VALUES];
    ws_walk walks[MOST_VALUES];
    _Atomic fault fault;
} map_job;

static bool is_narrow(ws_type type) { return ws_is_integer(type) && ws_types[type].block_bytes < 8; }
static int64_t held_bytes(ws_type type) { return ws_is_integer(type) ? 8 : ws_types[type].block_bytes; }

#define EACH_NARROW(X) \
    X(WS_I8, int8_t) X(WS_I16, int16_t) X(WS_I32, int32_t) X(WS_U8, uint8_t) X(WS_U16, uint16_t) X(WS_U32, uint32_t)

static void widen(ws_type type, const void *restrict from, int count, int64_t *restrict out) {
#define CASE(TYPE, T) \
    if (type == TYPE) \
        for (int i = 0; i < count; i++) out[i] = ((const T *)from)[i];
    EACH_NARROW(CASE)
#undef CASE
}

static void narrow(ws_type type, const int64_t *restrict from, int count, void *restrict out) {
    int width = ws_types[type].block_bytes;
    for (int i = 0; i < count && width == 1; i++) ((uint8_t *)out)[i] = (uint8_t)from[i];
    for (int i = 0; i < count && width == 2; i++) ((uint16_t *)out)[i] = (uint16_t)from[i];
    for (int i = 0; i < count && width == 4; i++) ((uint32_t *)out)[i] = (uint32_t)from[i];
}

/* Returns where the block is: in the argument itself, or in `room`. */
static const void *load(const ws_walk *walk, ws_type type, int64_t first, int count, void *room) {
    uint32_t unwidened[BLOCK];
    const void *block = walk->start + first * walk->steps[0];
    if (!ws_walk_is_contiguous(walk)) {
        void *gathered = is_narrow(type) ? unwidened : room;
        ws_walk_read(walk, first, count, gathered);
        block = gathered;
    }
    if (!is_narrow(type)) return block;
    widen(type, block, count, room);
    return room;
}

static fault run_step(const map_job *job, const instruction *step, const void *const *values, int count, void *out) {
    const ws_type type = (ws_type)step->type;
    const function f = (function)step->function;
    const void *a = values[step->operands[0]];
    if (f == CAST) return convert(type, (ws_type)step->operands[1], a, count, out);
    const void *b = values[step->operands[1]];
    if (f == SELECT) return choose(held_bytes(type), a, b, values[step->operands[2]], count, out), NO_FAULT;
    switch (type) {
    case WS_F32: return apply_in_vectors(f, a, count, out) ? NO_FAULT : apply_to_float(f, a, b, count, out);
    case WS_F64: return apply_to_double(f, a, b, count, out);
    case WS_BOOL: return apply_to_bools(f, a, b, count, out);
    case WS_STRING: return apply_to_strings(f, job->text, a, b, count, out);
    case WS_U64: return apply_to_unsigned(f, a, b, count, out);
    default: return apply_to_signed(f, a, b, count, out);
    }
}

static void run_blocks(const void *argument, int64_t first_block, int64_t end_block, int thread) {
    map_job *job = (map_job *)argument;
    _Alignas(CACHE_LINE) char storage[MOST_VALUES * BLOCK * 8];
    const void *values[MOST_VALUES];
    uint32_t unwidened[BLOCK];
    const int last = job->value_count - 1;
    const int64_t out_bytes = ws_element_bytes(job->out), room_values = round_up(least(job->count, BLOCK), CACHE_LINE);
    (void)thread;
    for (int64_t block = first_block; block < end_block; block++) {
        const int64_t first = block * BLOCK;
        const int count = (int)least(BLOCK, job->count - first);
        char *room = storage, *out = (char *)job->out->data + first * out_bytes;
        for (int v = 0; v <= last; room += room_values * held_bytes(job->types[v++])) {
            const ws_type type = job->types[v];
            const instruction *step = &job->steps[v];
            /* What is the same in every element is made for the first block alone. */
            if (v < job->argument_count) {
                if (block == first_block || job->walks[v].rank > 1 || job->walks[v].steps[0])
                    values[v] = load(&job->walks[v], type, first, count, room);
            } else if (step->function == LITERAL) {
                if (block == first_block) ws_fill(room, step->operands, held_bytes(type), count), values[v] = room;
            } else {
                void *result = v == last && !is_narrow(type) ? out : room;
                fault found = run_step(job, step, values, count, result);
                if (found) job->fault = found;
                if (is_narrow(type) && v != last)
                    narrow(type, result, count, unwidened), widen(type, unwidened, count, result);
                values[v] = result;
            }
        }
        if (is_narrow(job->out->type))
            narrow(job->out->type, values[last], count, out);
        else if (values[last] != out)
            ws_move(out, values[last], count * out_bytes);
    }
}

static bool has_type(const map_job *job, int32_t value, int32_t type) {
    return value >= 0 && value < job->value_count && (int32_t)job->types[value] == type;
}

/* Also gives the type of its result. A function of one operand names it twice. */
static bool is_sound(const map_job *job, const instruction *step, ws_type *gives) {
    const int32_t f = step->function, type = step->type, *x = step->operands;
    *gives = f == CAST ? (ws_type)x[1] : f >= EQUAL && f <= LESS_EQUAL ? WS_BOOL : (ws_type)type;
    if (f < 0 || f >= FUNCTION_COUNT || type < 0 || type > WS_STRING) return false;
    if (f == LITERAL) return true;
    if (f == CAST) return has_type(job, x[0], type) && type != WS_STRING && x[1] >= 0 && x[1] < WS_STRING;
    if (f == SELECT) return has_type(job, x[0], WS_BOOL) && has_type(job, x[1], type) && has_type(job, x[2], type);
    return has_type(job, x[0], type) && has_type(job, x[1], type);
}

/* program i32 [instructions, 5], arguments -> the last value. Values are the arguments, then each instruction's. */
ws_status apply_kernel(ws_call *call) {
    const ws_tensor *code = call->inputs, *out = call->outputs;
    WS_EXPECT(call, call->input_count > 1 && ws_call_takes(call, call->input_count, 1, 0) && ws_is_plain(out));
    WS_EXPECT(call,
              ws_is_matrix(code, WS_I32, code->shape[0], 5) && code->shape[0] < MOST_VALUES + 2 - call->input_count);
    map_job job;
    job.text = call->text, job.out = out, job.count = ws_count(out), job.argument_count = call->input_count - 1;
    atomic_init(&job.fault, NO_FAULT);
    for (job.value_count = 0; job.value_count < job.argument_count; job.value_count++) {
        const ws_tensor *x = &call->inputs[1 + job.value_count];
        WS_EXPECT(call, ws_is_plain(x));
        job.types[job.value_count] = x->type;
        WS_TRY(ws_walk_broadcast(&job.walks[job.value_count], x, out));
    }
    for (int i = 0; i < code->shape[0]; i++, job.value_count++) {
        job.steps[job.value_count] = ((const instruction *)code->data)[i];
        WS_EXPECT(call, is_sound(&job, &job.steps[job.value_count], &job.types[job.value_count]));
    }
    WS_EXPECT(call, job.types[job.value_count - 1] == out->type);
    call->operations = (double)job.count * (double)code->shape[0];
    ws_for_rows(call, divide_up(job.count, BLOCK), BLOCK / 8 * job.value_count, run_blocks, &job);
    WS_EXPECT(call, job.fault != NO_SUCH_FUNCTION);
    return job.fault == DIVIDED_BY_ZERO ? ws_fail(WS_INVALID, "An integer is divided by zero.") : WS_OK;
}
