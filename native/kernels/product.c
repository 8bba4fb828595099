/* Matrix products in f32, with a bias and a ReLU applied while the sums are in registers.
 *
 * The right matrix is read in panels of 32 columns, [panels, depth, 32]. A weight comes packed that way. Any other
 * matrix is read in place if its rows are whole vectors, and is otherwise packed first. Each sum is one chain of FMAs,
 * so a row's results don't depend on the rows around it. */
#include "kernels/general.h"
#include "kernels/kernels.h"

/* As ir/linear.py's LAYOUTS. */
typedef enum { PLAIN, TRANSPOSED, PANELS } layout;

enum { PANEL = 32, TILE_ROWS = FLOAT_TOKENS, TILE_VECTORS = FLOAT_SUMS / FLOAT_TOKENS, ONE_ROW_VECTORS = 8 };
/* A block of rows stays in the second-level cache while the panels pass. Less work than this is not worth a thread. */
enum { BLOCK_ROWS = 4 * TILE_ROWS, STRIP = 4 * PANEL, SMALLEST_SHARE = 1 << 16 };

typedef struct {
    const float *a, *b, *bias;
    float *out;
    int64_t rows, depth, columns;
    int64_t b_step, b_panel; /* floats from one of b's rows to the next, and from one panel to the next */
    bool relu;
} product;

/* A tile lies within a panel, or starts where one does. */
INLINE void multiply_tile(int rows, int vectors, const product *p, int64_t row, int64_t column) {
    const int64_t depth = p->depth, step = p->b_step, panel = p->b_panel;
    const float *a = p->a + row * depth, *b = p->b + column / PANEL * panel + column % PANEL;
    vf sums[TILE_ROWS][ONE_ROW_VECTORS];
    UNROLLED (r, rows)
        UNROLLED (v, vectors) sums[r][v] = (vf){0};
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, b += step)
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                sums[r][v] = vf_fma(vf_load(b + v * LANES / PANEL * panel + v * LANES % PANEL),
                                    vf_all(a[r * depth + k]), sums[r][v]);
    const product own = *p; /* which the stores can't be taken to change */
    UNROLLED (v, vectors) {
        const int64_t at = column + v * LANES, left = vectors > 1 ? LANES : own.columns - at;
        const vf bias = own.bias ? vf_load_some(own.bias + at, left, 0) : (vf){0};
        UNROLLED (r, rows) {
            vf result = sums[r][v] + bias;
            if (own.relu) result = vf_select(result < 0, (vf){0}, result);
            float *to = own.out + (row + r) * own.columns + at;
            if (left >= LANES)
                vf_store(to, result);
            else
                ws_move(to, &result, left * (int64_t)sizeof(float));
        }
    }
}

INLINE void multiply_strip(int vectors, const product *p, int64_t row, int64_t end, int64_t column) {
    for (; end - row >= TILE_ROWS; row += TILE_ROWS) multiply_tile(TILE_ROWS, vectors, p, row, column);
    if (TILE_ROWS > 4 && end - row >= 4) multiply_tile(4, vectors, p, row, column), row += 4;
    if (end - row >= 2) multiply_tile(2, vectors, p, row, column), row += 2;
    if (row < end) multiply_tile(1, vectors, p, row, column);
}

/* `column` starts a panel. */
static void multiply_block(const product *p, int64_t row, int64_t end_row, int64_t column, int64_t end) {
    /* One row needs this many sums under way to keep the FMAs busy. */
    for (; end_row - row == 1 && end - column >= ONE_ROW_VECTORS * LANES; column += ONE_ROW_VECTORS * LANES)
        multiply_tile(1, ONE_ROW_VECTORS, p, row, column);
    for (; end - column >= TILE_VECTORS * LANES; column += TILE_VECTORS * LANES)
        multiply_strip(TILE_VECTORS, p, row, end_row, column);
    for (; column < end; column += LANES) multiply_strip(1, p, row, end_row, column);
}

/* For one column, lanes run along the depth instead. */
static void multiply_column(const product *p, int64_t row, int64_t end) {
    const int64_t depth = p->depth, whole = depth / LANES * LANES;
    for (; row < end; row++) {
        const float *a = p->a + row * depth;
        vf sums = {0};
        for (int64_t k = 0; k < whole; k += LANES) sums = vf_fma(vf_load(a + k), vf_load(p->b + k), sums);
        float sum = vf_total(sums)[0];
        for (int64_t k = whole; k < depth; k++) sum += a[k] * p->b[k];
        sum += p->bias ? *p->bias : 0;
        p->out[row] = p->relu && sum < 0 ? 0 : sum;
    }
}

