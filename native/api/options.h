/* What every public call with an options struct does first. */
#pragma once

#include <string.h>

#include "runtime/error.h"

/* Copies the caller's options, which may be NULL or from another version of the header, over zeros. A caller's padding
 * may hold anything, so a new field must start at or beyond its struct's former size. */
static inline ws_status ws_read_options(const void *given, void *options, size_t known) {
    memset(options, 0, known);
    if (!given) return WS_OK;
    size_t size = *(const size_t *)given;
    if (size < sizeof size || size > 4096) return ws_fail(WS_INVALID, "Set the options' `size` to their sizeof.");
    for (size_t at = known; at < size; at++)
        if (((const uint8_t *)given)[at])
            return ws_fail(WS_INVALID, "An option is set that this version of Woodstar lacks. Upgrade the library.");
    memcpy(options, given, size < known ? size : known);
    return WS_OK;
}

/* Fills as much of the caller's struct as both versions know, and keeps its `size`. */
static inline ws_status ws_write_result(void *given, const void *result, size_t known) {
    size_t size = given ? *(size_t *)given : 0;
    if (size < sizeof size || size > 4096) return ws_fail(WS_INVALID, "Set the struct's `size` to its sizeof.");
    memset((char *)given + sizeof size, 0, size - sizeof size);
    memcpy((char *)given + sizeof size, (const char *)result + sizeof size,
           (size < known ? size : known) - sizeof size);
    return WS_OK;
}
