/* One answer: reading its prompt, drawing its tokens, and reporting what that took. */
#include <float.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "run.h"

enum { MOST_STAGES = 256 };

static ws_context *_Atomic answering;

static void interrupt(int number) {
    (void)number;
    ws_context *context = answering;
    if (context) ws_context_cancel(context);
}

static ws_sampler *new_sampler(const session *self) {
    const arguments *given = self->given;
    ws_sampler_options options = {.size = sizeof options};
    require(ws_model_sampling(self->model, &options));
    if (!options.temperature && (given->top_k >= 0 || given->top_p >= 0 || given->min_p >= 0)) options.temperature = 1;
    if (given->temperature >= 0) options.temperature = given->temperature < 1e-6 ? 0 : (float)given->temperature;
    if (given->top_k >= 0) options.top_k = (size_t)given->top_k;
    if (given->top_p >= 0) options.top_p = given->top_p > FLT_MIN ? (float)given->top_p : FLT_MIN;
    if (given->min_p >= 0) options.min_p = (float)given->min_p;
    if (given->repetition_penalty >= 0) options.repetition_penalty = (float)given->repetition_penalty;
    options.seed =
        given->has_seed ? given->seed : (uint64_t)(seconds() * 1e9) ^ (uint64_t)time(NULL) << 32 ^ (uint64_t)getpid();
    ws_sampler *sampler;
    require(ws_sampler_new(self->model, &options, &sampler));
    ws_sampler_remember(sampler, self->tokens, self->token_count);
    return sampler;
}

static int by_falling_time(const void *a, const void *b) {
    double first = ((const ws_stage_cost *)a)->seconds, second = ((const ws_stage_cost *)b)->seconds;
    return (first < second) - (first > second);
}

/* A phase's costs wait for the end of the answer, so that they don't break into its text. */
typedef struct {
    size_t tokens, stage_count;
    double seconds;
    ws_stage_cost stages[MOST_STAGES];
    ws_pool_counts before, after;
} phase;

static void begin_phase(const session *self, phase *out) {
    out->before.size = out->after.size = sizeof out->before;
    require(ws_model_pool(self->model, &out->before));
    if (self->given->profile) ws_context_start_profile(self->context);
    out->tokens = 0, out->seconds = -seconds();
}

static void end_phase(const session *self, phase *out) {
    out->seconds += seconds();
    require(ws_model_pool(self->model, &out->after));
    if (self->given->profile)
        require(ws_context_stop_profile(self->context, out->stages, MOST_STAGES, &out->stage_count));
}

static void show_phase(const char *name, phase *of) {
    if (!of->tokens) return;
    qsort(of->stages, of->stage_count, sizeof *of->stages, by_falling_time);
    note("\n%-40s %8s %10s %7s %8s %7s %8s", name, "calls", "ms", "share", "waiting", "GB/s", "GOP/s");
    for (const ws_stage_cost *cost = of->stages; cost < of->stages + of->stage_count; cost++) {
        double spent = cost->seconds + 1e-12;
        note("%-40.40s %8llu %10.1f %6.1f%% %7.0f%% %7.1f %8.1f", cost->label, (unsigned long long)cost->calls,
             1e3 * spent, 100 * spent / of->seconds, 100 * cost->waiting_seconds / spent,
             cost->bytes_read / spent / 1e9, cost->operations / spent / 1e9);
    }
    if (!of->after.bytes) return;
    double hits = (double)(of->after.hits - of->before.hits),
           foreseen = (double)(of->after.foreseen - of->before.foreseen);
    double uses = hits + foreseen + (double)(of->after.misses - of->before.misses) + 1e-9;
    note("Pool of %.0f MB: %.1f%% hits, %.1f%% foreseen, %.1f MB read, %.1f ms stalled.", (double)of->after.bytes / 1e6,
         100 * hits / uses, 100 * foreseen / uses, (double)(of->after.bytes_read - of->before.bytes_read) / 1e6,
         1e3 * (of->after.stalled_seconds - of->before.stalled_seconds));
}

