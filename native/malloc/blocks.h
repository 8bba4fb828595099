/* Blocks of any size: which kind serves a request, and which a pointer belongs to. A failure sets errno to ENOMEM. */
#pragma once

#include <string.h>

#include "cache.h"
#include "debug.h"
#include "profile.h"

/* Beyond any address space, and far enough from SIZE_MAX that rounding up can't overflow. */
#define MAX_BYTES (WINDOWS * SEGMENT_BYTES)

/* `alignment` is a power of two. */
void *block_take(size_t bytes, size_t alignment, bool zeroed);
/* Also takes NULL, and the blocks of the allocator that this one hides. */
void block_give(void *block);
/* Whether an address is in memory that this allocator has mapped. */
bool block_is_ours(const void *address);
/* The size of the block that starts at one of our addresses, or 0 if the tags know of none. */
size_t block_bytes(const void *block);
size_t block_usable_bytes(void *block);
void *block_resize(void *block, size_t bytes);

/* The entry points, which add what each build does. */

ALWAYS_INLINE void *allocate_aligned(size_t bytes, size_t alignment, bool zeroed) {
    if (DEBUGGING) return debug_take(bytes, alignment, zeroed);
    return profile_taken(block_take(bytes, alignment, zeroed), bytes);
}

/* NULL if it takes more than the thread's cache. */
ALWAYS_INLINE void *allocate_quickly(size_t bytes) {
    if (DEBUGGING || !LIKELY(bytes <= MAX_SMALL)) return NULL;
    Cache *cache = thread_cache;
    void *block = cache_pop(cache, cache->class_by_bytes[bytes]);
    if (block) profile_hit(THREAD_CACHE);
    return profile_taken(block, bytes);
}

ALWAYS_INLINE void *allocate(size_t bytes) {
    void *block = allocate_quickly(bytes);
    return LIKELY(block) ? block : allocate_aligned(bytes, MIN_ALIGNMENT, false);
}

ALWAYS_INLINE void deallocate(void *block) {
    profile_given(block);
    if (DEBUGGING)
        debug_give(block);
    else if (!cache_push(thread_cache, block))
        block_give(block);
}
