/* Converts an array of code points, as Python keeps a string, to UTF-8. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A point has `width` bytes: 1, 2 or 4. */
static inline size_t ws_most_utf8_bytes(size_t count, size_t width) { return count * (width < 4 ? width + 1 : 4); }

/* Returns the end of what it wrote, or NULL at a surrogate. */
uint8_t *ws_write_utf8(const void *points, size_t count, size_t width, uint8_t *out);
