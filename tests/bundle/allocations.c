/* Prints how often the library allocates while a bundle reads a prompt, and then while it decodes 1,000 tokens.
 * It is linked with --wrap for each of the functions below. A second argument is a memory budget. */
#include <stdio.h>
#include <stdlib.h>
#include <woodstar.h>

static _Atomic long allocations;

static void count_one(void) { allocations++; }

#define COUNTED(name, parameters, arguments) \
    void *__real_##name parameters;          \
    void *__wrap_##name parameters { return count_one(), __real_##name arguments; }
COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *old, size_t size), (old, size))
COUNTED(mmap64, (void *at, size_t size, int use, int flags, int file, long offset),
        (at, size, use, flags, file, offset))

int main(int count, char **arguments) {
    static char scratch[WS_VOCAB_DECODE_SCRATCH];
    static float logits[1 << 18];
    ws_context_options shape = {.size = sizeof shape, .threads = 2, .length = 1024};
    ws_model_options options = {
        .size = sizeof options, .memory = count > 2 ? strtoull(arguments[2], NULL, 10) : 0, .context = &shape};
    ws_sampler_options sampling = {
        .size = sizeof sampling, .temperature = 2, .top_p = 0.9f, .repetition_penalty = 1.1f};
    ws_model *model;
    ws_context *context;
    ws_sampler *sampler;
    ws_vocab_decoder *decoder;
    int32_t token;
    const char *text;
    size_t size;
    bool failed = ws_model_load(arguments[1], &options, &model) || ws_context_new(model, &shape, &context) ||
                  ws_sampler_new(model, &sampling, &sampler) ||
                  ws_vocab_decoder_start(ws_model_vocab(model), NULL, scratch, sizeof scratch, &decoder) ||
                  ws_eval(context, (int32_t[]){1}, 1, logits, 1 << 18);
    long before = allocations;
    for (int i = 0; i < 1000 && !failed; i++)
        failed = ws_sample(sampler, logits, 1 << 18, &token) || ws_vocab_decoder_push(decoder, token, &text, &size) ||
                 ws_eval(context, &token, 1, logits, 1 << 18);
    if (failed) return fputs(ws_last_error(), stderr), 1;
    printf("%ld %ld\n", before, allocations - before);
    return 0;
}
