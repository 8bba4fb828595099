#include "blocks.h"

#include <errno.h>

#include "janitor.h"
#include "node.h"
#include "release.h"
#include "segments.h"

/* From here on, rounding up to whole chunks wastes under 2%. */
#define MIN_SPAN (128 * MB)
/* From here on, realloc moves pages instead of copying them. */
#define MIN_MOVED (2 * CHUNK_BYTES)

static void tag_run(void *run, size_t bytes) {
    size_t cell = cell_of(run), cells = bytes >> CELL_BITS;
    segment_of(run)->tags[cell] = (uint8_t)smaller(RUN_TAG + cells, LONG_RUN_TAG);
    if (RUN_TAG + cells >= LONG_RUN_TAG) segment_of(run)->runs[cell].cells = (uint32_t)cells;
}

static void clear_parts(char *run, size_t bytes, size_t part_bytes, uint64_t parts) {
    for (size_t at = 0; at < bytes; at += part_bytes, parts >>= 1) {
        size_t first = at;
        for (; parts & 1; parts >>= 1) at += part_bytes;
        if (at > first) memset(run + first, 0, smaller(at, bytes) - first);
    }
}

static void *take_run(size_t bytes, size_t alignment, bool zeroed) {
    Kind kind = bytes >= MIN_SPAN || alignment >= CHUNK_BYTES ? SPANS : RUNS;
    size_t run_bytes = round_up(larger(bytes, 1), heap_unit(kind)), cells = run_bytes >> CELL_BITS;
    Cache *cache = cache_for_taking(cells > MAX_SHARED_RUN_CELLS);
    Node *node = cache ? cache->node : node_here();
    if (!node) return NULL;
    uint64_t dirty_parts = UINT64_MAX;
    void *run = cache && alignment <= CELL_BYTES ? shared_take_run(node, &cache->pick, cells) : NULL;
    if (!run) {
        profile_hit(HEAP);
        if (run_bytes + alignment > HEAP_BYTES) return giant_take(node, run_bytes, alignment);
        run = heap_take(node, kind, run_bytes, alignment, zeroed ? &dirty_parts : NULL);
        if (!run) return NULL;
    }
    tag_run(run, run_bytes);
    if (zeroed) clear_parts(run, bytes, heap_part_bytes(run_bytes), dirty_parts);
    return run;
}

static void give_run(void *run, size_t bytes) {
    segment_of(run)->tags[cell_of(run)] = NO_TAG;
    Cache *cache = cache_for_giving();
    bool is_local = cache && cache->owner == owner_of(run);
    if (!is_local || !shared_give_run(cache->node, &cache->pick, bytes >> CELL_BITS, run)) heap_give(run, bytes);
}

/* 0 if it takes a run. */
static size_t class_for_aligned(size_t bytes, size_t alignment) {
    if (bytes > MAX_MEDIUM || alignment > MAX_MEDIUM) return 0;
    return class_for(round_up(larger(bytes, 1), alignment));
}

static void *try_to_take(size_t bytes, size_t alignment, bool zeroed) {
    size_t class = class_for_aligned(bytes, alignment);
    if (!class) return take_run(bytes, alignment, zeroed);
    void *block = cache_refill(class);
    return block && zeroed ? memset(block, 0, bytes) : block;
}

static NOINLINE void *take_slowly(size_t bytes, size_t alignment, bool zeroed) {
    void *block = NULL;
    if (bytes < MAX_BYTES && alignment < MAX_BYTES && !(block = try_to_take(bytes, alignment, zeroed))) {
        /* Under a limit on address space, what one heap unmaps another can have. */
        cache_flush();
        release_all(AT_ONCE);
        block = try_to_take(bytes, alignment, zeroed);
    }
    if (block)
        janitor_start_if_wanted();
    else
        errno = ENOMEM;
    return block;
}

NOINLINE void *block_take(size_t bytes, size_t alignment, bool zeroed) {
    void *block = cache_pop(thread_cache, class_for_aligned(bytes, alignment));
    if (!block) return take_slowly(bytes, alignment, zeroed);
    profile_hit(THREAD_CACHE);
    return zeroed ? memset(block, 0, bytes) : block;
}

bool block_is_ours(const void *address) {
    if (owner_of(address) == UNCLAIMED || (uintptr_t)address >= MAX_BYTES) return false;
    if (owner_of(address) == GIANT) return (uint32_t)(uintptr_t)address < giant_bytes(segment_of(address));
    return tag_of(address) != NO_TAG || cell_of(address) < segment_of(address)->heaps[kind_of(address)].end;
}

