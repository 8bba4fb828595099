#include "kernels/blocks.h"
#include "runtime/pager.h"

/* The panel decoders work on LANES rows at once; this keeps one of them. */
INLINE void decode_row_as(ws_type type, const uint8_t *panel, int row, int64_t width, float *out) {
    const ws_type_info info = ws_types[type];
    const int lane = row / LANES * LANES, own = row % LANES;
    for (int64_t at = 0; at < width / 32; at++) {
        part from = part_of(type, panel, (uint64_t)at);
        ROLLED (quad, 8) {
            float scale = decode_scale(type, from, quad * info.scales / 8, lane)[own];
            float minimum = info.minimums ? decode_minimum(type, from, quad * info.minimums / 8, lane)[own] : -0.0f;
            uint32_t codes = stored_codes(type, from, quad, lane)[own];
            for (int i = 0; i < 4; i++) {
                int code = (int)(codes >> 8 * i & 255);
                *out++ = scale * (float)(values_of(type) ? values_of(type)[code] : code - info.centre) + minimum;
            }
        }
    }
}

static void decode_row(ws_type type, const uint8_t *panel, int row, int64_t width, float *out) {
    switch (ws_panel_type(type)) {
#define CASE(TYPE) \
    case TYPE: decode_row_as(TYPE, panel, row, width, out); break;
        WS_EACH_PANEL_TYPE(CASE)
    default:
        for (int64_t i = 0; i < width; i++, panel += WS_PANEL_ROWS * ws_types[type].block_bytes)
            out[i] = decode_floats(type, panel, row / LANES * LANES)[row % LANES];
    }
}

static void gather_rows(const void *job, int64_t first, int64_t end, int thread) {
    const ws_call *call = job;
    const ws_tensor *table = call->inputs;
    int64_t width = table->shape[1];
    (void)thread;
    for (int64_t row = first; row < end; row++) {
        size_t id = (size_t)((const int32_t *)call->inputs[1].data)[row];
        float *out = (float *)call->outputs->data + row * width;
        if (table->packed) {
            const uint8_t *panel = (uint8_t *)table->data + id / WS_PANEL_ROWS * ws_panel_bytes(table->type, width);
            decode_row(table->type, panel, (int)(id % WS_PANEL_ROWS), width, out);
        } else
            memcpy(out, (float *)table->data + id * (size_t)width, (size_t)width * sizeof(float));
    }
}

/* Unit by unit, so that each is read once however small the pool is. */
static ws_status gather_paged(ws_call *call, ws_stack *table) {
    const int32_t *ids = call->inputs[1].data;
    const int64_t count = call->inputs[1].shape[0];
    WS_EXPECT(call, ws_stack_has_shape(table, call->inputs->rank, call->inputs->shape));
    ws_pager_want(call->pager, &table, 1, ids, count, count);
    ws_pager_start(call->pager);
    for (int64_t unit = 0; unit < table->unit_count; unit++) {
        if (!ws_pager_wants(table, unit)) continue;
        WS_TRY(ws_pager_fetch(call->pager, &table, 1, unit, call->team));
        for (int64_t i = 0; i < count; i++) {
            int64_t row = ids[i] - unit * table->unit_rows;
            if (row < 0 || row >= table->unit_rows) continue;
            decode_row(table->type, ws_stack_panel(table, unit, row / WS_PANEL_ROWS), (int)(row % WS_PANEL_ROWS),
                       table->columns, (float *)call->outputs->data + i * table->columns);
        }
        ws_pager_release(call->pager, &table, 1, unit);
    }
    return WS_OK;
}

ws_status gather_kernel(ws_call *call) {
    const ws_tensor *table = call->inputs, *ids = table + 1;
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 0) && ws_is(ids, WS_I32, 1));
    WS_EXPECT(call, table->packed ? table->rank == 2 : ws_is(table, WS_F32, 2) || ws_is(table, WS_I32, 2));
    WS_EXPECT(call, ws_is_matrix(call->outputs, table->packed ? WS_F32 : table->type, ids->shape[0], table->shape[1]));
    for (const int32_t *id = ids->data, *end = id + ids->shape[0]; id < end; id++)
        if (*id < 0 || *id >= table->shape[0])
            return ws_fail(WS_INVALID, "The id %d is out of range: the table has %lld rows.", *id,
                           (long long)table->shape[0]);
    call->bytes_read = (double)ids->shape[0] * (double)ws_row_bytes(table->type, table->shape[1]);
    ws_stack *paged = ws_paged(call->pager, table->data);
    if (paged) return gather_paged(call, paged);
    for_rows(call, ids->shape[0], table->shape[1] * (table->packed ? 8 : 1), gather_rows, call);
    return WS_OK;
}
