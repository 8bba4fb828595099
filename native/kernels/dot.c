/* Matrix products, with what is fused around them: a norm before, several matrices side by side, a choice of
 * experts, and a map after. Without a choice, the rows take a stack's matrices in turn, as the heads of a token do.
 *
 * The input's rows are normed and quantized once. They are then cut into batches that use one expert and fit the
 * second-level cache. A chunk of work is one batch times one panel of one output. With few rows it has several panels,
 * far apart, so that from chunk to chunk a thread reads that many streams. */
#include "kernels/levels.h"
#include "kernels/map.h"
#include "kernels/products.h"
#include "runtime/pager.h"

enum { MOST_OUTPUTS = 4, MOST_MATRICES = 2, FLOAT_RUN_BYTES = 16 << 10 };
enum { WHOLE_TILES = 24 /* rows, on any level */, SMALLEST_BATCH = 2 * WHOLE_TILES, LARGEST_BATCH = 11 * WHOLE_TILES };
enum { MOST_STREAMS = 2 }; /* more are slower */

typedef struct {
    map_program after;
    const ws_tensor *matrices;
    int64_t panels, chunks; /* the latter for one batch */
    ws_stack *paged[MOST_MATRICES];
} dot_output;

/* `count` of the job's rows, from `first` on. */
typedef struct {
    int32_t expert, first, count;
} batch;

typedef struct {
    const ws_tensor *x, *gain, *chosen;
    float epsilon;
    dot_output outputs[MOST_OUTPUTS];
    int64_t width, rows, experts; /* rows of the outputs */
    int64_t chunks;               /* for one batch */
    bool has_floats, has_codes;
    int lookahead;
    ws_stack *paged[MOST_OUTPUTS * MOST_MATRICES];
    int paged_count;

    float *normed;          /* x's rows, if there is a gain and a float matrix */
    activations *quantized; /* x's rows, if there is a quantized matrix */
    int32_t *order;         /* the output rows, sorted by expert */
    const float **float_rows;
    const activations **quantized_rows; /* for each of `order`, its input */
    batch *batches;
    char *per_thread;
    size_t per_thread_bytes;
} dot_job;

static bool is_float(ws_type type) { return ws_types[type].block_values == 1; }

static ws_status read_output(ws_call *call, dot_job *job, int index, int *next_input) {
    int64_t matrices = call->parameters[1 + 2 * index].size, arguments = call->parameters[2 + 2 * index].size;
    WS_EXPECT(call, matrices > 0 && matrices <= MOST_MATRICES);
    WS_EXPECT(call, arguments >= 0 && arguments < call->input_count - *next_input - matrices);
    const ws_tensor *code = &call->inputs[*next_input], *out = &call->outputs[index];
    *next_input += (int)(1 + matrices + arguments);
    dot_output *output = &job->outputs[index];
    *output = (dot_output){{code, (int)matrices, (int)arguments, code + 1 + matrices, out}, code + 1, 0, 0, {0}};
    WS_TRY(check_map(call, &output->after));
    WS_EXPECT(call, out->shape[0] == job->rows);
    output->panels = ws_panels(out->shape[1]);
    int stacked = job->chosen->data || call->inputs[4].rank == 3; /* the first matrix */
    if (stacked && !index) job->experts = output->matrices->shape[0];
    WS_EXPECT(call, job->experts > 0);
    for (const ws_tensor *matrix = output->matrices; matrix < output->matrices + matrices; matrix++) {
        WS_EXPECT(call,
                  matrix->packed && matrix->rank == 2 + stacked && (!stacked || matrix->shape[0] == job->experts));
        WS_EXPECT(call, matrix->shape[stacked] == out->shape[1] && matrix->shape[stacked + 1] == job->width);
        ws_stack *stack = output->paged[matrix - output->matrices] = ws_paged(call->pager, matrix->data);
        WS_EXPECT(call, !stack || (stacked && ws_stack_has_shape(stack, matrix->rank, matrix->shape)));
        if (stack) job->paged[job->paged_count++] = stack;
        *(is_float(matrix->type) ? &job->has_floats : &job->has_codes) = true;
        call->bytes_read += (double)output->panels * (double)ws_panel_bytes(matrix->type, job->width);
        call->operations += 2.0 * (double)job->rows * (double)out->shape[1] * (double)job->width;
    }
    return WS_OK;
}

