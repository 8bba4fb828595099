/* Prompts that part from one another, in a bundle. Writes how many tokens each reused, as a float, and its logits. */
#include <stdio.h>
#include <stdlib.h>
#include <woodstar.h>

#define OK(call) ((call) == WS_OK ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, ws_last_error()), exit(1)))

enum { WIDTH = 263, SHARED = 200, LENGTH = 500 };
static int32_t ids[LENGTH];
static float result[1 + WIDTH];

static void show(size_t reused) {
    result[0] = (float)reused;
    fwrite(result, sizeof result, 1, stdout);
}

static void ask(ws_context *context, int ending, size_t count) {
    size_t reused;
    for (int i = 0; i < LENGTH; i++) ids[i] = (7 * i * i + i + (i < SHARED ? 0 : ending)) % 256;
    OK(ws_eval_prompt(context, ids, count, result + 1, WIDTH, &reused));
    show(reused);
}

int main(int count, char **arguments) {
    ws_model *model;
    ws_context *context;
    if (count != 2) return 2;
    OK(ws_model_load(arguments[1], NULL, &model));
    OK(ws_context_new(model, &(ws_context_options){.size = sizeof(ws_context_options), .batch_tokens = 90}, &context));
    ask(context, 0, 95);
    for (int i = 95; i < 105; i++) OK(ws_eval(context, ids + i, 1, result + 1, WIDTH));
    show(0);
    ws_context_reset(context);
    for (int ending = 0; ending < 2; ending++) ask(context, ending, LENGTH);
    OK(ws_context_save(context, "saved"));
    ws_context_reset(context);
    OK(ws_context_restore(context, "saved"));
    ask(context, 2, LENGTH);
    ask(context, 2, LENGTH);
    ws_context_free(context);
    ws_model_free(model);
    return 0;
}
