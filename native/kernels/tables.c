/* Lists of keys that never change, indexed by open addressing. Both come from files, so neither is trusted. */
#include <string.h>

#include "kernels/hashes.h"

static ws_status open_keys(ws_call *call, const ws_tensor *keys, int key_tensors, ws_table *out) {
    WS_EXPECT(call, key_tensors == 1 || (key_tensors == 2 && ws_is(keys, WS_U8, 1)));
    const ws_tensor *numbers = keys + key_tensors - 1;
    WS_EXPECT(call, ws_is(numbers, WS_I64, 1));
    *out = (ws_table){.numbers = numbers->data, .count = numbers->shape[0]};
    if (key_tensors == 2) out->text = keys->data, out->text_bytes = keys->shape[0];
    return WS_OK;
}

ws_status ws_table_open(ws_call *call, const ws_tensor *slots, const ws_tensor *keys, int key_tensors, ws_table *out) {
    WS_TRY(open_keys(call, keys, key_tensors, out));
    WS_EXPECT(call, ws_is(slots, WS_I32, 1) && out->count < slots->shape[0] && out->count <= INT32_MAX);
    WS_EXPECT(call, !(slots->shape[0] & (slots->shape[0] - 1)));
    out->slots = slots->data, out->slot_count = slots->shape[0];
    return WS_OK;
}

static ws_span key_at(const ws_table *table, int64_t position) {
    if (!table->text) return (ws_span){(const char *)(table->numbers + position), sizeof(int64_t)};
    int64_t start = position ? table->numbers[position - 1] : 0, end = table->numbers[position];
    if (start < 0 || start > end || end > table->text_bytes) start = end = 0;
    return (ws_span){table->text + start, (size_t)(end - start)};
}

static bool is_position(const ws_table *table, int64_t position) { return position >= 0 && position < table->count; }

/* The slot that has the key, or else the free one where it would go. A forged index may have neither. */
static int64_t probe(const ws_table *table, ws_span key) {
    const int64_t last = table->slot_count - 1;
    int64_t slot = (int64_t)(ws_farm_hash(key) & (uint64_t)last);
    for (int64_t tries = 0; tries < last && is_position(table, table->slots[slot]); tries++) {
        ws_span held = key_at(table, table->slots[slot]);
        if (held.length == key.length && !memcmp(held.bytes, key.bytes, key.length)) break;
        slot = (slot + 1) & last;
    }
    return slot;
}

int64_t ws_table_find(const ws_table *table, ws_span key) {
    int64_t position = table->slots[probe(table, key)];
    return is_position(table, position) ? position : -1;
}

/* keys -> slots i32 */
ws_status ws_index_keys_kernel(ws_call *call) {
    ws_table table;
    WS_EXPECT(call, ws_call_takes(call, call->input_count, 1, 0));
    WS_TRY(ws_table_open(call, call->outputs, call->inputs, call->input_count, &table));
    int32_t *slots = call->outputs->data;
    memset(slots, -1, (size_t)table.slot_count * sizeof *slots);
    for (int32_t position = 0; position < table.count; position++)
        slots[probe(&table, key_at(&table, position))] = position;
    return WS_OK;
}

/* x, slots, keys -> positions i64 */
ws_status ws_find_keys_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    ws_table table;
    WS_EXPECT(call, ws_call_takes(call, call->input_count, 1, 0));
    WS_TRY(ws_table_open(call, x + 1, x + 2, call->input_count - 2, &table));
    WS_EXPECT(call, ws_holds(x, table.text ? WS_STRING : WS_I64) && ws_holds_count(call->outputs, WS_I64, ws_count(x)));
    int64_t *out = call->outputs->data;
    for (int64_t i = 0, count = ws_count(x); i < count; i++)
        out[i] = ws_table_find(&table, table.text ? ws_text_read(call->text, ((const ws_string *)x->data)[i])
                                                  : (ws_span){(const char *)((int64_t *)x->data + i), sizeof(int64_t)});
    return WS_OK;
}

/* positions i64, text u8, ends i64 -> strings */
ws_status ws_read_strings_kernel(ws_call *call) {
    ws_table table;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 0) && ws_holds(call->inputs, WS_I64));
    WS_EXPECT(call, ws_holds_count(call->outputs, WS_STRING, ws_count(call->inputs)));
    WS_TRY(open_keys(call, call->inputs + 1, 2, &table));
    for (int64_t i = 0, count = ws_count(call->inputs); i < count; i++) {
        const int64_t position = ((const int64_t *)call->inputs->data)[i];
        if (!is_position(&table, position))
            return ws_fail(WS_INVALID, "The id %lld is out of range: there are %lld strings.", (long long)position,
                           (long long)table.count);
        ws_span found = key_at(&table, position);
        WS_TRY(ws_text_add(call->text, found.bytes, found.length, (ws_string *)call->outputs->data + i));
    }
    return WS_OK;
}
