/* Loops that do nothing but read or multiply, to measure what this machine can do at best. */
#include "kernels/products.h"

/* Several streams at once keep more reads in flight than one does, on some CPUs. */
INLINE vu read_streams(const uint8_t *bytes, size_t count, int streams, size_t far, size_t near) {
    size_t length = count / streams / CACHE_LINE * CACHE_LINE;
    vu seen = {0};
    for (const uint8_t *at = bytes; at < bytes + length; at += CACHE_LINE)
        UNROLLED (stream, streams) {
            if (far) prefetch(at + stream * length + far);
            if (near) prefetch_near(at + stream * length + near);
            seen ^= vu_load(at + stream * length);
        }
    return seen;
}

void read_cache_lines(const uint8_t *bytes, size_t count, int way) {
    vu seen = way == 0   ? read_streams(bytes, count, 1, 0, 2 * NEAR_BYTES)
              : way == 1 ? read_streams(bytes, count, 2, 0, NEAR_BYTES)
              : way == 2 ? read_streams(bytes, count, 4, 0, NEAR_BYTES / 2)
              : way == 3 ? read_streams(bytes, count, 1, 2 * FAR_BYTES, NEAR_BYTES)
              : way == 4 ? read_streams(bytes, count, 2, FAR_BYTES, NEAR_BYTES)
                         : read_streams(bytes, count, 8, 0, 0);
    volatile vu kept = seen;
    (void)kept;
}

/* The operands change in every round, so that the compiler can hoist no product. */
double spin_in_registers(int64_t rounds, bool integers) {
    enum { SUMS = 10 };
    static volatile uint32_t unknown[2 * SUMS];
    vf floats[SUMS], factor = vf_all((float)unknown[0]);
    vdot dots[DOT_SUMS];
    vi operands[DOT_SUMS];
    UNROLLED (i, SUMS) floats[i] = vf_all((float)unknown[i]);
    UNROLLED (i, DOT_SUMS) dots[i] = dot_start((voffset)vi_all(unknown[i])), operands[i] = vi_all(unknown[i] + 1);
    for (int64_t round = 0; round < rounds && !integers; round++)
        UNROLLED (i, SUMS) floats[i] = vf_fma(floats[i], factor, factor);
    for (int64_t round = 0; round < rounds && integers; round++) {
        vu codes = (vu)vi_all(unknown[0]);
        UNROLLED (i, DOT_SUMS) dots[i] = dot_step(dots[i], codes, operands[i]);
    }
    volatile vf kept;
    UNROLLED (i, SUMS) kept = floats[i];
    UNROLLED (i, DOT_SUMS) kept = (vf)dot_finish(dots[i], 1);
    (void)kept;
    return 2.0 * (double)rounds * LANES * (integers ? 4 * DOT_SUMS : SUMS);
}
