/* Kernels that combine rows by their sum, product, least or greatest. The first parameter says which. */
#include <math.h>

#include "kernels/walk.h"

/* As lowering/general.py's COMBINERS. Only a scatter takes SET, and only a segment the last two. */
typedef enum { SUM, PROD, MIN, MAX, SET, MEAN, SQRTN } combiner;

/* Combines `rows` rows of `width` elements, in order, into one row. */
typedef void fold_fn(void *into, const void *from, int64_t rows, int64_t width);

/* Signed sums and products wrap as unsigned ones do. The least of floats is NaN if either is. */
#define ADD(a, b) (a + b)
#define TIMES(a, b) (1u * a * b)
#define LEAST(a, b) (a < b || a != a ? a : b)
#define GREATEST(a, b) (a > b || a != a ? a : b)

#define FOLD(name, T, JOIN)                                                       \
    static void name(void *into, const void *from, int64_t rows, int64_t width) { \
        T *restrict kept = into;                                                  \
        const T *restrict x = from;                                               \
        for (; rows; rows--, x += width)                                          \
            for (int64_t i = 0; i < width; i++) kept[i] = (T)JOIN(kept[i], x[i]); \
    }
#define ARITHMETIC(T) FOLD(sum_##T, T, ADD) FOLD(prod_##T, T, TIMES)
#define EXTREMES(T) FOLD(min_##T, T, LEAST) FOLD(max_##T, T, GREATEST)
#define EACH_UNSIGNED_OR_FLOAT(X) X(float) X(double) X(uint8_t) X(uint16_t) X(uint32_t) X(uint64_t)
#define EACH_SIGNED(X) X(int8_t) X(int16_t) X(int32_t) X(int64_t)
EACH_UNSIGNED_OR_FLOAT(ARITHMETIC)
EACH_UNSIGNED_OR_FLOAT(EXTREMES)
EACH_SIGNED(EXTREMES)

typedef struct {
    fold_fn *fold;
    const void *neutral;
} combination;

#define COMBINATIONS(T, WRAPPING, lowest, highest)                                                              \
    {                                                                                                           \
        {sum_##WRAPPING, (const T[]){0}}, {prod_##WRAPPING, (const T[]){1}}, {min_##T, (const T[]){highest}}, { \
            max_##T, (const T[]) { lowest }                                                                     \
        }                                                                                                       \
    }
static const combination combinations[WS_STRING][SET] = {
    [WS_F32] = COMBINATIONS(float, float, -INFINITY, INFINITY),
    [WS_F64] = COMBINATIONS(double, double, -INFINITY, INFINITY),
    [WS_BOOL] = COMBINATIONS(uint8_t, uint8_t, 0, 1),
    [WS_I8] = COMBINATIONS(int8_t, uint8_t, INT8_MIN, INT8_MAX),
    [WS_I16] = COMBINATIONS(int16_t, uint16_t, INT16_MIN, INT16_MAX),
    [WS_I32] = COMBINATIONS(int32_t, uint32_t, INT32_MIN, INT32_MAX),
    [WS_I64] = COMBINATIONS(int64_t, uint64_t, INT64_MIN, INT64_MAX),
    [WS_U8] = COMBINATIONS(uint8_t, uint8_t, 0, UINT8_MAX),
    [WS_U16] = COMBINATIONS(uint16_t, uint16_t, 0, UINT16_MAX),
    [WS_U32] = COMBINATIONS(uint32_t, uint32_t, 0, UINT32_MAX),
    [WS_U64] = COMBINATIONS(uint64_t, uint64_t, 0, UINT64_MAX),
};

static const combination *combination_of(const ws_tensor *x, int64_t kind) {
    return ws_is_plain(x) && x->type != WS_STRING && kind >= SUM && kind <= MAX ? &combinations[x->type][kind] : NULL;
}

/* One long run is folded as rows of this many, which vectorizes it and shortens the chains of rounded sums. */
enum { STRANDS = 16 };

static void reduce_run(const combination *by, char *out, const char *x, int64_t count, int64_t width) {
    uint64_t strands[STRANDS];
    int64_t whole = count >= 2 * STRANDS ? count / STRANDS : 0;
    if (whole) {
        memcpy(strands, x, STRANDS * (size_t)width);
        by->fold(strands, x + STRANDS * width, whole - 1, STRANDS);
        by->fold(out, strands, STRANDS, 1);
    }
    by->fold(out, x + whole * STRANDS * width, count - whole * STRANDS, 1);
}

static void reduce_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *x = call->inputs;
    const combination *by = combination_of(x, call->parameters->size);
    int64_t width = ws_element_bytes(x), count = x->shape[1], inner = x->shape[2];
    char *out = (char *)call->outputs->data + first * inner * width;
    (void)thread;
    ws_fill(out, by->neutral, width, (end - first) * inner);
    for (int64_t row = first; row < end; row++, out += inner * width) {
        const char *from = (const char *)x->data + row * count * inner * width;
        if (inner == 1)
            reduce_run(by, out, from, count, width);
        else
            by->fold(out, from, count, inner);
    }
}

