#include <stdlib.h>
#include <string.h>

#include "api/model.h"
#include "api/options.h"

enum { RESERVED_LENGTH = 4096, LEAST_WORKING_MEMORY = 64 << 20 }; /* unless the options say otherwise */

static _Thread_local ws_context *running;

static bool is_cancelled(void) { return running->cancelled; }

ws_status ws_context_enter(ws_context *context) {
    running = context;
    return atomic_exchange(&context->cancelled, false) ? ws_fail(WS_INTERRUPTED, "The call was cancelled.") : WS_OK;
}

ws_status ws_context_leave(ws_context *context, ws_status status) {
    if (status != WS_INTERRUPTED) return status;
    context->cancelled = false;
    return ws_fail(WS_INTERRUPTED, "The call was cancelled.");
}

void ws_context_cancel(ws_context *context) { context->cancelled = true; }

static int default_threads(const ws_context_options *options) {
    ws_cpu_set cpus = {0};
    for (size_t i = 0; i < options->cpu_count; i++) cpus.bits[options->cpus[i] / 64] |= 1ull << options->cpus[i] % 64;
    if (!options->cpu_count) ws_os_get_cpus(ws_os_this_thread(), &cpus);
    int cores = ws_os_count_cores(&cpus);
    return cores < WS_MAX_THREADS ? cores : WS_MAX_THREADS;
}

ws_status ws_read_context_options(const ws_context_options *given, ws_context_options *options, ws_workload *work) {
    static const ws_type kv_types[] = {WS_F16, WS_F32, WS_Q8_0};
    WS_TRY(ws_read_options(given, options, sizeof *options));
    if (options->threads > WS_MAX_THREADS)
        return ws_fail(WS_INVALID, "There can be at most %d threads.", WS_MAX_THREADS);
    if (options->length > WS_MAX_POSITIONS || options->batch_tokens > WS_MAX_POSITIONS)
        return ws_fail(WS_INVALID, "A context or a step can have at most %d tokens.", WS_MAX_POSITIONS);
    if ((unsigned)options->kv_type > WS_KV_Q8_0) return ws_fail(WS_INVALID, "The KV type is unknown.");
    for (size_t i = 0; i < options->cpu_count; i++)
        if (!options->cpus || i == WS_MAX_CPUS || (unsigned)options->cpus[i] >= WS_MAX_CPUS)
            return ws_fail(WS_INVALID, "`cpus` must list numbers from 0 to %d.", WS_MAX_CPUS - 1);
    *work =
        (ws_workload){options->threads ? (int)options->threads : default_threads(options), kv_types[options->kv_type],
                      (int64_t)options->length, (int64_t)options->batch_tokens, WS_MAX_POSITIONS};
    return WS_OK;
}

static ws_status start_sequence(ws_context *self) {
    const ws_model *model = self->model;
    ws_workload *work = &self->work, reserved = *work;
    if (!work->length) work->length = model->has_budget ? model->budget.work.length : model->language->length;
    if (!work->batch_tokens) work->batch_tokens = model->has_budget ? model->budget.work.batch_tokens : WS_USUAL_BATCH;
    ws_footprint needed;
    WS_TRY(ws_measure_footprint(model->plan, work, &needed));
    const ws_footprint planned = model->budget.footprint;
    if (model->is_bounded && needed.working + needed.kv > planned.working + planned.kv)
        return ws_fail(WS_NO_MEMORY,
                       "The context needs more than the budget set aside. Give its options to the model too.");

    if (!reserved.length) reserved.length = work->length < RESERVED_LENGTH ? work->length : RESERVED_LENGTH;
    reserved.batch_tokens = work->batch_tokens < reserved.length ? work->batch_tokens : reserved.length;
    WS_TRY(ws_measure_footprint(model->plan, &reserved, &needed));
    WS_TRY(ws_executor_reserve(self->executor, (size_t)needed.scratch));
    WS_TRY(ws_plan_entry(model->plan, "step", &self->step));
    WS_TRY(ws_kv_store_new(model->plan->caches, model->plan->cache_count, work->kv_type, &self->store));
    WS_TRY(ws_sequence_new(self->store, &self->sequence));
    if (!(self->tokens = calloc((size_t)work->length, sizeof(int32_t))))
        return ws_fail(WS_NO_MEMORY, "Out of memory for a context.");
    return ws_sequence_reserve(self->sequence, reserved.length, reserved.batch_tokens);
}

