#include "heap.h"

#include <string.h>

#include "janitor.h"
#include "node.h"
#include "profile.h"
#include "release.h"
#include "segments.h"

/* How many runs of about the right length are compared. */
enum { FIT_CANDIDATES = 16 };

size_t heap_unit(Kind kind) {
    if (kind == RUNS) return larger(CELL_BYTES, os_page_bytes());
    return kind == SPANS ? CHUNK_BYTES : slab_bytes(kind);
}

/* A list for each length up to 16 cells, then eight to each doubling. */
static size_t list_for(size_t cells) {
    if (cells < 16) return cells;
    unsigned shift = highest_bit(cells) - 3;
    return 8 * shift + (cells >> shift);
}

static size_t first_cell(const Run *run) { return (size_t)(run - segment_of(run)->runs); }

static void list_run(Pool *pool, Segment *segment, size_t first, size_t cells) {
    if (!cells) return;
    size_t list = list_for(cells);
    Run *run = &segment->runs[first];
    run[cells - 1].cells = (uint32_t)cells;
    *run = (Run){.next = pool->lists[list], .cells = (uint32_t)cells};
    if (run->next) run->next->previous = run;
    pool->lists[list] = run;
    pool->has_runs[list / 64] |= 1ull << list % 64;
}

static void unlist_run(Pool *pool, Run *run) {
    size_t list = list_for(run->cells);
    if (run->next) run->next->previous = run->previous;
    *(run->previous ? &run->previous->next : &pool->lists[list]) = run->next;
    if (!pool->lists[list]) pool->has_runs[list / 64] &= ~(1ull << list % 64);
}

static size_t free_before(const Segment *segment, const Heap *heap, size_t cell) {
    return cell > heap->first && segment->states[cell - 1] != IN_USE ? segment->runs[cell - 1].cells : 0;
}

static size_t free_from(const Segment *segment, const Heap *heap, size_t cell) {
    return cell < heap->end && segment->states[cell] != IN_USE ? segment->runs[cell].cells : 0;
}

/* Lists free cells as one run with their free neighbours, whether those are zero or not. */
static void join_run(Pool *pool, Segment *segment, const Heap *heap, size_t first, size_t cells) {
    size_t before = free_before(segment, heap, first), after = free_from(segment, heap, first + cells);
    if (before) unlist_run(pool, &segment->runs[first - before]);
    if (after) unlist_run(pool, &segment->runs[first + cells]);
    list_run(pool, segment, first - before, before + cells + after);
}

static Run *best_fit(Pool *pool, size_t cells) {
    size_t list = list_for(cells), candidates = FIT_CANDIDATES;
    Run *best = NULL;
    for (Run *run = pool->lists[list]; run && candidates--; run = run->next) {
        if (run->cells == cells) return run;
        if (run->cells > cells && (!best || run->cells < best->cells)) best = run;
    }
    for (list++; !best && list < RUN_LISTS; list = round_up(list + 1, 64)) {
        uint64_t longer = pool->has_runs[list / 64] >> list % 64;
        if (longer) best = pool->lists[list + lowest_bit(longer)];
    }
    return best;
}

/* Maps chunks until the heap ends with so many free cells. */
static Mapping extend_heap(Node *node, Segment *segment, Kind kind, size_t cells) {
    Heap *heap = &segment->heaps[kind];
    size_t have = free_before(segment, heap, heap->end);
    if (have >= cells) return MAPPED;
    size_t end = heap->end + round_up(cells - have, CHUNK_CELLS);
    if (heap->blocked || end > (kind + 1) * (size_t)HEAP_CELLS) return ADDRESS_TAKEN;
    size_t first = heap->end;
    char *address = cell_address(segment, first);
    Mapping mapping = segment_map(node, address, (end - first) << CELL_BITS, end > heap->huge_from);
    heap->blocked = mapping == ADDRESS_TAKEN;
    if (mapping != MAPPED) return mapping;
    if (end > heap->huge_from) heap->huge_from = (uint32_t)smaller(heap->huge_from, first);
    heap->end = (uint32_t)end;
    node->pools[kind].mapped_cells += end - first;
    join_run(&node->pools[kind], segment, heap, first, end - first);
    return MAPPED;
}

static Run *grow_pool(Node *node, Kind kind, size_t cells) {
    for (Segment *_Atomic *link = &node->segments; *link || segment_add(node); link = &(*link)->next) {
        Segment *segment = *link;
        Heap *heap = &segment->heaps[kind];
        Mapping mapping = extend_heap(node, segment, kind, cells);
        if (mapping == NO_MEMORY) break;
        if (mapping == MAPPED) return &segment->runs[heap->end - free_before(segment, heap, heap->end)];
    }
    return NULL;
}

