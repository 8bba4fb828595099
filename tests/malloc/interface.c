/* What C, POSIX and glibc promise. Every build passes these, on one thread. */
#include <dlfcn.h>

#include "check.h"

void *__libc_malloc(size_t bytes);
void __libc_free(void *block);
/* C23's, which older C libraries lack. */
__attribute__((weak)) void free_sized(void *block, size_t bytes);
__attribute__((weak)) void free_aligned_sized(void *block, size_t alignment, size_t bytes);

static bool is_aligned(const void *block, size_t alignment) { return block && (uintptr_t)block % alignment == 0; }

static void is_preloaded(void) {
    Dl_info info;
    CHECK(dladdr(dlsym(RTLD_DEFAULT, "malloc"), &info) && strstr(info.dli_fname, "libwoodstar_malloc"));
}

static void sizes(void) {
    for (size_t bytes = 0; bytes < 5 * MB; bytes += 1 + bytes / 200) {
        char *one = malloc(bytes), *other = malloc(bytes);
        size_t usable = malloc_usable_size(one), apart = (size_t)labs(one - other);
        CHECK(is_aligned(one, 16) && is_aligned(other, 16) && apart && apart >= usable);
        CHECK(usable >= bytes && usable <= bytes + bytes / 4 + (bytes > 64 * KB ? (size_t)getpagesize() : 16));
        free(one);
        free(other);
    }
    CHECK(malloc_usable_size(NULL) == 0);
}

static void alignments(void) {
    for (size_t alignment = 8; alignment <= 4 * MB; alignment *= 2) {
        size_t sizes[] = {1, 8, alignment};
        for (size_t size = 0; size < COUNT(sizes); size++) {
            void *blocks[16];
            size_t written = sizes[size] < 4 * KB ? sizes[size] : 4 * KB;
            for (int at = 0; at < 16; at++) {
                CHECK(posix_memalign(&blocks[at], alignment, sizes[size]) == 0 && is_aligned(blocks[at], alignment));
                memset(blocks[at], at, written);
            }
            for (int at = 0; at < 16; at++) {
                blocks[at] = realloc(blocks[at], 2 * sizes[size] + 40);
                CHECK(blocks[at] && holds_only(blocks[at], written, at));
            }
            for (int at = 0; at < 16; at++) free(blocks[at]);
        }
    }
    size_t page = (size_t)getpagesize();
    CHECK(is_aligned(valloc(1), page) && is_aligned(pvalloc(0), page) && malloc_usable_size(pvalloc(1)) >= page);
    for (size_t bytes = 0; bytes < 200 * KB; bytes += 1 + bytes / 8) {
        CHECK(is_aligned(aligned_alloc(64, bytes), 64));
        CHECK(is_aligned(memalign(100, bytes), 128) && is_aligned(memalign(0, bytes), 16));
    }
    for (size_t alignment = 256 * MB; alignment <= 8 * GB; alignment *= 2) {
        char *block = aligned_alloc(alignment, 1);
        CHECK(is_aligned(block, alignment));
        *block = 1;
        free(block);
    }
}

static void bad_alignments(void) {
    void *block = &block;
    CHECK(posix_memalign(&block, 0, 8) == EINVAL && posix_memalign(&block, 4, 8) == EINVAL);
    CHECK(posix_memalign(&block, 24, 8) == EINVAL && block == &block);
    CHECK((errno = 0, !aligned_alloc(24, 48)) && errno == EINVAL);
    CHECK((errno = 0, !memalign(SIZE_MAX, 8)) && errno == EINVAL);
}

#define CHECK_NO_MEMORY(call) CHECK((errno = 0, !(call)) && errno == ENOMEM)

static void overflows(void) {
    void *small = filled(100, 7), *large = filled(MB, 7), *result = NULL;
    size_t absurd[] = {SIZE_MAX, SIZE_MAX - 20, SIZE_MAX - 3 * MB, SIZE_MAX / 2 + 1, (size_t)1 << 48, (size_t)1 << 47};
    for (size_t at = 0; at < COUNT(absurd); at++) {
        size_t bytes = absurd[at];
        CHECK_NO_MEMORY(malloc(bytes));
        CHECK_NO_MEMORY(calloc(bytes, 2));
        CHECK_NO_MEMORY(calloc(1, bytes));
        CHECK_NO_MEMORY(realloc(small, bytes));
        CHECK_NO_MEMORY(realloc(large, bytes));
        CHECK_NO_MEMORY(reallocarray(small, bytes, 2));
        CHECK_NO_MEMORY(aligned_alloc(64, bytes));
        CHECK_NO_MEMORY(valloc(bytes));
        CHECK_NO_MEMORY(pvalloc(bytes));
        CHECK(posix_memalign(&result, 4 * MB, bytes) == ENOMEM && !result);
    }
    CHECK_NO_MEMORY(aligned_alloc(SIZE_MAX / 2 + 1, 1));
    CHECK(holds_only(small, 100, 7) && holds_only(large, MB, 7));
}

