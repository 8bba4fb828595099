#include "runtime/budget.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_LENGTH = 512, USUAL_LENGTH = 4096, LEAST_BATCH = 32 };
/* Of what is left above the least budget, steps may take an eighth, and KV state a quarter while experts are paged. */
enum { BATCH_SHARE = 8, KV_SHARE = 4 };
enum { HUGE_PAGE = 2 << 20, THREAD_BYTES = 1 << 20 /* its stack, and its part of the scratch */ };
/* A process's size varies a little from start to start, and the least budget that is named must do the next time. */
enum { LEEWAY = 4000000, MB = 1000000 };

typedef struct {
    const ws_entry *entry;
    int64_t *sizes;
    uint64_t *slots, scratch, thread_scratch;
} survey;

static uint64_t bytes_of(const survey *in, const ws_operand *operand) {
    ws_tensor tensor = {NULL, operand->type, operand->packed, operand->rank, {0}};
    for (int axis = 0; axis < operand->rank; axis++) tensor.shape[axis] = in->sizes[operand->sizes[axis]];
    size_t bytes;
    return operand->space != WS_ABSENT && ws_tensor_bytes(&tensor, &bytes) ? bytes : 0;
}

/* dot keeps its input quantized, perhaps also normed, and a few words for each row of its output. */
static uint64_t dot_scratch(const survey *in, const ws_planned_call *call) {
    const ws_operand *out = &call->operands[call->input_count];
    if (call->input_count < 2 || !call->output_count || !out->rank) return 0;
    return bytes_of(in, call->operands) / 8 * (call->operands[1].space == WS_ABSENT ? 3 : 11) +
           64 * ((uint64_t)in->sizes[out->sizes[0]] & INT32_MAX);
}

/* For each query head of a token, attention keeps the query, a segment's scores and two partial results. */
static uint64_t attention_thread_scratch(const survey *in, const ws_planned_call *call) {
    const ws_operand *q = call->operands, *out = &call->operands[call->input_count];
    if (!call->input_count || !call->output_count || q->rank != 3 || out->rank != 3) return 0;
    const int64_t *sizes = in->sizes;
    return 4 * ((uint64_t)sizes[q->sizes[1]] & UINT16_MAX) *
           (((uint64_t)sizes[q->sizes[2]] + 2 * (uint64_t)sizes[out->sizes[2]] + 400) & UINT16_MAX);
}

static void survey_call(survey *in, const ws_planned_call *call) {
    for (const ws_operand *out = call->operands + call->input_count, *end = out + call->output_count; out < end; out++)
        if (out->space == WS_SLOT && bytes_of(in, out) > in->slots[out->index])
            in->slots[out->index] = bytes_of(in, out);
    if (!strcmp(call->kernel, "dot") && dot_scratch(in, call) > in->scratch) in->scratch = dot_scratch(in, call);
    if (!strcmp(call->kernel, "attention") && attention_thread_scratch(in, call) > in->thread_scratch)
        in->thread_scratch = attention_thread_scratch(in, call);
}

static void survey_stages(survey *in, const ws_stage *stages, int count) {
    for (const ws_stage *stage = stages; stage < stages + count; stage++) {
        if (stage->repeats) survey_stages(in, stage->stages, stage->stage_count);
        for (int t = 0; t < stage->task_count; t++)
            for (int c = 0; c < stage->tasks[t].call_count; c++) survey_call(in, &stage->tasks[t].calls[c]);
    }
}

static void work_out_sizes(survey *in, const ws_workload *work) {
    const ws_entry *entry = in->entry;
    for (int i = 0; i < entry->size_count; i++) in->sizes[i] = entry->sizes[i].left;
    for (int i = 0; i < entry->input_count; i++) {
        const ws_operand *port = &entry->inputs[i].operand;
        if (port->rank)
            in->sizes[port->sizes[0]] =
                i == 2 && work->logit_rows < work->batch_tokens ? work->logit_rows : work->batch_tokens;
    }
    for (const ws_size *size = entry->sizes; size < entry->sizes + entry->size_count; size++)
        if (size->op >= WS_PLUS)
            ws_operate(size->op, in->sizes[size->left], in->sizes[size->right], &in->sizes[size - entry->sizes]);
}

/* A buffer that has grown may be half again as large as its use, and is resident up to the end of a huge page. */
static uint64_t when_resident(uint64_t bytes) { return bytes + (bytes + bytes / 2 < HUGE_PAGE ? 8192 : HUGE_PAGE); }

static ws_status measure_step(const ws_plan *plan, const ws_workload *work, ws_footprint *out) {
    survey in = {0};
    WS_TRY(ws_plan_entry(plan, "step", &in.entry));
    in.sizes = calloc((size_t)in.entry->size_count + 1, sizeof(int64_t));
    in.slots = calloc((size_t)plan->slot_count + 1, sizeof(uint64_t));
    if (!in.sizes || !in.slots) return free(in.sizes), free(in.slots), ws_fail(WS_NO_MEMORY, "Out of memory.");
    work_out_sizes(&in, work);
    survey_stages(&in, in.entry->stages, in.entry->stage_count);
    *out = (ws_footprint){.scratch = in.scratch + (uint64_t)work->threads * in.thread_scratch};
    for (int i = 0; i < plan->slot_count; i++) out->working += when_resident(in.slots[i]);
    free(in.sizes), free(in.slots);
    return WS_OK;
}

