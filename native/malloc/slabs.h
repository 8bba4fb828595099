/* Level 4: the slabs of each class that have free blocks. A slab marks them in a bitmap, so a block is never touched on
 * its way in or out. */
#pragma once

#include "classes.h"
#include "heap.h"

/* Each class has several lists, so that a thread that finds one locked can try the next. */
enum { LIST_SETS = SINGLE_THREADED ? 1 : 4 };

typedef struct ClassList {
    alignas(CACHE_LINE) ByteLock lock;
    Slab *first;
    atomic_size_t slabs; /* in its ring */
    atomic_size_t free_blocks;
} ClassList;

/* Writes up to `count` blocks, and returns how many: none only if memory has run out. `home` is the set to try first.
 */
size_t slabs_take(Node *node, size_t home, size_t class, void **blocks, size_t count);
/* The blocks are of one class, and of any nodes. The array is used as scratch. */
void slabs_give(size_t class, void **blocks, size_t count);
