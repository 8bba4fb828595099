/* Divides a bound on the process's resident size among weights, KV state and working memory. */
#pragma once

#include "runtime/plan.h"

/* What one context will do. */
typedef struct {
    int threads;
    ws_type kv_type;
    int64_t length;       /* the most tokens of all its sequences together */
    int64_t batch_tokens; /* the most in a step */
    int64_t logit_rows;   /* likewise */
} ws_workload;

/* Upper bounds. `scratch` is a part of `working`. */
typedef struct {
    uint64_t working, scratch, kv;
} ws_footprint;

ws_status ws_measure_footprint(const ws_plan *plan, const ws_workload *work, ws_footprint *out);

typedef struct {
    uint64_t memory;
    uint64_t taken; /* by all else: the process so far, the weights that can't be paged, and what the caller will add */
    int contexts;
    ws_workload work;    /* its length is 0 to have one chosen */
    int64_t most_length; /* the model's limit */
} ws_budget_request;

typedef struct {
    ws_workload work;
    ws_footprint footprint; /* of each context */
    uint64_t pool_bytes;    /* 0 if all weights fit */
} ws_budget;

/* `plan` has been loaded with all weights paged that can be. WS_NO_MEMORY says the least budget that would do. */
ws_status ws_plan_budget(const ws_plan *plan, const ws_budget_request *request, ws_budget *out);

/* The budget of a process that was given none: 0 if the weights fit what is available, or else most of that. */
uint64_t ws_default_budget(uint64_t weight_bytes, uint64_t resident, uint64_t available);

/* Whether the pool should pass the system's cache by. */
bool ws_should_read_directly(uint64_t weight_bytes, uint64_t pool_bytes, uint64_t available);
