/* A call is cancelled just as it takes a LongRoPE model's sequence past its limit of 100. Writes the logits of what
 * follows: a token that stays short, the same call again, and that call after saving and restoring. */
#include <stdio.h>
#include <stdlib.h>
#include <woodstar.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, ws_last_error()), exit(1)))
#define OK(call) CHECK((call) == WS_OK)

enum { WIDTH = 263, SHORT = 95, LONG = 105 };
static int32_t ids[LONG];

static void fail_to_cross(ws_context *context) {
    OK(ws_eval_prompt(context, ids, SHORT, NULL, 0, NULL));
    ws_context_cancel(context);
    CHECK(ws_eval(context, ids + SHORT, LONG - SHORT, NULL, 0) == WS_INTERRUPTED);
    CHECK(ws_context_length(context) == SHORT);
}

static void go_on_to(ws_context *context, size_t length) {
    float logits[WIDTH];
    OK(ws_eval(context, ids + SHORT, length - SHORT, logits, WIDTH));
    CHECK(ws_context_length(context) == length);
    fwrite(logits, sizeof logits, 1, stdout);
}

int main(int count, char **arguments) {
    ws_model *model;
    ws_context *context;
    CHECK(count == 2);
    for (int i = 0; i < LONG; i++) ids[i] = (7 * i * i + i) % 256;
    OK(ws_model_load(arguments[1], NULL, &model));
    OK(ws_context_new(model, &(ws_context_options){.size = sizeof(ws_context_options), .batch_tokens = 40}, &context));
    fail_to_cross(context);
    go_on_to(context, SHORT + 1);
    fail_to_cross(context);
    go_on_to(context, LONG);
    fail_to_cross(context);
    OK(ws_context_save(context, "saved"));
    OK(ws_context_restore(context, "saved"));
    go_on_to(context, LONG);
    ws_context_free(context);
    ws_model_free(model);
    return 0;
}
