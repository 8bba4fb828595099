/* Levels 2 and 3, which hold blocks as they left a thread's cache. Only draining waits: another call that can't be
 * served at once fails, and the next level is tried. Unlike a thread's cache, the janitor can empty them. */
#pragma once

#include "classes.h"
#include "heap.h"

enum { SHARED_CACHES = SINGLE_THREADED ? 1 : 32, MAX_SHARED_RUN_CELLS = 32, SHARED_RUNS_PER_LENGTH = 4 };

/* Level 2 has two batches of each class, and some short runs. A thread keeps to the cache that it picked at random, and
 * so mostly gets its own blocks back, until it finds that one locked. */
typedef struct {
    alignas(CACHE_LINE) ByteLock lock;
    bool is_used;
    uint16_t run_cells;
    uint8_t batches[CLASSES];
    uint8_t runs[MAX_SHARED_RUN_CELLS + 1];
} SharedCache;

/* Level 3 has up to 32 batches of a class, for any thread. Bit i says that slot i is claimed, and bit 32 + i that it
 * is full and no one is reading it. */
enum { EXCHANGE_SLOTS = SINGLE_THREADED ? 1 : 32 };
typedef struct {
    alignas(CACHE_LINE) _Atomic uint64_t slots;
} Exchange;

/* The pointers themselves are apart from the locks, and take no memory until used. */
typedef struct {
    struct {
        void *runs[MAX_SHARED_RUN_CELLS + 1][SHARED_RUNS_PER_LENGTH];
        void *blocks[CACHE_SLOTS];
    } caches[SHARED_CACHES];
    void *exchanged[EXCHANGE_SLOTS * CACHE_SLOTS / 2];
} SharedSlots;

/* `*pick` is the thread's random state. */
bool shared_take_batch(Node *node, uint32_t *pick, size_t class, void **blocks);
bool shared_give_batch(Node *node, uint32_t *pick, size_t class, void *const *blocks);
void *shared_take_run(Node *node, uint32_t *pick, size_t cells);
bool shared_give_run(Node *node, uint32_t *pick, size_t cells, void *run);
void shared_drain(Node *node);
