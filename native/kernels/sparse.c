/* Kernels whose ids or data decide where elements go, and often how many there are. */
#include "kernels/general.h"

enum { ROWS_AHEAD = 8, LINE = 64, MOST_PREFETCHED = 4 * LINE };

static float widen(ws_type type, const char *from) {
    uint16_t half;
    memcpy(&half, from, sizeof half);
    uint32_t bits = type == WS_BF16 ? (uint32_t)half << 16 : (half & 0x8000u) << 16 | (half & 0x7fffu) << 13;
    if (type == WS_F16 && (half & 0x7c00) == 0x7c00) bits |= 0x7f800000;
    float value;
    memcpy(&value, &bits, sizeof value);
    return type == WS_F16 ? value * 0x1p112f : value; /* the difference of the exponents' biases */
}

/* The ids are read again here, and another thread of the caller's may have changed them since they were checked. */
static inline int64_t row_of(const ws_tensor *ids, int64_t index, int64_t rows) {
    int64_t id = ws_id_at(ids, index);
    id += id < 0 ? rows : 0;
    return (uint64_t)id < (uint64_t)rows ? id : 0;
}

static void take_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor table = call->inputs[0], ids = call->inputs[1];
    const int64_t rows = table.shape[1], columns = table.shape[2], row_bytes = columns * ws_element_bytes(&table);
    const int64_t count = ids.shape[0], out_bytes = columns * ws_element_bytes(call->outputs);
    const int64_t prefetched = rows * row_bytes < 1 << 16    ? 0
                               : row_bytes < MOST_PREFETCHED ? row_bytes
                                                             : MOST_PREFETCHED;
    const char *from = (const char *)table.data + first / count * rows * row_bytes;
    char *out = (char *)call->outputs->data + first * out_bytes;
    (void)thread;
    for (int64_t left = end - first, i = first % count; left; left--, out += out_bytes) {
        if (prefetched && i + ROWS_AHEAD < count) {
            const char *ahead = from + row_of(&ids, i + ROWS_AHEAD, rows) * row_bytes;
            for (int64_t at = 0; at < prefetched; at += LINE) __builtin_prefetch(ahead + at);
            __builtin_prefetch(ahead + prefetched - 1);
        }
        const char *row = from + row_of(&ids, i, rows) * row_bytes;
        if (out_bytes == row_bytes)
            ws_move(out, row, row_bytes);
        else
            for (int64_t c = 0; c < columns; c++) memcpy(out + 4 * c, &(float){widen(table.type, row + 2 * c)}, 4);
        if (++i == count) i = 0, from += rows * row_bytes;
    }
}

/* Single elements, as when columns of a matrix are picked. The ids are resolved once for a run of outer rows. */
static void take_words(const void *job, int64_t first, int64_t end, int thread) {
    enum { RUN = 512 };
    const ws_call *call = job;
    const ws_tensor table = call->inputs[0], ids = call->inputs[1];
    const int64_t rows = table.shape[1], count = ids.shape[0];
    int32_t places[RUN];
    (void)thread;
    for (int64_t done = 0; done < count; done += RUN) {
        const int64_t length = count - done < RUN ? count - done : RUN;
        for (int64_t i = 0; i < length; i++) places[i] = (int32_t)row_of(&ids, done + i, rows);
        for (int64_t outer = first; outer < end; outer++) {
            const char *from = (const char *)table.data + outer * rows * 4;
            uint32_t *out = (uint32_t *)call->outputs->data + outer * count + done;
            for (int64_t i = 0; i < length; i++) memcpy(out + i, from + 4 * (int64_t)places[i], 4);
        }
    }
}

/* table [a, n, b], ids [r]; wrap -> [a, r, b]. A table of f16 or bf16 gives f32. The inputs may be at any address. */
ws_status ws_take_kernel(ws_call *call) {
    const ws_tensor *table = call->inputs, *ids = table + 1;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 1) && ws_is_ids(ids));
    bool is_half = ws_is(table, WS_F16, 3) || ws_is(table, WS_BF16, 3);
    WS_EXPECT(call, is_half || ws_is_plain_of(table, 3));
    int64_t rows = table->shape[1], count = ids->shape[0], lowest = call->parameters->size ? -rows : 0;
    WS_EXPECT(call, ws_is_cube(call->outputs, is_half ? WS_F32 : table->type, table->shape[0], count, table->shape[2]));
    for (int64_t i = 0; i < count; i++) {
        int64_t id = ws_id_at(ids, i);
        if (id < lowest || id >= rows) return ws_fail_id(id, rows);
    }
    call->bytes_read = (double)(ws_count(call->outputs) * ws_element_bytes(table));
    if (table->shape[2] == 1 && ws_element_bytes(table) == 4 && count < 1 << 12)
        ws_for_rows(call, table->shape[0], count, take_words, call);
    else if (table->shape[2])
        ws_for_rows(call, table->shape[0] * count, table->shape[2], take_rows, call);
    return WS_OK;
}

/* bool [n] -> i64 [found]. It binds `found`. */
ws_status ws_nonzero_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && ws_is(call->inputs, WS_BOOL, 1));
    const uint8_t *x = call->inputs->data;
    int64_t count = call->inputs->shape[0], found = 0;
    for (int64_t i = 0; i < count; i++) found += x[i] != 0;
    WS_TRY(ws_bind(call, 1, &found));
    WS_EXPECT(call, ws_is_vector(call->outputs, WS_I64, found));
    int64_t *out = call->outputs->data;
    for (int64_t i = 0, kept = 0, wanted = found; kept < wanted && i < count; kept += x[i++] != 0) out[kept] = i;
    return WS_OK;
}