static void save_prompt(session *self) {
    ws_status status = ws_context_save(self->context, self->given->prompt_cache);
    if (status != WS_OK) note("The prompt is not saved. %s", ws_last_error()), self->status = FAILED;
}

typedef struct {
    const arguments *given;
    text *said;
    char last;
} output;

static void put(output *to, const char *data, size_t size) {
    if (to->said) add_text(to->said, data, size);
    if (to->given->ids || !size) return;
    show(data, size);
    to->last = data[size - 1];
}

static ws_status decode(session *self, bool continues, text *said, size_t *drawn, size_t *steps) {
    const arguments *given = self->given;
    const size_t width = ws_model_logits_size(self->model),
                 room = ws_context_capacity(self->context) - self->token_count;
    size_t scratch_size = WS_VOCAB_DECODE_SCRATCH, size;
    for (size_t i = 0; i < given->stop_count; i++) scratch_size += 16 * given->stops[i].size;
    void *scratch = resize(NULL, scratch_size);
    ws_vocab_decode_options options = {sizeof options, true, continues, given->stops, given->stop_count};
    ws_vocab_decoder *decoder;
    require(ws_vocab_decoder_start(ws_model_vocab(self->model), &options, scratch, scratch_size, &decoder));
    ws_sampler *sampler = new_sampler(self);
    output to = {given, said, 0};
    const char *piece;
    ws_status status = WS_OK;
    while (status == WS_OK && *drawn < given->max_tokens) {
        int32_t token;
        char id[16];
        require(ws_sample(sampler, self->logits, width, &token));
        if (given->ids) show(id, (size_t)snprintf(id, sizeof id, "%s%ld", *drawn ? " " : "", (long)token));
        ++*drawn;
        if (ws_model_is_end(self->model, token) && !given->ignore_eos) break;
        require(ws_vocab_decoder_push(decoder, token, &piece, &size));
        put(&to, piece, size);
        if (ws_vocab_decoder_stopped(decoder) || *drawn == given->max_tokens || *drawn == room) break;
        status = ws_eval(self->context, &token, 1, self->logits, width);
        *steps += status == WS_OK;
    }
    ws_vocab_decoder_finish(decoder, &piece, &size);
    put(&to, piece, size);
    if (to.last != '\n') show("\n", 1);
    if (*drawn == room)
        note("The answer was cut off: the context of %zu tokens is full.", ws_context_capacity(self->context));
    ws_sampler_free(sampler);
    free(scratch);
    return status;
}

bool answer(session *self, bool continues, text *said) {
    static phase prompt, decoding;
    size_t reused, drawn = 0;
    answering = self->context;
    signal(SIGINT, interrupt);
    begin_phase(self, &prompt);
    ws_status status = ws_eval_prompt(self->context, self->tokens, self->token_count, self->logits,
                                      ws_model_logits_size(self->model), &reused);
    end_phase(self, &prompt);
    prompt.tokens = self->token_count - reused;
    if (status == WS_OK && self->given->prompt_cache && prompt.tokens > 1) save_prompt(self);
    begin_phase(self, &decoding);
    if (status == WS_OK) status = decode(self, continues, said, &drawn, &decoding.tokens);
    end_phase(self, &decoding);
    signal(SIGINT, SIG_DFL);
    answering = NULL;
    if (status == WS_INTERRUPTED) return false;
    require(status);
    if (!self->given->chat || self->given->profile)
        note(
            "Prompt: %zu tokens at %.1f tokens/s (%zu more reused). Decode: %zu tokens at %.1f tokens/s. %zu thread%s, "
            "kernel level %s.",
            prompt.tokens, (double)prompt.tokens / prompt.seconds, reused, drawn,
            (double)decoding.tokens / decoding.seconds, ws_context_threads(self->context),
            ws_context_threads(self->context) == 1 ? "" : "s", ws_model_kernel_level(self->model));
    if (self->given->profile) show_phase("Prompt", &prompt), show_phase("Decode", &decoding);
    return true;
}