/* x [a, n, b]; kind -> [a, 1, b] */
ws_status ws_reduce_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && x->rank == 3 && combination_of(x, call->parameters->size));
    WS_EXPECT(call, ws_is_cube(call->outputs, x->type, x->shape[0], 1, x->shape[2]));
    if (x->shape[2]) ws_for_rows(call, x->shape[0], x->shape[1] * x->shape[2], reduce_rows, call);
    return WS_OK;
}

/* x [a, n, b]; kind -> [a, n, b] */
ws_status ws_scan_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && x->rank == 3 && combination_of(x, call->parameters->size));
    WS_EXPECT(call, ws_is_cube(call->outputs, x->type, x->shape[0], x->shape[1], x->shape[2]));
    fold_fn *fold = combination_of(x, call->parameters->size)->fold;
    int64_t row_bytes = x->shape[2] * ws_element_bytes(x);
    char *out = call->outputs->data;
    ws_move(out, x->data, ws_count(x) * ws_element_bytes(x));
    for (int64_t outer = 0; outer < x->shape[0] && ws_count(x); outer++, out += x->shape[1] * row_bytes)
        for (int64_t i = 1; i < x->shape[1]; i++) fold(out + i * row_bytes, out + (i - 1) * row_bytes, 1, x->shape[2]);
    return WS_OK;
}

/* base [n, c], ids [r], updates [r, c]; kind -> [n, c] */
ws_status ws_scatter_kernel(ws_call *call) {
    const ws_tensor *base = call->inputs, *ids = base + 1, *updates = base + 2;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 1) && ws_is_plain_of(base, 2) && ws_is_ids(ids));
    int64_t rows = base->shape[0], columns = base->shape[1], row_bytes = columns * ws_element_bytes(base);
    const combination *by = combination_of(base, call->parameters->size);
    WS_EXPECT(call, (by || call->parameters->size == SET) && ws_is_matrix(updates, base->type, ids->shape[0], columns));
    WS_EXPECT(call, ws_is_matrix(call->outputs, base->type, rows, columns));
    char *out = call->outputs->data;
    ws_move(out, base->data, rows * row_bytes);
    for (int64_t i = 0; i < ids->shape[0]; i++) {
        int64_t id = ws_id_at(ids, i);
        const char *update = (const char *)updates->data + i * row_bytes;
        if (id < 0 || id >= rows) return ws_fail_id(id, rows);
        if (by)
            by->fold(out + id * row_bytes, update, 1, columns);
        else
            ws_move(out + id * row_bytes, update, row_bytes);
    }
    return WS_OK;
}

static void divide_row(void *row, ws_type type, int64_t columns, double divisor) {
    for (int64_t i = 0; i < columns && type == WS_F32; i++) ((float *)row)[i] /= (float)divisor;
    for (int64_t i = 0; i < columns && type == WS_F64; i++) ((double *)row)[i] /= divisor;
}

/* data [r, c], ids [r], empty []; kind -> [count, c] */
ws_status ws_segment_kernel(ws_call *call) {
    const ws_tensor *data = call->inputs, *ids = data + 1, *empty = data + 2, *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 1) && data->rank == 2 && ws_is_ids(ids));
    int64_t kind = call->parameters->size, rows = out->shape[0], columns = data->shape[1];
    bool divides = kind == MEAN || kind == SQRTN;
    const combination *by = combination_of(data, divides ? SUM : kind);
    WS_EXPECT(call, by && ids->shape[0] == data->shape[0] && ws_is(empty, data->type, 0));
    WS_EXPECT(call, ws_is_matrix(out, data->type, rows, columns));
    WS_TRY(ws_buffer_reserve(call->scratch, (size_t)rows * sizeof(int32_t)));
    int32_t *members = memset(call->scratch->data, 0, (size_t)rows * sizeof(int32_t));
    int64_t width = ws_element_bytes(data), row_bytes = columns * width;
    ws_fill(out->data, by->neutral, width, rows * columns);
    for (int64_t first = 0, end = 0; first < ids->shape[0]; first = end) {
        int64_t id = ws_id_at(ids, first);
        for (end++; end < ids->shape[0] && ws_id_at(ids, end) == id;) end++;
        if (id >= rows) return ws_fail_id(id, rows);
        if (id < 0) continue;
        members[id] += (int32_t)(end - first);
        by->fold((char *)out->data + id * row_bytes, (const char *)data->data + first * row_bytes, end - first,
                 columns);
    }
    for (int64_t id = 0; id < rows; id++) {
        char *row = (char *)out->data + id * row_bytes;
        if (!members[id])
            ws_fill(row, empty->data, width, columns);
        else if (divides)
            divide_row(row, data->type, columns, kind == MEAN ? members[id] : sqrt(members[id]));
    }
    return WS_OK;
}