static size_t working_memory(const ws_context_options *options) {
    if (options->working_memory) return options->working_memory;
    const uint64_t available = ws_os_available_bytes();
    return available < LEAST_WORKING_MEMORY ? LEAST_WORKING_MEMORY
           : available < SIZE_MAX / 2       ? available
                                            : SIZE_MAX / 2;
}

static ws_status start(ws_context *self, const ws_context_options *given) {
    ws_model *model = self->model;
    if (++model->contexts > model->most_contexts && model->is_bounded)
        return ws_fail(WS_NO_MEMORY, "The memory budget is for %d contexts at a time.", model->most_contexts);
    ws_context_options options;
    WS_TRY(ws_read_context_options(given, &options, &self->work));
    if (model->has_budget && !options.threads && self->work.threads > model->budget.work.threads)
        self->work.threads = model->budget.work.threads;
    ws_executor_options placement = {self->work.threads, options.cpus, (int)options.cpu_count, is_cancelled,
                                     model->language ? 0 : working_memory(&options)};
    WS_TRY(ws_executor_new(model->plan, &placement, &self->executor));
    return model->language ? start_sequence(self) : WS_OK;
}

ws_status ws_context_new(ws_model *model, const ws_context_options *options, ws_context **out) {
    *out = NULL;
    if (!model) return ws_fail(WS_INVALID, "The model is NULL.");
    ws_context *self = calloc(1, sizeof *self);
    if (!self) return ws_fail(WS_NO_MEMORY, "Out of memory for a context.");
    self->model = model;
    ws_status status = start(self, options);
    if (status != WS_OK) return ws_context_free(self), status;
    *out = self;
    return WS_OK;
}

void ws_context_free(ws_context *self) {
    if (!self) return;
    ws_sequence_free(self->sequence);
    ws_kv_store_free(self->store);
    ws_executor_free(self->executor);
    ws_buffer_free(&self->packing), ws_buffer_free(&self->inputs), ws_buffer_free(&self->strings);
    free(self->tokens);
    self->model->contexts--;
    free(self);
}

size_t ws_context_threads(const ws_context *self) { return (size_t)self->work.threads; }

void ws_context_start_profile(ws_context *self) { ws_executor_set_profiling(self->executor, true); }

static bool is_of(const ws_call_profile *call, const char *label) { return call->runs && !strcmp(call->label, label); }

ws_status ws_context_stop_profile(ws_context *self, ws_stage_cost *costs, size_t capacity, size_t *count) {
    ws_executor_set_profiling(self->executor, false);
    const ws_call_profile *calls = ws_executor_profile(self->executor), *end = calls + self->model->plan->call_count;
    *count = 0;
    for (const ws_call_profile *call = calls, *first; call < end; call++) {
        if (!call->runs) continue;
        for (first = calls; !is_of(first, call->label);) first++;
        if (first != call || ++*count > capacity) continue;
        ws_stage_cost *cost = &costs[*count - 1];
        *cost = (ws_stage_cost){.label = call->label};
        for (const ws_call_profile *like = call; like < end; like++) {
            if (!is_of(like, call->label)) continue;
            cost->calls += (uint64_t)like->runs;
            cost->seconds += like->seconds, cost->waiting_seconds += like->waited;
            cost->bytes_read += like->bytes_read, cost->operations += like->operations;
        }
    }
    if (*count <= capacity) return WS_OK;
    return ws_fail(WS_TOO_SMALL, "The profile has %zu stages, and there is room for %zu.", *count, capacity);
}
