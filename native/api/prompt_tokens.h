/* Encodes a prompt as Python's `encode_prompt` does. */
#pragma once

#include "runtime/error.h"

/* A control token that covers one of the `literals`, which are ascending offsets, stays text. */
typedef struct {
    char *text;
    size_t *literals;
    size_t size, literal_count;
    bool adds_start; /* the vocabulary's start token, unless the text begins with it */
} ws_prompt;

ws_status ws_prompt_tokens(const ws_vocab *vocab, const ws_prompt *prompt, int32_t *tokens, size_t capacity,
                           size_t *count);