static ws_status read_call(ws_call *call, dot_job *job) {
    WS_EXPECT(call, call->input_count > 3 && call->output_count > 0 && call->output_count <= MOST_OUTPUTS);
    WS_EXPECT(call, call->parameter_count == 1 + 2 * call->output_count);
    const ws_tensor *x = call->inputs, *gain = x + 1, *chosen = x + 2;
    *job = (dot_job){
        x, gain, chosen, (float)call->parameters->real, .width = x->shape[1], .rows = x->shape[0], .experts = 1};
    WS_EXPECT(call, ws_is(x, WS_F32, 2) && job->width > 0 && (!gain->data || ws_is_vector(gain, WS_F32, job->width)));
    if (chosen->data) {
        WS_EXPECT(call, ws_is(chosen, WS_I32, 2));
        job->rows = chosen->shape[0] * chosen->shape[1];
        WS_EXPECT(call, x->shape[0] == chosen->shape[0] || x->shape[0] == job->rows);
    }
    job->lookahead = lookahead_for(call->l2_bytes);
    int next_input = 3;
    for (int i = 0; i < call->output_count; i++) WS_TRY(read_output(call, job, i, &next_input));
    WS_EXPECT(call, next_input == call->input_count);
    for (const int32_t *expert = chosen->data; expert && expert < (int32_t *)chosen->data + job->rows; expert++)
        WS_EXPECT(call, *expert >= 0 && *expert < job->experts);
    return WS_OK;
}

static void prepare_rows(const void *argument, int64_t first, int64_t end, int thread) {
    const dot_job *job = argument;
    for (int64_t row = first; row < end; row++) {
        const float *x = (float *)job->x->data + row * job->width;
        if (job->gain->data) {
            float *normed = job->has_floats ? job->normed + row * job->width
                                            : (float *)(job->per_thread + (size_t)thread * job->per_thread_bytes);
            rms_norm_row(x, job->gain->data, job->epsilon, job->width, normed);
            x = normed;
        }
        if (job->has_codes) quantize_row(x, job->width, job->quantized + row * (job->width / 32));
    }
}

static int64_t expert_of(const dot_job *job, int64_t row) {
    return job->chosen->data ? ((const int32_t *)job->chosen->data)[row] : job->experts > 1 ? row % job->experts : 0;
}

/* A counting sort. `ends` gets where each expert's rows end. */
static void sort_rows(dot_job *job, int32_t *ends) {
    const float *floats = job->gain->data ? job->normed : job->x->data;
    memset(ends, 0, (size_t)(job->experts + 1) * sizeof *ends);
    for (int64_t row = 0; job->experts > 1 && row < job->rows; row++) ends[expert_of(job, row) + 1]++;
    for (int64_t expert = 1; expert < job->experts; expert++) ends[expert] += ends[expert - 1];
    for (int32_t row = 0, repeats = (int32_t)(job->rows / job->x->shape[0]); row < job->rows; row++) {
        int32_t place = ends[expert_of(job, row)]++;
        job->order[place] = row;
        if (job->has_floats) job->float_rows[place] = floats + row / repeats * job->width;
        if (job->has_codes) job->quantized_rows[place] = job->quantized + row / repeats * (job->width / 32);
    }
}

/* Returns the number of batches. Those of one expert are about equal, and all but the last are whole tiles. */
static int64_t cut_batches(ws_call *call, dot_job *job, const int32_t *ends, int64_t largest) {
    int64_t count = 0, experts_used = 0, tile = job->has_codes ? DOT_TOKENS : FLOAT_TOKENS;
    for (int32_t expert = 0, first = 0; expert < job->experts; first = ends[expert++]) {
        int64_t rows = ends[expert] - first;
        if (!rows) continue;
        experts_used++;
        int64_t size = round_up(divide_up(rows, divide_up(rows, largest)), tile);
        for (int64_t at = first; at < ends[expert]; at += size)
            job->batches[count++] = (batch){expert, (int32_t)at, (int32_t)least(size, ends[expert] - at)};
    }
    call->bytes_read *= (double)experts_used;
    return count;
}

/* Gives each chunk `spread` panels of each of its matrices. */
static void cut_chunks(const ws_call *call, dot_job *job, int spread) {
    job->chunks = 0;
    for (dot_output *output = job->outputs; output < job->outputs + call->output_count; output++)
        job->chunks += output->chunks = divide_up(output->panels, spread);
}

/* More streams read faster, about as 4 / (3 + 1 / streams), but fewer chunks share out less evenly. */
static int choose_spread(const ws_call *call, dot_job *job, int64_t batches) {
    if (job->has_floats || job->rows > batches * ONE_PASS_ROWS || ws_reads_plainly()) return 1;
    int matrices = 1, best = 1;
    for (int i = 0; i < call->output_count; i++)
        matrices = (int)greatest(matrices, job->outputs[i].after.product_count);
    int64_t least_time = INT64_MAX;
    for (int spread = 1; spread * matrices <= MOST_STREAMS; spread++) {
        cut_chunks(call, job, spread);
        int64_t time = divide_up(batches * job->chunks, call->team->threads) * (3 * spread * matrices + 1);
        if (time < least_time) least_time = time, best = spread;
    }
    return best;
}

