/* One template, for every quantized type, level and number of tokens.
 *
 * A tile multiplies a few tokens by a panel, 32 columns at a time: exact integer sums, then one FMA with the two
 * scales. With few tokens it decodes the weights in registers. With many, a run of columns is decoded once into
 * `staged`, which stays in the first-level cache while every token passes. */
#include "kernels/blocks.h"
#include "kernels/products.h"

enum { DIRECT_TOKENS = DOT_TOKENS < 4 ? DOT_TOKENS : 4, STAGED_BYTES = 20 << 10 };

/* Codes that are too wide for dot_step go through as two planes: low nibbles, and high ones. */
INLINE int planes_of(ws_type type) { return block_forms[type].bits > DOT_CODE_BITS ? 2 : 1; }
INLINE int parts_of(ws_type type) { return ws_types[type].block_values / 32; }
INLINE bool made_signed(ws_type type) { return DOT_SIGNED && block_forms[type].bits == 8 && planes_of(type) == 1; }

/* How many integer sums a part takes: one for each scale, or two if uncentred 5-bit codes would overflow 16 bits. */
INLINE int groups_of(ws_type type) {
    const block_form form = block_forms[type];
    return DOT_IN_HALVES && form.has_minimum && form.bits == 5 ? 2 : form.scales;
}

/* A plane's sum starts at the activations' offset << this, unless it is negative. */
INLINE int centring_shift(ws_type type, int plane) {
    const block_form form = block_forms[type];
    if (planes_of(type) == 2) return plane ? form.bits - 5 : -1;
    return made_signed(type) || form.has_minimum ? -1 : form.bits - 1;
}

/* A staged part is [quad][plane][vector] of codes, then [2][vector] of factors. */
INLINE int staged_part_bytes(ws_type type) { return (8 * planes_of(type) + 2) * WS_PANEL_ROWS * 4; }
INLINE int staged_offset(int line, int vector) { return (line * WS_PANEL_ROWS + vector * LANES) * 4; }

INLINE vu codes_of(ws_type type, bool staged, const uint8_t *block, int part, int quad, int plane, int vector) {
    if (staged) return vu_load(block + staged_offset(quad * planes_of(type) + plane, vector));
    vu codes = decode_codes(type, block, part, quad, vector * LANES);
    if (planes_of(type) == 2) return bits_of(codes, 4 * plane, 4, 0);
    return made_signed(type) ? codes ^ 0x80808080 : codes;
}

/* Factor 0 is the scale. Factor 1 is the minimum, or the scale of the second 16 values. */
INLINE vf factor_of(ws_type type, bool staged, const uint8_t *block, int part, int factor, int vector) {
    if (staged) return vf_load(block + staged_offset(8 * planes_of(type) + factor, vector));
    if (factor < block_forms[type].scales) return decode_scale(type, block, part, factor, vector * LANES);
    return decode_minimum(type, block, part, vector * LANES);
}

INLINE void stage(ws_type type, const uint8_t *block, int64_t parts, uint8_t *to) {
    int factors = block_forms[type].scales + block_forms[type].has_minimum;
    for (; parts; parts -= parts_of(type), block += ws_panel_bytes(type, ws_types[type].block_values))
        UNROLLED (part, parts_of(type)) {
#pragma GCC unroll 1
            for (int vector = 0; vector < VECTORS_PER_32; vector++) {
                UNROLLED (line, 8 * planes_of(type)) {
                    vu codes =
                        codes_of(type, false, block, part, line / planes_of(type), line % planes_of(type), vector);
                    vf_store(to + staged_offset(line, vector), (vf)codes);
                }
                UNROLLED (factor, factors)
                    vf_store(to + staged_offset(8 * planes_of(type) + factor, vector),
                             factor_of(type, false, block, part, factor, vector));
            }
            to += staged_part_bytes(type);
        }
}

INLINE vdot start_sum(ws_type type, const activations *x, int group, int plane) {
    voffset offset = (voffset)vi_all(x->offset), first = (voffset)vi_all(x->first_offset);
    if (block_forms[type].scales == 2) offset = group ? offset - first : first;
    int shift = centring_shift(type, plane);
    return dot_start(shift < 0 ? (voffset){0} : offset << shift);
}

