/* Address space and resident memory. These wait for what should happen; benchmarks/allocator times it. */
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"

static void await_resident_below(size_t bytes) {
    for (int waited = 0; resident_bytes() >= bytes; waited++) {
        CHECK(waited < 300);
        usleep(100000);
    }
}

static void idle_program_gives_back_tensors(void) {
    void *tensors[60];
    for (size_t at = 0; at < COUNT(tensors); at++) tensors[at] = filled(70 * KB << at % 8, 1);
    CHECK(resident_bytes() > 100 * MB);
    for (size_t at = 0; at < COUNT(tensors); at++) free(tensors[at]);
    await_resident_below(8 * MB);
    CHECK(holds_only(calloc(1, 8 * MB), 8 * MB, 0));
}

/* In a scattered order, and with survivors in most slabs. */
static void idle_program_gives_back_small_blocks(void) {
    enum { BLOCKS = 1 << 17, SURVIVOR_EVERY = 128 };
    static void *blocks[BLOCKS];
    for (size_t at = 0; at < BLOCKS; at++) blocks[at] = filled(at % 64 ? 500 : 20000, (int)at % 251);
    CHECK(resident_bytes() > 100 * MB);
    for (size_t step = 0, at = 0; step < BLOCKS; step++, at = (at + 7919) % BLOCKS)
        if (at % SURVIVOR_EVERY != 1) free(blocks[at]);
    await_resident_below(20 * MB);
    for (size_t at = 1; at < BLOCKS; at += SURVIVOR_EVERY) CHECK(holds_only(blocks[at], 500, (int)at % 251));
}

static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static void steady_load_keeps_its_pages(void) {
    for (int round = 0; round < 3; round++) free(filled(24 * MB, 1));
    usleep(300000); /* the janitor's first round faults in its own stack */
    free(filled(24 * MB, 1));
    long before = page_faults();
    for (int round = 0; round < 20; round++) {
        free(filled(24 * MB, 1));
        usleep(100000);
    }
    CHECK(page_faults() - before < 12);
}

static void trim_gives_back_at_once(void) {
    free(filled(10 * MB, 1));
    size_t before = resident_bytes();
    CHECK(malloc_trim(0) == 1 && resident_bytes() < before - 9 * MB);
}

static void small_program_gets_no_thread(void) {
    for (int round = 0; round < 100; round++) free(filled(MB, 1));
    CHECK(status_field("Threads:") == 1);
}

