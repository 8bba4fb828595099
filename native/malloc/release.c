#include "release.h"

#include <string.h>

#include "node.h"
#include "profile.h"

/* A look at one chunk, under its pool's lock. */
typedef struct {
    Pool *pool;
    Chunk *chunk;
    char *address;
    uint8_t *states;
    Kind kind;
    bool is_huge; /* when it is not split */
    bool has_released;
} Visit;

typedef struct {
    size_t idle_bytes; /* zero, old, or free in a slab that is old */
    size_t young_cells, old_cells, used_cells;
} Survey;

static size_t class_of_list(const Slab *slab, const ClassList *list) {
    return (size_t)(list - node_of(slab)->lists[0]) % CLASSES;
}

static Survey age_chunk(const Visit *visit, Urgency urgency) {
    Survey survey = {0};
    for (size_t at = 0; at < CHUNK_CELLS; at++) {
        uint8_t *state = &visit->states[at];
        if (*state != ZERO && *state < OLD) *state = urgency == AT_ONCE ? OLD : *state + 1;
        survey.used_cells += *state == IN_USE;
        survey.old_cells += *state == OLD;
        survey.young_cells += *state != ZERO && *state < OLD;
    }
    survey.idle_bytes = (CHUNK_CELLS - survey.used_cells - survey.young_cells) << CELL_BITS;
    for (size_t at = 0; visit->kind <= MEDIUM && at < CHUNK_BYTES; at += slab_bytes(visit->kind)) {
        Slab *slab = slab_of(visit->address + at);
        const ClassList *list = PEEK(slab->list);
        if (!list) continue;
        uint8_t age = PEEK(slab->age);
        if (age < OLD) atomic_compare_exchange_strong(&slab->age, &age, urgency == AT_ONCE ? OLD : age + 1);
        size_t block_bytes = size_classes[class_of_list(slab, list)].bytes;
        if (PEEK(slab->age) >= OLD) survey.idle_bytes += PEEK(slab->free_blocks) * block_bytes;
    }
    return survey;
}

/* The kernel would in time fill the gaps in a chunk to make a huge page of it again, unless told not to. */
static void set_split(Visit *visit, bool is_split) {
    if (!visit->is_huge || visit->chunk->is_split == is_split) return;
    os_use_huge_pages(visit->address, CHUNK_BYTES, !is_split);
    visit->chunk->is_split = is_split;
}

static bool release_pages(Visit *visit, char *address, size_t bytes) {
    set_split(visit, bytes < CHUNK_BYTES);
    bool released = os_release(address, bytes);
    visit->has_released |= released;
    return released;
}

/* Zero cells beside old ones go too: a huge page has made them resident. */
static void release_cells(Visit *visit) {
    size_t page_cells = larger(1, os_page_bytes() >> CELL_BITS);
    for (size_t at = 0; at < CHUNK_CELLS; at++) {
        size_t first = round_up(at, page_cells), old = 0;
        while (at < CHUNK_CELLS && (visit->states[at] == ZERO || visit->states[at] == OLD)) at++;
        size_t end = at & -page_cells;
        for (size_t cell = first; cell < end; cell++) old += visit->states[cell] == OLD;
        if (!old || !release_pages(visit, visit->address + (first << CELL_BITS), (end - first) << CELL_BITS)) continue;
        memset(&visit->states[first], ZERO, end - first);
        visit->pool->dirty_cells -= old;
        profile_held(-(ptrdiff_t)(old << CELL_BITS));
    }
}

static bool is_free_page(const Slab *slab, const SizeClass *class, size_t offset) {
    size_t end = smaller(class->slab_blocks, (offset + os_page_bytes() - 1) / class->bytes + 1);
    for (size_t block = offset / class->bytes; block < end; block++)
        if (!(slab->is_free[block / 64] >> block % 64 & 1)) return false;
    return true;
}

static void trim_slab(Visit *visit, Slab *slab) {
    ClassList *list = PEEK(slab->list);
    if (!list || PEEK(slab->age) != OLD || !PEEK(slab->free_blocks) || !byte_try_lock(&list->lock)) return;
    if (PEEK(slab->list) == list) {
        const SizeClass *class = &size_classes[class_of_list(slab, list)];
        size_t page = os_page_bytes(), bytes = slab_bytes(visit->kind);
        for (size_t at = 0; at + page <= bytes; at += page) {
            size_t first = at;
            while (at < bytes && is_free_page(slab, class, at)) at += page;
            if (at > first) release_pages(visit, slab_address(slab) + first, at - first);
        }
        POKE(slab->age, TRIMMED);
    }
    byte_unlock(&list->lock);
}

static void visit_chunk(Visit *visit, Urgency urgency) {
    Survey survey = age_chunk(visit, urgency);
    if (visit->kind >= RUNS && !survey.idle_bytes) set_split(visit, false);
    /* Breaking up a huge page slows whatever still uses it, so it has to be worth it. */
    bool is_whole = visit->is_huge && !visit->chunk->is_split;
    if (urgency == WHEN_OLD && is_whole && (survey.young_cells || survey.idle_bytes < CHUNK_BYTES / 4)) return;
    if (survey.old_cells) release_cells(visit);
    for (size_t at = 0; visit->kind <= MEDIUM && at < CHUNK_BYTES; at += slab_bytes(visit->kind))
        trim_slab(visit, slab_of(visit->address + at));
}

static bool is_due(Chunk *chunk) {
    uint8_t visits = PEEK(chunk->visits);
    if (visits) atomic_compare_exchange_strong(&chunk->visits, &visits, visits - 1);
    return visits;
}

static bool release_heap(Pool *pool, Segment *segment, Kind kind, Urgency urgency) {
    const Heap *heap = &segment->heaps[kind];
    bool has_released = false;
    lock(&pool->lock);
    for (size_t cell = heap->first; cell < heap->end; cell += CHUNK_CELLS) {
        Visit visit = {
            .pool = pool,
            .chunk = &segment->chunks[cell / CHUNK_CELLS],
            .address = cell_address(segment, cell),
            .states = &segment->states[cell],
            .kind = kind,
            .is_huge = cell >= heap->huge_from && os_has_huge_pages(),
        };
        if (urgency == WHEN_OLD && !is_due(visit.chunk)) continue;
        visit_chunk(&visit, urgency);
        has_released |= visit.has_released;
        pass_lock(&pool->lock); /* so that no one waits for the whole heap */
    }
    heap_shrink(pool, segment, kind);
    unlock(&pool->lock);
    return has_released;
}

bool release_pool(Node *node, Kind kind, Urgency urgency) {
    bool has_released = false;
    for (Segment *segment = node->segments; segment; segment = segment->next)
        has_released |= release_heap(&node->pools[kind], segment, kind, urgency);
    return has_released;
}

bool release_all(Urgency urgency) {
    bool has_released = false;
    Node *node;
    for (size_t number = 0; (node = next_node(&number));) {
        shared_drain(node);
        for (Kind kind = 0; kind < KINDS; kind++) has_released |= release_pool(node, kind, urgency);
    }
    return has_released;
}
