/* The encoder, compiled once for each width of vectors. It takes LANES rows at a time, a row in each lane, so that
 * neither the search nor the compensation needs a horizontal step. */
#include "quantize/encode.h"

#include "quantize/layouts.h"

/* Tries for each group. More gain under 1% of the error. */
enum { PLAIN_TRIES = 7, WEIGHTED_TRIES = 21, UNIT_TRIES = 4 };

/* Some neighbouring columns of LANES rows. A group's `targets` are what it should round to, given the errors so far. */
typedef struct {
    ws_rounding *job;
    int64_t first, columns;
    vf source[WS_FEEDBACK_SPAN], targets[WS_FEEDBACK_SPAN], rests[WS_FEEDBACK_SPAN];
    vf error, energy;
} span;

INLINE vf load_floats(ws_type type, const uint8_t *values, int64_t at) {
    if (type == WS_F32) return vf_load(values + 4 * at);
    return type == WS_F16 ? vf_from_f16(values + 2 * at) : (vf)(vu_from_u16(values + 2 * at) << 16);
}

INLINE void transpose(vf *tile) {
    UNROLLED (stage, HALVINGS) {
        const int distance = 1 << stage;
        vi upper;
        UNROLLED (lane, LANES) upper[lane] = lane & distance ? -1 : 0;
        UNROLLED (i, LANES) {
            if (i & distance) continue;
            vi a = (vi)tile[i], b = (vi)tile[i | distance];
            vi change = (a ^ vi_swap(b, distance)) & upper;
            tile[i] = (vf)(a ^ change), tile[i | distance] = (vf)(b ^ vi_swap(change, distance));
        }
    }
}

/* Lanes beyond the last row get zeros. */
static void load_columns(const span *s, ws_type type, const uint8_t *values, int64_t row, int rows, vf *columns) {
    for (int64_t at = 0; at < s->columns; at += LANES) {
        vf tile[LANES];
        UNROLLED (i, LANES)
            tile[i] = i < rows ? load_floats(type, values, (row + i) * s->job->columns + s->first + at) : vf_all(0);
        transpose(tile);
        memcpy(columns + at, tile, sizeof tile);
    }
}

static void store_rests(span *s, int64_t row, int rows) {
    for (int64_t at = 0; at < s->columns; at += LANES) {
        transpose(s->rests + at);
        for (int i = 0; i < rows; i++) vf_store(s->job->carried + (row + i) * s->columns + at, s->rests[at + i]);
    }
}

/* Plain squared error would clip a group's large values, which models lean on more than their size says. Compensation
 * makes up for that by itself. */
static void weigh(const span *s, int at, int count, vf *weights) {
    const float *importance = s->job->importance ? s->job->importance + s->first + at : NULL;
    vf mean = {0};
    for (int i = 0; i < count; i++) mean += size_of(s->source[at + i]) * (1 / (float)count);
    vf inverse = over(vf_all(1), mean);
    bool is_plain = s->job->feedback || s->job->type == WS_TQ2_0;
    for (int i = 0; i < count; i++) {
        vf bulk = is_plain ? vf_all(1) : vf_fma(size_of(s->source[at + i]), inverse, vf_all(1));
        weights[i] = importance ? bulk * importance[i] : bulk;
    }
}

/* Where a group's values would be if none of them were rounded. A target alone lacks the part of its neighbours. */
static const vf *expected_values(const span *s, int at, int count, vf *values) {
    if (!s->job->feedback) return s->source + at;
    memcpy(values, s->targets + at, (size_t)count * sizeof *values);
    for (int j = 0; j < count; j++) {
        const float *feedback = s->job->feedback + (at + j) * s->columns + at;
        vf rest = s->source[at + j] - values[j];
        for (int k = j + 1; k < count; k++) values[k] = vf_fma(rest, vf_all(feedback[k]), values[k]);
    }
    return values;
}

