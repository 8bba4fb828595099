/* The edges of each call for language models. Arguments: a bundle, one of 18 MB of experts, and a ranking model's. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <woodstar.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, ws_last_error()), exit(1)))
#define OK(call) CHECK((call) == WS_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(ws_last_error(), words))

enum { WIDTH = 263, LENGTH = 150, THREADS = 3 };
static int32_t ids[1024];
static float rows[LENGTH][WIDTH];

static bool equal(const float *a, const float *b) { return !memcmp(a, b, WIDTH * sizeof *a); }

static ws_context *new_context(ws_model *model, ws_context_options options) {
    ws_context *context;
    options.size = sizeof options;
    OK(ws_context_new(model, &options, &context));
    return context;
}

static void fill_rows(ws_model *model) {
    ws_context *context = new_context(model, (ws_context_options){.batch_tokens = 64});
    OK(ws_eval_all(context, ids, LENGTH, *rows, LENGTH * WIDTH));
    ws_context_free(context);
}

static void evaluating(ws_model *model) {
    float logits[WIDTH + 1] = {[WIDTH] = 7};
    size_t reused;
    ws_context *context = new_context(model, (ws_context_options){.length = LENGTH, .batch_tokens = 40});
    FAILS(ws_eval(context, ids, 0, logits, WIDTH), WS_INVALID, "at least one token");
    FAILS(ws_eval(context, (int32_t[]){1, WIDTH}, 2, logits, WIDTH), WS_INVALID, "Token id 263, at position 1");
    FAILS(ws_eval(context, (int32_t[]){-1}, 1, logits, WIDTH), WS_INVALID, "out of range");
    FAILS(ws_eval(context, ids, LENGTH + 1, logits, WIDTH), WS_INVALID, "maximum context length is 150");
    FAILS(ws_eval(context, ids, 1, logits, WIDTH - 1), WS_TOO_SMALL, "263 floats");
    FAILS(ws_eval_all(context, ids, 2, logits, WIDTH), WS_TOO_SMALL, "526 floats");
    FAILS(ws_run(context, NULL, NULL, 0, NULL, 0), WS_INVALID, "language model");
    CHECK(ws_context_length(context) == 0 && ws_context_capacity(context) == LENGTH);

    OK(ws_eval(context, ids, 99, NULL, 0));
    OK(ws_eval(context, ids + 99, 51, logits, WIDTH + 1));
    CHECK(equal(logits, rows[LENGTH - 1]) && logits[WIDTH] == 7);
    FAILS(ws_eval(context, ids, 1, NULL, 0), WS_INVALID, "151 tokens");
    OK(ws_eval_prompt(context, ids, 70, logits, WIDTH, &reused));
    CHECK(reused == 69 && equal(logits, rows[69]) && ws_context_length(context) == 70);

    OK(ws_context_save(context, "saved"));
    ws_context_reset(context);
    OK(ws_eval(context, ids + 5, 3, NULL, 0));
    OK(ws_context_restore(context, "saved"));
    OK(ws_eval_prompt(context, ids, 80, logits, WIDTH, &reused));
    CHECK(reused == 70 && equal(logits, rows[79]));
    FAILS(ws_context_save(context, "no folder/saved"), WS_UNWRITABLE, "no folder/saved");
    FAILS(ws_context_restore(context, "missing"), WS_UNREADABLE, "missing");
    CHECK(ws_context_length(context) == 0);
    ws_context_free(context);

    context = new_context(model, (ws_context_options){.kv_type = WS_KV_F32});
    FAILS(ws_context_restore(context, "saved"), WS_STALE, "another KV type");
    ws_context_free(context);
    context = new_context(model, (ws_context_options){.length = 69});
    FAILS(ws_context_restore(context, "saved"), WS_INVALID, "more than the context");
    ws_context_free(context);
}

static void options(ws_model *model) {
    ws_context *context;
    struct {
        ws_context_options known;
        size_t later;
    } newer = {{.size = sizeof newer}, 1};
    FAILS(ws_context_new(model, &newer.known, &context), WS_INVALID, "Upgrade");
    FAILS(ws_context_new(model, &(ws_context_options){.threads = 1}, &context), WS_INVALID, "sizeof");
    ws_context_options older = {.size = 2 * sizeof(size_t), .threads = 3, .length = 5};
    OK(ws_context_new(model, &older, &context));
    CHECK(ws_context_threads(context) == 3 && ws_context_capacity(context) == 1024);
    ws_context_free(context);
    ws_context_options far = {.size = sizeof far, .cpus = (int[]){5000}, .cpu_count = 1};
    FAILS(ws_context_new(model, &far, &context), WS_INVALID, "cpus");
    CHECK(!context);

    ws_sampler *sampler;
    int32_t token;
    FAILS(ws_sampler_new(model, &(ws_sampler_options){.size = sizeof(ws_sampler_options), .top_p = 2}, &sampler),
          WS_INVALID, "range");
    OK(ws_sampler_new(model, NULL, &sampler));
    FAILS(ws_sample(sampler, rows[0], WIDTH - 1, &token), WS_INVALID, "263 logits");
    OK(ws_sampler_bias(sampler, 9, 100));
    OK(ws_sample(sampler, rows[0], WIDTH, &token));
    CHECK(token == 9 && !ws_model_is_end(model, 9) && ws_model_is_end(model, 258));
    ws_sampler_free(sampler);
    ws_sampler_free(NULL), ws_context_free(NULL), ws_model_free(NULL);
}

static void prompts(const ws_model *model) {
    int32_t tokens[4] = {0, 0, -7};
    size_t count;
    FAILS(ws_encode_prompt(model, "a<|im_end|>c", 12, tokens, 2, &count), WS_TOO_SMALL, "3 tokens");
    CHECK(count == 3 && tokens[0] == 'a' && tokens[1] == 258 && tokens[2] == -7);
    FAILS(ws_encode_prompt(model, "\xff", 1, tokens, 4, &count), WS_INVALID, "UTF-8");
    const ws_message turns[] = {{WS_SPEAKER_SYSTEM, "", 0},
                                {WS_SPEAKER_USER, NULL, 0},
                                {WS_SPEAKER_ASSISTANT, "", 0},
                                {WS_SPEAKER_USER, NULL, 1}};
    FAILS(ws_encode_chat(model, turns, 2, NULL, 0, &count), WS_TOO_SMALL, "room for 0");
    FAILS(ws_encode_chat(model, turns, 4, NULL, 0, &count), WS_INVALID, "NULL");
    for (size_t first = 0; first < 3; first++)
        FAILS(ws_encode_chat(model, turns + first, 3 - first, NULL, 0, &count), WS_INVALID, "take turns");
    FAILS(ws_encode_chat(model, turns, 1, NULL, 0, &count), WS_INVALID, "take turns");
    FAILS(ws_encode_chat(model, NULL, 0, NULL, 0, &count), WS_INVALID, "take turns");
}

static void *decode_alone(void *model) {
    float logits[WIDTH];
    ws_context *context = new_context(model, (ws_context_options){0});
    for (int i = 0; i < 40; i++) {
        OK(ws_eval(context, ids + i, 1, logits, WIDTH));
        CHECK(equal(logits, rows[i]));
    }
    ws_context_free(context);
    return NULL;
}

static void decode_together(ws_model *model) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, decode_alone, model));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void *cancel_soon(void *context) {
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    ws_context_cancel(context);
    return NULL;
}

static void cancelling(ws_model *model) {
    float logits[WIDTH];
    ws_context *context = new_context(model, (ws_context_options){0});
    ws_context_cancel(context);
    FAILS(ws_eval(context, ids, 1, NULL, 0), WS_INTERRUPTED, "cancelled");
    pthread_t other;
    CHECK(!pthread_create(&other, NULL, cancel_soon, context));
    ws_status status = WS_OK;
    for (; status == WS_OK; status = ws_eval(context, ids, 500, NULL, 0)) ws_context_reset(context);
    pthread_join(other, NULL);
    CHECK(status == WS_INTERRUPTED);
    OK(ws_eval_prompt(context, ids, 9, logits, WIDTH, NULL));
    CHECK(equal(logits, rows[8]));
    ws_context_free(context);
}

static void under_a_budget(const char *path) {
    ws_model *model;
    OK(ws_model_load(path, NULL, &model));
    fill_rows(model);
    ws_model_free(model);

    ws_model_options tight = {.size = sizeof tight, .memory = 1, .contexts = THREADS};
    FAILS(ws_model_load(path, &tight, &model), WS_NO_MEMORY, "would do is ");
    tight.memory = 1000000 * strtoull(strstr(ws_last_error(), "would do is ") + 12, NULL, 10);
    OK(ws_model_load(path, &tight, &model));
    decode_together(model);
    cancelling(model);
    ws_pool_counts pool = {.size = sizeof pool};
    OK(ws_model_pool(model, &pool));
    CHECK(pool.bytes && pool.bytes < 12000000 && pool.hits && pool.misses && pool.bytes_read > pool.bytes);

    ws_context *contexts[THREADS], *more;
    ws_context_options wide = {.size = sizeof wide, .length = 100000};
    FAILS(ws_context_new(model, &wide, &more), WS_NO_MEMORY, "more than the budget");
    for (int i = 0; i < THREADS; i++) OK(ws_context_new(model, NULL, &contexts[i]));
    FAILS(ws_context_new(model, NULL, &more), WS_NO_MEMORY, "for 3 contexts");
    for (int i = 0; i < THREADS; i++) ws_context_free(contexts[i]);
    ws_model_free(model);
}

static void the_other_kind(const char *path) {
    ws_model *model;
    ws_sampler *sampler;
    size_t count;
    OK(ws_model_load(path, NULL, &model));
    ws_context *context = new_context(model, (ws_context_options){0});
    FAILS(ws_eval(context, ids, 1, NULL, 0), WS_INVALID, "ranking model");
    FAILS(ws_context_save(context, "saved"), WS_INVALID, "ranking model");
    FAILS(ws_sampler_new(model, NULL, &sampler), WS_INVALID, "ranking model");
    FAILS(ws_encode_prompt(model, "a", 1, NULL, 0, &count), WS_INVALID, "ranking model");
    CHECK(!ws_model_logits_size(model) && !ws_model_vocab(model) && !ws_model_has_chat(model));

    int64_t wanted[3] = {1, 2, 40};
    float y[20];
    ws_array input, output = {.name = "y", .data = y, .capacity = sizeof y - 1};
    CHECK(ws_model_input(model, NULL, 0, &input) && !strcmp(input.name, "ids") && input.shape[1] == -1);
    CHECK(!ws_model_output(model, NULL, 1, &(ws_array){0}) && !ws_model_signature(model, 1));
    input = (ws_array){"ids", WS_DTYPE_INT64, 2, {1, 2}, wanted, 15};
    FAILS(ws_run(context, NULL, &input, 1, &output, 1), WS_INVALID, "a capacity of 15 bytes");
    input.capacity = sizeof wanted;
    FAILS(ws_run(context, NULL, &input, 1, &output, 1), WS_TOO_SMALL, "needs 80 bytes");
    CHECK(output.dtype == WS_DTYPE_FLOAT32 && output.rank == 2 && output.shape[1] == 20);
    output.capacity = sizeof y;
    OK(ws_run(context, ws_model_signature(model, 0), &input, 1, &output, 1));
    FAILS(ws_run(context, "other", &input, 1, &output, 1), WS_INVALID, "no signature 'other'");
    FAILS(ws_run(context, NULL, (ws_array[]){input, input}, 2, &output, 1), WS_INVALID, "given twice");
    FAILS(ws_run(context, NULL, NULL, 0, &output, 1), WS_INVALID, "lacks the input 'ids'");
    FAILS(ws_run(context, NULL, &input, 1, &(ws_array){.name = "z"}, 1), WS_INVALID, "'z'");
    input.shape[1] = 3;
    FAILS(ws_run(context, NULL, &input, 1, &output, 1), WS_INVALID, "40 is out of range");
    input.dtype = WS_DTYPE_INT32;
    FAILS(ws_run(context, NULL, &input, 1, &output, 1), WS_INVALID, "must be i64");
    ws_context_free(context);
    context = new_context(model, (ws_context_options){.working_memory = 100});
    input = (ws_array){"ids", WS_DTYPE_INT64, 2, {1, 2}, wanted, sizeof wanted};
    FAILS(ws_run(context, NULL, &input, 1, &output, 1), WS_NO_MEMORY, "over 100 bytes of working memory");
    ws_context_free(context);
    ws_model_free(model);
}

int main(int count, char **paths) {
    CHECK(count == 4);
    for (int i = 0; i < 1024; i++) ids[i] = (i * i * 7 + i) % 256;
    ws_model *model;
    FAILS(ws_model_load("missing", NULL, &model), WS_UNREADABLE, "missing");
    FAILS(ws_model_load(".", NULL, &model), WS_UNREADABLE, "not an ordinary file");
    OK(ws_model_load(paths[1], &(ws_model_options){.size = sizeof(ws_model_options), .verify = true}, &model));
    fill_rows(model);
    evaluating(model);
    options(model);
    prompts(model);
    decode_together(model);
    cancelling(model);
    ws_model_free(model);
    fwrite(rows, sizeof rows, 1, stdout);
    under_a_budget(paths[2]);
    the_other_kind(paths[3]);
    return 0;
}
