/* One template, for every quantized type, level and number of tokens.
 *
 * A tile multiplies a few tokens by a panel, a part at a time: exact integer sums, then FMAs with their scales.
 * With few tokens it decodes the weights in registers. With many, a run of parts is decoded once into `staged`, which
 * stays in the first-level cache while every token passes. */
#include "kernels/blocks.h"
#include "kernels/products.h"

enum { STAGED_BYTES = 20 << 10 };

/* The bits of a code, after its table if it has one. */
INLINE int width_of(ws_type type) {
    return values_of(type) ? __builtin_ctz((unsigned)ws_types[type].centre) + 1 : ws_types[type].bits;
}

/* Two products of 7-bit codes fill a 16-bit sum, so each quad's are widened at once. */
INLINE bool widens_each(ws_type type) { return DOT_IN_HALVES && width_of(type) == 7; }

/* Other codes that are too wide for dot_step go through as two planes: low nibbles, and high ones. */
INLINE int planes_of(ws_type type) { return width_of(type) > DOT_CODE_BITS && !widens_each(type) ? 2 : 1; }
INLINE bool made_signed(ws_type type) { return DOT_SIGNED && width_of(type) == 8 && planes_of(type) == 1; }

/* How many integer sums a part takes: one for each scale, or two if one would overflow 16 bits. */
INLINE int groups_of(ws_type type) {
    bool overflows =
        width_of(type) == 6 ? DOT_CODE_BITS == 6 : DOT_IN_HALVES && width_of(type) == 5 && ws_types[type].minimums;
    return overflows ? 2 : ws_types[type].scales;
}

/* A plane's sum starts at the activations' offset << this, unless it is negative. */
INLINE int centring_shift(ws_type type, int plane) {
    if (made_signed(type) || ws_types[type].minimums || plane + 1 < planes_of(type)) return -1;
    return __builtin_ctz((unsigned)ws_types[type].centre) - 4 * plane;
}

/* For staged tiles; see multiply_swapped. Those of one plane share a load among enough work as they are. */
INLINE bool is_swapped(ws_type type) { return DOT_SWAPS && planes_of(type) == 2; }

/* A staged part is lines of 32 words: [quad][plane] of codes, its factors, and if swapped each plane's first sum. */
INLINE int factors_of(ws_type type) { return ws_types[type].scales + ws_types[type].minimums; }
INLINE int staged_offset(int line, int lane) { return (line * WS_PANEL_ROWS + lane) * 4; }
INLINE int staged_part_bytes(ws_type type) {
    return staged_offset(8 * planes_of(type) + factors_of(type) + 2 * is_swapped(type), 0);
}

INLINE vu codes_of(ws_type type, bool staged, part from, int quad, int plane, int lane) {
    if (staged) return vu_load(from.codes + staged_offset(quad * planes_of(type) + plane, lane));
    const bool in_table = SHUFFLES_BYTES && values_of(type); /* then the table is changed instead of the codes */
    vu codes = in_table ? table_of(type) : decode_codes(type, from, quad, lane);
    if (planes_of(type) == 2) codes = bits_of(codes, 4 * plane, 4, 0);
    if (made_signed(type)) codes ^= 0x80808080;
    return in_table ? vu_look_up(codes, stored_codes(type, from, quad, lane)) : codes;
}

/* The factors are the scales, and then the minimums. */
INLINE vf factor_of(ws_type type, bool staged, part from, int factor, int lane) {
    if (staged) return vf_load(from.codes + staged_offset(8 * planes_of(type) + factor, lane));
    const int scales = ws_types[type].scales;
    return factor < scales ? decode_scale(type, from, factor, lane) : decode_minimum(type, from, factor - scales, lane);
}