/* Passes a group's errors on to the columns after it. */
static void pass_on(span *s, int at, int count) {
    enum { TILE = 8 };
    for (int64_t first = at + count; first < s->columns; first += TILE) {
        vf sums[TILE];
        UNROLLED (k, TILE) sums[k] = s->targets[first + k];
        for (int j = at; j < at + count; j++) {
            const float *feedback = s->job->feedback + j * s->columns + first;
            UNROLLED (k, TILE) sums[k] = vf_fma(s->rests[j], vf_all(feedback[k]), sums[k]);
        }
        UNROLLED (k, TILE) s->targets[first + k] = sums[k];
    }
}

/* The largest scale and minimum of the block's groups get the largest factor. */
static line choose_units(const span *s, const ws_scheme *scheme, int at, const vf *weights) {
    const vf *values = (s->job->feedback ? s->targets : s->source) + at;
    line most = {{0}, {0}};
    for (int i = 0; i < MOST_VALUES; i += scheme->group) {
        line fit = fit_group(scheme, values + i, weights + i, NULL, UNIT_TRIES);
        most.scale = vf_select(size_of(fit.scale) > size_of(most.scale), fit.scale, most.scale);
        most.minimum = smaller(most.minimum, fit.minimum);
    }
    float largest = (float)(scheme->least_factor ? scheme->least_factor : scheme->most_factor);
    /* A unit of 0 would lose a block that the smallest f16 can still hold. */
    vf scale = most.scale / largest, smallest = (vf)((vi)vf_all(0x1p-24f) | ((vi)scale & INT32_MIN));
    return (line){as_half(vf_select(size_of(scale) < 0x1p-24f, smallest, scale)), as_half(most.minimum / largest)};
}

static void round_group(span *s, const ws_scheme *scheme, int at, const vf *weights, block *b) {
    const ws_rounding *job = s->job;
    const int count = scheme->group, in_block = ws_types[job->type].block_values - 1;
    vf expected[MOST_VALUES], threshold = {0};
    const vf *values = expected_values(s, at, count, expected), *targets = job->feedback ? s->targets : s->source;
    line fit = job->type == WS_TQ2_0
                   ? fit_ternary(scheme, values, weights, &threshold)
                   : fit_group(scheme, values, weights, &b->units, job->importance ? WEIGHTED_TRIES : PLAIN_TRIES);
    if (scheme->most_factor) {
        int group = (job->places ? job->places[at] : at & in_block) / count;
        vf bias = vf_all(ROUNDER - (float)scheme->least_factor);
        b->scales[group] = (vu)(factor_of(scheme, fit.scale, b->units.scale) + bias) & 255;
        b->minimums[group] = (vu)(factor_of(scheme, fit.minimum, b->units.minimum) + bias) & 255;
    } else {
        b->units = fit;
    }
    const vf inverse = over(vf_all(1), job->type == WS_TQ2_0 ? 2 * threshold : fit.scale);
    vf error = {0}, energy = {0};
    for (int j = at; j < at + count; j++) {
        vu *code = &b->codes[job->places ? job->places[j] : j & in_block];
        vf result = level_of(scheme, (targets[j] - fit.minimum) * inverse, code) * fit.scale + fit.minimum;
        vf importance = vf_all(job->importance ? job->importance[s->first + j] : 1), missed = targets[j] - result;
        error = vf_fma(importance * missed, missed, error);
        energy = vf_fma(importance * s->source[j], s->source[j], energy);
        if (!job->feedback) continue;
        vf rest = s->rests[j] = s->source[j] - result;
        for (int k = j + 1; k < at + count; k++)
            s->targets[k] = vf_fma(rest, vf_all(job->feedback[j * s->columns + k]), s->targets[k]);
    }
    s->error += error, s->energy += energy;
    if (job->feedback) pass_on(s, at, count);
}

/* With nothing to weigh by, 8 bits gain too little from a search. These are the bytes that every other tool writes. */
static void round_plainly_to_8_bits(span *s, int at, block *b) {
    vi sizes = {0};
    for (int i = 0; i < 32; i++) sizes = vi_max(sizes, vf_size_bits(s->source[at + i]));
    const vf scale = (vf)sizes / 127, inverse = over(vf_all(1), scale), stored = as_half(scale);
    b->units.scale = stored;
    for (int i = 0; i < 32; i++) {
        /* Ties round away from 0: add the float just below a half, and cut. */
        vf value = s->source[at + i], scaled = between(value * inverse, -127, 127);
        vi level = __builtin_convertvector(scaled + (vf)(((vi)scaled & INT32_MIN) | 0x3effffff), vi);
        vf missed = value - vf_from_vi(level) * stored;
        b->codes[i] = (vu)(level + 127);
        s->error = vf_fma(missed, missed, s->error), s->energy = vf_fma(value, value, s->energy);
    }
}

