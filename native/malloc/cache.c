#include "cache.h"

#include <string.h>

#include "janitor.h"
#include "node.h"
#include "profile.h"

enum { MISSES_PER_NODE_CHECK = 64, FREES_BEFORE_CACHE = 64, FIRST_REFILL_SHIFT = 3, SPARE_CACHES = 8 };

static Cache no_cache = {.owner = UINT8_MAX};
PER_THREAD Cache *thread_cache = &no_cache;
static PER_THREAD bool has_retired;
static PER_THREAD uint8_t uncached_frees;

/* Empty ones, left by threads that have ended. */
static Cache *_Atomic spare_caches[SPARE_CACHES];
static atomic_uint live_caches, caches_made;

static size_t bottom_slot(size_t class) { return size_classes[class].first_slot + 2u * size_classes[class].batch; }

static void return_strays(Cache *cache) {
    if (cache->stray_count) slabs_give(tag_of(cache->strays[0]), cache->strays, cache->stray_count);
    cache->stray_count = 0;
}

void cache_flush(void) {
    Cache *cache = thread_cache;
    if (cache == &no_cache) return;
    for (size_t class = 1; class < CLASSES; class++) {
        slabs_give(class, &cache->slots[cache->top[class]], bottom_slot(class) - cache->top[class]);
        cache->top[class] = bottom_slot(class);
        cache->refills[class] = 0;
    }
    return_strays(cache);
    janitor_note_work();
}

static void retire_cache(void *cache) {
    cache_flush();
    thread_cache = &no_cache;
    has_retired = true;
    for (size_t at = 0; cache && at < SPARE_CACHES; at++) cache = atomic_exchange(&spare_caches[at], cache);
    if (cache) os_unmap(cache, sizeof(Cache));
    live_caches--;
    janitor_note_work();
}

static Cache *new_cache(void) {
    Cache *cache = os_map(sizeof *cache);
    if (!cache) return NULL;
    for (size_t bytes = 0; bytes <= MAX_SMALL; bytes++) cache->class_by_bytes[bytes] = (uint8_t)class_for(bytes);
    for (size_t class = 1; class < CLASSES; class++) {
        cache->top[class] = bottom_slot(class);
        cache->full[class] = size_classes[class].first_slot;
    }
    cache->home = caches_made++;
    cache->pick = os_random() + cache->home * 0x9e3779b9;
    return cache;
}

static void set_node(Cache *cache, Node *node) {
    cache->node = node;
    cache->owner = (uint8_t)(FIRST_NODE + node->number);
}

static void refuse_second_thread(void) {
    if (SINGLE_THREADED && live_caches)
        os_stop("a second thread used the single-threaded build. Use --variant mt, which is libwoodstar_malloc.so.");
}

static NOINLINE Cache *attach_cache(void) {
    refuse_second_thread();
    Node *node = has_retired ? NULL : node_here();
    if (!node) return NULL;
    Cache *cache = NULL;
    for (size_t at = 0; !cache && at < SPARE_CACHES; at++) cache = atomic_exchange(&spare_caches[at], NULL);
    if (!cache && !(cache = new_cache())) return NULL;
    set_node(cache, node);
    live_caches++;
    thread_cache = cache;
    os_at_thread_exit(retire_cache, cache);
    node_guard_forks();
    return cache;
}

Cache *cache_for_taking(bool must_check_node) {
    Cache *cache = thread_cache;
    if (cache == &no_cache) return attach_cache();
    if (++cache->misses % MISSES_PER_NODE_CHECK && !must_check_node) return cache;
    Node *node = node_here();
    if (node && node != cache->node) {
        cache_flush();
        set_node(cache, node);
    }
    return cache;
}

/* libc frees a few blocks after a thread's destructors have run, and a cache made for those would never be retired. */
Cache *cache_for_giving(void) {
    if (thread_cache != &no_cache) return thread_cache;
    refuse_second_thread();
    if (uncached_frees == FREES_BEFORE_CACHE) return attach_cache();
    uncached_frees++;
    return NULL;
}

static void *take_uncached(size_t class) {
    Node *node = node_here();
    void *block = NULL;
    if (node) slabs_take(node, 0, class, &block, 1);
    return block;
}

void *cache_refill(size_t class) {
    Cache *cache = cache_for_taking(false);
    if (!cache) return take_uncached(class);
    size_t count = size_classes[class].batch, bottom = bottom_slot(class);
    if (cache->top[class] != bottom) { /* attaching it allocated */
        profile_hit(THREAD_CACHE);
        return cache_pop(cache, class);
    }
    if (!shared_take_batch(cache->node, &cache->pick, class, &cache->slots[bottom - count])) {
        /* Most threads need few blocks of most classes. */
        if (cache->refills[class] < FIRST_REFILL_SHIFT)
            count = larger(1, count >> (FIRST_REFILL_SHIFT - cache->refills[class]++));
        void **blocks = &cache->slots[bottom - count];
        size_t taken = slabs_take(cache->node, cache->home, class, blocks, count);
        if (taken < count) memmove(blocks + count - taken, blocks, taken * sizeof *blocks);
        count = taken;
    }
    cache->top[class] = bottom - count;
    return cache_pop(cache, class);
}

static void keep_stray(Cache *cache, size_t class, void *block) {
    if (cache->stray_count == MAX_STRAYS || (cache->stray_count && tag_of(cache->strays[0]) != class))
        return_strays(cache);
    cache->strays[cache->stray_count++] = block;
}

/* The older half goes, since the newer is likelier to be in the CPU's cache. */
static void make_room(Cache *cache, size_t class) {
    size_t batch = size_classes[class].batch;
    void **newer = &cache->slots[cache->top[class]], **older = newer + batch;
    if (!shared_give_batch(cache->node, &cache->pick, class, older)) slabs_give(class, older, batch);
    memcpy(older, newer, batch * sizeof *older);
    cache->top[class] += batch;
}

void cache_overflow(size_t class, void *block) {
    Cache *cache = cache_for_giving();
    if (!cache) {
        slabs_give(class, &block, 1);
    } else if (owner_of(block) != cache->owner) {
        keep_stray(cache, class, block);
    } else {
        if (cache->top[class] == cache->full[class]) make_room(cache, class);
        cache_push(cache, block);
    }
}

bool cache_has_threads(void) { return live_caches > 0; }

void cache_forget_other_threads(void) { live_caches = thread_cache != &no_cache; }
