#include "runtime/text.h"

#include <string.h>

ws_status ws_text_reserve(ws_text *text, size_t bytes) {
    if (text->is_shared) return ws_fail(WS_DAMAGED, "The plan makes strings in a stage of several tasks.");
    if (bytes > UINT32_MAX - text->used) return ws_fail(WS_INVALID, "A request's strings take 4 GiB or more.");
    return ws_buffer_extend(&text->buffer, text->used + bytes);
}

ws_status ws_text_add(ws_text *text, const void *bytes, size_t length, ws_string *added) {
    WS_TRY(ws_text_reserve(text, length));
    if (length) memcpy(ws_text_end(text), bytes, length);
    *added = ws_text_commit(text, length);
    return WS_OK;
}

int ws_text_compare(const ws_text *text, ws_string a, ws_string b) {
    ws_span left = ws_text_read(text, a), right = ws_text_read(text, b);
    int order = memcmp(left.bytes, right.bytes, left.length < right.length ? left.length : right.length);
    return order ? order : (left.length > right.length) - (left.length < right.length);
}