/* For multiply_swapped. The high plane is centred, and each sum starts at -128 times the sum of its codes. */
INLINE void stage_swapped(ws_type type, part from, int lane, uint8_t *restrict to) {
    const vu tops = (vu){0} + 0x80808080; /* bytes are made signed around these, so that none borrows */
    vu negated[2] = {tops, tops + 0x40404040};
    UNROLLED (quad, 8)
        UNROLLED (plane, 2) {
            vu codes = codes_of(type, false, from, quad, plane, lane);
            negated[plane] -= codes;
            vf_store(to + staged_offset(2 * quad + plane, lane), (vf)(plane ? (codes + 0x78787878) ^ tops : codes));
        }
    UNROLLED (plane, 2) {
        vdot first = dot_step(dot_start((voffset){0}), tops, (vi)(negated[plane] ^ tops));
        memcpy(to + staged_offset(17 + plane, lane), &first, sizeof(vu));
    }
}

INLINE void stage(ws_type type, const uint8_t *panel, int64_t first_part, int64_t parts, uint8_t *restrict to) {
    const int planes = planes_of(type);
    for (int64_t at = first_part; at < first_part + parts; at++, to += staged_part_bytes(type)) {
        part from = part_of(type, panel, (uint64_t)at);
#pragma GCC unroll 1
        for (int lane = 0; lane < WS_PANEL_ROWS; lane += LANES) {
            if (is_swapped(type))
                stage_swapped(type, from, lane, to);
            else
                UNROLLED (line, 8 * planes)
                    vf_store(to + staged_offset(line, lane),
                             (vf)codes_of(type, false, from, line / planes, line % planes, lane));
            UNROLLED (factor, factors_of(type))
                vf_store(to + staged_offset(8 * planes + factor, lane), factor_of(type, false, from, factor, lane));
        }
    }
}

INLINE vdot start_sum(ws_type type, const activations *x, int group, int plane) {
    voffset offset = (voffset)vi_all(x->offset), first = (voffset)vi_all(x->first_offset);
    if (groups_of(type) == 2) offset = group ? offset - first : first;
    if (widens_each(type)) return wide_start(offset, ws_types[type].centre);
    int shift = centring_shift(type, plane);
    return dot_start(shift < 0 ? (voffset){0} : offset << shift);
}

INLINE vdot add_quad(ws_type type, vdot sum, vu codes, vi four) {
    return widens_each(type) ? wide_step(sum, codes, four) : dot_step(sum, codes, four);
}

INLINE vi finish_sum(ws_type type, const vdot *planes) {
    if (widens_each(type)) return wide_finish(planes[0]);
    return dot_finish(planes[0], 1) + (planes_of(type) == 2 ? dot_finish(planes[1], 16) : (vi){0});
}

/* Of the activations that a group's minimum meets. */
INLINE float sum_under(ws_type type, const activations *x, int group) {
    return ws_types[type].minimums == 2 ? x->half_sums[group] : x->sum;
}

INLINE vi broadcast_quad(const void *bytes, int quad) {
    int32_t codes;
    memcpy(&codes, (const uint8_t *)bytes + 4 * quad, 4);
    return vi_all(codes);
}

/* Keeps the compiler from carrying loads across this point, in more registers than there are. */
INLINE void forget_loads(void) { __asm__ volatile("" ::: "memory"); }