static void multiply_float_panel(const dot_job *job, ws_type type, const uint8_t *panel, const batch *rows,
                                 float *sums) {
    /* A run of columns stays in the first-level cache while every token passes. */
    int64_t column_bytes = (int64_t)ws_panel_bytes(type, 1);
    bool one_pass = rows->count <= 3;
    int64_t run = one_pass ? job->width : FLOAT_RUN_BYTES / column_bytes;
    for (int64_t first = 0; first < job->width; first += run) {
        const uint8_t *from = panel + first * column_bytes;
        int64_t width = least(run, job->width - first);
        multiply_floats(&(float_product){type, from, width, job->float_rows + rows->first, rows->count, first, sums,
                                         WS_PANEL_ROWS, first > 0,
                                         from + (one_pass ? job->lookahead : width * column_bytes)});
    }
}

/* Lists what the map will touch in the output, and in a last argument of its shape, such as a residual. Those are a
 * few cache lines in each of many rows, which no hardware prefetcher foresees. */
static int64_t list_needed(const dot_job *job, const map_program *after, const batch *rows, int64_t panel,
                           const float **needed) {
    const ws_tensor *out = after->out, *last = after->arguments + after->argument_count - 1;
    bool reads_rows = after->argument_count && ws_is_matrix(last, WS_F32, out->shape[0], out->shape[1]);
    int64_t count = 0;
    for (int i = 0; i < rows->count && rows->count > ONE_PASS_ROWS; i++) {
        int64_t at = job->order[rows->first + i] * out->shape[1] + panel * WS_PANEL_ROWS;
        needed[count++] = (const float *)out->data + at;
        if (reads_rows) needed[count++] = (const float *)last->data + at;
    }
    return count;
}

static void multiply_codes(const quantized_product *product) {
#if defined(__x86_64__) && LANES == 8
    void ws_multiply_quantized_wide(const quantized_product *);
    if (product->type == WS_Q8_0 && product->row_count > 2 * ONE_PASS_ROWS && ws_may_widen()) {
        ws_multiply_quantized_wide(product);
        return;
    }
#endif
    multiply_quantized(product);
}

static void run_chunk(void *argument, int64_t chunk, int thread) {
    const dot_job *job = argument;
    const batch *rows = &job->batches[chunk / job->chunks];
    const dot_output *output = job->outputs;
    int64_t first_panel = chunk % job->chunks, panel_sums = rows->count * WS_PANEL_ROWS;
    for (; first_panel >= output->chunks; output++) first_panel -= output->chunks;
    const int spread = (int)divide_up(output->panels - first_panel, output->chunks);
    const int matrices = output->after.product_count;
    const bool one_by_one = rows->count <= ONE_PASS_ROWS && ws_reads_plainly();
    float *sums = (float *)(job->per_thread + (size_t)thread * job->per_thread_bytes); /* [matrix][spread][row][32] */

    const uint8_t *panels[MOST_STREAMS];
    const float *needed[2 * LARGEST_BATCH];
    for (int m = 0, listed = 0, done = 0; m < matrices; m++) {
        const ws_tensor *matrix = &output->matrices[m];
        for (int64_t panel = first_panel; panel < output->panels; panel += output->chunks)
            panels[listed++] = output->paged[m]
                                   ? ws_stack_panel(output->paged[m], rows->expert, panel)
                                   : (uint8_t *)matrix->data + (size_t)(rows->expert * output->panels + panel) *
                                                                   ws_panel_bytes(matrix->type, job->width);
        if (is_float(matrix->type)) {
            for (; done < listed; done++)
                multiply_float_panel(job, matrix->type, panels[done], rows, sums + done * panel_sums);
        } else if (m + 1 == matrices || matrix[1].type != matrix->type || one_by_one) {
            multiply_codes(&(quantized_product){
                matrix->type, panels + done, listed - done, job->width, job->quantized_rows + rows->first, rows->count,
                sums + done * panel_sums, needed, list_needed(job, &output->after, rows, first_panel, needed),
                job->lookahead, ws_reads_plainly()});
            done = listed;
        }
    }
    enum { AT_ONCE = MAP_BLOCK / WS_PANEL_ROWS };
    for (int i = 0; i < spread; i++)
        for (int done = 0; done < rows->count; done += AT_ONCE) {
            const float *products = sums + i * panel_sums + done * WS_PANEL_ROWS;
            map_area area = {job->order + rows->first + done, 0, (first_panel + i * output->chunks) * WS_PANEL_ROWS,
                             (int)least(AT_ONCE, rows->count - done), WS_PANEL_ROWS};
            run_map(&output->after, (const float *[]){products, products + spread * panel_sums}, &area);
        }
}

