/* Kernels that pass between sizes and tensors, and those that fail a run on purpose. */
#include <stdio.h>

#include "kernels/general.h"

enum { LONGEST_SHOWN = 80 };

/* It binds its symbols to its parameters, all at once. */
ws_status ws_bind_kernel(ws_call *call) {
    int64_t values[WS_MAX_PARAMETERS];
    for (int i = 0; i < call->parameter_count; i++) values[i] = call->parameters[i].size;
    return ws_bind(call, call->parameter_count, values);
}

/* integers or bools. It binds a symbol to each. */
ws_status ws_read_size_kernel(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 0, 0) && ws_is_plain(x) && (ws_is_integer(x->type) || x->type == WS_BOOL));
    int64_t values[WS_MAX_PARAMETERS], count = ws_count(x);
    WS_EXPECT(call, count <= WS_MAX_PARAMETERS);
    for (int i = 0; i < count; i++) values[i] = ws_integer_at(x->data, x->type, i);
    return ws_bind(call, (int)count, values);
}

/* ; a place, then values -> integers, with those values from that place on */
ws_status ws_sizes_kernel(ws_call *call) {
    const ws_tensor *out = call->outputs;
    WS_EXPECT(call, call->output_count == 1 && call->parameter_count > 0 && ws_is_plain(out));
    int64_t first = call->parameters->size, count = call->parameter_count - 1, width = ws_element_bytes(out);
    WS_EXPECT(call, ws_is_integer(out->type) && first >= 0 && first <= ws_count(out) - count);
    /* A number's low bytes come first. */
    for (int i = 0; i < count; i++) ws_move((char *)out->data + (first + i) * width, &call->parameters[1 + i], width);
    return WS_OK;
}

/* -> i64 [n] */
ws_status ws_iota_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 0, 1, 0) && ws_is(call->outputs, WS_I64, 1));
    int64_t *out = call->outputs->data;
    for (int64_t i = 0, count = call->outputs->shape[0]; i < count; i++) out[i] = i;
    return WS_OK;
}

static void show(const ws_call *call, ws_type type, const void *data, int64_t index, char *text, size_t room) {
    if (type == WS_STRING) {
        ws_span span = ws_text_read(call->text, ((const ws_string *)data)[index]);
        snprintf(text, room, "%.*s", (int)(span.length < LONGEST_SHOWN ? span.length : LONGEST_SHOWN), span.bytes);
    } else if (type == WS_F32 || type == WS_F64) {
        snprintf(text, room, "%.7g", type == WS_F32 ? ((const float *)data)[index] : ((const double *)data)[index]);
    } else {
        snprintf(text, room, type == WS_U64 ? "%llu" : "%lld", (long long)ws_integer_at(data, type, index));
    }
}

/* Each `{}` in the message shows the next of the elements from `first` to `end`. */
static ws_status fail_with(const ws_call *call, ws_type type, const void *data, int64_t first, int64_t end) {
    const char *from = call->inputs->data, *last = from + call->inputs->shape[0];
    char text[WS_MESSAGE_BYTES] = "";
    for (size_t length = 0; from < last && length + 1 < sizeof text; length += strlen(text + length)) {
        if (first < end && last - from >= 2 && !memcmp(from, "{}", 2))
            show(call, type, data, first++, text + length, sizeof text - length), from += 2;
        else
            text[length] = *from++;
    }
    return ws_fail(WS_INVALID, "%s", text);
}

/* message u8 [n]; what must be zero, then the sizes to show */
ws_status ws_require_kernel(ws_call *call) {
    WS_EXPECT(call, call->input_count == 1 && call->parameter_count > 0 && ws_is(call->inputs, WS_U8, 1));
    return call->parameters->size ? fail_with(call, WS_I64, call->parameters, 1, call->parameter_count) : WS_OK;
}

/* message u8 [n], bools, as many elements to show? */
ws_status ws_check_kernel(ws_call *call) {
    const ws_tensor *holds = call->inputs + 1, *shown = holds + 1;
    WS_EXPECT(call, ws_call_takes(call, 3, 0, 0) && ws_is(call->inputs, WS_U8, 1) && ws_holds(holds, WS_BOOL));
    WS_EXPECT(call, !shown->data || (ws_is_plain(shown) && ws_count(shown) == ws_count(holds)));
    const char *wrong = memchr(holds->data, 0, (size_t)ws_count(holds));
    if (!wrong) return WS_OK;
    int64_t place = wrong - (const char *)holds->data;
    return fail_with(call, shown->type, shown->data, place, place + (shown->data != NULL));
}
