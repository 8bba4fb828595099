#include "kernels/walk.h"

#include <stdio.h>

enum { SHAPE_TEXT = WS_MAX_RANK * 24 };

static const char *show_shape(const ws_tensor *tensor, char text[SHAPE_TEXT]) {
    char *end = text;
    *end = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        end += sprintf(end, "%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
    return text;
}

static ws_status refuse_shapes(const ws_tensor *x, const ws_tensor *out) {
    char own[SHAPE_TEXT], wanted[SHAPE_TEXT];
    return ws_fail(WS_INVALID, "The shape [%s] doesn't broadcast to [%s].", show_shape(x, own),
                   show_shape(out, wanted));
}

ws_status ws_walk_broadcast(ws_walk *walk, const ws_tensor *x, const ws_tensor *out) {
    if (x->rank > out->rank) return refuse_shapes(x, out);
    ws_walk_start(walk, x);
    int64_t step = walk->element_bytes;
    for (int back = 1; back <= out->rank; back++) {
        int64_t own = back <= x->rank ? x->shape[x->rank - back] : 1, size = out->shape[out->rank - back];
        if (own != size && own != 1) return refuse_shapes(x, out);
        ws_walk_around(walk, size, own == 1 ? 0 : step);
        step *= own;
    }
    return WS_OK;
}

/* `runs` runs of `count` elements each. Inlined for each width, so that the copies are single moves. */
static inline __attribute__((always_inline)) void read_runs_of(size_t width, const char *from, int64_t step,
                                                               int64_t count, int64_t run_step, int64_t runs,
                                                               char *restrict to) {
    for (; runs; runs--, from += run_step, to += count * (int64_t)width) {
        if (step == (int64_t)width) {
            ws_move(to, from, count * step);
        } else if (step) {
            for (int64_t i = 0; i < count; i++) memcpy(to + i * (int64_t)width, from + i * step, width);
        } else {
            uint64_t element;
            memcpy(&element, from, width);
            for (int64_t i = 0; i < count; i++) memcpy(to + i * (int64_t)width, &element, width);
        }
    }
}

static void read_runs(int64_t width, const char *from, int64_t step, int64_t count, int64_t run_step, int64_t runs,
                      char *to) {
    switch (width) {
    case 1: read_runs_of(1, from, step, count, run_step, runs, to); break;
    case 2: read_runs_of(2, from, step, count, run_step, runs, to); break;
    case 4: read_runs_of(4, from, step, count, run_step, runs, to); break;
    default: read_runs_of(8, from, step, count, run_step, runs, to);
    }
}

void ws_fill(void *out, const void *element, int64_t element_bytes, int64_t count) {
    read_runs(element_bytes, element, 0, count, 0, 1, out);
}

void ws_walk_read(const ws_walk *walk, int64_t first, int64_t count, void *out) {
    const int64_t width = walk->element_bytes, run = walk->sizes[0], run_step = walk->rank > 1 ? walk->steps[1] : 0;
    int64_t places[WS_MAX_RANK], offset = 0;
    for (int axis = 0; axis < walk->rank; axis++) {
        places[axis] = first ? first % walk->sizes[axis] : 0;
        first = first ? first / walk->sizes[axis] : 0;
        offset += places[axis] * walk->steps[axis];
    }
    for (char *to = out;;) {
        /* Whole runs go together, up to the end of the second axis. */
        int64_t length = run - places[0] < count ? run - places[0] : count, runs = 1;
        if (length == run && count >= 2 * run) {
            runs = walk->sizes[1] - places[1];
            if (runs * run > count) runs = count / run;
        }
        read_runs(width, walk->start + offset, walk->steps[0], length, run_step, runs, to);
        if (!(count -= runs * length)) return;
        to += runs * length * width;
        offset += runs * run_step - places[0] * walk->steps[0];
        places[0] = 0, places[1] += runs;
        for (int axis = 1; places[axis] == walk->sizes[axis]; axis++) {
            offset += walk->steps[axis + 1] - places[axis] * walk->steps[axis];
            places[axis] = 0, places[axis + 1]++;
        }
    }
}
