#include "shared.h"

#include <string.h>

#include "node.h"
#include "profile.h"

enum { MAX_SHARED_CELLS = 2 * MB / CELL_BYTES, MAX_EXCHANGED_BYTES = 256 * KB, PICKS = 2 };

/* The number of the cache that is now locked, or -1. */
static int lock_shared_cache(Node *node, uint32_t *pick) {
    for (size_t tried = 0; !SINGLE_THREADED && tried < PICKS; tried++) {
        int number = (int)((uint64_t)*pick * SHARED_CACHES >> 32);
        if (byte_try_lock(&node->shared_caches[number].lock)) return number;
        *pick = *pick * 1664525 + 1013904223;
    }
    return -1;
}

static void **shared_batch(Node *node, int number, size_t class, size_t index) {
    return &node->slots.caches[number].blocks[size_classes[class].first_slot + index * size_classes[class].batch];
}

static void **exchanged_batch(Node *node, size_t class, size_t slot) {
    size_t first = size_classes[class].first_slot * (size_t)EXCHANGE_SLOTS / 2;
    return &node->slots.exchanged[first + slot * size_classes[class].batch];
}

static void copy_batch(size_t class, void **to, void *const *from) {
    memcpy(to, from, size_classes[class].batch * sizeof *to);
}

static bool exchange_take(Node *node, size_t class, void **blocks) {
    _Atomic uint64_t *slots = &node->exchanges[class].slots;
    for (uint64_t seen = PEEK(*slots); seen >> 32;) {
        unsigned full = highest_bit(seen), slot = full - 32;
        if (!atomic_compare_exchange_weak(slots, &seen, seen & ~(1ull << full))) continue;
        copy_batch(class, blocks, exchanged_batch(node, class, slot));
        atomic_fetch_and(slots, ~(1ull << slot));
        return true;
    }
    return false;
}

static bool exchange_give(Node *node, size_t class, void *const *blocks) {
    _Atomic uint64_t *slots = &node->exchanges[class].slots;
    size_t batch_bytes = size_classes[class].batch * size_classes[class].bytes;
    for (uint64_t seen = PEEK(*slots); !SINGLE_THREADED && (uint32_t)~seen;) {
        unsigned slot = lowest_bit(~seen);
        if (slot * batch_bytes >= MAX_EXCHANGED_BYTES) break;
        if (!atomic_compare_exchange_weak(slots, &seen, seen | 1ull << slot)) continue;
        copy_batch(class, exchanged_batch(node, class, slot), blocks);
        atomic_fetch_or(slots, 1ull << (32 + slot));
        return true;
    }
    return false;
}

bool shared_take_batch(Node *node, uint32_t *pick, size_t class, void **blocks) {
    int number = lock_shared_cache(node, pick);
    bool found = false;
    if (number >= 0) {
        SharedCache *cache = &node->shared_caches[number];
        found = cache->batches[class] > 0;
        if (found) copy_batch(class, blocks, shared_batch(node, number, class, --cache->batches[class]));
        byte_unlock(&cache->lock);
    }
    if (!found && !exchange_take(node, class, blocks)) return false;
    profile_hit(found ? SHARED_CACHE : BATCH_EXCHANGE);
    return true;
}

bool shared_give_batch(Node *node, uint32_t *pick, size_t class, void *const *blocks) {
    int number = lock_shared_cache(node, pick);
    bool kept = false;
    if (number >= 0) {
        SharedCache *cache = &node->shared_caches[number];
        kept = cache->batches[class] < 2;
        if (kept) copy_batch(class, shared_batch(node, number, class, cache->batches[class]++), blocks);
        cache->is_used = true;
        byte_unlock(&cache->lock);
    }
    return kept || exchange_give(node, class, blocks);
}

void *shared_take_run(Node *node, uint32_t *pick, size_t cells) {
    int number = cells <= MAX_SHARED_RUN_CELLS ? lock_shared_cache(node, pick) : -1;
    if (number < 0) return NULL;
    SharedCache *cache = &node->shared_caches[number];
    void *run = NULL;
    if (cache->runs[cells]) {
        run = node->slots.caches[number].runs[cells][--cache->runs[cells]];
        cache->run_cells -= (uint16_t)cells;
        profile_hit(SHARED_CACHE);
    }
    byte_unlock(&cache->lock);
    return run;
}

bool shared_give_run(Node *node, uint32_t *pick, size_t cells, void *run) {
    int number = cells <= MAX_SHARED_RUN_CELLS ? lock_shared_cache(node, pick) : -1;
    if (number < 0) return false;
    SharedCache *cache = &node->shared_caches[number];
    bool kept = cache->runs[cells] < SHARED_RUNS_PER_LENGTH && cache->run_cells + cells <= MAX_SHARED_CELLS;
    if (kept) {
        node->slots.caches[number].runs[cells][cache->runs[cells]++] = run;
        cache->run_cells += (uint16_t)cells;
        cache->is_used = true;
    }
    byte_unlock(&cache->lock);
    return kept;
}

static void drain_shared_cache(Node *node, int number) {
    SharedCache *cache = &node->shared_caches[number];
    byte_lock(&cache->lock);
    for (size_t class = 1; cache->is_used && class < CLASSES; class++) {
        slabs_give(class, shared_batch(node, number, class, 0), cache->batches[class] * size_classes[class].batch);
        cache->batches[class] = 0;
    }
    for (size_t cells = 1; cache->run_cells; cells++)
        for (; cache->runs[cells]; cache->run_cells -= (uint16_t)cells)
            heap_give(node->slots.caches[number].runs[cells][--cache->runs[cells]], cells << CELL_BITS);
    cache->is_used = false;
    byte_unlock(&cache->lock);
}

void shared_drain(Node *node) {
    for (int number = 0; number < SHARED_CACHES; number++) drain_shared_cache(node, number);
    void *blocks[MAX_BATCH];
    for (size_t class = 1; class < CLASSES; class++)
        for (size_t slot = 0; slot < EXCHANGE_SLOTS && exchange_take(node, class, blocks); slot++)
            slabs_give(class, blocks, size_classes[class].batch);
}
