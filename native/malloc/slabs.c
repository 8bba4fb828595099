#include "slabs.h"

#include <string.h>

#include "node.h"
#include "profile.h"

/* At the back, so that a slab has gathered more free blocks by the time its turn comes. */
static void link_slab(ClassList *list, Slab *slab) {
    if (!list->first) list->first = slab->previous = slab;
    Slab *first = list->first, *last = first->previous;
    slab->previous = last;
    slab->next = first;
    last->next = first->previous = slab;
    POKE(list->slabs, PEEK(list->slabs) + 1);
}

static void unlink_slab(ClassList *list, Slab *slab) {
    slab->previous->next = slab->next;
    slab->next->previous = slab->previous;
    if (list->first == slab) list->first = slab->next == slab ? NULL : slab->next;
    POKE(list->slabs, PEEK(list->slabs) - 1);
}

static void touch_slab(Slab *slab) {
    if (PEEK(slab->age) == JUST_FREED) return;
    POKE(slab->age, JUST_FREED);
    watch_chunk(segment_of(slab), cell_of(slab_address(slab)));
}

static void tag_slab(char *address, size_t tag) {
    memset(&segment_of(address)->tags[cell_of(address)], (int)tag, slab_bytes(kind_of(address)) >> CELL_BITS);
}

static size_t take_from_list(ClassList *list, size_t class, void **blocks, size_t count) {
    size_t taken = 0, block_bytes = size_classes[class].bytes;
    while (taken < count && list->first) {
        Slab *slab = list->first;
        size_t free_blocks = PEEK(slab->free_blocks), share = smaller(count - taken, free_blocks), end = taken + share;
        char *address = slab_address(slab);
        for (uint64_t *word = slab->is_free; taken < end; word++, address += 64 * block_bytes) {
            uint64_t bits = *word;
            for (; bits && taken < end; bits &= bits - 1) blocks[taken++] = address + lowest_bit(bits) * block_bytes;
            *word = bits;
        }
        POKE(slab->free_blocks, (uint16_t)(free_blocks - share));
        if (share == free_blocks) unlink_slab(list, slab);
        touch_slab(slab);
    }
    POKE(list->free_blocks, PEEK(list->free_blocks) - taken);
    return taken;
}

/* A slab with every block free, on no list. */
static Slab *new_slab(Node *node, size_t class) {
    Kind kind = size_classes[class].kind;
    profile_hit(HEAP);
    char *address = heap_take(node, kind, slab_bytes(kind), 1, NULL);
    if (!address) return NULL;
    tag_slab(address, class);
    Slab *slab = slab_of(address);
    size_t blocks = size_classes[class].slab_blocks;
    memset(slab->is_free, 0xff, blocks / 64 * sizeof(uint64_t));
    if (blocks % 64) slab->is_free[blocks / 64] = (1ull << blocks % 64) - 1;
    POKE(slab->free_blocks, (uint16_t)blocks);
    POKE(slab->age, ZERO);
    return slab;
}

size_t slabs_take(Node *node, size_t home, size_t class, void **blocks, size_t count) {
    for (size_t tried = 0; tried < LIST_SETS; tried++) {
        ClassList *list = &node->lists[(home + tried) % LIST_SETS][class];
        /* A list's last small slab is left to its own threads: two that share a slab soon share a cache line. */
        size_t reserved = tried && size_classes[class].kind == SMALL;
        if (PEEK(list->slabs) <= reserved || !byte_try_lock(&list->lock)) continue;
        size_t taken = take_from_list(list, class, blocks, count);
        byte_unlock(&list->lock);
        if (!taken) continue;
        profile_hit(CLASS_LISTS);
        return taken;
    }
    Slab *slab = new_slab(node, class);
    ClassList *list = &node->lists[home % LIST_SETS][class];
    byte_lock(&list->lock);
    if (slab) {
        POKE(slab->list, list);
        POKE(list->free_blocks, PEEK(list->free_blocks) + size_classes[class].slab_blocks);
        link_slab(list, slab);
        list->first = slab; /* others may have come meanwhile, and only a free retires a slab */
    }
    size_t taken = take_from_list(list, class, blocks, count);
    byte_unlock(&list->lock);
    return taken;
}

static void retire_slab(Slab *slab) {
    char *address = slab_address(slab);
    tag_slab(address, NO_TAG);
    heap_give(address, slab_bytes(kind_of(address)));
}

/* Gives back the blocks that belong to the first one's list. The others move to the front, and it returns how many. */
static size_t give_to_list(const SizeClass *class, void **blocks, size_t count) {
    ClassList *list = PEEK(slab_of(blocks[0])->list);
    if (!list) os_stop("double free of %p", blocks[0]);
    size_t others = 0, retired_blocks = 0, offset_mask = slab_bytes(class->kind) - 1, reciprocal = class->reciprocal;
    Slab *emptied = NULL;
    byte_lock(&list->lock);
    for (size_t at = 0; at < count;) {
        Slab *slab = slab_of(blocks[at]);
        if (PEEK(slab->list) != list) {
            blocks[others++] = blocks[at++];
            continue;
        }
        size_t free_blocks = PEEK(slab->free_blocks);
        if (!free_blocks) link_slab(list, slab);
        uintptr_t start = (uintptr_t)blocks[at] & ~offset_mask, offset;
        for (; at < count && (offset = (uintptr_t)blocks[at] - start) <= offset_mask; at++, free_blocks++) {
            size_t number = offset * reciprocal >> 32;
            if (slab->is_free[number / 64] >> number % 64 & 1) os_stop("double free of %p", blocks[at]);
            slab->is_free[number / 64] |= 1ull << number % 64;
        }
        POKE(slab->free_blocks, (uint16_t)free_blocks);
        touch_slab(slab);
        if (free_blocks < class->slab_blocks) continue;
        unlink_slab(list, slab);
        POKE(slab->list, NULL);
        retired_blocks += free_blocks;
        slab->next = emptied;
        emptied = slab;
    }
    POKE(list->free_blocks, PEEK(list->free_blocks) + count - others - retired_blocks);
    byte_unlock(&list->lock);
    for (Slab *next; emptied; emptied = next) {
        next = emptied->next;
        retire_slab(emptied);
    }
    return others;
}

void slabs_give(size_t class, void **blocks, size_t count) {
    while (count) count = give_to_list(&size_classes[class], blocks, count);
}
