#include "runtime/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct ws_sampler {
    ws_sampling options;
    const ws_level *level;
    uint64_t random;
    int64_t remembered;
    /* Each of these has room for every choice. */
    int64_t *last_seen; /* 1 + the token's latest position, or 0 */
    int32_t *seen, seen_count;
    float *weights, *undecided;
    int32_t *ids;
    int32_t *biased, biased_count;
    float *biases;
    uint8_t *marks;
};

enum { IS_BIASED = 1, WAS_DRAWN = 2 };

ws_status ws_sampler_make(const ws_sampling *options, const ws_level *level, bool owns_scratch, ws_sampler **out) {
    if (options->choices < 1 || options->choices > INT32_MAX || !(options->temperature >= 0) || options->top_k < 0 ||
        !(options->top_p >= 0 && options->top_p <= 1) || !(options->min_p >= 0 && options->min_p <= 1) ||
        !(options->repetition_penalty > 0) || options->repetition_window < 0 ||
        !isfinite(options->presence_penalty + options->frequency_penalty))
        return ws_fail(WS_INVALID, "A sampling option is out of range.");
    size_t choices = (size_t)options->choices;
    const size_t scratch = owns_scratch ? WS_SAMPLER_SCRATCH : 0;
    ws_sampler *self = calloc(1, sizeof *self + choices * (sizeof(int64_t) + (3 + scratch) * sizeof(float) + 1));
    if (!self) return ws_fail(WS_NO_MEMORY, "Out of memory for a sampler.");
    *self = (ws_sampler){.options = *options, .level = level, .random = options->seed};
    self->last_seen = (int64_t *)(self + 1);
    self->seen = (int32_t *)(self->last_seen + choices);
    if (owns_scratch) ws_sampler_use_scratch(self, (float *)(self->seen + choices));
    self->biases = (float *)(self->seen + choices) + scratch * choices;
    self->biased = (int32_t *)(self->biases + choices);
    self->marks = (uint8_t *)(self->biased + choices);
    *out = self;
    return WS_OK;
}

void ws_sampler_use_scratch(ws_sampler *self, float *scratch) {
    self->weights = scratch;
    self->undecided = self->weights + self->options.choices;
    self->ids = (int32_t *)(self->undecided + self->options.choices);
}

void ws_sampler_free(ws_sampler *self) { free(self); }

void ws_sampler_remember(ws_sampler *self, const int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count && self->options.repetition_penalty != 1; i++) {
        self->remembered++;
        if (tokens[i] < 0 || tokens[i] >= self->options.choices) continue;
        if (!self->last_seen[tokens[i]]) self->seen[self->seen_count++] = tokens[i];
        self->last_seen[tokens[i]] = self->remembered;
    }
}

ws_status ws_sampler_bias(ws_sampler *self, int32_t token, float bias) {
    if (token < 0 || token >= self->options.choices || !isfinite(bias))
        return ws_fail(WS_INVALID, "Token %d cannot be given a bias of %g.", token, (double)bias);
    if (!(self->marks[token] & IS_BIASED)) self->biased[self->biased_count++] = token;
    self->marks[token] |= IS_BIASED;
    self->biases[token] += bias;
    return WS_OK;
}

static ws_status discourage(ws_sampler *self, int32_t token) {
    float penalty = self->options.frequency_penalty;
    if (!(self->marks[token] & WAS_DRAWN)) penalty += self->options.presence_penalty;
    self->marks[token] |= WAS_DRAWN;
    return ws_sampler_bias(self, token, -penalty);
}

