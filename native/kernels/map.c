#include "kernels/map.h"

typedef enum { CONSTANT, ADD, SUB, MUL, DIV, MIN, MAX, SILU, SIGMOID, TANH, ERF, COS, SIN, EXP, LOG1P, OPCODES } opcode;

typedef struct {
    int32_t op, left, right; /* CONSTANT has its float's bits in `left` */
} instruction;

static int length_of(const map_program *program) { return program->code->data ? (int)program->code->shape[0] : 0; }

ws_status check_map(ws_call *call, const map_program *program) {
    const ws_tensor *code = program->code, *out = program->out;
    int values = program->product_count + program->argument_count;
    WS_EXPECT(call, ws_is(out, WS_F32, 2));
    WS_EXPECT(call, code->data ? ws_is(code, WS_I32, 2) && code->shape[1] == 3 : values == 1);
    WS_EXPECT(call, length_of(program) <= MAP_VALUES - values && values + length_of(program) > 0);
    for (const ws_tensor *x = program->arguments; x < program->arguments + program->argument_count; x++) {
        WS_EXPECT(call, ws_is(x, WS_F32, 2) || ws_is(x, WS_I32, 2));
        WS_EXPECT(call, x->shape[0] == out->shape[0] || x->shape[0] == 1);
        WS_EXPECT(call, x->shape[1] == out->shape[1] || x->shape[1] == 1);
    }
    const instruction *step = code->data;
    for (int i = 0; i < length_of(program); i++, values++) {
        WS_EXPECT(call, step[i].op >= 0 && step[i].op < OPCODES && step[i].right >= 0);
        WS_EXPECT(call,
                  step[i].op == CONSTANT || (step[i].left >= 0 && step[i].left < values && step[i].right < values));
    }
    return WS_OK;
}

INLINE int64_t row_at(const map_area *area, int i) { return area->rows ? area->rows[i] : area->first_row + i; }

static void load_argument(const ws_tensor *x, const map_area *area, float *to) {
    int64_t width = x->shape[1], row_step = x->shape[0] == 1 ? 0 : width, left = width - area->first_column;
    for (int i = 0; i < area->row_count; i++, to += area->width) {
        const float *row = (const float *)x->data + row_at(area, i) * row_step;
        for (int at = 0; at < area->width; at += LANES) {
            vf v = width == 1 ? vf_load_some(row, 1, 0) : vf_load_some(row + area->first_column + at, left - at, 0);
            if (width == 1) v = (vf)vi_all(((vi)v)[0]);
            vf_store(to + at, x->type == WS_I32 ? vf_from_vi((vi)v) : v);
        }
    }
}

static void store_result(const float *from, const ws_tensor *out, const map_area *area) {
    int64_t count = least(area->width, out->shape[1] - area->first_column);
    for (int i = 0; i < area->row_count; i++, from += area->width) {
        float *to = (float *)out->data + row_at(area, i) * out->shape[1] + area->first_column;
        for (int at = 0; at < count; at += LANES) vf_store_some(to + at, count - at, vf_load(from + at));
    }
}

/* 1 + e^-x. Where that would overflow, what is divided by it is nothing beside its neighbours anyway. */
INLINE vf sigmoid_divisor(vf x) { return 1 + vf_exp(vf_select(x < -88.0f, vf_all(88), -x)); }

/* Within 3e-7 of itself: x times a ratio of polynomials in x^2, a minimax fit up to where f32 rounds it to 1. */
INLINE vf erf_of(vf x) {
    static const float above[] = {2.0664734e-6f, 2.8506227e-4f, 3.7383484e-3f, 0.05266809f, 0.18966688f, 1.1283791f};
    static const float below[] = {3.8270027e-5f, 1.1573768e-3f, 0.014914283f, 0.11381898f, 0.5014207f, 1};
    vf square = x * x, numerator = vf_all(*above), divisor = vf_all(*below);
    UNROLLED (i, 5) {
        numerator = vf_fma(numerator, square, vf_all(above[i + 1]));
        divisor = vf_fma(divisor, square, vf_all(below[i + 1]));
    }
    vf sign = (vf)((vi)vf_all(1) | ((vi)x & INT32_MIN));
    return vf_select(square > 3.9f * 3.9f, sign, x * numerator / divisor);
}