INLINE vi broadcast_quad(const activations *x, int quad) {
    int32_t codes;
    memcpy(&codes, x->codes + 4 * quad, 4);
    return vi_all(codes);
}

/* Adds one part's products to sums[token][first_vector and on]. */
INLINE void multiply_part(ws_type type, bool staged, int tokens, int vectors, const uint8_t *block, int part,
                          int first_vector, const activations *const *x, vf (*restrict sums)[VECTORS_PER_32]) {
    const int planes = planes_of(type), groups = groups_of(type), scales = block_forms[type].scales;
    UNROLLED (group, groups) {
        vdot products[DOT_TOKENS][VECTORS_PER_32][2];
        UNROLLED (t, tokens)
            UNROLLED (v, vectors)
                UNROLLED (plane, planes) products[t][v][plane] = start_sum(type, x[t], group, plane);
        UNROLLED (step, 8 / groups) {
            /* Quads 4 apart come from one load in the 32-value types. */
            int quad = groups == 2 ? 4 * group + step : step / 2 + step % 2 * 4;
            vu codes[VECTORS_PER_32][2];
            UNROLLED (v, vectors)
                UNROLLED (plane, planes)
                    codes[v][plane] = codes_of(type, staged, block, part, quad, plane, first_vector + v);
            UNROLLED (t, tokens) {
                vi four = broadcast_quad(x[t], quad);
                UNROLLED (v, vectors)
                    UNROLLED (plane, planes)
                        products[t][v][plane] = dot_step(products[t][v][plane], codes[v][plane], four);
            }
        }
        UNROLLED (t, tokens)
            UNROLLED (v, vectors) {
                vi exact = dot_finish(products[t][v][0], 1);
                if (planes == 2) exact += dot_finish(products[t][v][1], 16);
                vf scale = factor_of(type, staged, block, part, group % scales, first_vector + v) * x[t]->scale;
                vf sum = vf_fma(vf_from_vi(exact), scale, sums[t][first_vector + v]);
                if (block_forms[type].has_minimum && group == 0)
                    sum = vf_fma(factor_of(type, staged, block, part, 1, first_vector + v), vf_all(x[t]->sum), sum);
                sums[t][first_vector + v] = sum;
            }
    }
}

/* One tile's work. While it computes each part, it prefetches `ahead_step` bytes from `ahead` on. */
typedef struct {
    const uint8_t *weights;
    int64_t first_part, parts;
    const activations *const *rows;
    float *sums;
    const uint8_t *ahead;
    int ahead_step;
} tile;

INLINE void multiply_tile(ws_type type, bool staged, int tokens, const tile *work) {
    const int vectors = tile_vectors(DOT_SUMS, tokens * planes_of(type)), parts_at_once = staged ? 1 : parts_of(type);
    const size_t block_bytes = staged ? (size_t)staged_part_bytes(type) : ws_panel_bytes(type, 32 * parts_at_once);
    /* A tile as wide as the panel keeps its sums in registers; a narrower one works on them in place. */
    vf held[DOT_TOKENS][VECTORS_PER_32], (*const stored)[VECTORS_PER_32] = (void *)work->sums;
    const bool holds = vectors == VECTORS_PER_32;
    const activations *rows[DOT_TOKENS], *x[DOT_TOKENS];
    UNROLLED (t, tokens) {
        rows[t] = work->rows[t];
        UNROLLED (v, holds * vectors) held[t][v] = stored[t][v];
    }
    const uint8_t *block = work->weights, *ahead = work->ahead;
    const int ahead_step = work->ahead_step;
    for (int64_t at = work->first_part, end = at + work->parts; at < end; at += parts_at_once, block += block_bytes)
        UNROLLED (part, parts_at_once) {
            for (int line = 0; line < ahead_step; line += CACHE_LINE) prefetch(ahead + line);
            ahead += ahead_step;
            UNROLLED (t, tokens) x[t] = rows[t] + at + part;
#pragma GCC unroll 1
            for (int first = 0; first < VECTORS_PER_32; first += vectors) {
                /* Otherwise the compiler hoists the broadcasts out of this loop, into more registers than exist. */
                if (!holds) __asm__ volatile("" ::: "memory");
                multiply_part(type, staged, tokens, vectors, block, part, first, x, holds ? held : stored);
            }
        }
    UNROLLED (t, tokens)
        UNROLLED (v, holds * vectors) stored[t][v] = held[t][v];
}

