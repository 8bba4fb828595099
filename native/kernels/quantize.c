#include "kernels/products.h"

/* Sums 16 codes. In halves: the first two of each quad in the low 16 bits, and the others in the high 16. */
INLINE int32_t sum_codes(const vi *codes) {
    vi sums = codes[0], factors;
    UNROLLED (i, 16 / LANES - 1) sums += codes[i + 1];
    UNROLLED (lane, LANES) factors[lane] = DOT_IN_HALVES && lane % 4 >= 2 ? 1 << 16 : 1;
    return vi_total(sums * factors)[0];
}

/* A negative low half has borrowed from the high one, which 16-bit lanes would not give back. */
INLINE int32_t as_offset(int32_t sum) { return DOT_IN_HALVES && (int16_t)-sum < 0 ? -sum + (1 << 16) : -sum; }

INLINE int32_t as_number(int32_t sum) { return DOT_IN_HALVES ? (int16_t)sum + ((sum - (int16_t)sum) >> 16) : sum; }

void quantize_row(const float *x, int64_t width, activations *out) {
    for (const float *end = x + width; x < end; x += 32, out++) {
        vi sizes = {0}, codes[VECTORS_PER_32];
        UNROLLED (i, VECTORS_PER_32) sizes = vi_max(sizes, vf_size_bits(vf_load(x + i * LANES)));
        float largest = ((vf)vi_largest(sizes))[0];
        /* A block that is not finite keeps such a scale, and so spoils every product as it should. */
        bool ordinary = largest > 1e-30f && largest < INFINITY;
        vf inverse = vf_all(127 / largest);
        UNROLLED (i, VECTORS_PER_32) {
            vu rounded = (vu)vf_fma(vf_load(x + i * LANES), inverse, vf_all(ROUNDER)) - (vu)vf_all(ROUNDER);
            codes[i] = ordinary ? (vi)rounded : (vi){0};
        }
        store_codes(out->codes, codes);
        int32_t first = sum_codes(codes), both = first + sum_codes(codes + 16 / LANES);
        out->scale = largest / 127;
        out->sum = out->scale * (float)as_number(both);
        out->half_sums[0] = out->scale * (float)as_number(first);
        out->half_sums[1] = out->scale * (float)as_number(both - first);
        out->offset = as_offset(both);
        out->first_offset = as_offset(first);
    }
}
