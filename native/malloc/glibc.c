/* glibc's functions for statistics and tuning. As there, a block in a cache counts as in use. */
#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>

#include "cache.h"
#include "node.h"
#include "release.h"
#include "segments.h"

#if !__GLIBC_PREREQ(2, 33)
struct mallinfo2 {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};
#endif

static struct mallinfo2 measure_heaps(void) {
    struct mallinfo2 info = {.hblkhd = giants_bytes};
    Node *node;
    for (size_t number = 0; (node = next_node(&number));) {
        for (Pool *pool = node->pools; pool < node->pools + KINDS; pool++) {
            lock(&pool->lock);
            info.arena += pool->mapped_cells << CELL_BITS;
            info.fordblks += (pool->mapped_cells - pool->used_cells) << CELL_BITS;
            info.keepcost += pool->dirty_cells << CELL_BITS;
            unlock(&pool->lock);
        }
        for (size_t set = 0; set < LIST_SETS; set++)
            for (size_t class = 1; class < CLASSES; class++)
                info.fordblks += PEEK(node->lists[set][class].free_blocks) * size_classes[class].bytes;
    }
    info.fordblks = smaller(info.fordblks, info.arena); /* other threads went on while we counted */
    info.uordblks = info.arena - info.fordblks;
    return info;
}

EXPORT struct mallinfo2 mallinfo2(void) { return measure_heaps(); }

static int as_int(size_t bytes) { return (int)smaller(bytes, INT_MAX); }

EXPORT struct mallinfo mallinfo(void) {
    struct mallinfo2 info = measure_heaps();
    return (struct mallinfo){
        .arena = as_int(info.arena),
        .hblkhd = as_int(info.hblkhd),
        .uordblks = as_int(info.uordblks),
        .fordblks = as_int(info.fordblks),
        .keepcost = as_int(info.keepcost),
    };
}

EXPORT void malloc_stats(void) {
    struct mallinfo2 info = measure_heaps();
    fprintf(stderr, "Total (incl. mmap):\nsystem bytes     = %10zu\nin use bytes     = %10zu\n",
            info.arena + info.hblkhd, info.uordblks + info.hblkhd);
}

EXPORT int malloc_info(int options, FILE *stream) {
    if (options) {
        errno = EINVAL;
        return -1;
    }
    struct mallinfo2 info = measure_heaps();
    int written = fprintf(stream,
                          "<malloc version=\"1\">\n<total type=\"rest\" size=\"%zu\"/>\n"
                          "<total type=\"mmap\" size=\"%zu\"/>\n<system type=\"current\" size=\"%zu\"/>\n</malloc>\n",
                          info.fordblks, info.hblkhd, info.arena);
    return written < 0 ? -1 : 0;
}

EXPORT int malloc_trim(size_t pad) {
    (void)pad;
    cache_flush();
    return release_all(AT_ONCE);
}

/* Its parameters tune glibc's own workings. Like glibc with one that it doesn't know, we accept them. */
EXPORT int mallopt(int parameter, int value) {
    (void)parameter, (void)value;
    return 1;
}
