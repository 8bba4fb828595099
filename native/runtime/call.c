#include "runtime/call.h"

enum { VALUES_PER_CHUNK = 16384 };

typedef struct {
    ws_rows_fn *run;
    const void *job;
    int64_t rows, rows_per_chunk;
} rows_job;

static void run_rows(void *argument, int64_t chunk, int thread) {
    const rows_job *job = argument;
    int64_t first = chunk * job->rows_per_chunk, end = first + job->rows_per_chunk;
    job->run(job->job, first, end < job->rows ? end : job->rows, thread);
}

void ws_for_rows(ws_call *call, int64_t rows, int64_t row_values, ws_rows_fn *run, const void *job) {
    int64_t cost = row_values + 16;
    rows_job all = {run, job, rows, (VALUES_PER_CHUNK + cost - 1) / cost};
    ws_parallel(call->team, (rows + all.rows_per_chunk - 1) / all.rows_per_chunk, run_rows, &all);
}
