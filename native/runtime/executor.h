/* Runs a plan's entries. An executor is the working memory of one run at a time. */
#pragma once

#include "runtime/plan.h"

typedef struct {
    int threads;
    const int *cpus; /* where its threads may run; none for anywhere */
    int cpu_count;
    bool (*should_stop)(void); /* see ws_team */
    size_t most_bytes;         /* of its slots, scratch and text together; 0 for no limit */
} ws_executor_options;

typedef struct {
    const char *label;
    int64_t runs;
    double seconds, waited, bytes_read, operations;
} ws_call_profile;

typedef struct ws_executor ws_executor;

ws_status ws_executor_new(const ws_plan *plan, const ws_executor_options *options, ws_executor **out);
void ws_executor_free(ws_executor *executor);

typedef struct {
    const ws_entry *entry;
    const ws_tensor *inputs, *outputs; /* without outputs, the executor keeps them: see ws_executor_result */
    int input_count, output_count;
    const ws_piece *pieces; /* prepared sequences, for attention */
    int64_t piece_count;
} ws_request;

ws_status ws_execute(ws_executor *executor, const ws_request *request);

/* Empties the text of all but the plan's constants. The next request's strings are then added to it. */
ws_text *ws_executor_new_text(ws_executor *executor);
/* An output of the request that just succeeded without `outputs`. It lasts until the next request or new text. */
ws_status ws_executor_result(ws_executor *executor, const ws_port *output, ws_tensor *result);

/* Lets go of its memory, results and text included, if that is over 256 MiB and a quarter of `most_bytes`. */
void ws_executor_trim(ws_executor *executor);

/* Starts counting from zero, or stops. */
void ws_executor_set_profiling(ws_executor *executor, bool on);
/* One record for each call of the plan. */
const ws_call_profile *ws_executor_profile(const ws_executor *executor);

/* Sees each call when it is done, on the caller's thread, but none of a task that runs beside others. A failure ends
 * the run. NULL stops the watching. */
typedef ws_status ws_watcher(void *watcher, const ws_planned_call *planned, const ws_call *call);
void ws_executor_watch(ws_executor *executor, ws_watcher *watch, void *watcher);

/* Maps the kernels' scratch now, so that it needn't grow along with a sequence. */
ws_status ws_executor_reserve(ws_executor *executor, size_t scratch_bytes);
