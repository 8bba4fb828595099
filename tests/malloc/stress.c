/* stress SEED THREADS STEPS: threads allocate in every way, swap blocks with each other, and check every byte of each
 * before it is resized or freed. They run in waves, so that blocks outlive their threads. With 0 threads, the main one
 * does the work. */
#include "check.h"

enum { SHARED_SLOTS = 2048, OWN_SLOTS = 256, BURST = 600, WAVES = 3, MAX_THREADS = 64 };

/* A block's contents follow from its `key`, which no other block has. */
typedef struct {
    unsigned char *data;
    size_t bytes;
    uint64_t key;
} Block;

static struct {
    pthread_mutex_t mutex;
    Block block;
} shared[SHARED_SLOTS];
static long steps;

static void write_contents(Block block) {
    size_t words = block.bytes / 8;
    for (size_t at = 0; at < words; at++) ((uint64_t *)block.data)[at] = block.key + at;
    memset(block.data + 8 * words, (unsigned char)block.key, block.bytes % 8);
}

/* The first `bytes` of the block, but for a part of a word at the end of a shorter prefix. */
static void check_contents(Block block, size_t bytes) {
    uint64_t wrong = 0;
    for (size_t at = 0; at < bytes / 8; at++) wrong |= ((uint64_t *)block.data)[at] ^ (block.key + at);
    CHECK(!wrong);
    if (bytes == block.bytes) CHECK(holds_only(block.data + bytes / 8 * 8, bytes % 8, (unsigned char)block.key));
}

static size_t random_size(uint64_t *state) {
    uint32_t chance = next_random(state) % 4000;
    size_t limit = chance < 3200 ? KB : chance < 3920 ? 64 * KB : chance < 3996 ? MB : 12 * MB;
    return 1 + next_random(state) % (limit >> next_random(state) % 4);
}

/* It fills all that malloc_usable_size allows. */
static Block adopt(void *data, size_t bytes, size_t alignment, uint64_t *state) {
    CHECK(data && (uintptr_t)data % alignment == 0 && malloc_usable_size(data) >= bytes);
    next_random(state);
    Block block = {data, malloc_usable_size(data), *state};
    write_contents(block);
    return block;
}

static Block new_block(size_t bytes, uint64_t *state) {
    uint32_t way = next_random(state) % 16;
    if (way == 0) {
        size_t alignment = (size_t)16 << next_random(state) % (next_random(state) % 64 ? 9 : 19);
        return adopt(memalign(alignment, bytes), bytes, alignment, state);
    }
    void *data = way < 4 ? calloc(1, bytes) : malloc(bytes);
    CHECK(way >= 4 || (data && holds_only(data, bytes, 0)));
    return adopt(data, bytes, 16, state);
}

static void drop(Block *block) {
    if (block->data) check_contents(*block, block->bytes);
    free(block->data);
    *block = (Block){0};
}

static void resize(Block *block, uint64_t *state) {
    size_t bytes = next_random(state) % 2 ? random_size(state) : 1 + block->bytes * (2 + next_random(state) % 5) / 4;
    block->data = realloc(block->data, bytes);
    CHECK(block->data);
    check_contents(*block, bytes < block->bytes ? bytes : block->bytes);
    *block = adopt(block->data, bytes, 16, state);
}

static void swap_with_shared(Block *block, uint64_t *state) {
    size_t at = next_random(state) % SHARED_SLOTS;
    pthread_mutex_lock(&shared[at].mutex);
    Block other = shared[at].block;
    shared[at].block = *block;
    pthread_mutex_unlock(&shared[at].mutex);
    *block = other;
}

/* More blocks of one size than a thread's cache holds. */
static void burst(uint64_t *state) {
    Block blocks[BURST];
    size_t bytes = 1 + next_random(state) % (4 * KB >> next_random(state) % 8);
    for (size_t at = 0; at < BURST; at++) blocks[at] = new_block(bytes, state);
    for (size_t at = 0; at < BURST; at++) {
        if (at % 4 == 0) swap_with_shared(&blocks[at], state);
        drop(&blocks[at]);
    }
}

static void *work(void *seed) {
    uint64_t state = (uintptr_t)seed * 0x9e3779b97f4a7c15u;
    Block own[OWN_SLOTS] = {0};
    for (long step = 0; step < steps; step++) {
        Block *block = &own[next_random(&state) % OWN_SLOTS];
        uint32_t action = next_random(&state) % 4000;
        if (action == 0) {
            malloc_trim(0); /* does what the janitor does, and far more often */
        } else if (action < 8) {
            burst(&state);
        } else if (action < 1200) {
            swap_with_shared(block, &state);
        } else if (action < 1700) {
            resize(block, &state);
        } else {
            drop(block);
            *block = new_block(random_size(&state), &state);
        }
    }
    for (size_t at = 0; at < OWN_SLOTS; at++) drop(&own[at]);
    return NULL;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    uintptr_t seed = strtoul(arguments[1], NULL, 10) << 16;
    long thread_count = atol(arguments[2]);
    CHECK(thread_count <= MAX_THREADS);
    steps = atol(arguments[3]);
    for (int wave = 0; wave < WAVES; wave++) {
        pthread_t threads[MAX_THREADS];
        if (!thread_count) work((void *)++seed);
        for (long at = 0; at < thread_count; at++) threads[at] = start_thread(work, (void *)++seed);
        for (long at = 0; at < thread_count; at++) join_thread(threads[at]);
    }
    for (size_t at = 0; at < SHARED_SLOTS; at++) drop(&shared[at].block);
    malloc_trim(0);
    printf("%zu\n", mallinfo2().uordblks);
}
