/* The profile build's counts. In the other builds these calls are nothing. */
#pragma once

#include "base.h"

typedef enum { THREAD_CACHE, SHARED_CACHE, BATCH_EXCHANGE, CLASS_LISTS, HEAP, LEVELS } Level;

void count_hit(Level level);
void count_taken(void *block, size_t bytes);
void count_given(void *block);
void count_live(ptrdiff_t bytes);
void count_held(ptrdiff_t bytes);

/* An allocation got no further than this level. */
ALWAYS_INLINE void profile_hit(Level level) {
    if (PROFILING) count_hit(level);
}

ALWAYS_INLINE void *profile_taken(void *block, size_t bytes) {
    if (PROFILING && block) count_taken(block, bytes);
    return block;
}

ALWAYS_INLINE void profile_given(void *block) {
    if (PROFILING && block) count_given(block);
}

ALWAYS_INLINE void profile_resized(size_t bytes, size_t new_bytes) {
    if (PROFILING) count_live((ptrdiff_t)(new_bytes - bytes));
}

/* Cells were taken that the system had, or were given back to it. */
ALWAYS_INLINE void profile_held(ptrdiff_t bytes) {
    if (PROFILING) count_held(bytes);
}