ws_status ws_measure_footprint(const ws_plan *plan, const ws_workload *work, ws_footprint *out) {
    ws_kv_store *store;
    WS_TRY(measure_step(plan, work, out));
    WS_TRY(ws_kv_store_new(plan->caches, plan->cache_count, work->kv_type, &store));
    out->kv = ws_kv_store_most_bytes(store, work->length, work->batch_tokens);
    /* A slab is resident up to the end of a huge page, and one group may keep a slab while another grows. */
    int groups = ws_kv_store_groups(store);
    out->working += HUGE_PAGE + (groups > 1 ? (uint64_t)groups * WS_SLAB_BYTES + ws_kv_store_chunk_bytes(store) : 0);
    ws_kv_store_free(store);

    /* attention keeps a partial result for each 256 positions, for up to 64 rows a thread. */
    int64_t widest = 0;
    for (int i = 0; i < plan->cache_count; i++)
        if (plan->caches[i].value_width > widest) widest = plan->caches[i].value_width;
    uint64_t partials = (uint64_t)(work->threads * (work->length + 512) * (widest + 64));
    out->scratch = (partials > out->scratch ? partials : out->scratch) + (uint64_t)work->threads * THREAD_BYTES;
    out->working += when_resident(out->scratch) + 16 * (uint64_t)work->length;
    return WS_OK;
}

typedef struct {
    const ws_plan *plan;
    const ws_budget_request *request;
    ws_status status;
} planner;

/* Of all contexts. A failure makes everything too large. */
static uint64_t cost_of(planner *self, int64_t length, int64_t batch_tokens) {
    ws_workload work = self->request->work;
    ws_footprint each;
    work.length = length, work.batch_tokens = batch_tokens;
    if (self->status == WS_OK) self->status = ws_measure_footprint(self->plan, &work, &each);
    return self->status == WS_OK ? (each.working + each.kv) * (uint64_t)self->request->contexts : UINT64_MAX / 4;
}

/* The longest that fits `room`, from `low`, which does, to `high`. */
static int64_t longest_within(planner *self, uint64_t room, int64_t low, int64_t high, int64_t batch_tokens) {
    while (low < high) {
        int64_t middle = high - (high - low) / 2;
        if (cost_of(self, middle, batch_tokens) <= room)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

ws_status ws_plan_budget(const ws_plan *plan, const ws_budget_request *request, ws_budget *out) {
    uint64_t least_pool, whole_pool, pageable = 0;
    bool has_experts = false;
    ws_pool_range(plan->stacks, plan->stack_count, &least_pool, &whole_pool);
    for (const ws_stack *each = plan->stacks; each < plan->stacks + plan->stack_count; each++) {
        pageable += (uint64_t)(each->matrices * ws_panels(each->rows)) * ws_panel_bytes(each->type, each->columns);
        has_experts |= !each->is_table;
    }
    const uint64_t least_weights = least_pool < pageable ? least_pool : pageable;
    const int64_t asked = request->work.length, longest = asked ? asked : request->most_length;
    const int64_t shortest = asked ? asked : smaller(longest, LEAST_LENGTH);
    const int64_t usual = asked ? asked : smaller(longest, USUAL_LENGTH);
    planner self = {plan, request, WS_OK};
    int64_t batch = smaller(request->work.batch_tokens, LEAST_BATCH);
    const uint64_t least_cost = cost_of(&self, shortest, batch), least = request->taken + least_weights + least_cost;
    WS_TRY(self.status);
    const bool is_tiny = request->memory < MB; /* as when a size was typed without its unit */
    if (request->memory < least)
        return ws_fail(WS_NO_MEMORY,
                       "A memory budget of %llu %s is too small. The least that would do is %llu MB, for a context of "
                       "%lld tokens.",
                       (unsigned long long)(request->memory / (is_tiny ? 1 : MB)), is_tiny ? "B" : "MB",
                       (unsigned long long)((least + LEEWAY) / MB + 1), (long long)shortest);

    const uint64_t spare = request->memory - least, room = request->memory - request->taken;
    for (int64_t larger; batch < request->work.batch_tokens; batch = larger) {
        larger = smaller(2 * batch, request->work.batch_tokens);
        if (cost_of(&self, shortest, larger) > least_cost + spare / BATCH_SHARE) break;
    }
    const bool pages = least_pool < pageable && pageable + cost_of(&self, usual, batch) > room;
    const uint64_t for_contexts = !pages        ? room - pageable
                                  : has_experts ? cost_of(&self, shortest, batch) + spare / KV_SHARE
                                                : room - least_pool;
    *out = (ws_budget){request->work, {0}, 0};
    out->work.batch_tokens = batch;
    out->work.length = longest_within(&self, for_contexts, shortest, pages ? usual : longest, batch);
    if (pages) out->pool_bytes = room - cost_of(&self, out->work.length, batch);
    if (out->pool_bytes > whole_pool) out->pool_bytes = whole_pool;
    WS_TRY(self.status);
    return ws_measure_footprint(plan, &out->work, &out->footprint);
}

uint64_t ws_default_budget(uint64_t weight_bytes, uint64_t resident, uint64_t available) {
    uint64_t usable = available / 10 * 9;
    return weight_bytes <= usable ? 0 : resident + usable;
}

/* A step goes through all layers in turn, so a cache that drops its oldest pages helps only if it holds a good part. */
bool ws_should_read_directly(uint64_t weight_bytes, uint64_t pool_bytes, uint64_t available) {
    return pool_bytes + weight_bytes / 2 > available;
}
