/* The public opaque types. */
#pragma once

#include "api/bundle.h"
#include "runtime/budget.h"
#include "runtime/executor.h"

/* The start of a bundle's section `language`. The end tokens follow. */
typedef struct {
    int64_t length, outputs, choices, top_k, repetition_window;
    float temperature, top_p, min_p, repetition_penalty;
    int64_t end_count;
} ws_language;

struct ws_model {
    const ws_bundle_header *head;
    void *mapping; /* the file's start, up to the last weight that is not paged */
    size_t mapped_bytes;
    ws_plan *plan;

    const ws_language *language; /* NULL in a ranking model, as are the next two */
    const int32_t *end_tokens;
    ws_vocab *vocab;
    char vocab_storage[WS_VOCAB_STORAGE];

    bool has_budget;
    bool is_bounded; /* by the caller. A budget from the free memory only gives defaults, and refuses no context */
    ws_budget budget;
    int most_contexts;
    _Atomic int contexts;
};

struct ws_context {
    ws_model *model;
    ws_executor *executor;
    ws_workload work;
    _Atomic bool cancelled;

    /* For a language model. */
    const ws_entry *step;
    ws_kv_store *store;
    ws_sequence *sequence;
    int32_t *tokens;
    size_t length; /* of `tokens`. The sequence has fewer if it failed to read them again, and then catches up later */
    ws_buffer packing;

    /* For a ranking model. */
    ws_buffer inputs, strings;
};

/* Checks a caller's options, which may be NULL. The length and the batch stay 0 unless they are given. */
ws_status ws_read_context_options(const ws_context_options *given, ws_context_options *options, ws_workload *work);

/* Around whatever runs the executor. Both give WS_INTERRUPTED once for each cancellation. */
ws_status ws_context_enter(ws_context *context);
ws_status ws_context_leave(ws_context *context, ws_status status);

enum { WS_USUAL_BATCH = 512 };

static inline ws_status ws_require_language(const ws_model *model) {
    return model->language ? WS_OK : ws_fail(WS_INVALID, "This is a ranking model. Run it with ws_run.");
}
