/* The vector types, once a level has set LANES. Ordinary operators work on them, lane by lane.
 *
 * A level's header then defines only what has no operator:
 *
 *   vf_fma, vf_max, vi_max            a * b + c, fused where the CPU can; the larger
 *   vi_swap(v, distance)              lane i gets lane i ^ distance
 *   vf_from_f16, vf_to_f16            load and store halves, rounding to nearest even
 *   vi_from_i8, vi_from_u8            load and widen, as does vu_from_u16
 *   vu_look_up(table, codes)          for each byte below 16, that byte of a table that repeats every 4 lanes;
 *                                     SHUFFLES_BYTES says that this is one instruction
 *   store_codes(to, vectors)          narrow 32 integers in [-127, 127] to bytes
 *
 * and the integer dot product, in which each lane multiplies 4 unsigned codes by the same 4 signed activations:
 *
 *   dot_start(offset), dot_step(sum, codes, activations), dot_finish(sum, factor)
 *   in_order(sum)                     with DOT_IN_HALVES: the same sum, which the compiler may not reorder
 *
 * DOT_CODE_BITS is the widest code that sums can hold. Where it is 6, sums are kept in 16 bits; that holds 32
 * products of codes up to 16 in size, or 16 of codes up to 32, and 8-bit codes go through as two nibbles. Where
 * DOT_IN_HALVES is set, a lane's sum and offset are two 16-bit halves, for the first two and last two of its codes.
 * Where DOT_SIGNED is set, codes are read as signed. Where DOT_SWAPS is, activations can come straight from memory,
 * codes cannot, and that is worth giving each the other's place.
 *
 * DOT_SUMS and FLOAT_SUMS say how many running sums fit in the REGISTERS; DOT_TOKENS and FLOAT_TOKENS, how many tokens
 * a tile has. */
#pragma once

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalves __attribute__((vector_size(4 * LANES)));

INLINE vf vf_all(float value) { return value - (vf){0}; }
INLINE vi vi_all(int32_t value) { return value + (vi){0}; }
INLINE vf vf_from_vi(vi v) { return __builtin_convertvector(v, vf); }

/* `mask` is a comparison's result. */
INLINE vi vi_select(vi mask, vi yes, vi no) { return (mask & yes) | (~mask & no); }
INLINE vf vf_select(vi mask, vf yes, vf no) { return (vf)vi_select(mask, (vi)yes, (vi)no); }

INLINE vu vu_load(const void *from) {
    vu v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE vf vf_load(const void *from) { return (vf)vu_load(from); }
INLINE void vf_store(void *to, vf v) { memcpy(to, &v, sizeof v); }
