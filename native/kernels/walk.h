/* Reads a tensor's elements in another order or shape: what slices, transposes and broadcasts have in common. */
#pragma once

#include "kernels/general.h"

/* Axes are innermost first, and neighbours that run on from each other are merged. Steps are in bytes. */
typedef struct {
    const char *start;
    int64_t element_bytes;
    int rank;
    int64_t sizes[WS_MAX_RANK], steps[WS_MAX_RANK];
} ws_walk;

static inline void ws_walk_start(ws_walk *walk, const ws_tensor *x) {
    walk->start = x->data;
    walk->steps[0] = walk->element_bytes = ws_element_bytes(x);
    walk->sizes[0] = walk->rank = 1;
}

/* Adds an axis around those so far. At most WS_MAX_RANK may be added. */
static inline void ws_walk_around(ws_walk *walk, int64_t size, int64_t step) {
    int last = walk->rank - 1;
    if (size == 1) return;
    if (walk->sizes[last] == 1)
        walk->sizes[last] = size, walk->steps[last] = step;
    else if (step == walk->sizes[last] * walk->steps[last])
        walk->sizes[last] *= size;
    else
        walk->sizes[walk->rank] = size, walk->steps[walk->rank++] = step;
}

static inline bool ws_walk_is_contiguous(const ws_walk *walk) {
    return walk->rank == 1 && walk->steps[0] == walk->element_bytes;
}

/* The walk that repeats `x` up to the shape of `out`. It fails a request whose shapes don't allow that. */
ws_status ws_walk_broadcast(ws_walk *walk, const ws_tensor *x, const ws_tensor *out);

/* Copies `count` elements, from the walk's element `first` on. There must be one or more. */
void ws_walk_read(const ws_walk *walk, int64_t first, int64_t count, void *out);

void ws_fill(void *out, const void *element, int64_t element_bytes, int64_t count);
