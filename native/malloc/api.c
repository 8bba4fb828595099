/* The functions of C and POSIX, with glibc's behaviour where the standards leave a choice. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "blocks.h"

static size_t product_or_max(size_t count, size_t bytes) {
    size_t product;
    return __builtin_mul_overflow(count, bytes, &product) ? SIZE_MAX : product;
}

static void *refuse_alignment(void) {
    errno = EINVAL;
    return NULL;
}

static void *reallocate(void *block, size_t bytes) {
    if (!block) return allocate(bytes);
    if (bytes) return DEBUGGING ? debug_resize(block, bytes) : block_resize(block, bytes);
    deallocate(block);
    return NULL;
}

EXPORT void *malloc(size_t bytes) { return allocate(bytes); }

EXPORT void free(void *block) { deallocate(block); }

EXPORT void *calloc(size_t count, size_t each) {
    size_t bytes = product_or_max(count, each);
    void *block = allocate_quickly(bytes);
    /* The empty statement hides that the size is small, or the compiler would use the slow `rep stos`. */
    __asm__("" : "+r"(bytes));
    return block ? memset(block, 0, bytes) : allocate_aligned(bytes, MIN_ALIGNMENT, true);
}

EXPORT void *realloc(void *block, size_t bytes) { return reallocate(block, bytes); }

EXPORT void *reallocarray(void *block, size_t count, size_t each) {
    return reallocate(block, product_or_max(count, each));
}

EXPORT void *aligned_alloc(size_t alignment, size_t bytes) {
    return is_power_of_two(alignment) ? allocate_aligned(bytes, alignment, false) : refuse_alignment();
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t bytes) {
    if (!is_power_of_two(alignment) || alignment < sizeof(void *)) return EINVAL;
    void *block = allocate_aligned(bytes, alignment, false);
    if (!block) return ENOMEM;
    *result = block;
    return 0;
}

EXPORT void *memalign(size_t alignment, size_t bytes) {
    if (alignment > SIZE_MAX / 2 + 1) return refuse_alignment();
    return allocate_aligned(bytes, (size_t)2 << highest_bit(larger(alignment, MIN_ALIGNMENT) - 1), false);
}

EXPORT void *valloc(size_t bytes) { return allocate_aligned(bytes, os_page_bytes(), false); }

EXPORT void *pvalloc(size_t bytes) {
    return allocate_aligned(round_up(smaller(bytes, MAX_BYTES), os_page_bytes()), os_page_bytes(), false);
}

EXPORT size_t malloc_usable_size(void *block) {
    if (!block) return 0;
    return DEBUGGING ? debug_usable_bytes(block) : block_usable_bytes(block);
}

/* Other names for the same functions. A tag tells a block's size, so the arguments that repeat it are not read. */
ALSO(free_sized, free);
ALSO(free_aligned_sized, free);
ALSO(cfree, free);
ALSO(__libc_malloc, malloc);
ALSO(__libc_free, free);
ALSO(__libc_calloc, calloc);
ALSO(__libc_realloc, realloc);
ALSO(__libc_memalign, memalign);
ALSO(__libc_valloc, valloc);
ALSO(__libc_pvalloc, pvalloc);

/* operator delete and delete[]: plain, sized, nothrow, aligned, sized and aligned, aligned and nothrow. */
ALSO(_ZdlPv, free);
ALSO(_ZdaPv, free);
ALSO(_ZdlPvm, free);
ALSO(_ZdaPvm, free);
ALSO(_ZdlPvRKSt9nothrow_t, free);
ALSO(_ZdaPvRKSt9nothrow_t, free);
ALSO(_ZdlPvSt11align_val_t, free);
ALSO(_ZdaPvSt11align_val_t, free);
ALSO(_ZdlPvmSt11align_val_t, free);
ALSO(_ZdaPvmSt11align_val_t, free);
ALSO(_ZdlPvSt11align_val_tRKSt9nothrow_t, free);
ALSO(_ZdaPvSt11align_val_tRKSt9nothrow_t, free);
