/* Matrix products in f32, with a bias and an activation applied before the results leave the cache.
 *
 * The right matrix is read in panels of 32 columns, [panels, depth, 32], or in place. TILED has tall tiles, which do
 * most arithmetic for each load. SMALL has wide ones, which keep the FMAs busy with few rows, and packs next to
 * nothing. In both, a sum over a matrix that isn't transposed is one chain of FMAs, so a row's results don't depend on
 * the rows around it. */
#include "kernels/linear.h"

enum { TILE_ROWS = FLOAT_TOKENS, TILE_VECTORS = FLOAT_SUMS / FLOAT_TOKENS, ONE_ROW_VECTORS = 8 };
enum { WIDE_VECTORS = 4, WIDE_ROWS = FLOAT_SUMS / WIDE_VECTORS >= 3 ? 3 : 2, DOT_COLUMNS = 4, STEPS_AHEAD = 16 };

INLINE float rectified(const product *p, float sum) { return p->then == BY_RELU && sum < 0 ? 0 : sum; }

/* A tile in panels lies within one, or starts where one does. */
INLINE void multiply_tile(int rows, int vectors, const product *p, int64_t row, int64_t column) {
    const int64_t depth = p->depth, step = p->given == PANELS ? PANEL : p->columns;
    const int64_t panel = p->given == PANELS ? PANEL * depth : PANEL;
    const float *a = p->a + row * depth, *b = p->b + column / PANEL * panel + column % PANEL;
    vf sums[TILE_ROWS][ONE_ROW_VECTORS];
    UNROLLED (r, rows)
        UNROLLED (v, vectors) sums[r][v] = (vf){0};
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, b += step) {
        if (rows == TILE_ROWS && vectors > 1) __builtin_prefetch(b + STEPS_AHEAD * PANEL);
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                sums[r][v] = vf_fma(vf_load(b + v * LANES / PANEL * panel + v * LANES % PANEL),
                                    vf_all(a[r * depth + k]), sums[r][v]);
    }
    const product own = *p; /* which the stores can't be taken to change */
    UNROLLED (v, vectors) {
        const int64_t at = column + v * LANES, left = vectors > 1 ? LANES : own.columns - at;
        const vf bias = own.bias ? vf_load_some(own.bias + at, left, 0) : (vf){0};
        UNROLLED (r, rows) {
            vf result = sums[r][v] + bias;
            if (own.then == BY_RELU) result = vf_select(result < 0, (vf){0}, result);
            float *to = own.out + (row + r) * own.columns + at;
            if (left >= LANES) {
                vf_store(to, result);
            } else {
                float lanes[LANES];
                vf_store(lanes, result);
                /* The mask tells GCC the bound, which it misses under a sanitizer. */
                ws_move(to, lanes, (left & (LANES - 1)) * (int64_t)sizeof(float));
            }
        }
    }
}

INLINE void multiply_strip(int tall, int vectors, const product *p, int64_t row, int64_t end, int64_t column) {
    for (; end - row >= tall; row += tall) multiply_tile(tall, vectors, p, row, column);
    if (tall > 4 && end - row >= 4) multiply_tile(4, vectors, p, row, column), row += 4;
    if (tall > 2 && end - row >= 2) multiply_tile(2, vectors, p, row, column), row += 2;
    if (row < end) multiply_tile(1, vectors, p, row, column);
}

static void multiply_tiles(const product *p, int64_t row, int64_t end_row, int64_t column, int64_t end) {
    if (p->by == SMALL) {
        for (; end_row - row == 1 && end - column >= ONE_ROW_VECTORS * LANES; column += ONE_ROW_VECTORS * LANES)
            multiply_tile(1, ONE_ROW_VECTORS, p, row, column);
        for (; end - column >= WIDE_VECTORS * LANES; column += WIDE_VECTORS * LANES)
            multiply_strip(WIDE_ROWS, WIDE_VECTORS, p, row, end_row, column);
    }
    for (; end - column >= TILE_VECTORS * LANES; column += TILE_VECTORS * LANES)
        multiply_strip(TILE_ROWS, TILE_VECTORS, p, row, end_row, column);
    for (; column < end; column += LANES) {
        /* Where nothing follows a row of b, its last vector overlaps the one before. */
        int64_t first = p->given == PANELS ? column : least(column, p->columns - LANES);
        multiply_strip(TILE_ROWS, 1, p, row, end_row, first);
    }
}

/* For a transposed matrix, or one column, lanes run along the depth instead. */
INLINE void multiply_dots(int count, const product *p, int64_t row, int64_t column) {
    const int64_t depth = p->depth, whole = depth / LANES * LANES;
    const float *a = p->a + row * depth, *b = p->b + column * depth;
    vf sums[DOT_COLUMNS];
    UNROLLED (j, count) sums[j] = (vf){0};
    for (int64_t k = 0; k < whole; k += LANES)
        UNROLLED (j, count) sums[j] = vf_fma(vf_load(a + k), vf_load(b + j * depth + k), sums[j]);
    UNROLLED (j, count) {
        float sum = vf_total(sums[j])[0];
        for (int64_t k = whole; k < depth; k++) sum += a[k] * b[j * depth + k];
        p->out[row * p->columns + column + j] = rectified(p, sum + (p->bias ? p->bias[column + j] : 0));
    }
}