/* Hides where a pointer came from. Otherwise the compiler keeps an offset for every field behind it, on the stack. */
INLINE const uint8_t *as_base(const uint8_t *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Adds one part's products to sums[token][first_vector and on]. */
INLINE void multiply_part(ws_type type, bool staged, int tokens, int vectors, part from, int first_vector,
                          const activations *const *x, vf (*sums)[VECTORS_PER_32]) {
    const int planes = planes_of(type), groups = groups_of(type), scales = ws_types[type].scales;
    UNROLLED (group, groups) {
        vdot products[DOT_TOKENS][VECTORS_PER_32][2];
        UNROLLED (t, tokens)
            UNROLLED (v, vectors)
                UNROLLED (plane, planes) products[t][v][plane] = start_sum(type, x[t], group, plane);
        DOT_LOOP (step, 8 / groups) {
            int quad = 8 / groups * group + step;
            vu codes[VECTORS_PER_32][2];
            vi fours[DOT_TOKENS];
            /* Whichever side is shorter is held in registers while the other passes. */
            const bool holds_codes = vectors * planes <= tokens;
            UNROLLED (t, tokens * !holds_codes) fours[t] = broadcast_quad(x[t]->codes, quad);
            UNROLLED (v, vectors)
                UNROLLED (plane, planes) {
                    codes[v][plane] = codes_of(type, staged, from, quad, plane, (first_vector + v) * LANES);
                    UNROLLED (t, tokens * !holds_codes)
                        products[t][v][plane] = add_quad(type, products[t][v][plane], codes[v][plane], fours[t]);
                }
            UNROLLED (t, tokens * holds_codes) {
                vi four = broadcast_quad(x[t]->codes, quad);
                UNROLLED (v, vectors)
                    UNROLLED (plane, planes)
                        products[t][v][plane] = add_quad(type, products[t][v][plane], codes[v][plane], four);
            }
            const bool field_goes_on = !staged && ws_types[type].bits == 2 && step % 4 < 3;
            if (!field_goes_on) forget_loads();
        }
        /* Each factor is read once: for all the compiler knows, writing a sum could change it. */
        const bool adds_minimum = group < ws_types[type].minimums;
        vf scale[VECTORS_PER_32], minimum[VECTORS_PER_32];
        UNROLLED (t, tokens) {
            const vf x_scale = vf_all(x[t]->scale), x_sum = vf_all(sum_under(type, x[t], group));
            UNROLLED (v, vectors) {
                const int lane = (first_vector + v) * LANES;
                if (!t) scale[v] = factor_of(type, staged, from, group % scales, lane);
                if (!t) minimum[v] = adds_minimum ? factor_of(type, staged, from, scales + group, lane) : scale[v];
                vf *to = &sums[t][first_vector + v];
                vf sum = vf_fma(vf_from_vi(finish_sum(type, products[t][v])), scale[v] * x_scale, *to);
                *to = adds_minimum ? vf_fma(minimum[v], x_sum, sum) : sum;
            }
        }
    }
}

INLINE int part_bytes_of(ws_type type) {
    return WS_PANEL_ROWS * 32 * ws_packed_block_bytes(type) / ws_types[type].block_values;
}

/* A block's whole header is read before any of its codes, so prefetching leads by that much more. */
INLINE int header_bytes_of(ws_type type) { return WS_PANEL_ROWS * ws_types[type].header_bytes; }

/* One tile's work. With each part it prefetches `ahead_step` bytes of each panel, starting at offset `ahead`. */
typedef struct {
    const uint8_t *const *panels, *staged;
    int panel_count; /* 1 if staged */
    int64_t first_part, parts;
    const activations *const *rows;
    float *sums;
    int64_t ahead;
    int ahead_step;
    bool in_one_hop;
} tile;

INLINE void multiply_tile(ws_type type, bool staged, int tokens, const tile *given) {
    const tile work = *given;
    const int vectors = tile_vectors(DOT_SUMS, tokens * planes_of(type)), panel_count = staged ? 1 : work.panel_count;
    /* A staged tile's sums stay in registers if there are enough of those; otherwise it works on them in place. */
    const bool holds = staged && tokens * VECTORS_PER_32 * (planes_of(type) + 1) + 6 <= REGISTERS;
    vf held[DOT_TOKENS][VECTORS_PER_32], (*const stored)[VECTORS_PER_32] = (void *)work.sums;
    const activations *x[DOT_TOKENS];
    UNROLLED (t, tokens) {
        x[t] = work.rows[t] + work.first_part;
        UNROLLED (v, holds * VECTORS_PER_32) held[t][v] = stored[t][v];
    }
    for (int64_t nth = 0; nth < work.parts; nth++) {
        for (int i = 0; i < panel_count; i++) {
            const uint8_t *ahead = as_base(work.panels[i] + work.ahead + nth * work.ahead_step);
            if (!staged && work.ahead_step == part_bytes_of(type)) /* as in one pass */
                UNROLLED (line, (int)divide_up(part_bytes_of(type), CACHE_LINE)) prefetch(ahead + line * CACHE_LINE);
            else
                for (int line = 0; line < work.ahead_step; line += CACHE_LINE) prefetch(ahead + line);
            part from;
            if (staged) {
                from = (part){.codes = as_base(work.staged + nth * staged_part_bytes(type))};
            } else {
                const uint8_t *near = as_base(work.panels[i] + (work.first_part + nth) * part_bytes_of(type));
                if (!work.in_one_hop)
                    for (int line = 0; line < part_bytes_of(type); line += CACHE_LINE)
                        prefetch_near(near + header_bytes_of(type) + NEAR_BYTES + line);
                from = part_of(type, work.panels[i], (uint64_t)(work.first_part + nth));
                from.header = as_base(from.header), from.codes = as_base(from.codes), from.own = as_base(from.own);
            }
#pragma GCC unroll 1
            for (int first = 0; first < VECTORS_PER_32; first += vectors)
                multiply_part(type, staged, tokens, vectors, from, first, x, holds ? held : stored + i * tokens);
        }
        UNROLLED (t, tokens) x[t]++;
    }
    UNROLLED (t, tokens)
        UNROLLED (v, holds * VECTORS_PER_32) stored[t][v] = held[t][v];
}

/* Only the signed side of dot_step can come straight from memory, so here that is the codes, and the activations are
 * raised by 128. A tile of one token and the whole panel then needs no instruction to load a code, and few broadcasts.
 * The integer sums are the same, and so are the results. */
INLINE void multiply_swapped(ws_type type, const tile *given) {
    const tile work = *given;
    const int64_t share = divide_up(work.parts * work.ahead_step, DOT_TOKENS); /* of the prefetching */
    for (int t = 0; t < DOT_TOKENS; t++) {
        const uint8_t *ahead = *work.panels + work.ahead + t * share;
        for (int64_t line = 0; line < share; line += CACHE_LINE) prefetch(ahead + line);
        const activations *x = work.rows[t] + work.first_part;
        uint8_t raised[STAGED_BYTES / (16 * 4 * WS_PANEL_ROWS)][32];
        for (int64_t nth = 0; nth < work.parts; nth++)
            for (int i = 0; i < 32; i++) raised[nth][i] = (uint8_t)(x[nth].codes[i] + 128);
        vf sums[VECTORS_PER_32];
        UNROLLED (v, VECTORS_PER_32) sums[v] = vf_load(work.sums + t * WS_PANEL_ROWS + v * LANES);
        for (int64_t nth = 0; nth < work.parts; nth++) {
            const uint8_t *lines = as_base(work.staged + nth * staged_part_bytes(type));
            vdot products[VECTORS_PER_32][2];
            UNROLLED (v, VECTORS_PER_32)
                UNROLLED (plane, 2)
                    products[v][plane] = dot_start((voffset)vu_load(lines + staged_offset(17 + plane, v * LANES)));
            UNROLLED (quad, 8) {
                vu four = (vu)broadcast_quad(raised[nth], quad);
                UNROLLED (v, VECTORS_PER_32)
                    UNROLLED (plane, 2)
                        products[v][plane] = dot_step(products[v][plane], four,
                                                      (vi)vu_load(lines + staged_offset(2 * quad + plane, v * LANES)));
                forget_loads();
            }
            UNROLLED (v, VECTORS_PER_32)
                sums[v] = vf_fma(vf_from_vi(finish_sum(type, products[v])),
                                 vf_load(lines + staged_offset(16, v * LANES)) * x[nth].scale, sums[v]);
        }
        UNROLLED (v, VECTORS_PER_32) vf_store(work.sums + t * WS_PANEL_ROWS + v * LANES, sums[v]);
    }
}

INLINE void multiply_staged(ws_type type, const tile *work) {
    if (is_swapped(type))
        multiply_swapped(type, work);
    else
        multiply_tile(type, true, DOT_TOKENS, work);
}

typedef void tile_fn(const tile *work);

typedef struct {
    tile_fn *direct[4], *staged; /* direct[n - 1] takes n tokens; staged takes DOT_TOKENS */
    void (*stage)(const uint8_t *panel, int64_t first_part, int64_t parts, uint8_t *to);
} type_kernels;

// clang-format off
#define DIRECT(TYPE, TOKENS)                                                   \
    static void direct_##TYPE##_##TOKENS(const tile *work) {                   \
        if (TOKENS <= ONE_PASS_ROWS) multiply_tile(TYPE, false, TOKENS, work); \
    }
