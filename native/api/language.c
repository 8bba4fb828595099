/* Running a language model: evaluating, saving and sampling. */
#include <string.h>

#include "api/model.h"
#include "api/options.h"
#include "runtime/sampler.h"
#include "runtime/saved_prompt.h"
#include "runtime/step.h"

size_t ws_context_length(const ws_context *self) { return self->length; }

size_t ws_context_capacity(const ws_context *self) { return self->sequence ? (size_t)self->work.length : 0; }

void ws_context_reset(ws_context *self) {
    if (self->sequence) ws_sequence_rewind(self->sequence, 0);
    self->length = 0;
}

/* `kept` tokens come before these, and `rows` of logits are wanted. */
static ws_status check_request(const ws_context *self, size_t kept, const int32_t *tokens, size_t count, size_t rows,
                               size_t capacity) {
    WS_TRY(ws_require_language(self->model));
    const size_t outputs = ws_model_logits_size(self->model);
    if (!tokens || !count) return ws_fail(WS_INVALID, "The model needs at least one token.");
    if (count > ws_context_capacity(self) - kept)
        return ws_fail(WS_INVALID, "That makes %zu tokens, but the maximum context length is %zu tokens.", kept + count,
                       ws_context_capacity(self));
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= outputs)
            return ws_fail(WS_INVALID, "Token id %ld, at position %zu, is out of range: the model has ids 0 to %zu.",
                           (long)tokens[i], kept + i, outputs - 1);
    if (capacity / outputs >= rows) return WS_OK;
    return ws_fail(WS_TOO_SMALL, "The logits need room for %zu floats, and have %zu.", rows * outputs, capacity);
}

static ws_status run_step(ws_context *self, const int32_t *tokens, int64_t count, int64_t rows, float *logits) {
    const int64_t outputs = self->model->language->outputs, length = ws_sequence_length(self->sequence);
    WS_TRY(ws_context_enter(self));
    ws_status status =
        ws_step(self->executor, self->step, &self->packing, &(ws_piece){self->sequence, tokens, count, rows}, 1,
                &(ws_tensor){logits, WS_F32, false, 2, {rows, outputs}});
    WS_TRY(ws_context_leave(self, status));
    memmove(self->tokens + length, tokens, (size_t)count * sizeof *tokens);
    for (int64_t row = 0; row < rows; row++) {
        if (self->model->plan->level->find_largest(logits + row * outputs, outputs) >= 0) continue;
        ws_sequence_rewind(self->sequence, length);
        return ws_fail(WS_NOT_FINITE, "The model gave logits that are not finite at position %lld. Verify its weights.",
                       (long long)(length + count - rows + row));
    }
    if (self->length < (size_t)(length + count)) self->length = (size_t)(length + count);
    return WS_OK;
}

static ws_status run_steps(ws_context *self, const int32_t *tokens, size_t count, float *logits, bool every_row) {
    for (int64_t left = (int64_t)count; left;) {
        int64_t step = left < self->work.batch_tokens ? left : self->work.batch_tokens;
        int64_t rows = !logits ? 0 : every_row ? step : step == left;
        WS_TRY(run_step(self, tokens, step, rows, logits));
        tokens += step, left -= step;
        if (logits) logits += rows * self->model->language->outputs;
    }
    return WS_OK;
}

static ws_status catch_up(ws_context *self) {
    const size_t computed = (size_t)ws_sequence_length(self->sequence);
    return run_steps(self, self->tokens + computed, self->length - computed, NULL, false);
}

/* A model that computes long sequences differently forgets a sequence's state when it becomes one, or stays short after
 * all. */
static ws_status append(ws_context *self, const int32_t *tokens, size_t count, float *logits, bool every_row) {
    ws_sequence_expect(self->sequence, (int64_t)(self->length + count));
    WS_TRY(catch_up(self));
    return run_steps(self, tokens, count, logits, every_row);
}

ws_status ws_eval(ws_context *self, const int32_t *tokens, size_t count, float *logits, size_t capacity) {
    WS_TRY(check_request(self, ws_context_length(self), tokens, count, logits != NULL, capacity));
    return append(self, tokens, count, logits, false);
}

