/* Python itself goes a character at a time as soon as one is not ASCII, and that is a tenth of the time to encode
 * English. Here blocks of ASCII are narrowed with vectors. */
#include "vocab/utf8_write.h"

enum { BLOCK = 16 };

static inline uint32_t point_at(const void *points, size_t width, size_t index) {
    if (width == 1) return ((const uint8_t *)points)[index];
    return width == 2 ? ((const uint16_t *)points)[index] : ((const uint32_t *)points)[index];
}

static inline uint8_t tail(uint32_t bits) { return 0x80 | (bits & 0x3F); }

static inline __attribute__((always_inline)) uint8_t *write_all(const void *points, size_t count, size_t width,
                                                                uint8_t *restrict out) {
    for (size_t start = 0; start < count; start += BLOCK) {
        if (count - start >= BLOCK) {
            uint32_t all = 0;
#pragma GCC unroll 1 /* or else it is unrolled, and not vectorized */
            for (size_t i = 0; i < BLOCK; i++) {
                all |= point_at(points, width, start + i);
                out[i] = (uint8_t)point_at(points, width, start + i);
            }
            if (all < 0x80) {
                out += BLOCK;
                continue;
            }
        }
        for (size_t at = start; at < start + BLOCK && at < count; at++) {
            uint32_t point = point_at(points, width, at);
            if (point < 0x80) {
                *out++ = (uint8_t)point;
                continue;
            }
            if (point < 0x800) {
                *out++ = (uint8_t)(0xC0 | point >> 6);
            } else if (point < 0x10000) {
                if (point - 0xD800 < 0x800) return NULL;
                *out++ = (uint8_t)(0xE0 | point >> 12), *out++ = tail(point >> 6);
            } else {
                *out++ = (uint8_t)(0xF0 | point >> 18), *out++ = tail(point >> 12), *out++ = tail(point >> 6);
            }
            *out++ = tail(point);
        }
    }
    return out;
}

uint8_t *ws_write_utf8(const void *points, size_t count, size_t width, uint8_t *out) {
    if (width == 1) return write_all(points, count, 1, out);
    return width == 2 ? write_all(points, count, 2, out) : write_all(points, count, 4, out);
}
