/* C++'s operator new, by its mangled names, so that no C program has to load a C++ runtime. When memory runs out, the
 * runtime's own operator takes over: it calls the new-handler, tries our malloc again, and throws std::bad_alloc. */
#include "blocks.h"

static void *throwing_operator(const char *name, size_t bytes) {
    void *function = os_hidden_function(name);
    if (!function) os_stop("operator new(%zu): out of memory, and no C++ runtime is loaded that could throw", bytes);
    return function;
}

static NOINLINE void *new_slowly(size_t bytes) {
    void *block = allocate_aligned(bytes, MIN_ALIGNMENT, false);
    return block ? block : ((void *(*)(size_t))throwing_operator("_Znwm", bytes))(bytes);
}

EXPORT void *_Znwm(size_t bytes) {
    void *block = allocate_quickly(bytes);
    return LIKELY(block) ? block : new_slowly(bytes);
}

EXPORT void *_ZnwmSt11align_val_t(size_t bytes, size_t alignment) {
    void *block = allocate_aligned(bytes, alignment, false);
    if (block) return block;
    /* libstdc++ rounds the size up, and does not notice if that overflows. */
    return ((void *(*)(size_t, size_t))throwing_operator(__func__, bytes))(smaller(bytes, MAX_BYTES), alignment);
}

EXPORT void *_ZnwmRKSt9nothrow_t(size_t bytes, const void *nothrow) {
    void *block = allocate(bytes);
    void *(*retry)(size_t, const void *) = block ? NULL : os_hidden_function(__func__);
    return retry ? retry(bytes, nothrow) : block;
}

EXPORT void *_ZnwmSt11align_val_tRKSt9nothrow_t(size_t bytes, size_t alignment, const void *nothrow) {
    void *block = allocate_aligned(bytes, alignment, false);
    void *(*retry)(size_t, size_t, const void *) = block ? NULL : os_hidden_function(__func__);
    return retry ? retry(smaller(bytes, MAX_BYTES), alignment, nothrow) : block;
}

/* operator new[] */
ALSO(_Znam, _Znwm);
ALSO(_ZnamSt11align_val_t, _ZnwmSt11align_val_t);
ALSO(_ZnamRKSt9nothrow_t, _ZnwmRKSt9nothrow_t);
ALSO(_ZnamSt11align_val_tRKSt9nothrow_t, _ZnwmSt11align_val_tRKSt9nothrow_t);
