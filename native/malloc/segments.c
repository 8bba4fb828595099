#include "segments.h"

#include "node.h"

uint8_t window_owners[WINDOWS];
Lock windows_lock;
atomic_size_t giants_bytes;

/* By first window. A giant keeps its windows when it shrinks. */
static struct {
    uint32_t chunks;
    uint16_t windows;
    uint8_t node;
} giants[WINDOWS];

/* A huge page is resident as a whole, which a program that needs little memory would notice. */
static const size_t small_pages_first[KINDS] = {[SMALL] = 2 * MB, [MEDIUM] = 8 * MB, [RUNS] = 4 * MB};

Mapping segment_map(Node *node, void *address, size_t bytes, bool huge_pages) {
    Mapping mapping = os_map_at(address, bytes);
    if (mapping != MAPPED) return mapping;
    os_use_huge_pages(address, bytes, huge_pages);
    if (node_has_company()) os_prefer_node(address, bytes, node->number);
    return MAPPED;
}

static size_t windows_for(size_t bytes) { return round_up(bytes, SEGMENT_BYTES) >> SEGMENT_BITS; }

static bool are_unclaimed(size_t first, size_t count) {
    while (count && window_owners[first + count - 1] == UNCLAIMED) count--;
    return !count;
}

/* Maps the first `bytes` of some windows in a row. The search starts at random in the second quarter of the address
 * space, however wide that is: programs and their break lie below or above it, and the kernel maps from the top. */
static void *claim_windows(Node *node, size_t bytes, size_t alignment, unsigned owner) {
    size_t top = smaller(WINDOWS, larger(16, os_top_address() >> SEGMENT_BITS));
    size_t start = top / 4 + os_random() % (top / 4), count = windows_for(bytes);
    for (size_t tried = 0; tried < top; tried++) {
        size_t first = (start + tried) % top;
        void *address = (void *)(first << SEGMENT_BITS);
        if (!first || first + count > top || (uintptr_t)address % alignment || !are_unclaimed(first, count)) continue;
        Mapping mapping = segment_map(node, address, bytes, owner == GIANT);
        if (mapping == NO_MEMORY) break;
        if (mapping == ADDRESS_TAKEN) continue;
        for (size_t at = first; at < first + count; at++) window_owners[at] = (uint8_t)owner;
        return address;
    }
    return NULL;
}

bool segment_add(Node *node) {
    size_t table_bytes = round_up(sizeof(Segment), CHUNK_BYTES);
    lock(&windows_lock);
    Segment *segment = claim_windows(node, table_bytes, 1, FIRST_NODE + node->number);
    if (segment) {
        for (Kind kind = 0; kind < KINDS; kind++) {
            uint32_t first = (uint32_t)(larger(kind * HEAP_BYTES, table_bytes) >> CELL_BITS);
            uint32_t small_pages = node->segments ? 0 : (uint32_t)(small_pages_first[kind] >> CELL_BITS);
            segment->heaps[kind] = (Heap){.first = first, .end = first, .huge_from = first + small_pages};
        }
        Segment *_Atomic *last = &node->segments;
        while (*last) last = &(*last)->next;
        *last = segment;
    }
    unlock(&windows_lock);
    return segment != NULL;
}

static void set_giant_bytes(void *block, size_t bytes) {
    giants_bytes += bytes - giant_bytes(block);
    giants[window_of(block)].chunks = (uint32_t)(bytes >> CHUNK_BITS);
}

void *giant_take(Node *node, size_t bytes, size_t alignment) {
    bytes = round_up(bytes, CHUNK_BYTES);
    lock(&windows_lock);
    void *block = claim_windows(node, bytes, alignment, GIANT);
    if (block) {
        set_giant_bytes(block, bytes);
        giants[window_of(block)].windows = (uint16_t)windows_for(bytes);
        giants[window_of(block)].node = (uint8_t)node->number;
    }
    unlock(&windows_lock);
    return block;
}

void giant_give(void *block) {
    size_t first = window_of(block);
    os_unmap(block, giant_bytes(block));
    lock(&windows_lock);
    set_giant_bytes(block, 0);
    for (size_t at = first; at < first + giants[first].windows; at++) window_owners[at] = UNCLAIMED;
    unlock(&windows_lock);
}

size_t giant_bytes(const void *block) {
    return block == segment_of(block) ? (size_t)giants[window_of(block)].chunks << CHUNK_BITS : 0;
}

bool giant_resize(void *block, size_t bytes) {
    size_t window = window_of(block), before = giant_bytes(block);
    bytes = round_up(bytes, CHUNK_BYTES);
    if (windows_for(bytes) > giants[window].windows) return false;
    Node *node = nodes[giants[window].node];
    if (bytes > before && segment_map(node, (char *)block + before, bytes - before, true) != MAPPED) return false;
    if (bytes < before) os_unmap((char *)block + bytes, before - bytes);
    set_giant_bytes(block, bytes);
    return true;
}
