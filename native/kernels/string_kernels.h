/* What the kernels over strings and features share. */
#pragma once

#include "kernels/general.h"

static inline ws_span ws_string_at(const ws_call *call, const ws_tensor *strings, int64_t i) {
    return ws_text_read(call->text, ((const ws_string *)strings->data)[i]);
}

static inline ws_span ws_bytes_of(const ws_tensor *vector) { return (ws_span){vector->data, (size_t)vector->shape[0]}; }

static inline bool ws_is_space(char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); }

static inline ws_span ws_stripped(ws_span text) {
    while (text.length && ws_is_space(text.bytes[0])) text.bytes++, text.length--;
    while (text.length && ws_is_space(text.bytes[text.length - 1])) text.length--;
    return text;
}

/* The start of a caller's string, safe to put in a message. */
typedef struct {
    char text[61];
} ws_shown;

static inline ws_shown ws_show(ws_span text) {
    ws_shown shown = {{0}};
    for (size_t i = 0; i < text.length && i < sizeof shown.text - 1; i++)
        shown.text[i] = text.bytes[i] >= ' ' && text.bytes[i] <= '~' ? text.bytes[i] : '?';
    return shown;
}

/* A list for each row. A kernel goes through its items twice: first with no room, which only counts them. */
typedef struct {
    int64_t total, longest, row, length;
    int64_t room, *indices;
} ws_bags;

/* Adds an item to a row. Returns its place among all items, or -1 if there is no room to write it. */
static inline int64_t ws_bags_add(ws_bags *bags, int64_t row) {
    if (row != bags->row) bags->row = row, bags->length = 0;
    const int64_t item = bags->total++, place = bags->length++;
    if (place == bags->longest) bags->longest++;
    if (item >= bags->room) return -1;
    bags->indices[2 * item] = row, bags->indices[2 * item + 1] = place;
    return item;
}

/* Binds what has been counted, and starts again with room in the call's outputs. Those from the third on get values. */
static inline ws_status ws_bags_bind(ws_call *call, ws_bags *bags, ws_type type) {
    WS_TRY(ws_bind(call, 2, (int64_t[]){bags->total, bags->longest}));
    WS_EXPECT(call, ws_is_matrix(call->outputs, WS_I64, bags->total, 2));
    for (int i = 2; i < call->output_count; i++) WS_EXPECT(call, ws_is_vector(call->outputs + i, type, bags->total));
    *bags = (ws_bags){.room = bags->total, .indices = call->outputs->data};
    return WS_OK;
}
