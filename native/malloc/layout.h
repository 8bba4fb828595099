/* What an address says about a block:
 *
 *     47          32 31  30 29         14 13          0
 *     |   segment   | kind |    cell     |   offset    |
 *
 * A segment is a 4 GB window of address space that belongs to one NUMA node. It has a 1 GB heap of each kind, and
 * starts with the tables that describe them, so no block has a header and a free block holds nothing. Windows are
 * claimed, not reserved: only the tables and the used part of each heap are mapped. */
#pragma once

#include "base.h"

enum { CELL_BITS = 14, CHUNK_BITS = 21, HEAP_BITS = 30, SEGMENT_BITS = 32, WINDOWS = 1 << 16 };
#define CELL_BYTES ((size_t)1 << CELL_BITS)
/* A chunk is a huge page: the step in which heaps are mapped, and looked over for memory to give back. */
#define CHUNK_BYTES ((size_t)1 << CHUNK_BITS)
#define HEAP_BYTES ((size_t)1 << HEAP_BITS)
#define SEGMENT_BYTES ((size_t)1 << SEGMENT_BITS)
enum {
    CHUNK_CELLS = CHUNK_BYTES / CELL_BYTES,
    HEAP_CELLS = HEAP_BYTES / CELL_BYTES,
    SEGMENT_CELLS = SEGMENT_BYTES / CELL_BYTES,
};

typedef enum {
    SMALL,  /* slabs of blocks up to MAX_SMALL */
    MEDIUM, /* slabs of blocks up to MAX_MEDIUM */
    RUNS,   /* a block is a run of cells */
    SPANS,  /* a block is a run of whole chunks: very large, highly aligned, or growing by realloc */
    KINDS
} Kind;
enum { MAX_SMALL = 1024, MAX_MEDIUM = 65536, SMALL_SLAB_BITS = 15, MEDIUM_SLAB_BITS = 18, MIN_ALIGNMENT = 16 };

/* A cell's tag. Every cell of a slab has its size class, from 1. The first cell of a run has RUN_TAG plus its count of
 * cells, or LONG_RUN_TAG if that would not fit. */
enum { NO_TAG = 0, CLASSES = 45, RUN_TAG = 64, LONG_RUN_TAG = 255 };

/* A cell's state. A free cell is known to be zero, or else has the janitor's count of rounds since it was freed. */
enum { ZERO = 0, JUST_FREED = 1, OLD = 7, IN_USE = 255 };

/* Both ends of a free run have its length, and the first is on a list. A long run in use has its length too. */
typedef struct Run {
    struct Run *next, *previous;
    uint32_t cells;
} Run;

/* A slab's age counts as a cell's state does, from when a block last came or went. */
enum { TRIMMED = OLD + 1 };
typedef struct Slab {
    alignas(64) struct Slab *next; /* in the ring of its list, while it has a free block */
    struct Slab *previous;
    struct ClassList *_Atomic list; /* whose lock guards the slab; NULL if there is no slab here */
    _Atomic uint16_t free_blocks;
    _Atomic uint8_t age;
    uint64_t is_free[(1 << SMALL_SLAB_BITS) / MIN_ALIGNMENT / 64];
} Slab;

typedef struct {
    uint32_t first, end; /* the cells that are mapped */
    uint32_t huge_from;  /* the cells before this one have small pages */
    bool blocked;        /* someone else has mapped what comes next */
} Heap;

typedef struct {
    _Atomic uint8_t visits; /* how many more rounds of the janitor should look at it */
    bool is_split;          /* part of it was given back, so it must not be a huge page */
} Chunk;

enum { SMALL_SLABS = HEAP_BYTES >> SMALL_SLAB_BITS, MEDIUM_SLABS = HEAP_BYTES >> MEDIUM_SLAB_BITS };
typedef struct Segment {
    uint8_t tags[SEGMENT_CELLS];
    uint8_t states[SEGMENT_CELLS];
    struct Segment *_Atomic next; /* of the same node */
    Heap heaps[KINDS];
    Chunk chunks[SEGMENT_CELLS / CHUNK_CELLS];
    Run runs[SEGMENT_CELLS];
    Slab slabs[SMALL_SLABS + MEDIUM_SLABS];
} Segment;

/* A window's owner is its node's number plus FIRST_NODE, or one of these. */
enum { UNCLAIMED = 0, GIANT = 1, FIRST_NODE = 2 };
INTERNAL uint8_t window_owners[WINDOWS];

static inline size_t window_of(const void *address) { return (uint16_t)((uintptr_t)address >> SEGMENT_BITS); }
static inline unsigned owner_of(const void *address) { return window_owners[window_of(address)]; }
static inline Segment *segment_of(const void *address) { return (Segment *)((uintptr_t)address & -SEGMENT_BYTES); }
static inline Kind kind_of(const void *address) { return (uint32_t)(uintptr_t)address >> HEAP_BITS; }
static inline size_t cell_of(const void *address) { return (uint32_t)(uintptr_t)address >> CELL_BITS; }
static inline size_t tag_of(const void *address) { return segment_of(address)->tags[cell_of(address)]; }
static inline char *cell_address(Segment *segment, size_t cell) { return (char *)segment + (cell << CELL_BITS); }

static inline size_t slab_bytes(Kind kind) { return (size_t)1 << (kind == SMALL ? SMALL_SLAB_BITS : MEDIUM_SLAB_BITS); }

static inline Slab *slab_of(const void *address) {
    uint32_t offset = (uint32_t)(uintptr_t)address;
    size_t medium = SMALL_SLABS - MEDIUM_SLABS + (offset >> MEDIUM_SLAB_BITS);
    return &segment_of(address)->slabs[offset < HEAP_BYTES ? offset >> SMALL_SLAB_BITS : medium];
}

static inline char *slab_address(const Slab *slab) {
    Segment *segment = segment_of(slab);
    size_t index = (size_t)(slab - segment->slabs);
    if (index < SMALL_SLABS) return (char *)segment + (index << SMALL_SLAB_BITS);
    return (char *)segment + HEAP_BYTES + ((index - SMALL_SLABS) << MEDIUM_SLAB_BITS);
}

/* Has the janitor look at a chunk until what was just freed in it is old. */
static inline void watch_chunk(Segment *segment, size_t cell) {
    POKE(segment->chunks[cell / CHUNK_CELLS].visits, OLD + 1);
}
