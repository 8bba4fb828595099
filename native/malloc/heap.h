/* Level 5: runs of cells, by best fit. A pool lists the free runs in all of a node's heaps of one kind. */
#pragma once

#include "layout.h"
#include "lock.h"
#include "os.h"

typedef struct Node Node;

enum { RUN_LISTS = 128 };
typedef struct {
    alignas(CACHE_LINE) Lock lock;
    size_t mapped_cells, used_cells;
    size_t dirty_cells; /* free, and not known to be zero */
    uint64_t has_runs[RUN_LISTS / 64];
    Run *lists[RUN_LISTS];
} Pool;

/* What a pool's sizes and alignments are multiples of: always whole pages, but for slabs. */
size_t heap_unit(Kind kind);

/* Bit i of `*dirty_parts` is clear if part i of the run is known to be zero. */
void *heap_take(Node *node, Kind kind, size_t bytes, size_t alignment, uint64_t *dirty_parts);
static inline size_t heap_part_bytes(size_t bytes) { return round_up(bytes, 64 * CELL_BYTES) / 64; }
void heap_give(void *run, size_t bytes);
/* Gives the end of a run back, or takes the free cells after it. */
bool heap_resize(void *run, size_t bytes, size_t new_bytes);
/* Unmaps the chunks at a heap's end that are free and zero. The caller holds the pool's lock. */
void heap_shrink(Pool *pool, Segment *segment, Kind kind);