static void round_block(span *s, int at, block *b) {
    const ws_type type = s->job->type;
    const ws_scheme *scheme = &schemes[type];
    if (type == WS_Q8_0 && !s->job->importance) {
        round_plainly_to_8_bits(s, at, b);
        return;
    }
    vf weights[MOST_VALUES];
    for (int i = 0; i < ws_types[type].block_values; i += scheme->group) weigh(s, at + i, scheme->group, weights + i);
    if (scheme->most_factor) b->units = choose_units(s, scheme, at, weights);
    for (int i = 0; i < ws_types[type].block_values; i += scheme->group) round_group(s, scheme, at + i, weights + i, b);
}

static bool round_to_blocks(ws_rounding *job) {
    const int block_values = ws_types[job->type].block_values;
    const size_t block_bytes = (size_t)ws_types[job->type].block_bytes;
    const size_t row_bytes = (size_t)(job->columns / block_values) * block_bytes;
    span s = {.job = job};
    block b = {0};
    for (int64_t row = 0; row < job->rows; row += LANES)
        for (s.first = 0; s.first < job->columns; s.first += WS_FEEDBACK_SPAN) {
            const int rows = (int)least(LANES, job->rows - row);
            s.columns = least(WS_FEEDBACK_SPAN, job->columns - s.first), s.error = s.energy = vf_all(0);
            load_columns(&s, job->source_type, job->source, row, rows, s.source);
            if (job->feedback) {
                load_columns(&s, WS_F32, (const uint8_t *)job->carried, row, rows, s.targets);
                for (int j = 0; j < s.columns; j++) s.targets[j] += s.source[j];
            }
            uint8_t *out = job->blocks + (size_t)row * row_bytes + (size_t)(s.first / block_values) * block_bytes;
            for (int at = 0; at < s.columns; at += block_values, out += block_bytes) {
                round_block(&s, at, &b);
                write_blocks(job->type, &b, out, row_bytes, rows);
            }
            if (job->feedback) store_rests(&s, row, rows);
            job->error += vf_total(s.error)[0], job->energy += vf_total(s.energy)[0];
        }
    return isfinite(job->error); /* which any value or scale that is not finite has spoiled */
}

INLINE vf round_to_half(ws_type type, vf values, uint16_t *halves) {
    if (type == WS_F16) return vf_to_f16(halves, values), vf_from_f16(halves);
    vu bits = ((vu)values + 0x7fff + ((vu)values >> 16 & 1)) >> 16; /* to nearest, ties to even */
    UNROLLED (lane, LANES) halves[lane] = (uint16_t)bits[lane];
    return (vf)(bits << 16);
}

static bool round_to_halves(const ws_rounding *job) {
    const size_t size = (size_t)ws_types[job->source_type].block_bytes;
    const int64_t count = job->rows * job->columns;
    vi worst = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        uint8_t tail[4 * LANES] = {0};
        uint16_t halves[LANES];
        const bool is_whole = at + LANES <= count;
        if (!is_whole) memcpy(tail, job->source + (size_t)at * size, (size_t)(count - at) * size);
        vf values = is_whole ? load_floats(job->source_type, job->source, at) : load_floats(job->source_type, tail, 0);
        worst = vi_max(worst, vi_max(vf_size_bits(values), vf_size_bits(round_to_half(job->type, values, halves))));
        if (is_whole)
            memcpy(job->blocks + 2 * at, halves, sizeof halves);
        else
            memcpy(job->blocks + 2 * at, halves, (size_t)(count - at) * 2);
    }
    return isfinite(((vf)vi_largest(worst))[0]);
}

bool WS_ENCODER(ws_rounding *job) { return schemes[job->type].group ? round_to_blocks(job) : round_to_halves(job); }
