/* Chooses the next token. The filters apply in transformers' order: repetition penalty, biases, temperature, top-k,
 * top-p, min-p. Tokens that tie with the last one that a filter keeps are kept too. */
#pragma once

#include <stdint.h>

#include "kernels/levels.h"
#include "runtime/error.h"

typedef struct {
    int64_t choices;           /* only ids below this are chosen */
    float temperature;         /* 0 is greedy */
    int64_t top_k;             /* 0 for none */
    float top_p, min_p;        /* 1 and 0 for none */
    float repetition_penalty;  /* 1 for none */
    int64_t repetition_window; /* 0 for every token */
    uint64_t seed;
    float presence_penalty;  /* taken once from the logit of each token that was drawn */
    float frequency_penalty; /* taken for each time that it was */
} ws_sampling;

typedef struct ws_sampler ws_sampler;

ws_status ws_sampler_new(const ws_sampling *options, const ws_level *level, ws_sampler **out);
void ws_sampler_free(ws_sampler *sampler);

/* Puts tokens into the repetition penalty's window. `ws_sample` does so for the ones that it chooses. */
void ws_sampler_remember(ws_sampler *sampler, const int32_t *tokens, int64_t count);
/* Adds `bias` to a token's logit from now on. */
ws_status ws_sampler_bias(ws_sampler *sampler, int32_t token, float bias);
/* `allowed` is NULL, or has a bit for each choice, the lowest first. */
ws_status ws_sample(ws_sampler *sampler, const float *logits, int64_t count, const uint8_t *allowed, int32_t *token);