ws_status ws_eval_all(ws_context *self, const int32_t *tokens, size_t count, float *logits, size_t capacity) {
    WS_TRY(check_request(self, ws_context_length(self), tokens, count, logits ? count : 0, capacity));
    return append(self, tokens, count, logits, true);
}

ws_status ws_eval_prompt(ws_context *self, const int32_t *tokens, size_t count, float *logits, size_t capacity,
                         size_t *reused) {
    if (reused) *reused = 0;
    WS_TRY(check_request(self, 0, tokens, count, logits != NULL, capacity));
    ws_sequence_expect(self->sequence, (int64_t)count);
    size_t shared = 0; /* the last token runs in any case, for its logits */
    while (shared < ws_context_length(self) && shared < count - 1 && self->tokens[shared] == tokens[shared]) shared++;
    ws_sequence_keep_snapshots(self->sequence, (int64_t)shared, (int64_t)count);
    shared = (size_t)ws_sequence_resumable(self->sequence, (int64_t)shared);
    ws_sequence_rewind(self->sequence, (int64_t)shared);
    self->length = shared;
    if (reused) *reused = shared;
    return append(self, tokens + shared, count - shared, logits, false);
}

static uint64_t identity_of(const ws_context *self) {
    return ws_state_identity(self->model->head->head_checksum, self->model->plan->level, self->work.kv_type);
}

static ws_status check_path(const ws_context *self, const char *path) {
    return path ? ws_require_language(self->model) : ws_fail(WS_INVALID, "The path is NULL.");
}

ws_status ws_context_save(ws_context *self, const char *path) {
    WS_TRY(check_path(self, path));
    WS_TRY(catch_up(self));
    return ws_save_prompt(path, identity_of(self), self->store, self->sequence, self->tokens);
}

ws_status ws_context_restore(ws_context *self, const char *path) {
    ws_context_reset(self);
    WS_TRY(check_path(self, path));
    WS_TRY(ws_restore_prompt(path, identity_of(self), self->store, self->sequence, self->tokens, self->work.length));
    self->length = (size_t)ws_sequence_length(self->sequence);
    return WS_OK;
}

ws_status ws_model_sampling(const ws_model *model, ws_sampler_options *options) {
    WS_TRY(ws_require_language(model));
    const ws_language *own = model->language;
    ws_sampler_options found = {.top_k = (size_t)own->top_k,
                                .repetition_window = (size_t)own->repetition_window,
                                .temperature = own->temperature,
                                .top_p = own->top_p,
                                .min_p = own->min_p,
                                .repetition_penalty = own->repetition_penalty};
    return ws_write_result(options, &found, sizeof found);
}

static ws_status suppress_tokens(const ws_model *model, ws_sampler *sampler) {
    const float beyond_any_logit = -1e30f;
    const ws_memory ids = ws_bundle_section(model->head, "suppress");
    for (size_t i = 0; i < ids.bytes / sizeof(int32_t); i++)
        WS_TRY(ws_sampler_bias(sampler, ((const int32_t *)ids.data)[i], beyond_any_logit));
    return WS_OK;
}

ws_status ws_sampler_new(const ws_model *model, const ws_sampler_options *given, ws_sampler **out) {
    *out = NULL;
    ws_sampler_options options = {.size = sizeof options};
    WS_TRY(ws_model_sampling(model, &options));
    if (given) WS_TRY(ws_read_options(given, &options, sizeof options));
    ws_sampling sampling = {model->language->choices,
                            options.temperature,
                            (int64_t)options.top_k,
                            options.top_p ? options.top_p : 1,
                            options.min_p,
                            options.repetition_penalty ? options.repetition_penalty : 1,
                            (int64_t)options.repetition_window,
                            options.seed,
                            options.presence_penalty,
                            options.frequency_penalty};
    WS_TRY(ws_sampler_make(&sampling, model->plan->level, true, out));
    if (suppress_tokens(model, *out) == WS_OK) return WS_OK;
    ws_sampler_free(*out), *out = NULL;
    return ws_fail_section("suppress");
}

ws_status ws_sample(ws_sampler *sampler, const float *logits, size_t count, int32_t *token) {
    return ws_sample_among(sampler, logits, logits ? (int64_t)count : 0, NULL, token);
}
