#define _GNU_SOURCE
#include "runtime/os.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };
enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 }; /* musl comes without the kernel's headers */

double ws_os_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static size_t whole_pages(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

void *ws_os_map(size_t bytes) {
    if (bytes > SIZE_MAX / 2) return NULL;
    bytes = whole_pages(bytes);
    /* A huge page must start at a multiple of its size, so map more and trim both ends. */
    size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    if (!slack) return mapped;
    size_t before = -(uintptr_t)mapped % HUGE_PAGE;
    if (before) munmap(mapped, before);
    munmap(mapped + before + bytes, slack - before);
    madvise(mapped + before, bytes, MADV_HUGEPAGE);
    return mapped + before;
}

void ws_os_unmap(void *memory, size_t bytes) {
    if (memory) munmap(memory, whole_pages(bytes));
}

void *ws_os_map_code(const void *code, size_t bytes) {
    char *copy = ws_os_map(bytes);
    if (!copy) return NULL;
    memcpy(copy, code, bytes);
    __builtin___clear_cache(copy, copy + bytes);
    if (!mprotect(copy, whole_pages(bytes), PROT_READ | PROT_EXEC)) return copy;
    return ws_os_unmap(copy, bytes), NULL;
}

/* In pieces, since a thread that maps memory meanwhile has to wait for the piece at hand. */
void ws_os_map_resident_pages(const void *memory, size_t bytes) {
    enum { POPULATE_READ = 22 }; /* since Linux 5.14 */
    const size_t page = whole_pages(1);
    unsigned char resident[HUGE_PAGE / 4096];
    for (size_t done = 0; done < bytes; done += HUGE_PAGE) {
        char *piece = (char *)memory + done;
        size_t length = whole_pages(bytes - done < HUGE_PAGE ? bytes - done : HUGE_PAGE);
        if (mincore(piece, length, resident)) return;
        bool is_whole = true;
        for (size_t i = 0; i < length / page; i++) is_whole &= resident[i] & 1;
        if (is_whole && madvise(piece, length, POPULATE_READ)) return;
    }
}

static const char *read_all(int file, char *memory, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = read(file, memory + done, bytes - done);
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            return "It changed while it was being read";
        else if (errno != EINTR)
            return strerror(errno);
    }
    return NULL;
}

static const char *load_open_file(int file, bool copy, void **memory, size_t *bytes) {
    struct stat status;
    if (fstat(file, &status)) return strerror(errno);
    if (!S_ISREG(status.st_mode)) return "It is not an ordinary file";
    if ((uint64_t)status.st_size > SIZE_MAX / 2) return strerror(EFBIG);
    if (!(*bytes = (size_t)status.st_size)) return NULL;
    void *mapped = copy ? ws_os_map(*bytes) : mmap(NULL, *bytes, PROT_READ, MAP_PRIVATE, file, 0);
    if (!mapped || mapped == MAP_FAILED) return strerror(errno);
    const char *problem = copy ? read_all(file, mapped, *bytes) : NULL;
    if (problem)
        ws_os_unmap(mapped, *bytes);
    else
        *memory = mapped;
    return problem;
}

const char *ws_os_load_file(const char *path, bool copy, void **memory, size_t *bytes) {
    *memory = NULL;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would otherwise wait for a writer */
    if (file < 0) return strerror(errno);
    const char *problem = load_open_file(file, copy, memory, bytes);
    close(file);
    return problem;
}

bool ws_os_start_thread(ws_thread *thread, void *(*main)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    /* A fault belongs to the thread that caused it. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t started;
    bool running = pthread_create(&started, NULL, main, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!running) return false;
    pthread_setname_np(started, "woodstar");
    pthread_detach(started);
    *thread = (ws_thread)started;
    return true;
}

ws_thread ws_os_this_thread(void) { return (ws_thread)pthread_self(); }

bool ws_os_get_cpus(ws_thread thread, ws_cpu_set *cpus) {
    return pthread_getaffinity_np((pthread_t)thread, sizeof *cpus, (cpu_set_t *)cpus) == 0;
}

bool ws_os_set_cpus(ws_thread thread, const ws_cpu_set *cpus) {
    return pthread_setaffinity_np((pthread_t)thread, sizeof *cpus, (const cpu_set_t *)cpus) == 0;
}

void ws_os_yield(void) { sched_yield(); }

void ws_os_sleep_on(_Atomic uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void ws_os_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0); }

void ws_os_call_in_forked_child(void (*handler)(void)) { pthread_atfork(NULL, NULL, handler); }

bool ws_os_has_arm_dotprod(void) {
#ifdef HWCAP_ASIMDDP
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

size_t ws_os_l2_bytes(void) {
    size_t kilobytes = 0;
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index2/size", "re");
    if (!file) return 0;
    if (fscanf(file, "%zuK", &kilobytes) != 1) kilobytes = 0;
    fclose(file);
    return kilobytes << 10;
}
