/* Memory that only grows, so that in the steady state a run allocates nothing. */
#pragma once

#include <stddef.h>

#include "runtime/error.h"

/* A bound on several buffers together, which threads may share. */
typedef struct {
    size_t most, taken;
} ws_allowance;

typedef struct {
    void *data; /* aligned to a cache line */
    size_t bytes;
    ws_allowance *allowance; /* or NULL */
} ws_buffer;

/* The contents are lost if it has to grow. */
ws_status ws_buffer_reserve(ws_buffer *buffer, size_t bytes);
/* The same, but the contents are kept. */
ws_status ws_buffer_extend(ws_buffer *buffer, size_t bytes);
void ws_buffer_free(ws_buffer *buffer);
