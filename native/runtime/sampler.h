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

/* woodstar.h has the other calls. */
ws_status ws_sampler_make(const ws_sampling *options, const ws_level *level, bool owns_scratch, ws_sampler **out);
/* Samplers that take turns can share scratch, of this many floats for each choice. Give it before each draw. */
enum { WS_SAMPLER_SCRATCH = 3 };
void ws_sampler_use_scratch(ws_sampler *sampler, float *scratch);
/* `allowed` is NULL, or has a bit for each choice, the lowest first. */
ws_status ws_sample_among(ws_sampler *sampler, const float *logits, int64_t count, const uint8_t *allowed,
                          int32_t *token);
