#include "classes.h"

#include "os.h"

SizeClass size_classes[CLASSES];

void classes_start(void) {
    size_t slot = 1; /* slot 0 stays NULL, for the tags that are no class */
    size_t bytes = 0;
    for (size_t class = 1; class < CLASSES; class++) {
        bytes += bytes < 128 ? 16 : (size_t)1 << (highest_bit(bytes) - 2);
        Kind kind = bytes <= MAX_SMALL ? SMALL : MEDIUM;
        size_t batch = larger(1, smaller(MAX_BATCH, BATCH_BYTES / bytes));
        size_classes[class] = (SizeClass){
            .bytes = (uint32_t)bytes,
            .reciprocal = (uint32_t)(UINT32_MAX / bytes + 1),
            .slab_blocks = (uint16_t)(slab_bytes(kind) / bytes),
            .batch = (uint16_t)batch,
            .first_slot = (uint16_t)slot,
            .kind = (uint8_t)kind,
        };
        slot += 2 * batch + 1;
    }
    if (bytes != MAX_MEDIUM || slot > CACHE_SLOTS) os_stop("the size classes do not fit this build's constants");
}
