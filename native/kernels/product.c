/* Shares out matrix products in f32 between threads, by the method that the plan names for their number of rows. */
#include "kernels/linear.h"

/* A block of rows stays in the second-level cache while the panels pass. Less work than this is not worth a thread. */
enum { BLOCK_ROWS = 8 * FLOAT_TOKENS, STRIP = 2 * PANEL, SMALLEST_SHARE = 1 << 17, CHUNKS_PER_THREAD = 16 };

typedef struct {
    product first; /* of the stack */
    int64_t block_rows, strips, strip_columns;
    float *panels; /* room for one matrix for each thread */
} product_job;

static void run_chunk(void *argument, int64_t chunk, int thread) {
    const product_job *job = argument;
    const product *p = &job->first;
    const int64_t row = chunk / job->strips * job->block_rows, strip = chunk % job->strips;
    (void)thread;
    multiply_part(p, row, least(row + job->block_rows, p->rows), strip * job->strip_columns,
                  strip + 1 < job->strips ? (strip + 1) * job->strip_columns : p->columns);
}

static void run_stack(const void *argument, int64_t first, int64_t end, int thread) {
    const product_job *job = argument;
    for (int64_t i = first; i < end; i++) {
        product p = job->first;
        p.a += i * p.rows * p.depth, p.b += i * p.depth * p.columns, p.out += i * p.rows * p.columns;
        if (job->panels) pack_panels(&p, job->panels + thread * panel_floats(&p));
        for (int64_t row = 0; row < p.rows; row += job->block_rows)
            multiply_part(&p, row, least(row + job->block_rows, p.rows), 0, p.columns);
    }
}

static void run_single(ws_call *call, product_job *job) {
    product *p = &job->first;
    const int threads = call->team->threads;
    if (job->panels) pack_panels(p, job->panels);
    /* With few rows, reading the matrix costs as much as multiplying several. */
    bool is_shared = (double)(p->rows + 3) * (double)(p->depth * p->columns) >= SMALLEST_SHARE;
    /* A BLAS packs for each call, so it gets as few as there are threads. */
    if (p->by == BLAS) job->block_rows = divide_up(p->rows, is_shared ? threads : 1);
    const int64_t blocks = divide_up(p->rows, job->block_rows);
    /* The last strip takes the remainder too, so that no vector of it overlaps another thread's. */
    if (is_shared && threads > 1 && blocks < threads * (p->by == BLAS ? 1 : CHUNKS_PER_THREAD))
        job->strip_columns = STRIP, job->strips = greatest((p->columns + STRIP - LANES) / STRIP, 1);
    if (is_shared)
        ws_parallel(call->team, blocks * job->strips, run_chunk, job);
    else
        for (int64_t block = 0; block < blocks; block++) run_chunk(job, block, 0);
}

/* As runtime/selection.py's ROW_CLASSES. */
static int row_class(int64_t rows) { return (rows >= 2) + (rows >= 8) + (rows >= 64); }

/* a [s, m, k], b, bias? [n]; layout, activation, a method for each class of m -> [s, m, n].
 * b is [s, k, n], [s, n, k], or for s = 1 in panels. */
ws_status product_kernel(ws_call *call) {
    const ws_tensor *a = call->inputs, *b = a + 1, *bias = a + 2, *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 6) && ws_is(a, WS_F32, 3));
    const int64_t stack = a->shape[0], rows = a->shape[1], depth = a->shape[2], columns = out->shape[2];
    const int64_t given = call->parameters[0].size, then = call->parameters[1].size;
    int64_t by = call->parameters[2 + row_class(rows)].size;
    WS_EXPECT(call, then >= BY_NOTHING && then <= BY_EXP && by >= TILED && by <= BLAS);
    WS_EXPECT(call,
              ws_is_cube(out, WS_F32, stack, rows, columns) && (!bias->data || ws_is_vector(bias, WS_F32, columns)));
    WS_EXPECT(call, given == PLAIN        ? ws_is_cube(b, WS_F32, stack, depth, columns)
                    : given == TRANSPOSED ? ws_is_cube(b, WS_F32, stack, columns, depth)
                                          : given == PANELS && stack == 1 &&
                                                ws_is_cube(b, WS_F32, divide_up(columns, PANEL), depth, PANEL));
    if (!ws_count(out)) return WS_OK;
    if (by == BLAS && (!call->sgemm || given == PANELS || !depth)) by = TILED;
    product_job job = {{a->data, b->data, bias->data, out->data, rows, depth, columns, (layout)given, (activation)then,
                        (method)by, call->sgemm},
                       by == BLAS ? rows : BLOCK_ROWS,
                       .strips = 1};
    if (needs_panels(&job.first)) {
        size_t floats = (size_t)(panel_floats(&job.first) * (stack > 1 ? call->team->threads : 1));
        WS_TRY(ws_buffer_reserve(call->scratch, floats * sizeof(float)));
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