static void child_gives_back_without_a_thread(void) {
    void *tensor = filled(40 * MB, 1);
    int status = 1;
    if (fork() == 0) {
        free(filled(100, 1));
        CHECK(status_field("Threads:") == 1);
        free(tensor);
        _exit(resident_bytes() > 8 * MB);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static void calloc_leaves_fresh_memory_alone(void) {
    for (size_t bytes = 20 * MB; bytes < 3 * GB; bytes *= 3) CHECK(calloc(bytes, 1));
    CHECK(resident_bytes() < 16 * MB);
}

/* A copy would make all of it resident. */
static void realloc_moves_pages(void) {
    size_t bytes = 60 * MB;
    char *block = malloc(bytes);
    block[0] = 1, block[bytes - 1] = 2;
    int moves = 0;
    for (size_t next = 2 * bytes; next < 4 * GB; next *= 2) {
        void *fence = aligned_alloc(next < 200 * MB ? 16 : 2 * MB, 40 * MB);
        uintptr_t before = (uintptr_t)block;
        CHECK(fence && (block = realloc(block, next)) && block[0] == 1 && block[bytes - 1] == 2);
        block[next - 1] = 3;
        moves += (uintptr_t)block != before;
    }
    CHECK(moves >= 3 && resident_bytes() < 30 * MB);
    CHECK((block = realloc(block, 2 * GB)) && (block = realloc(block, 10)) && block[0] == 1);
}

static void realloc_trims_a_large_buffer(void) {
    unsigned char *block = realloc(memset(malloc(128 * MB), 7, 70000), 70000);
    CHECK(holds_only(block, 70000, 7) && malloc_usable_size(block) < 140000);
}

static void realloc_grows_in_place(void) {
    void *block = malloc(100 * KB);
    for (size_t bytes = 200 * KB; bytes < 500 * MB; bytes *= 2) CHECK(realloc(block, bytes) == block);
    CHECK(realloc(block, MB) == block && mallinfo2().uordblks < 2 * MB);
}

static void tensors_ask_for_huge_pages(void) {
    if (getpagesize() != 4 * KB || access("/sys/kernel/mm/transparent_hugepage", F_OK)) return;
    size_t tensor = (size_t)malloc(32 * MB), start, end;
    bool is_inside = false;
    FILE *maps = fopen("/proc/self/smaps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);) {
        if (sscanf(line, "%zx-%zx ", &start, &end) == 2) is_inside = start <= tensor && tensor < end;
        if (is_inside && strstr(line, "VmFlags:") && strstr(line, " hg")) return;
    }
    CHECK(!"the tensor's mapping has the flag");
}

static void heaps_fill_several_segments(void) {
    char *blocks[40];
    for (size_t at = 0; at < COUNT(blocks); at++) CHECK((blocks[at] = malloc(100 * MB)));
    for (size_t at = 0; at < COUNT(blocks); at++) blocks[at][0] = (char)at;
    CHECK((uintptr_t)blocks[0] >> 32 != (uintptr_t)blocks[39] >> 32);
    for (size_t at = 0; at < COUNT(blocks); at++) {
        CHECK(blocks[at][0] == (char)at);
        free(blocks[at]);
    }
    malloc_trim(0);
    CHECK(mallinfo2().arena < 16 * MB);
}

static void heap_goes_round_a_foreign_mapping(void) {
    char *wanted = (char *)malloc(MB) + 16 * MB;
    CHECK(mmap(wanted, MB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == wanted);
    memset(wanted, 7, MB);
    for (int at = 0; at < 24; at++) filled(MB, 1);
    CHECK(holds_only(wanted, MB, 7));
}

static void libc_gets_its_blocks_back(void) {
    void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void *(*its_malloc)(size_t) = dlsym(libc, "__libc_malloc");
    CHECK(its_malloc && its_malloc != malloc);
    void *block = its_malloc(100);
    uintptr_t address = (uintptr_t)block;
    CHECK(malloc_usable_size(block) >= 100);
    CHECK(!dlopen("no such library", RTLD_LAZY));
    free(block);
    CHECK(dlerror());
    CHECK((uintptr_t)malloc(100) != address && (uintptr_t)(block = its_malloc(100)) == address);
    block = realloc(memset(block, 7, 100), MB);
    CHECK(block && holds_only(block, 100, 7));
    free(block);
}

/* Fills the address space, and frees it all. */
static size_t exhaust(size_t bytes) {
    void **last = NULL, **block;
    size_t total = 0;
    for (errno = 0; (block = malloc(bytes)); total += bytes) *block = last, last = block;
    CHECK(errno == ENOMEM);
    for (; last; last = block) block = *last, free(last);
    return total;
}

static void address_limit(void) {
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){512 * MB, 512 * MB}) == 0 && status_field("VmSize:") * KB < 512 * MB);
    void *tensor = malloc(100 * MB);
    CHECK(tensor && !malloc(GB) && errno == ENOMEM && filled(KB, 1));
    CHECK(!realloc(tensor, 600 * MB) && errno == ENOMEM);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){160 * MB, 160 * MB}) == 0);
    free(tensor);
    /* Each kind of heap gets what the one before has freed. */
    CHECK(exhaust(KB) > 100 * MB && exhaust(40 * KB) > 100 * MB && exhaust(4 * MB) > 100 * MB && malloc(100 * MB));
}

MAIN(SCENARIO(idle_program_gives_back_tensors), SCENARIO(idle_program_gives_back_small_blocks),
     SCENARIO(steady_load_keeps_its_pages), SCENARIO(trim_gives_back_at_once), SCENARIO(small_program_gets_no_thread),
     SCENARIO(child_gives_back_without_a_thread), SCENARIO(calloc_leaves_fresh_memory_alone),
     SCENARIO(realloc_moves_pages), SCENARIO(realloc_trims_a_large_buffer), SCENARIO(realloc_grows_in_place),
     SCENARIO(tensors_ask_for_huge_pages), SCENARIO(heaps_fill_several_segments),
     SCENARIO(heap_goes_round_a_foreign_mapping), SCENARIO(libc_gets_its_blocks_back), SCENARIO(address_limit))
