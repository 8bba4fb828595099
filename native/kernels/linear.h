/* One matrix product in f32, on one thread: what the kernels `product` and `attend` are made of. */
#pragma once

#include "kernels/activations.h"
#include "kernels/general.h"

/* As ir/linear.py's LAYOUTS, and runtime/selection.py's METHODS. */
typedef enum { PLAIN, TRANSPOSED, PANELS } layout;
typedef enum { TILED, SMALL, BLAS } method;

enum { PANEL = 32 };

typedef struct {
    const float *a, *b, *bias;
    float *out;
    int64_t rows, depth, columns;
    layout given;
    activation then;
    method by;
    ws_sgemm *sgemm;
} product;

/* Whether b must first be packed into room for `panel_floats`. */
INLINE bool needs_panels(const product *p) {
    if (p->given == PANELS || p->by == BLAS || p->columns == 1) return false;
    if (p->given == TRANSPOSED) return p->by == TILED;
    return p->by == TILED ? p->columns % LANES : p->columns < LANES;
}

INLINE int64_t panel_floats(const product *p) { return round_up(p->columns, PANEL) * p->depth; }

#define pack_panels AT_LEVEL(pack_panels)
void pack_panels(product *p, float *panels);

/* These rows and columns of the result. `column` is a multiple of PANEL. */
#define multiply_part AT_LEVEL(multiply_part)
void multiply_part(const product *p, int64_t row, int64_t end_row, int64_t column, int64_t end);
