#include "runtime/buffer.h"

#include <string.h>

#include "runtime/os.h"

/* A buffer grows while a request waits. A fresh huge page can take 9 ms where a virtual machine's host has taken the
 * free ones back, and buffers below this size are no quicker on them. */
enum { LEAST_ON_HUGE_PAGES = 32 << 20 };

static void give_back(ws_allowance *to, size_t bytes) {
    if (to) __atomic_sub_fetch(&to->taken, bytes, __ATOMIC_RELAXED);
}

/* Raises what a buffer has of its allowance to `*bytes`. If that is too much, it takes half of what is left beyond
 * `needed`, so that it still grows only a few times. */
static bool take(const ws_buffer *buffer, size_t needed, size_t *bytes) {
    ws_allowance *from = buffer->allowance;
    for (size_t taken = from ? __atomic_load_n(&from->taken, __ATOMIC_RELAXED) : 0; from;) {
        const size_t others = taken - buffer->bytes, left = from->most > others ? from->most - others : 0;
        if (needed > left) return false;
        if (*bytes > left) *bytes = needed + (left - needed) / 2;
        if (__atomic_compare_exchange_n(&from->taken, &taken, others + *bytes, true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            break;
    }
    return true;
}

/* Room to spare keeps a slowly growing need, such as attention's, from mapping at every step. */
static ws_status grow(ws_buffer *buffer, size_t needed, size_t roomy) {
    size_t bytes = needed > roomy ? needed : roomy;
    if (!take(buffer, needed ? needed : 1, &bytes))
        return ws_fail(WS_NO_MEMORY, "The request needs over %zu bytes of working memory, the limit. Send fewer rows.",
                       buffer->allowance->most);
    void *larger = ws_os_map(bytes);
    if (!larger) {
        give_back(buffer->allowance, bytes - buffer->bytes);
        return ws_fail(WS_NO_MEMORY, "Out of memory: a step needs a buffer of %zu bytes.", bytes);
    }
    if (bytes < LEAST_ON_HUGE_PAGES) ws_os_use_small_pages(larger, bytes);
    if (buffer->data) memcpy(larger, buffer->data, buffer->bytes);
    ws_os_unmap(buffer->data, buffer->bytes);
    buffer->data = larger, buffer->bytes = bytes;
    return WS_OK;
}

ws_status ws_buffer_reserve(ws_buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->bytes) return WS_OK;
    const size_t roomy = buffer->bytes + buffer->bytes / 2 + 4096;
    ws_buffer_free(buffer);
    return grow(buffer, bytes, roomy);
}

ws_status ws_buffer_extend(ws_buffer *buffer, size_t bytes) {
    if (buffer->data && bytes <= buffer->bytes) return WS_OK;
    return grow(buffer, bytes, buffer->bytes ? 2 * buffer->bytes : 4096);
}

void ws_buffer_free(ws_buffer *buffer) {
    ws_os_unmap(buffer->data, buffer->bytes);
    give_back(buffer->allowance, buffer->bytes);
    buffer->data = NULL, buffer->bytes = 0;
}
