/* A block is laid out as [the bytes asked for][guard bytes][Trailer]. When freed it is filled with a pattern and waits
 * in a quarantine, and the pattern is checked when it leaves, or at exit. */
#include "debug.h"

#include "blocks.h"

enum { FRESH_BYTE = 0xcd, GUARD_BYTE = 0xfd, FREED_BYTE = 0xdd, MIN_GUARD = 16, QUARANTINE_BLOCKS = 1 << 14 };
#define QUARANTINE_BYTES (32 * MB)
/* Patterns cover only the start of a larger block, or it would become resident as a whole. */
#define MAX_FILLED MB

typedef struct {
    size_t bytes;
    _Atomic uint64_t seal;
} Trailer;

Lock quarantine_lock;
static struct {
    void *blocks[QUARANTINE_BLOCKS];
    size_t first, count, bytes;
} quarantine;

static Trailer *trailer_of(void *block) { return (Trailer *)((char *)block + block_bytes(block)) - 1; }

/* The seal of a freed block is the complement. */
static uint64_t live_seal(const void *block, size_t bytes) { return ((uintptr_t)block ^ ~bytes) * 0x9e3779b97f4a7c15u; }

static size_t guard_bytes(void *block, size_t bytes) {
    return smaller(MAX_FILLED, block_bytes(block) - sizeof(Trailer) - bytes);
}

/* The offset of the first byte that is not `pattern`, or `bytes`. */
static size_t find_change(const unsigned char *start, size_t bytes, int pattern) {
    if (!bytes || (*start == pattern && !memcmp(start, start + 1, bytes - 1))) return bytes;
    size_t at = 0;
    while (at < bytes && start[at] == pattern) at++;
    return at;
}

static bool starts_a_block(void *address) {
    size_t bytes = block_bytes(address);
    if (!bytes || owner_of(address) == GIANT || tag_of(address) >= CLASSES) return bytes;
    size_t offset = (uintptr_t)address % slab_bytes(kind_of(address));
    return offset % bytes == 0 && offset / bytes < size_classes[tag_of(address)].slab_blocks;
}

/* The bytes that were asked for. */
static size_t check_live(void *block, const char *function) {
    if (!block_is_ours(block)) os_stop("invalid %s of %p: it is not from this allocator", function, block);
    if (!starts_a_block(block))
        os_stop("invalid %s of %p: no block starts there, or it was freed long ago", function, block);
    Trailer *trailer = trailer_of(block);
    size_t bytes = trailer->bytes;
    if (trailer->seal == ~live_seal(block, bytes))
        os_stop("%s%s of %p: its %zu bytes were already freed", strcmp(function, "free") ? "invalid " : "double ",
                function, block, bytes);
    if (trailer->seal != live_seal(block, bytes))
        os_stop("overrun of the block at %p: its end is overwritten, or it was never allocated", block);
    size_t guard = guard_bytes(block, bytes), change = find_change((unsigned char *)block + bytes, guard, GUARD_BYTE);
    if (change < guard) os_stop("overrun of the %zu bytes at %p: byte %zu was written", bytes, block, bytes + change);
    return bytes;
}

static void check_freed(void *block) {
    size_t filled = smaller(MAX_FILLED, block_bytes(block) - sizeof(Trailer));
    size_t change = find_change(block, filled, FREED_BYTE);
    if (change < filled)
        os_stop("write after free to the %zu bytes at %p: byte %zu was written", trailer_of(block)->bytes, block,
                change);
}

void *debug_take(size_t bytes, size_t alignment, bool zeroed) {
    char *block = block_take(smaller(bytes, MAX_BYTES) + MIN_GUARD + sizeof(Trailer), alignment, zeroed);
    if (!block) return NULL;
    if (!zeroed) memset(block, FRESH_BYTE, smaller(bytes, MAX_FILLED));
    memset(block + bytes, GUARD_BYTE, guard_bytes(block, bytes));
    trailer_of(block)->bytes = bytes;
    trailer_of(block)->seal = live_seal(block, bytes);
    return block;
}

/* Admits `block` if there is room, and returns NULL. Otherwise it returns the oldest, which has to leave first. */
static void *enter_quarantine(void *block) {
    void *oldest = NULL;
    lock(&quarantine_lock);
    if (quarantine.count == QUARANTINE_BLOCKS || quarantine.bytes > QUARANTINE_BYTES) {
        oldest = quarantine.blocks[quarantine.first++ % QUARANTINE_BLOCKS];
        quarantine.count--;
        quarantine.bytes -= block_bytes(oldest);
    } else {
        quarantine.blocks[(quarantine.first + quarantine.count++) % QUARANTINE_BLOCKS] = block;
        quarantine.bytes += block_bytes(block);
    }
    unlock(&quarantine_lock);
    return oldest;
}

void debug_give(void *block) {
    if (!block) return;
    uint64_t seal = live_seal(block, check_live(block, "free"));
    if (atomic_exchange(&trailer_of(block)->seal, ~seal) != seal) os_stop("double free of %p, by two threads", block);
    if (block_bytes(block) > QUARANTINE_BYTES) {
        block_give(block);
        return;
    }
    memset(block, FREED_BYTE, smaller(MAX_FILLED, block_bytes(block) - sizeof(Trailer)));
    for (void *oldest; (oldest = enter_quarantine(block));) {
        check_freed(oldest);
        block_give(oldest);
    }
}

/* It always moves, so that a pointer to the old place is caught. */
void *debug_resize(void *block, size_t bytes) {
    size_t kept = smaller(bytes, check_live(block, "realloc"));
    void *moved = debug_take(bytes, MIN_ALIGNMENT, false);
    if (!moved) return NULL;
    memcpy(moved, block, kept);
    debug_give(block);
    return moved;
}

size_t debug_usable_bytes(void *block) { return check_live(block, "malloc_usable_size"); }

__attribute__((destructor)) static void check_quarantine(void) {
    lock(&quarantine_lock);
    for (size_t at = 0; at < quarantine.count; at++)
        check_freed(quarantine.blocks[(quarantine.first + at) % QUARANTINE_BLOCKS]);
    unlock(&quarantine_lock);
}
