/* Answers a question from a language model's bundle:  complete smol.wsb "Why is the sky blue?" */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <woodstar.h>

enum { MOST_PROMPT_TOKENS = 512, MOST_NEW_TOKENS = 64 };

static void check(ws_status status) {
    if (status == WS_OK) return;
    fprintf(stderr, "%s\n", ws_last_error());
    exit(1);
}

int main(int count, char **arguments) {
    if (count != 3) return fputs("Give a bundle and a question.\n", stderr), 2;
    ws_model *model;
    ws_context *context;
    ws_sampler *sampler;
    check(ws_model_load(arguments[1], NULL, &model));
    check(ws_context_new(model, NULL, &context));
    check(ws_sampler_new(model, NULL, &sampler));

    int32_t prompt[MOST_PROMPT_TOKENS], token;
    size_t length, size, width = ws_model_logits_size(model);
    float *logits = malloc(width * sizeof *logits);
    ws_message question = {WS_SPEAKER_USER, arguments[2], strlen(arguments[2])};
    check(ws_encode_chat(model, &question, 1, prompt, MOST_PROMPT_TOKENS, &length));
    check(ws_eval(context, prompt, length, logits, width));
    ws_sampler_remember(sampler, prompt, length);

    static char scratch[WS_VOCAB_DECODE_SCRATCH];
    ws_vocab_decode_options plain = {.size = sizeof plain, .skip_special = true};
    ws_vocab_decoder *decoder;
    const char *text;
    check(ws_vocab_decoder_start(ws_model_vocab(model), &plain, scratch, sizeof scratch, &decoder));
    for (int drawn = 0; drawn < MOST_NEW_TOKENS; drawn++) {
        check(ws_sample(sampler, logits, width, &token));
        if (ws_model_is_end(model, token)) break;
        check(ws_vocab_decoder_push(decoder, token, &text, &size));
        fwrite(text, 1, size, stdout);
        fflush(stdout);
        check(ws_eval(context, &token, 1, logits, width));
    }
    ws_vocab_decoder_finish(decoder, &text, &size);
    printf("%.*s\n", (int)size, text);

    free(logits);
    ws_sampler_free(sampler);
    ws_context_free(context);
    ws_model_free(model);
    return 0;
}