/* SplitMix64, as a fraction in [0, 1). */
static double draw(ws_sampler *self) {
    uint64_t bits = self->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* A logit that is not finite stays so, and is reported. */
static const float *adjust(ws_sampler *self, const float *logits, const uint8_t *allowed) {
    const ws_sampling *options = &self->options;
    if (!self->seen_count && !self->biased_count && !allowed) return logits;
    float *scores = memcpy(self->weights, logits, (size_t)options->choices * sizeof(float));
    for (const int32_t *id = self->seen; id < self->seen + self->seen_count; id++) {
        if (options->repetition_window && self->remembered - self->last_seen[*id] >= options->repetition_window)
            continue;
        float score = scores[*id], penalty = options->repetition_penalty;
        if (isfinite(score))
            scores[*id] = fmaxf(-FLT_MAX, fminf(FLT_MAX, score > 0 ? score / penalty : score * penalty));
    }
    for (const int32_t *id = self->biased; id < self->biased + self->biased_count; id++)
        scores[*id] += self->biases[*id];
    for (int64_t id = 0; allowed && id < options->choices; id++)
        if (!(allowed[id / 8] >> id % 8 & 1) && isfinite(scores[id])) scores[id] = -FLT_MAX;
    return scores;
}

static float with_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The largest floor such that the weights at or above it reach `needed`, counted by mass or by number. It bisects
 * the weights' bit patterns, keeping only those still undecided, so nothing is sorted. Weights are in [0, 1]. */
static float find_floor(ws_sampler *self, int64_t count, double needed, bool by_mass) {
    const float *weights = self->weights;
    uint32_t low = 0, high = 0x3f800001; /* just above 1 */
    uint32_t middle = 0x39800000;        /* 2^-12: usually low enough, and leaves few */
    for (double above = 0; high - low > 1; middle = low + (high - low) / 2) {
        float pivot = with_bits(middle);
        double reached = above;
        for (int64_t i = 0; i < count; i++)
            if (weights[i] >= pivot) reached += by_mass ? weights[i] : 1;
        bool enough = reached >= needed && reached > 0;
        if (enough)
            low = middle;
        else
            high = middle, above = reached;
        int64_t kept = 0;
        for (int64_t i = 0; i < count; i++)
            if ((weights[i] >= pivot) == enough) self->undecided[kept++] = weights[i];
        weights = self->undecided, count = kept;
    }
    return with_bits(low);
}

/* The candidates: the first `count` weights, and their ids once any has been dropped. */
typedef struct {
    int64_t count;
    double mass;
    bool has_ids;
} candidates;

static candidates keep_from(ws_sampler *self, candidates from, float floor) {
    candidates kept = {0, 0, true};
    for (int64_t i = 0; i < from.count; i++) {
        if (self->weights[i] < floor) continue;
        self->ids[kept.count] = from.has_ids ? self->ids[i] : (int32_t)i;
        kept.mass += self->weights[kept.count++] = self->weights[i];
    }
    return kept;
}

static int32_t choose(ws_sampler *self, const float *scores, float largest) {
    const ws_sampling *options = &self->options;
    candidates left = {options->choices, 0, false};
    left.mass = self->level->exponentiate(scores, left.count, largest, 1 / options->temperature, self->weights);
    if (options->top_k && options->top_k < left.count)
        left = keep_from(self, left, find_floor(self, left.count, (double)options->top_k, false));
    /* The best token weighs 1, so min-p is a floor as it stands. */
    float floor = options->top_p < 1 ? find_floor(self, left.count, options->top_p * left.mass, true) : 0;
    left = keep_from(self, left, fmaxf(fmaxf(floor, options->min_p), FLT_MIN));
    double rest = draw(self) * left.mass;
    int64_t chosen = 0;
    while (chosen < left.count - 1 && (rest -= self->weights[chosen]) >= 0) chosen++;
    return self->ids[chosen];
}

ws_status ws_sample_among(ws_sampler *self, const float *logits, int64_t count, const uint8_t *allowed,
                          int32_t *token) {
    if (count < self->options.choices)
        return ws_fail(WS_INVALID, "The sampler needs %lld logits, not %lld.", (long long)self->options.choices,
                       (long long)count);
    const float *scores = adjust(self, logits, allowed);
    int64_t best = self->level->find_largest(scores, self->options.choices);
    if (best < 0) return ws_fail(WS_NOT_FINITE, "The logits are not finite.");
    if (allowed && !(allowed[best / 8] >> best % 8 & 1)) return ws_fail(WS_INVALID, "No token is allowed.");
    *token = self->options.temperature < FLT_MIN ? (int32_t)best : choose(self, scores, scores[best]);
    ws_sampler_remember(self, token, 1);
    return self->options.presence_penalty || self->options.frequency_penalty ? discourage(self, *token) : WS_OK;
}