size_t block_bytes(const void *block) {
    if (owner_of(block) == GIANT) return giant_bytes(block);
    size_t tag = tag_of(block);
    if (tag < CLASSES) return size_classes[tag].bytes;
    if ((uintptr_t)block % CELL_BYTES) return 0;
    return (tag == LONG_RUN_TAG ? segment_of(block)->runs[cell_of(block)].cells : tag - RUN_TAG) << CELL_BITS;
}

static size_t checked_bytes(const void *block, const char *function) {
    size_t bytes = block_bytes(block);
    if (!bytes) os_stop("%s(%p): no block starts there, or it is already free", function, block);
    return bytes;
}

/* A block from libc reaches us if a library was loaded with RTLD_DEEPBIND, or if we were loaded by dlopen. */
enum { LIBC_FREE, LIBC_REALLOC, LIBC_USABLE_SIZE, LIBC_FUNCTIONS };
static const char *const libc_names[LIBC_FUNCTIONS] = {"free", "realloc", "malloc_usable_size"};
static void *_Atomic libc_functions[LIBC_FUNCTIONS];

/* At the start, because dlsym takes the loader's lock and clears dlerror. */
__attribute__((constructor)) static void find_libc_functions(void) {
    for (size_t at = 0; at < LIBC_FUNCTIONS; at++) libc_functions[at] = os_hidden_function(libc_names[at]);
}

static void *libc_function(size_t which, const void *block) {
    if (!libc_functions[which]) find_libc_functions();
    if (!libc_functions[which]) os_stop("%s(%p): the block is not from this allocator", libc_names[which], block);
    return libc_functions[which];
}

static NOINLINE void give_slowly(void *block) {
    if (!block_is_ours(block)) {
        ((void (*)(void *))libc_function(LIBC_FREE, block))(block);
        return;
    }
    size_t bytes = checked_bytes(block, "free");
    if (owner_of(block) == GIANT)
        giant_give(block);
    else if (tag_of(block) < CLASSES)
        cache_overflow(tag_of(block), block);
    else
        give_run(block, bytes);
    janitor_note_work();
}

NOINLINE void block_give(void *block) {
    if (block) give_slowly(block);
}

size_t block_usable_bytes(void *block) {
    if (block_is_ours(block)) return checked_bytes(block, "malloc_usable_size");
    return ((size_t (*)(void *))libc_function(LIBC_USABLE_SIZE, block))(block);
}

static bool resize_in_place(void *block, size_t bytes, size_t new_bytes) {
    if (bytes <= MAX_MEDIUM || new_bytes <= MAX_MEDIUM || new_bytes >= MAX_BYTES)
        return new_bytes <= bytes && new_bytes + MIN_ALIGNMENT > bytes / 2;
    if (owner_of(block) == GIANT) return new_bytes >= MIN_SPAN && giant_resize(block, new_bytes);
    if (kind_of(block) == SPANS && new_bytes <= CHUNK_BYTES / 2) return false; /* it would keep a whole chunk */
    new_bytes = round_up(new_bytes, heap_unit(kind_of(block)));
    if (new_bytes == bytes) return true;
    if (!heap_resize(block, bytes, new_bytes)) return false;
    tag_run(block, new_bytes);
    if (new_bytes < bytes)
        janitor_note_work();
    else
        janitor_start_if_wanted();
    return true;
}

/* A chunk at a time, since older kernels move only what lies in one mapping. Pages would bring their node with them. */
static void move_contents(char *to, char *from, size_t bytes) {
    size_t moved = 0;
    if (owner_of(to) == owner_of(from) || owner_of(to) == GIANT)
        while (moved + CHUNK_BYTES <= bytes && os_move(to + moved, from + moved, CHUNK_BYTES)) moved += CHUNK_BYTES;
    if (moved) os_use_huge_pages(to, moved, true); /* they brought their old advice too */
    memcpy(to + moved, from + moved, bytes - moved);
}

void *block_resize(void *block, size_t new_bytes) {
    if (!block_is_ours(block)) return ((void *(*)(void *, size_t))libc_function(LIBC_REALLOC, block))(block, new_bytes);
    size_t bytes = checked_bytes(block, "realloc"), kept = smaller(bytes, new_bytes);
    if (resize_in_place(block, bytes, new_bytes)) {
        profile_resized(bytes, block_bytes(block));
        return block;
    }
    void *moved = kept < MIN_MOVED ? allocate(new_bytes) : allocate_aligned(new_bytes, CHUNK_BYTES, false);
    if (!moved) return new_bytes <= bytes ? block : NULL;
    if (kept < MIN_MOVED)
        memcpy(moved, block, kept);
    else
        move_contents(moved, block, kept);
    deallocate(block);
    return moved;
}