static void errno_is_kept(void) {
    errno = EDOM;
    for (size_t bytes = 1; bytes <= 2 * GB; bytes *= 2) free(malloc(bytes));
    free(NULL);
    CHECK(errno == EDOM);
}

static void calloc_clears_used_memory(void) {
    for (size_t bytes = 1; bytes < 12 * MB; bytes += 1 + bytes / 2) {
        free(filled(bytes, 0xff));
        if (bytes % 3 == 0) malloc_trim(0);
        void *same = calloc(bytes, 1), *longer = calloc(bytes, 2);
        CHECK(same && holds_only(same, bytes, 0) && longer && holds_only(longer, 2 * bytes, 0));
        free(memset(same, 0xff, bytes));
        free(longer);
    }
}

/* Locked pages can't be given back, so they must not count as zero. */
static void calloc_clears_locked_memory(void) {
    void *block = filled(MB, 0xff), *fence = malloc(MB);
    mlock(block, 64 * KB);
    free(block);
    malloc_trim(0);
    CHECK(holds_only(calloc(1, MB), MB, 0) && fence);
}

static void realloc_keeps_contents(void) {
    unsigned char *block = realloc(NULL, 1);
    size_t bytes = 1;
    *block = 1;
    for (int step = 1; bytes < 24 * MB; step++) {
        size_t next = bytes + 1 + bytes / 2;
        void *fence = step % 2 ? malloc(next) : NULL;
        CHECK((block = realloc(block, next)) && holds_only(block, bytes, step));
        memset(block, step + 1, bytes = next);
        free(fence);
    }
    for (int value = *block; (bytes /= 3);) CHECK((block = realloc(block, bytes)) && holds_only(block, bytes, value));
    CHECK(!realloc(block, 0));
}

static void other_names(void) {
    free(__libc_malloc(100));
    __libc_free(malloc(100));
    free_sized(malloc(100), 100);
    free_aligned_sized(aligned_alloc(256, 256), 256, 256);
    free(strdup("libc's own calls reach us"));
}

static void statistics(void) {
    struct mallinfo2 before = mallinfo2();
    void *blocks[] = {malloc(40 * MB), malloc(2 * GB)};
    struct mallinfo2 during = mallinfo2();
    CHECK((during.uordblks - before.uordblks) / MB == 40 && during.hblkhd / GB == 2);
    CHECK(during.arena == during.uordblks + during.fordblks && mallinfo().uordblks == (int)during.uordblks);
    for (size_t at = 0; at < COUNT(blocks); at++) free(blocks[at]);
    CHECK(mallinfo2().uordblks < before.uordblks + MB && mallinfo2().hblkhd == 0 && mallopt(M_ARENA_MAX, 1) == 1);
    char text[400] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    CHECK(malloc_info(1, stream) == -1 && errno == EINVAL && malloc_info(0, stream) == 0 && fclose(stream) == 0);
    CHECK(strstr(text, "<malloc version=\"1\">") == text && strstr(text, "</malloc>"));
}

static void *early_block;
static void allocate_before_constructors(void) { early_block = realloc(filled(100, 7), 20 * MB); }
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = allocate_before_constructors;

static void early_start(void) {
    CHECK(early_block && holds_only(early_block, 100, 7));
    free(early_block);
}

MAIN(SCENARIO(is_preloaded), SCENARIO(sizes), SCENARIO(alignments), SCENARIO(bad_alignments), SCENARIO(overflows),
     SCENARIO(errno_is_kept), SCENARIO(calloc_clears_used_memory), SCENARIO(calloc_clears_locked_memory),
     SCENARIO(realloc_keeps_contents), SCENARIO(other_names), SCENARIO(statistics), SCENARIO(early_start))