typedef void tile_fn(const tile *work);

typedef struct {
    tile_fn *direct[4], *staged; /* direct[n - 1] takes n tokens; staged takes DOT_TOKENS */
    void (*stage)(const uint8_t *block, int64_t parts, uint8_t *to);
} type_kernels;

#define DIRECT(TYPE, TOKENS)                                                   \
    static void direct_##TYPE##_##TOKENS(const tile *work) {                   \
        if (TOKENS <= DIRECT_TOKENS) multiply_tile(TYPE, false, TOKENS, work); \
    }
#define DEFINE_KERNELS(TYPE)                                                                                      \
    DIRECT(TYPE, 1) DIRECT(TYPE, 2) DIRECT(TYPE, 3) DIRECT(TYPE, 4) static void staged_##TYPE(const tile *work) { \
        multiply_tile(TYPE, true, DOT_TOKENS, work);                                                              \
    }                                                                                                             \
    static void stage_##TYPE(const uint8_t *block, int64_t parts, uint8_t *to) { stage(TYPE, block, parts, to); }
#define LIST_KERNELS(TYPE) \
    [TYPE] = {             \
        {direct_##TYPE##_1, direct_##TYPE##_2, direct_##TYPE##_3, direct_##TYPE##_4}, staged_##TYPE, stage_##TYPE},

EACH_QUANTIZED_TYPE(DEFINE_KERNELS)
static const type_kernels kernels_by_type[WS_TYPE_COUNT] = {EACH_QUANTIZED_TYPE(LIST_KERNELS)};

void multiply_quantized(ws_type type, const uint8_t *panel, int64_t width, const activations *const *rows,
                        int64_t row_count, float *sums) {
    const type_kernels *kernels = &kernels_by_type[type];
    const int64_t parts = width / 32, block_parts = parts_of(type);
    const int part_bytes = (int)(WS_PANEL_ROWS * ws_types[type].block_bytes / block_parts);
    for (int64_t i = 0; i < row_count * WS_PANEL_ROWS; i += LANES) vf_store(sums + i, (vf){0});
    if (row_count <= DIRECT_TOKENS) {
        kernels->direct[row_count - 1](&(tile){panel, 0, parts, rows, sums, panel + PREFETCH_BYTES, part_bytes});
        return;
    }
    _Alignas(CACHE_LINE) uint8_t staged[STAGED_BYTES];
    int64_t staged_tiles = row_count > 2 * DIRECT_TOKENS ? row_count / DOT_TOKENS : 0;
    int64_t tiles = staged_tiles + divide_up(row_count - staged_tiles * DOT_TOKENS, DIRECT_TOKENS);
    int64_t most_parts = STAGED_BYTES / staged_part_bytes(type) / block_parts * block_parts;
    int64_t run = round_up(divide_up(parts, divide_up(parts, most_parts)), block_parts);
    for (int64_t first = 0; first < parts; first += run) {
        const uint8_t *weights = panel + first * part_bytes;
        tile work = {staged, first, least(run, parts - first), rows, sums, NULL, 0};
        /* Between them, the tiles prefetch the next run at an even pace. */
        work.ahead = weights + work.parts * part_bytes;
        work.ahead_step = (int)divide_up(run * part_bytes, tiles * work.parts);
        if (staged_tiles) kernels->stage(weights, work.parts, staged);
        for (int64_t done = 0, index = 0; done < row_count; index++) {
            int64_t tokens = index < staged_tiles ? DOT_TOKENS : least(DIRECT_TOKENS, row_count - done);
            work.weights = index < staged_tiles ? staged : weights;
            work.rows = rows + done, work.sums = sums + done * WS_PANEL_ROWS;
            (index < staged_tiles ? kernels->staged : kernels->direct[tokens - 1])(&work);
            work.ahead += work.ahead_step * work.parts;
            done += tokens;
        }
    }
}
