/* The bytes of all strings of a run: the plan's constants, the request's strings, and then what kernels add.
 *
 * An element of a string tensor is a place in this text. So strings move like 8-byte numbers, and a piece of one needs
 * no copy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/buffer.h"

typedef struct {
    uint32_t offset, length;
} ws_string;

typedef struct {
    const char *bytes;
    size_t length;
} ws_span;

typedef struct {
    ws_buffer buffer;
    size_t used;
    bool is_shared; /* between the tasks of a stage, which may then add nothing */
} ws_text;

/* A plan can pass any bits for a string. Those that lie outside the text read as empty. */
static inline ws_span ws_text_read(const ws_text *text, ws_string string) {
    const char *bytes = (const char *)text->buffer.data;
    bool is_inside = (uint64_t)string.offset + string.length <= text->used;
    return is_inside ? (ws_span){bytes + string.offset, string.length} : (ws_span){bytes, 0};
}

/* `start` points into a span. */
static inline ws_string ws_text_piece(const ws_text *text, const void *start, size_t length) {
    return (ws_string){(uint32_t)((const char *)start - (const char *)text->buffer.data), (uint32_t)length};
}

/* Makes room for so many more bytes at the end. That may move the text, which outdates every span. */
ws_status ws_text_reserve(ws_text *text, size_t bytes);

static inline char *ws_text_end(const ws_text *text) { return (char *)text->buffer.data + text->used; }

/* Keeps what was just written at the end. */
static inline ws_string ws_text_commit(ws_text *text, size_t length) {
    text->used += length;
    return (ws_string){(uint32_t)(text->used - length), (uint32_t)length};
}

/* Copies bytes from outside the text. */
ws_status ws_text_add(ws_text *text, const void *bytes, size_t length, ws_string *added);

/* Below, at or above zero, as with memcmp; a prefix comes first. */
int ws_text_compare(const ws_text *text, ws_string a, ws_string b);