/* Lanes beyond the last column are zeroed, as what was left there might be slow to multiply. */
static void pack(product *p, layout given, float *panels) {
    const int64_t depth = p->depth, columns = p->columns;
    for (int64_t first = 0; first < columns; first += PANEL) {
        const int64_t width = least(PANEL, columns - first);
        float *to = panels + first * depth;
        if (width < PANEL) memset(to, 0, (size_t)depth * PANEL * sizeof(float));
        for (int64_t k = 0; k < depth && given == PLAIN; k++)
            ws_move(to + k * PANEL, p->b + k * columns + first, width * 4);
        for (int64_t j = 0; j < width && given == TRANSPOSED; j++)
            for (int64_t k = 0; k < depth; k++) to[k * PANEL + j] = p->b[(first + j) * depth + k];
    }
    p->b = panels, p->b_step = PANEL, p->b_panel = PANEL * depth;
}

typedef struct {
    product first; /* of the stack */
    layout given;
    bool is_column, packs;
    int64_t strips, strip_columns; /* into which one product's columns are cut */
    float *panels;                 /* room for one matrix for each thread */
    int64_t panel_floats;
} product_job;

static void run_part(const product_job *job, const product *p, int64_t row, int64_t end, int64_t strip) {
    if (job->is_column)
        multiply_column(p, row, end);
    else
        multiply_block(p, row, end, strip * job->strip_columns, least((strip + 1) * job->strip_columns, p->columns));
}

static void run_chunk(void *argument, int64_t chunk, int thread) {
    const product_job *job = argument;
    int64_t row = chunk / job->strips * BLOCK_ROWS;
    (void)thread;
    run_part(job, &job->first, row, least(row + BLOCK_ROWS, job->first.rows), chunk % job->strips);
}

static void run_stack(const void *argument, int64_t first, int64_t end, int thread) {
    const product_job *job = argument;
    for (int64_t i = first; i < end; i++) {
        product p = job->first;
        p.a += i * p.rows * p.depth, p.b += i * p.depth * p.columns, p.out += i * p.rows * p.columns;
        if (job->packs) pack(&p, job->given, job->panels + thread * job->panel_floats);
        for (int64_t row = 0; row < p.rows; row += BLOCK_ROWS)
            run_part(job, &p, row, least(row + BLOCK_ROWS, p.rows), 0);
    }
}

static void run_single(ws_call *call, product_job *job) {
    product *p = &job->first;
    if (job->packs) pack(p, job->given, job->panels);
    int64_t blocks = divide_up(p->rows, BLOCK_ROWS);
    /* With few rows, reading the matrix costs as much as multiplying several. */
    bool is_shared = (double)(p->rows + 3) * (double)(p->depth * p->columns) >= 4.0 * SMALLEST_SHARE;
    if (is_shared && blocks < 4 * call->team->threads && call->team->threads > 1)
        job->strip_columns = STRIP, job->strips = divide_up(p->columns, STRIP);
    if (is_shared)
        ws_parallel(call->team, blocks * job->strips, run_chunk, job);
    else
        for (int64_t block = 0; block < blocks; block++) run_chunk(job, block, 0);
}

/* a [s, m, k], b, bias? [n]; layout, relu -> [s, m, n]. b is [s, k, n], [s, n, k], or for s = 1 in panels. */
ws_status product_kernel(ws_call *call) {
    const ws_tensor *a = call->inputs, *b = a + 1, *bias = a + 2, *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 2) && ws_is(a, WS_F32, 3));
    const int64_t stack = a->shape[0], rows = a->shape[1], depth = a->shape[2], columns = out->shape[2];
    const int64_t given = call->parameters[0].size, panels = divide_up(columns, PANEL);
    WS_EXPECT(call,
              ws_is_cube(out, WS_F32, stack, rows, columns) && (!bias->data || ws_is_vector(bias, WS_F32, columns)));
    WS_EXPECT(call, given == PLAIN ? ws_is_cube(b, WS_F32, stack, depth, columns)
                    : given == TRANSPOSED
                        ? ws_is_cube(b, WS_F32, stack, columns, depth)
                        : given == PANELS && stack == 1 && ws_is_cube(b, WS_F32, panels, depth, PANEL));
    if (!ws_count(out)) return WS_OK;
    product_job job = {{a->data, b->data, bias->data, out->data, rows, depth, columns,
                        given == PANELS ? PANEL : columns, given == PANELS ? PANEL * depth : PANEL,
                        call->parameters[1].size != 0},
                       (layout)given,
                       .is_column = columns == 1 && given != PANELS,
                       .strips = 1,
                       .strip_columns = columns,
                       .panel_floats = panels * PANEL * depth};
    job.packs = !job.is_column && (given == TRANSPOSED || (given == PLAIN && columns % LANES));
    if (job.packs) {
        WS_TRY(
            ws_buffer_reserve(call->scratch, (size_t)(job.panel_floats * (stack > 1 ? call->team->threads : 1)) * 4));
        job.panels = call->scratch->data;
    }
    call->bytes_read = 4.0 * (double)ws_count(b);
    call->operations = 2.0 * (double)ws_count(out) * (double)depth;
    if (stack == 1)
        run_single(call, &job);
    else
        ws_for_rows(call, stack, (int64_t)fmin((double)(rows + 4) * (double)(depth * columns) / 8, 1e9), run_stack,
                    &job);
    return WS_OK;
}
