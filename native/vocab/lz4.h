/* Unpacks an image from an LZ4 frame. Nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "runtime/error.h"

#define WS_LZ4_MAGIC "\x04\x22\x4D\x18"

bool ws_is_lz4(const void *data, size_t size);

/* Sets `size` to that of the frame's content, which may be up to `capacity`. With a NULL `out` it only measures. The
 * frame's own checksums are skipped, as an image has one. */
ws_status ws_lz4_unpack(const void *frame, size_t frame_size, void *out, size_t capacity, size_t *size);