/* A batch should fit the cache beside what streams through it, and leave each thread a few chunks. */
static int64_t largest_batch(const ws_call *call, dot_job *job, size_t row_bytes) {
    cut_chunks(call, job, 1);
    int64_t fitting = greatest((int64_t)(call->l2_bytes / 4 / row_bytes), SMALLEST_BATCH);
    int64_t sharing = job->rows * job->chunks / (4 * call->team->threads);
    return least(greatest(least(fitting, sharing) / WHOLE_TILES, 1) * WHOLE_TILES, LARGEST_BATCH);
}

/* Runs in waves, each of the experts that the pool has by then. `job->batches` has room for as many again. */
static ws_status run_as_they_arrive(ws_call *call, dot_job *job, int64_t left) {
    batch *waiting = job->batches, *wave = job->batches += left;
    while (left && !call->team->stopped) {
        int64_t ready = 0, kept = 0;
        bool has_it = false;
        for (int32_t i = 0, expert = -1; i < left; expert = waiting[i++].expert) {
            if (waiting[i].expert != expert) has_it = ws_pager_has(job->paged, job->paged_count, waiting[i].expert);
            *(has_it ? &wave[ready++] : &waiting[kept++]) = waiting[i];
        }
        left = kept;
        if (!ready) WS_TRY(ws_pager_fetch(call->pager, job->paged, job->paged_count, waiting->expert, call->team));
        ws_parallel(call->team, ready * job->chunks, run_chunk, job);
        for (int64_t i = 0; i < ready; i++) ws_pager_release(call->pager, job->paged, job->paged_count, wave[i].expert);
    }
    return WS_OK;
}

ws_status dot_kernel(ws_call *call) {
    dot_job job;
    WS_TRY(read_call(call, &job));
    if (!job.rows) return call->bytes_read = 0, WS_OK;
    size_t rows = (size_t)job.rows, x_rows = (size_t)job.x->shape[0], total = 0;
    size_t float_bytes = (size_t)job.width * sizeof(float), code_bytes = (size_t)job.width / 32 * sizeof(activations);
    int64_t largest = largest_batch(call, &job, job.has_codes ? code_bytes : float_bytes);
    size_t sums_bytes = MOST_STREAMS * (size_t)least(largest, job.rows) * WS_PANEL_ROWS * sizeof(float);
    set_aside(&job.per_thread_bytes, sums_bytes > float_bytes ? sums_bytes : float_bytes);

    size_t per_thread = set_aside(&total, job.per_thread_bytes * (size_t)call->team->threads);
    size_t normed = set_aside(&total, job.has_floats && job.gain->data ? x_rows * float_bytes : 0);
    size_t quantized = set_aside(&total, job.has_codes ? x_rows * code_bytes : 0);
    size_t order = set_aside(&total, rows * sizeof(int32_t)), batches = set_aside(&total, 2 * rows * sizeof(batch));
    size_t float_rows = set_aside(&total, rows * sizeof(void *));
    size_t quantized_rows = set_aside(&total, rows * sizeof(void *));
    size_t ends = set_aside(&total, (size_t)(job.experts + 1) * sizeof(int32_t));
    WS_TRY(ws_buffer_reserve(call->scratch, total));
    job.per_thread = in_scratch(call, per_thread), job.normed = in_scratch(call, normed);
    job.quantized = in_scratch(call, quantized), job.order = in_scratch(call, order);
    job.batches = in_scratch(call, batches), job.float_rows = in_scratch(call, float_rows);
    job.quantized_rows = in_scratch(call, quantized_rows);

    if (job.has_codes || job.gain->data) for_rows(call, job.x->shape[0], job.width, prepare_rows, &job);
    sort_rows(&job, in_scratch(call, ends));
    int64_t batch_count = cut_batches(call, &job, in_scratch(call, ends), largest);
    cut_chunks(call, &job, choose_spread(call, &job, batch_count));
    if (job.paged_count) return run_as_they_arrive(call, &job, batch_count);
    ws_parallel(call->team, batch_count * job.chunks, run_chunk, &job);
    return WS_OK;
}