#define DEFINE_KERNELS(TYPE)                                                                     \
    DIRECT(TYPE, 1) DIRECT(TYPE, 2) DIRECT(TYPE, 3) DIRECT(TYPE, 4)                              \
    static void staged_##TYPE(const tile *work) { multiply_staged(TYPE, work); }                 \
    static void stage_##TYPE(const uint8_t *panel, int64_t first, int64_t parts, uint8_t *to) {  \
        stage(TYPE, panel, first, parts, to);                                                    \
    }
#define LIST_KERNELS(TYPE)                                                                   \
    [TYPE] = {{direct_##TYPE##_1, direct_##TYPE##_2, direct_##TYPE##_3, direct_##TYPE##_4}, \
              staged_##TYPE, stage_##TYPE},
// clang-format on

WS_EACH_PANEL_TYPE(DEFINE_KERNELS)
static const type_kernels kernels_by_type[WS_TYPE_COUNT] = {WS_EACH_PANEL_TYPE(LIST_KERNELS)};

static void multiply_in_passes(const quantized_product *product, int panel) {
    const ws_type type = ws_panel_type(product->type);
    const type_kernels *kernels = &kernels_by_type[type];
    const int64_t parts = product->width / 32, rows = product->row_count, part_bytes = part_bytes_of(type);
    const int64_t staged_tiles = rows > 2 * ONE_PASS_ROWS ? rows / DOT_TOKENS : 0;
    const int64_t tiles = staged_tiles + divide_up(rows - staged_tiles * DOT_TOKENS, ONE_PASS_ROWS);
    const int64_t runs = divide_up(parts, STAGED_BYTES / staged_part_bytes(type)), run = divide_up(parts, runs);
    int64_t needed = panel + 1 == product->panel_count ? product->needed_count : 0;
    const int64_t needed_per_tile = divide_up(needed, runs * tiles);
    _Alignas(CACHE_LINE) uint8_t staged[STAGED_BYTES];
    for (int64_t first = 0; first < parts; first += run) {
        tile work = {product->panels + panel, staged, 1, first, .parts = least(run, parts - first)};
        /* Between them, the tiles prefetch the next run at an even pace. */
        work.ahead = (first + work.parts) * part_bytes;
        work.ahead_step = (int)divide_up(run * part_bytes, tiles * work.parts);
        if (staged_tiles) kernels->stage(*work.panels, first, work.parts, staged);
        for (int64_t done = 0, index = 0; done < rows; index++) {
            for (int64_t i = 0; i < needed_per_tile && needed; i++) {
                const uint8_t *floats = (const uint8_t *)product->needed_next[--needed];
                prefetch(floats), prefetch(floats + CACHE_LINE);
            }
            int64_t tokens = index < staged_tiles ? DOT_TOKENS : least(ONE_PASS_ROWS, rows - done);
            work.rows = product->rows + done, work.sums = product->sums + (panel * rows + done) * WS_PANEL_ROWS;
            (index < staged_tiles ? kernels->staged : kernels->direct[tokens - 1])(&work);
            work.ahead += work.ahead_step * work.parts;
            done += tokens;
        }
    }
}

void multiply_quantized(const quantized_product *product) {
    for (int64_t i = 0; i < product->panel_count * product->row_count * WS_PANEL_ROWS; i += LANES)
        vf_store(product->sums + i, (vf){0});
    if (product->row_count > ONE_PASS_ROWS) {
        for (int panel = 0; panel < product->panel_count; panel++) multiply_in_passes(product, panel);
        return;
    }
    tile work = {product->panels,
                 NULL,
                 product->panel_count,
                 0,
                 product->width / 32,
                 product->rows,
                 product->sums,
                 .ahead = product->lookahead + header_bytes_of(product->type),
                 .ahead_step = part_bytes_of(product->type),
                 .in_one_hop = product->in_one_hop};
    kernels_by_type[ws_panel_type(product->type)].direct[product->row_count - 1](&work);
}
