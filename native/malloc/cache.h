/* Level 1: a thread's own stacks of free blocks, one for each class. They grow downwards, and a NULL lies under each.
 */
#pragma once

#include "classes.h"
#include "heap.h"

enum { TAGS = 256, MAX_STRAYS = 32 };

typedef struct {
    /* Indices in `slots`, by tag. For a tag that is no class both are 0, so its stack looks both empty and full. */
    size_t top[TAGS], full[TAGS];
    uint8_t owner; /* of the windows whose blocks it may hold */
    uint8_t class_by_bytes[MAX_SMALL + 1];
    uint8_t refills[CLASSES];
    uint32_t misses, pick, home;
    Node *node;
    size_t stray_count;
    void *strays[MAX_STRAYS]; /* blocks of other nodes, on their way back */
    void *slots[CACHE_SLOTS];
} Cache;

/* Never NULL: a thread without a cache points to one that can neither give nor take. */
INTERNAL PER_THREAD Cache *thread_cache;

ALWAYS_INLINE void *cache_pop(Cache *cache, size_t class) {
    size_t top = cache->top[class];
    void *block = cache->slots[top];
#if defined(__x86_64__)
    __asm__("" : "+a"(block)); /* straight into the result's register, which GCC would otherwise use for `cache` */
#endif
    if (!LIKELY(block)) return NULL;
    cache->top[class] = top + 1;
    return block;
}

/* Takes any pointer, and refuses all but the blocks of a class, from this thread's node, for which there is room. */
ALWAYS_INLINE bool cache_push(Cache *cache, void *block) {
    if (!LIKELY(owner_of(block) == cache->owner)) return false;
    size_t tag = tag_of(block);
    size_t top = cache->top[tag];
    if (!LIKELY(top != cache->full[tag])) return false;
    cache->top[tag] = --top;
    cache->slots[top] = block;
    return true;
}

/* What follows when those two fail. */
void *cache_refill(size_t class);
void cache_overflow(size_t class, void *block);

/* For a thread that is about to allocate: its cache, on the node where it runs. NULL if it can't have one. */
Cache *cache_for_taking(bool must_check_node);
/* For one that is about to free. */
Cache *cache_for_giving(void);
/* Empties the calling thread's cache. */
void cache_flush(void);
bool cache_has_threads(void);
/* After fork, in the child. Their caches may be halfway through a change, so their blocks are lost. */
void cache_forget_other_threads(void);