/* indices i64 [n, rank], values [n], default []; rows -> indices [found, rank], values [found], bool [rows], i64 [n].
 * It binds `found`. */
ws_status ws_fill_empty_rows_kernel(ws_call *call) {
    const ws_tensor *indices = call->inputs, *values = indices + 1, *fill = indices + 2, *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 4, 1) && ws_is(indices, WS_I64, 2) && ws_is_plain_of(values, 1));
    int64_t count = indices->shape[0], rank = indices->shape[1], rows = call->parameters->size;
    WS_EXPECT(call, values->shape[0] == count && ws_is(fill, values->type, 0));
    if (!rank) return ws_fail(WS_INVALID, "A sparse tensor's indices have no columns.");
    if (rows < 0 || rows > INT32_MAX)
        return ws_fail(WS_INVALID, "A sparse tensor can't have %lld rows.", (long long)rows);
    WS_TRY(ws_buffer_reserve(call->scratch, (size_t)(rows + count) * sizeof(int32_t)));
    /* First each row's number of entries, and then where its next one goes. */
    int32_t *next = memset(call->scratch->data, 0, (size_t)rows * sizeof(int32_t)), *row_ids = next + rows;
    const int64_t *from = indices->data;
    int64_t found = count + rows, width = ws_element_bytes(values);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = from[i * rank];
        if (row < 0 || row >= rows) return ws_fail_id(row, rows);
        found -= !next[row_ids[i] = (int32_t)row]++;
    }
    WS_TRY(ws_bind(call, 1, &found));
    WS_EXPECT(call, ws_is_matrix(&out[0], WS_I64, found, rank) && ws_is_vector(&out[1], values->type, found));
    WS_EXPECT(call, ws_is_vector(&out[2], WS_BOOL, rows) && ws_is_vector(&out[3], WS_I64, count));
    int64_t *new_indices = out[0].data, *places = out[3].data;
    char *new_values = out[1].data;
    for (int64_t row = 0, place = 0; row < rows; row++) {
        int32_t entries = next[row];
        ((uint8_t *)out[2].data)[row] = !entries;
        next[row] = (int32_t)place;
        if (!entries) {
            for (int64_t axis = 0; axis < rank; axis++) new_indices[place * rank + axis] = axis ? 0 : row;
            ws_move(new_values + place * width, fill->data, width);
        }
        place += entries ? entries : 1;
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t place = places[i] = next[row_ids[i]]++;
        ws_move(new_indices + place * rank, from + i * rank, rank * 8);
        ws_move(new_values + place * width, (const char *)values->data + i * width, width);
    }
    return WS_OK;
}

/* data [r, c], parts [r]; the wanted part, the number of parts -> [found, c]. It binds `found`. */
ws_status ws_partition_kernel(ws_call *call) {
    const ws_tensor *data = call->inputs, *parts = data + 1;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 2) && ws_is_plain_of(data, 2) && ws_is_ids(parts));
    WS_EXPECT(call, parts->shape[0] == data->shape[0]);
    int64_t wanted = call->parameters[0].size, part_count = call->parameters[1].size, found = 0;
    WS_TRY(ws_buffer_reserve(call->scratch, (size_t)(parts->shape[0] + 1) * sizeof(int32_t)));
    int32_t *members = call->scratch->data;
    for (int64_t i = 0; i < parts->shape[0]; i++) {
        int64_t part = ws_id_at(parts, i);
        if (part < 0 || part >= part_count) return ws_fail_id(part, part_count);
        members[found] = (int32_t)i, found += part == wanted;
    }
    WS_TRY(ws_bind(call, 1, &found));
    WS_EXPECT(call, ws_is_matrix(call->outputs, data->type, found, data->shape[1]));
    int64_t row_bytes = data->shape[1] * ws_element_bytes(data);
    for (int64_t i = 0; i < found; i++)
        ws_move((char *)call->outputs->data + i * row_bytes, (const char *)data->data + members[i] * row_bytes,
                row_bytes);
    return WS_OK;
}

/* ids [r], data [r, c] -> [found, c]. It binds `found`. */
ws_status ws_stitch_kernel(ws_call *call) {
    const ws_tensor *ids = call->inputs, *data = ids + 1;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 0) && ws_is_ids(ids) && ws_is_plain_of(data, 2));
    WS_EXPECT(call, ids->shape[0] == data->shape[0]);
    int64_t found = 0, row_bytes = data->shape[1] * ws_element_bytes(data);
    for (int64_t i = 0; i < ids->shape[0]; i++) {
        int64_t id = ws_id_at(ids, i);
        if (id >= INT32_MAX) return ws_fail_id(id, INT32_MAX);
        if (id >= found) found = id + 1;
    }
    WS_TRY(ws_bind(call, 1, &found));
    WS_EXPECT(call, ws_is_matrix(call->outputs, data->type, found, data->shape[1]));
    char *out = memset(call->outputs->data, 0, (size_t)(found * row_bytes));
    for (int64_t i = 0; i < ids->shape[0]; i++) {
        int64_t id = ws_id_at(ids, i);
        if (id < 0 || id >= found) return ws_fail_id(id, found);
        ws_move(out + id * row_bytes, (const char *)data->data + i * row_bytes, row_bytes);
    }
    return WS_OK;
}