static size_t count_dirty(const uint8_t *states, size_t cells) {
    uint32_t dirty = 0;
    for (size_t at = 0; at < cells; at++) dirty += states[at] != ZERO;
    return dirty;
}

/* Takes cells out of a free run. */
static void carve_run(Pool *pool, Run *run, size_t first, size_t cells) {
    Segment *segment = segment_of(run);
    size_t start = first_cell(run), end = start + run->cells, dirty = count_dirty(&segment->states[first], cells);
    unlist_run(pool, run);
    list_run(pool, segment, start, first - start);
    list_run(pool, segment, first + cells, end - first - cells);
    memset(&segment->states[first], IN_USE, cells);
    pool->used_cells += cells;
    pool->dirty_cells -= dirty;
    if (dirty == cells) return;
    janitor_note_growth((cells - dirty) << CELL_BITS);
    profile_held((ptrdiff_t)((cells - dirty) << CELL_BITS));
}

static uint64_t find_dirty_parts(const uint8_t *states, size_t cells) {
    size_t step = heap_part_bytes(cells << CELL_BITS) >> CELL_BITS;
    uint64_t parts = 0;
    for (size_t part = 0, at = 0; at < cells; part++, at += step)
        if (count_dirty(states + at, smaller(step, cells - at))) parts |= 1ull << part;
    return parts;
}

void *heap_take(Node *node, Kind kind, size_t bytes, size_t alignment, uint64_t *dirty_parts) {
    Pool *pool = &node->pools[kind];
    size_t cells = bytes >> CELL_BITS, padding = (larger(alignment, heap_unit(kind)) - heap_unit(kind)) >> CELL_BITS;
    char *address = NULL;
    lock(&pool->lock);
    Run *run = best_fit(pool, cells + padding);
    if (run || (run = grow_pool(node, kind, cells + padding))) {
        Segment *segment = segment_of(run);
        address = (char *)round_up((uintptr_t)cell_address(segment, first_cell(run)), alignment);
        if (dirty_parts) *dirty_parts = find_dirty_parts(&segment->states[cell_of(address)], cells);
        carve_run(pool, run, cell_of(address), cells);
    }
    unlock(&pool->lock);
    return address;
}

void heap_give(void *run, size_t bytes) {
    Node *node = node_of(run);
    Segment *segment = segment_of(run);
    Kind kind = kind_of(run);
    Pool *pool = &node->pools[kind];
    size_t first = cell_of(run), cells = bytes >> CELL_BITS;
    lock(&pool->lock);
    memset(&segment->states[first], JUST_FREED, cells);
    for (size_t at = first; at < first + cells; at = round_up(at + 1, CHUNK_CELLS)) watch_chunk(segment, at);
    join_run(pool, segment, &segment->heaps[kind], first, cells);
    pool->used_cells -= cells;
    size_t dirty_bytes = (pool->dirty_cells += cells) << CELL_BITS;
    unlock(&pool->lock);
    if (janitor_is_missed(dirty_bytes)) release_pool(node, kind, AT_ONCE);
}

bool heap_resize(void *run, size_t bytes, size_t new_bytes) {
    if (new_bytes <= bytes) {
        if (new_bytes < bytes) heap_give((char *)run + new_bytes, bytes - new_bytes);
        return true;
    }
    Node *node = node_of(run);
    Segment *segment = segment_of(run);
    Kind kind = kind_of(run);
    Pool *pool = &node->pools[kind];
    const Heap *heap = &segment->heaps[kind];
    size_t next = cell_of(run) + (bytes >> CELL_BITS), cells = (new_bytes - bytes) >> CELL_BITS;
    lock(&pool->lock);
    size_t have = free_from(segment, heap, next);
    bool fits = have >= cells || (next + have == heap->end && extend_heap(node, segment, kind, cells) == MAPPED);
    if (fits) carve_run(pool, &segment->runs[next], next, cells);
    unlock(&pool->lock);
    return fits;
}

void heap_shrink(Pool *pool, Segment *segment, Kind kind) {
    Heap *heap = &segment->heaps[kind];
    size_t first = heap->end - free_before(segment, heap, heap->end), end = heap->end;
    while (end >= first + CHUNK_CELLS && !count_dirty(&segment->states[end - CHUNK_CELLS], CHUNK_CELLS)) {
        end -= CHUNK_CELLS;
        segment->chunks[end / CHUNK_CELLS].is_split = false;
    }
    if (end == heap->end) return;
    unlist_run(pool, &segment->runs[first]);
    list_run(pool, segment, first, end - first);
    os_unmap(cell_address(segment, end), (heap->end - end) << CELL_BITS);
    pool->mapped_cells -= heap->end - end;
    heap->end = (uint32_t)end;
    heap->blocked = false;
}
