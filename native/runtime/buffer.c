#include "runtime/buffer.h"

#include <string.h>

#include "runtime/os.h"

ws_status ws_buffer_reserve(ws_buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->bytes) return WS_OK;
    /* Room to spare keeps a slowly growing need, such as attention's, from mapping at every step. */
    size_t roomy = buffer->bytes + buffer->bytes / 2 + 4096;
    if (bytes < roomy) bytes = roomy;
    ws_buffer_free(buffer);
    buffer->data = ws_os_map(bytes);
    if (!buffer->data) return ws_fail(WS_NO_MEMORY, "Out of memory: a step needs a buffer of %zu bytes.", bytes);
    buffer->bytes = bytes;
    return WS_OK;
}

ws_status ws_buffer_extend(ws_buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->bytes) return WS_OK;
    ws_buffer larger = {0};
    WS_TRY(ws_buffer_reserve(&larger, bytes > 2 * buffer->bytes ? bytes : 2 * buffer->bytes));
    if (buffer->data) memcpy(larger.data, buffer->data, buffer->bytes);
    ws_buffer_free(buffer);
    *buffer = larger;
    return WS_OK;
}

void ws_buffer_free(ws_buffer *buffer) {
    ws_os_unmap(buffer->data, buffer->bytes);
    *buffer = (ws_buffer){0};
}
