/* A request is words. For each of the default signature's inputs: its type, or -1 to leave it out; its rank; its shape;
 * and its data, or else each of its strings, as a size and so many bytes. */
#include "harness.h"

enum { MOST_STRINGS = 512, MOST_OUTPUT_BYTES = 1 << 16 };

static ws_string_view take_counted(bytes *rest) {
    const bytes found = take(rest, take_number(rest, 8));
    return (ws_string_view){memcpy(borrow(found.size), found.data, found.size), found.size};
}

static size_t count_of(const ws_array *array) {
    size_t count = 1;
    for (int axis = 0; axis < array->rank && axis < 8; axis++) count *= (size_t)array->shape[axis];
    return count;
}

static void take_array(bytes *rest, ws_array *array) {
    array->rank = (int32_t)take_number(rest, 8);
    for (int axis = 0; axis < array->rank && axis < 8; axis++) array->shape[axis] = (int64_t)take_number(rest, 8);
    if (array->dtype != WS_DTYPE_STRING) {
        const ws_string_view data = take_counted(rest);
        array->data = (void *)data.data, array->capacity = data.size;
        return;
    }
    const size_t count = count_of(array) < MOST_STRINGS ? count_of(array) : MOST_STRINGS;
    ws_string_view *strings = array->data = borrow(array->capacity = count * sizeof *strings);
    for (size_t i = 0; i < count; i++) strings[i] = take_counted(rest);
}

void read_request(const ws_model *model, bytes encoded, request *out) {
    out->count = 0;
    for (size_t i = 0; i < MOST_ARRAYS && ws_model_input(model, NULL, i, &out->inputs[out->count]); i++) {
        const uint64_t dtype = take_number(&encoded, 8);
        if (dtype == UINT64_MAX) continue;
        out->inputs[out->count].dtype = (ws_dtype)dtype;
        take_array(&encoded, &out->inputs[out->count++]);
    }
}

static void read_output(const ws_array *array) {
    REQUIRE(array->dtype <= WS_DTYPE_STRING && count_of(array) * ws_dtype_size(array->dtype) <= array->capacity);
    const ws_string_view *strings = array->data;
    for (size_t i = 0; array->dtype == WS_DTYPE_STRING && i < count_of(array); i++)
        if (strings[i].size) (void)((volatile const char *)strings[i].data)[strings[i].size - 1];
}

void run_request(ws_model *model, const request *given) {
    static _Alignas(8) char room[MOST_ARRAYS][MOST_OUTPUT_BYTES];
    ws_array outputs[MOST_ARRAYS];
    size_t count = 0;
    for (; count < MOST_ARRAYS && ws_model_output(model, NULL, count, &outputs[count]); count++)
        outputs[count].data = room[count], outputs[count].capacity = MOST_OUTPUT_BYTES;
    ws_context *context;
    if (ws_context_new(model, &(ws_context_options){sizeof(ws_context_options), .threads = 1}, &context)) return;
    cancel_when_late(context);
    if (ws_run(context, NULL, given->inputs, given->count, outputs, count) == WS_OK)
        for (size_t i = 0; i < count; i++) read_output(&outputs[i]);
    cancel_when_late(NULL);
    ws_context_free(context);
}
