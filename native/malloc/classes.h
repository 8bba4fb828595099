/* Size classes: steps of 16 bytes up to 128, then four to each doubling. A size that is a multiple of a power of two
 * falls in a class that is too, and slabs are aligned to their size, so alignment needs no classes of its own. */
#pragma once

#include "layout.h"

/* Blocks move between levels in batches. With one thread there are no shared levels, and its cache holds more. */
enum { MAX_BATCH = SINGLE_THREADED ? 256 : 128, BATCH_BYTES = (SINGLE_THREADED ? 128 : 32) * KB };
/* Room for two batches of each class, with a NULL after them. */
enum { CACHE_SLOTS = MAX_BATCH * (SINGLE_THREADED ? 42 : 35) + CLASSES };

typedef struct {
    uint32_t bytes;
    uint32_t reciprocal; /* a block's offset in its slab times this, over 2^32, is its number */
    uint16_t slab_blocks;
    uint16_t batch;
    uint16_t first_slot; /* of its two batches in a cache */
    uint8_t kind;
} SizeClass;

INTERNAL SizeClass size_classes[CLASSES];

void classes_start(void);

static inline size_t class_for(size_t bytes) {
    if (bytes <= 128) return bytes ? (bytes + 15) / 16 : 1;
    unsigned doubling = highest_bit(bytes - 1);
    return 4 * doubling - 23 + ((bytes - 1) >> (doubling - 2));
}