static void multiply_by_blas(const product *p, int64_t row, int64_t end_row, int64_t column, int64_t end) {
    enum { ROW_MAJOR = 101, AS_IT_IS = 111, TURNED = 112 };
    const bool is_turned = p->given == TRANSPOSED;
    p->sgemm(ROW_MAJOR, AS_IT_IS, is_turned ? TURNED : AS_IT_IS, (int)(end_row - row), (int)(end - column),
             (int)p->depth, 1, p->a + row * p->depth, (int)p->depth, p->b + column * (is_turned ? p->depth : 1),
             (int)(is_turned ? p->depth : p->columns), 0, p->out + row * p->columns + column, (int)p->columns);
    const product own = *p;
    for (; row < end_row && (own.bias || own.then == BY_RELU); row++) {
        float *restrict out = own.out + row * own.columns;
        for (int64_t j = column; j < end; j += LANES) {
            vf sums = vf_load_some(out + j, end - j, 0) + (own.bias ? vf_load_some(own.bias + j, end - j, 0) : (vf){0});
            vf_store_some(out + j, end - j, own.then == BY_RELU ? vf_select(sums < 0, (vf){0}, sums) : sums);
        }
    }
}

void multiply_part(const product *p, int64_t row, int64_t end_row, int64_t column, int64_t end) {
    if (p->by == BLAS) {
        multiply_by_blas(p, row, end_row, column, end);
    } else if (p->given == TRANSPOSED || (p->given == PLAIN && p->columns == 1)) {
        for (int64_t r = row, j; r < end_row; r++) {
            for (j = column; j + DOT_COLUMNS <= end; j += DOT_COLUMNS) multiply_dots(DOT_COLUMNS, p, r, j);
            for (; j < end; j++) multiply_dots(1, p, r, j);
        }
    } else {
        multiply_tiles(p, row, end_row, column, end);
    }
    if (p->then <= BY_RELU) return;
    const int64_t rows_at_once = end - column == p->columns ? end_row - row : 1;
    for (; row < end_row; row += rows_at_once) {
        float *out = p->out + row * p->columns + column;
        activate(p->then, out, rows_at_once * (end - column), out);
    }
}

typedef float quad __attribute__((vector_size(16), aligned(4)));
typedef int32_t quad_places __attribute__((vector_size(16)));

#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (quad_places){__VA_ARGS__})
#endif

INLINE void turn_square(float *to, const float *from, int64_t step) {
    quad x[4], pairs[4];
    UNROLLED (i, 4) x[i] = *(const quad *)(from + i * step);
    UNROLLED (i, 2) {
        pairs[i] = PICK(x[2 * i], x[2 * i + 1], 0, 4, 1, 5);
        pairs[2 + i] = PICK(x[2 * i], x[2 * i + 1], 2, 6, 3, 7);
    }
    UNROLLED (i, 2) {
        *(quad *)(to + 2 * i * PANEL) = PICK(pairs[2 * i], pairs[2 * i + 1], 0, 1, 4, 5);
        *(quad *)(to + (2 * i + 1) * PANEL) = PICK(pairs[2 * i], pairs[2 * i + 1], 2, 3, 6, 7);
    }
}

static void turn_panel(float *to, const float *from, int64_t depth, int64_t width) {
    if (width < 4 || depth < 4) {
        for (int64_t j = 0; j < width; j++)
            for (int64_t k = 0; k < depth; k++) to[k * PANEL + j] = from[j * depth + k];
        return;
    }
    for (int64_t j = 0; j < width; j += 4)
        for (int64_t k = 0; k < depth; k += 4) {
            int64_t column = least(j, width - 4), step = least(k, depth - 4); /* the last squares overlap */
            turn_square(to + step * PANEL + column, from + column * depth + step, depth);
        }
}

/* Lanes beyond the last column are zeroed, as what was left there might be slow to multiply. */
void pack_panels(product *p, float *panels) {
    const int64_t depth = p->depth, columns = p->columns;
    for (int64_t first = 0; first < columns; first += PANEL) {
        const int64_t width = least(PANEL, columns - first);
        float *to = panels + first * depth;
        for (int64_t k = 0; k < depth && width % LANES; k++) vf_store(to + k * PANEL + width / LANES * LANES, (vf){0});
        for (int64_t k = 0; k < depth && p->given == PLAIN; k++)
            ws_move(to + k * PANEL, p->b + k * columns + first, width * 4);
        if (p->given == TRANSPOSED) turn_panel(to, p->b + first * depth, depth, width);
    }
    p->b = panels, p->given = PANELS;
}
