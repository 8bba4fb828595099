/* Kernels are compiled once for each level of CPU. A level's code runs only after the CPU is known to have it. */
#pragma once

#include "runtime/call.h"

typedef struct {
    const char *name;
    ws_kernel *run;
} ws_named_kernel;

typedef struct {
    const char *name;
    const ws_named_kernel *kernels; /* ends with a NULL name */

    /* The index of the first largest value, or -1 if any is not finite. */
    int64_t (*find_largest)(const float *values, int64_t count);
    /* out = exp((values - largest) * scale), and returns its sum. `out` may be `values`. */
    double (*exponentiate)(const float *values, int64_t count, float largest, float scale, float *out);

    /* For measuring the machine. The first reads every cache line; the second returns the operations that it did. */
    void (*read_memory)(const uint8_t *bytes, size_t count, int way);
    double (*spin_products)(int64_t rounds, bool integers);
} ws_level;

enum { WS_MAX_LEVELS = 3, WS_WAYS_TO_READ = 6 };

/* The levels that this CPU has, up to the one that WOODSTAR_ISA names, the best last. */
ws_status ws_usable_levels(const ws_level *levels[WS_MAX_LEVELS], int *count);
/* Whether avx2 is the best level only for want of VNNI, and WOODSTAR_ISA allows AVX-512. See wide_product.c. */
bool ws_may_widen(void);

/* AMD's cores from Zen 5 on read weights fastest one panel after another, with no second hop of prefetching. */
bool ws_reads_plainly(void);
/* The usable level of this name, or the best if `name` is NULL. */
ws_status ws_level_named(const char *name, const ws_level **level);
/* NULL if there is none of this name. */
ws_kernel *ws_level_kernel(const ws_level *level, const char *name);
/* Whether its inputs needn't be aligned to their elements, as tables inside a model's file often are not. */
bool ws_reads_any_address(const char *kernel);
/* Whether it asks the pager for a weight that is not in memory. */
bool ws_reads_pages(const char *kernel);
