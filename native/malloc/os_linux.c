#include "os.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From the kernel's headers, which older systems lack. */
enum { REMAP_KEEPING_SOURCE = 4, POLICY_DEFAULT = 0, POLICY_PREFERRED = 1, PRIVATE_WAIT = 128, PRIVATE_WAKE = 129 };

static void restore_errno(const int *saved) { errno = *saved; }
#define KEEP_ERRNO const int saved_errno __attribute__((cleanup(restore_errno), unused)) = errno

size_t os_page_bytes(void) { return (size_t)getpagesize(); }

/* The kernel leaves its random bytes at the top of the first stack. */
uintptr_t os_top_address(void) { return getauxval(AT_RANDOM); }

uint32_t os_random(void) {
    /* libc makes its stack and pointer guards of these bytes, so an address must not show any of them as they are. */
    uint64_t words[2];
    memcpy(words, (const void *)getauxval(AT_RANDOM), sizeof words);
    return (uint32_t)((words[0] ^ words[1]) * 0x9e3779b97f4a7c15u >> 32);
}

static void *map_pages(void *address, size_t bytes, int flags) {
    KEEP_ERRNO;
    void *mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return mapped == MAP_FAILED ? NULL : mapped;
}

void *os_map(size_t bytes) { return map_pages(NULL, bytes, 0); }

Mapping os_map_at(void *address, size_t bytes) {
    void *mapped = map_pages(address, bytes, 0);
    if (mapped == address) return MAPPED;
    if (!mapped) return NO_MEMORY;
    os_unmap(mapped, bytes);
    return ADDRESS_TAKEN;
}

void os_unmap(void *address, size_t bytes) {
    KEEP_ERRNO;
    munmap(address, bytes);
}

/* qemu may accept the advice and ignore it, and calloc would then hand out old data. */
static bool advice_zeroes_pages(void) {
    static enum { UNTRIED, ZEROES, IGNORED } _Atomic advice;
    volatile char *page = PEEK(advice) == UNTRIED ? os_map(os_page_bytes()) : NULL;
    if (page) {
        *page = 1;
        bool ignored = madvise((void *)page, os_page_bytes(), MADV_DONTNEED) == 0 && *page;
        POKE(advice, ignored ? IGNORED : ZEROES);
        os_unmap((void *)page, os_page_bytes());
    }
    return PEEK(advice) == ZEROES;
}

bool os_release(void *address, size_t bytes) {
    KEEP_ERRNO;
    if (advice_zeroes_pages()) return madvise(address, bytes, MADV_DONTNEED) == 0;
    return map_pages(address, bytes, MAP_FIXED) != NULL;
}

bool os_move(void *to, void *from, size_t bytes) {
    KEEP_ERRNO;
    if (mremap(from, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_KEEPING_SOURCE, to) == to) return true;
    /* The kernel may have unmapped the target before it found that it could not go on. */
    if (errno != EINVAL && !map_pages(to, bytes, MAP_FIXED)) os_stop("realloc: the system took away memory at %p", to);
    return false;
}

bool os_has_huge_pages(void) { return os_page_bytes() == 4 * KB; }

void os_use_huge_pages(void *address, size_t bytes, bool wanted) {
    KEEP_ERRNO;
    madvise(address, bytes, wanted && os_has_huge_pages() ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

unsigned os_node(void) {
    KEEP_ERRNO;
    unsigned cpu, node;
#if __GLIBC_PREREQ(2, 29)
    return getcpu(&cpu, &node) == 0 ? node : 0;
#else
    return syscall(SYS_getcpu, &cpu, &node, NULL) == 0 ? node : 0;
#endif
}

void os_prefer_node(void *address, size_t bytes, unsigned node) {
    KEEP_ERRNO;
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0L, NULL, 0L) != 0 || policy != POLICY_DEFAULT) return;
    unsigned long mask = 1ul << node;
    syscall(SYS_mbind, address, bytes, (long)POLICY_PREFERRED, &mask, 8 * sizeof mask + 1, 0L);
}

static void futex(atomic_uint *word, long operation, long value, const struct timespec *timeout) {
    KEEP_ERRNO;
    syscall(SYS_futex, word, operation, value, timeout, NULL, 0L);
}

void os_wait(atomic_uint *word, unsigned value) { futex(word, PRIVATE_WAIT, value, NULL); }

void os_wake(atomic_uint *word) { futex(word, PRIVATE_WAKE, 1, NULL); }

void os_sleep(unsigned microseconds) {
    atomic_uint never = 0;
    futex(&never, PRIVATE_WAIT, 0, &(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000});
}

void os_yield(void) { sched_yield(); }

bool os_start_thread(void *(*run)(void *)) {
    KEEP_ERRNO;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    int error = EINVAL;
    /* The program's thread-local data is taken from the stack, and may not fit a small one. */
    for (size_t stack = MB; error == EINVAL && stack <= 256 * MB; stack *= 4) {
        pthread_attr_setstacksize(&attributes, stack);
        error = pthread_create(&thread, &attributes, run, NULL);
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error;
}

void os_name_thread(const char *name) { pthread_setname_np(pthread_self(), name); }

static void (*_Atomic exit_function)(void *);
static pthread_key_t exit_key;
static bool has_exit_key;

static void make_exit_key(void) { has_exit_key = pthread_key_create(&exit_key, exit_function) == 0; }

void os_at_thread_exit(void (*run)(void *), void *argument) {
    KEEP_ERRNO;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    exit_function = run;
    pthread_once(&once, make_exit_key);
    if (has_exit_key) pthread_setspecific(exit_key, argument);
}

/* fork locks libc's list of streams after our handler has run. Its holder may be waiting for a stream whose holder is
 * allocating, so the list has to come before our locks. The lock is recursive. */
void _IO_list_lock(void), _IO_list_unlock(void), _IO_list_resetlock(void);

void os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    KEEP_ERRNO;
    pthread_atfork(before, in_parent, in_child);
    pthread_atfork(_IO_list_lock, _IO_list_unlock, _IO_list_resetlock); /* registered later, so it runs earlier */
}

void *os_hidden_function(const char *name) {
    KEEP_ERRNO;
    void *function = dlsym(RTLD_NEXT, name);
    /* Python loads its extension modules, and so their C++ runtime, outside the global scope. */
    static const char *const runtimes[] = {"libstdc++.so.6", "libc++.so.1"};
    for (size_t at = 0; !function && at < sizeof runtimes / sizeof *runtimes; at++) {
        void *library = dlopen(runtimes[at], RTLD_LAZY | RTLD_NOLOAD);
        if (library) function = dlsym(library, name);
    }
    return function;
}

void os_stop(const char *format, ...) {
    char line[256] = "woodstar malloc: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR) continue;
    abort();
}