#define EACH_VECTOR(result)                        \
    for (int i = 0; i < count; i += LANES) {       \
        vf a = vf_load(x + i), b = vf_load(y + i); \
        (void)b;                                   \
        vf_store(out + i, result);                 \
    }                                              \
    break

static void apply(opcode op, const float *x, const float *y, int count, float *out) {
    static float (*const from_libm[OPCODES])(float) = {
        [TANH] = tanhf, [COS] = cosf, [SIN] = sinf, [EXP] = expf, [LOG1P] = log1pf};
    switch (op) {
    case ADD: EACH_VECTOR(a + b);
    case SUB: EACH_VECTOR(a - b);
    case MUL: EACH_VECTOR(a * b);
    case DIV: EACH_VECTOR(a / b);
    /* NaN on either side gives NaN, so a clip cannot hide one. */
    case MIN: EACH_VECTOR(vf_select((a < b) | (a != a), a, b));
    case MAX: EACH_VECTOR(vf_select((a > b) | (a != a), a, b));
    case SILU: EACH_VECTOR(a / sigmoid_divisor(a));
    case SIGMOID: EACH_VECTOR(1 / sigmoid_divisor(a));
    case ERF: EACH_VECTOR(erf_of(a));
    default:
        for (int i = 0; i < count; i++) out[i] = from_libm[op](x[i]);
    }
}

void run_map(const map_program *program, const float *const *products, const map_area *area) {
    _Alignas(CACHE_LINE) float storage[MAP_VALUES][MAP_BLOCK];
    const float *values[MAP_VALUES];
    int defined = 0, count = area->row_count * area->width;
    for (; defined < program->product_count; defined++) values[defined] = products[defined];
    for (int i = 0; i < program->argument_count; i++, defined++) {
        load_argument(&program->arguments[i], area, storage[defined]);
        values[defined] = storage[defined];
    }
    const instruction *step = program->code->data;
    for (int left = length_of(program); left; left--, step++, defined++) {
        if (step->op == CONSTANT)
            for (int i = 0; i < count; i += LANES) vf_store(storage[defined] + i, (vf)vi_all(step->left));
        else
            apply((opcode)step->op, values[step->left], values[step->right], count, storage[defined]);
        values[defined] = storage[defined];
    }
    store_result(values[defined - 1], program->out, area);
}

static void map_rows(const void *job, int64_t first, int64_t end, int thread) {
    const map_program *program = job;
    int64_t columns = program->out->shape[1], rows_at_once = MAP_BLOCK / least(round_up(columns, LANES), MAP_BLOCK);
    (void)thread;
    for (int64_t row = first; row < end; row += rows_at_once)
        for (int64_t column = 0; column < columns; column += MAP_BLOCK) {
            int width = (int)least(round_up(columns - column, LANES), MAP_BLOCK);
            run_map(program, NULL, &(map_area){NULL, row, column, (int)least(rows_at_once, end - row), width});
        }
}

ws_status map_kernel(ws_call *call) {
    WS_EXPECT(call, call->input_count > 0 && ws_call_takes(call, call->input_count, 1, 0));
    map_program program = {call->inputs, 0, call->input_count - 1, call->inputs + 1, call->outputs};
    WS_TRY(check_map(call, &program));
    int64_t rows = program.out->shape[0], columns = program.out->shape[1];
    call->operations = (double)(rows * columns) * length_of(&program);
    if (columns) for_rows(call, rows, columns * length_of(&program), map_rows, &program);
    return WS_OK;
}
