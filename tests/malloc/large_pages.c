/* Linked into a program, this stands in for a kernel whose pages are PAGE bytes, and checks each range that the
 * allocator gives back. A real one would round such a range up, and wipe the blocks beside it. */
#include <sys/syscall.h>

#include "check.h"

static atomic_size_t releases;

int getpagesize(void) { return PAGE; }

void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    CHECK((uintptr_t)address % PAGE == 0);
    char *mapped = (char *)syscall(SYS_mmap, address, address ? bytes : bytes + PAGE, protection, flags, file, offset);
    return address || mapped == MAP_FAILED ? mapped : mapped + -(uintptr_t)mapped % PAGE;
}

int munmap(void *address, size_t bytes) {
    CHECK((uintptr_t)address % PAGE == 0);
    return (int)syscall(SYS_munmap, address, bytes);
}

int madvise(void *address, size_t bytes, int advice) {
    CHECK((uintptr_t)address % PAGE == 0 && (advice != MADV_DONTNEED || bytes % PAGE == 0));
    releases += advice == MADV_DONTNEED;
    return (int)syscall(SYS_madvise, address, bytes, advice);
}

__attribute__((destructor)) static void check_that_memory_went_back(void) { CHECK(releases > 20); }
