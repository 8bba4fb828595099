/* Runs a generated function over the rows of a fused region. compiler/codegen/regions.py writes those. */
#include "kernels/general.h"

enum { MOST_OPERANDS = 64 };

/* False, with nothing written, if the sizes are not related as it assumes. */
typedef bool region_fn(void *const *operands, const ws_parameter *sizes, int64_t first, int64_t end);

typedef struct {
    region_fn *run;
    void *operands[MOST_OPERANDS];
    const ws_parameter *sizes;
} region_job;

static void run_rows(const void *argument, int64_t first, int64_t end, int thread) {
    const region_job *job = argument;
    (void)thread;
    job->run(job->operands, job->sizes, first, end);
}

/* the function's inputs; a row's cost in picoseconds, then the function's sizes -> [rows, ...] */
ws_status ws_region_kernel(ws_call *call) {
    WS_EXPECT(call, call->code && call->input_count < MOST_OPERANDS && call->parameter_count > 0);
    WS_EXPECT(call, call->output_count == 1 && call->outputs->rank > 0 && call->parameters->size >= 0);
    region_job job;
    job.run = (region_fn *)call->code, job.sizes = call->parameters + 1;
    for (int i = 0; i <= call->input_count; i++) job.operands[i] = call->inputs[i].data;
    if (!job.run(job.operands, job.sizes, 0, 0)) return WS_INVALID;
    /* ws_for_rows reckons with 16 values of overhead for each row, which a generated loop doesn't have. */
    int64_t row_values = call->parameters->size / 256 - 15;
    ws_for_rows(call, call->outputs->shape[0], row_values, run_rows, &job);
    return WS_OK;
}
