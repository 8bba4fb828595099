#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include "runtime/os.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, STACK_BYTES = 1 << 20 /* musl's default is too small for a task */ };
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

void ws_os_use_small_pages(void *memory, size_t bytes) {
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_NOHUGEPAGE);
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

const char *ws_os_pin(const void *memory, size_t bytes) {
    if (!mlock(memory, bytes)) return NULL;
    return errno == ENOMEM || errno == EPERM ? "That is over the limit which `ulimit -l` sets" : strerror(errno);
}

/* From the first line of a small file that fits the format, which has one or two %llu. */
static bool scan_file(const char *path, const char *format, unsigned long long *first, unsigned long long *second) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char line[256];
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) found = sscanf(line, format, first, second) == 1 + !!second;
    fclose(file);
    return found;
}

uint64_t ws_os_resident_bytes(void) {
    unsigned long long kilobytes;
    if (scan_file("/proc/self/status", "VmRSS: %llu", &kilobytes, NULL)) return kilobytes << 10;
    /* Without /proc there are two estimates: the peak, which may be the parent's, and the pages that have faulted in.
     */
    enum { MAPPED_WITHOUT_FAULTS = 2 << 20 };
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    const uint64_t peak = (uint64_t)usage.ru_maxrss << 10,
                   faulted = (uint64_t)(usage.ru_minflt + usage.ru_majflt) * whole_pages(1) + MAPPED_WITHOUT_FAULTS;
    return peak < faulted ? peak : faulted;
}

/* A container sees its own control group as the root. The files of version 2 come first, and then those of 1. */
static uint64_t left_in_container(void) {
    static const char *const files[][4] = {
        {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.current", "/sys/fs/cgroup/memory.stat", "file %llu"},
        {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.usage_in_bytes",
         "/sys/fs/cgroup/memory/memory.stat", "total_cache %llu"}};
    for (int i = 0; i < 2; i++) {
        unsigned long long limit, used = 0, cached = 0;
        if (!scan_file(files[i][0], "%llu", &limit, NULL)) continue;
        scan_file(files[i][1], "%llu", &used, NULL);
        scan_file(files[i][2], files[i][3], &cached, NULL);
        used -= cached < used ? cached : used;
        return limit > used ? limit - used : 0;
    }
    return UINT64_MAX;
}

uint64_t ws_os_available_bytes(void) {
    unsigned long long kilobytes;
    uint64_t container = left_in_container();
    /* Without /proc the page cache can't be told from what is in use, so half of all is taken for free. */
    uint64_t machine = scan_file("/proc/meminfo", "MemAvailable: %llu", &kilobytes, NULL)
                           ? kilobytes << 10
                           : (uint64_t)sysconf(_SC_PHYS_PAGES) * whole_pages(1) / 2;
    return machine < container ? machine : container;
}

bool ws_os_exists(const char *path) { return !access(path, F_OK); }

const char *ws_os_open(const char *path, bool direct, ws_file *file) {
    /* Without O_NONBLOCK a pipe would wait for a writer. */
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (direct ? O_DIRECT : 0));
    if (opened < 0) return strerror(errno);
    struct stat status;
    if (fstat(opened, &status) || !S_ISREG(status.st_mode)) return close(opened), "It is not an ordinary file";
    *file = opened;
    return NULL;
}

const char *ws_os_state(ws_file file, ws_file_state *state) {
    struct stat status;
    if (fstat((int)file, &status)) return strerror(errno);
    state->bytes = (uint64_t)status.st_size;
    state->written = (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
    state->number = status.st_ino;
    return NULL;
}

const char *ws_os_read(ws_file file, uint64_t offset, void *into, size_t bytes, size_t needed) {
    for (size_t done = 0; done < needed;) {
        ssize_t got = pread((int)file, (char *)into + done, bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            return "It is cut short";
        else if (errno != EINTR)
            return strerror(errno);
    }
    return NULL;
}

const char *ws_os_map_file(ws_file file, size_t bytes, void **memory) {
    void *mapped = mmap(NULL, bytes, PROT_READ, MAP_SHARED, (int)file, 0);
    if (mapped == MAP_FAILED) return strerror(errno);
    madvise(mapped, bytes, MADV_HUGEPAGE);
    *memory = mapped;
    return NULL;
}

void ws_os_close(ws_file file) { close((int)file); }

static const char *(*_Atomic explain_fault)(const void *address);
static struct sigaction hosts_action;

static void pass_on_fault(int number, siginfo_t *info, void *context) {
    const bool was_sent = info->si_code <= 0;
    void (*handler)(int) = hosts_action.sa_handler;
    if (handler == SIG_IGN && was_sent) return;
    if (handler == SIG_IGN || handler == SIG_DFL) {
        signal(number, SIG_DFL);
        if (was_sent) raise(number); /* a real fault happens again by itself */
        return;
    }
    if (hosts_action.sa_flags & SA_RESETHAND) hosts_action.sa_handler = SIG_DFL;
    if (hosts_action.sa_flags & SA_SIGINFO)
        ((void (*)(int, siginfo_t *, void *))(void (*)(void))handler)(number, info, context);
    else
        handler(number);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    static _Atomic bool is_ending;
    const char *message = info->si_code == BUS_ADRERR ? explain_fault(info->si_addr) : NULL;
    if (!message) {
        pass_on_fault(number, info, context);
        return;
    }
    while (atomic_exchange(&is_ending, true)) pause(); /* threads fault together, and one message is enough */
    ws_os_write(STDERR_FILENO, message, strlen(message));
    _exit(1);
}

void ws_os_catch_file_faults(const char *(*explain)(const void *address)) {
    if (atomic_exchange(&explain_fault, explain) || sigaction(SIGBUS, NULL, &hosts_action)) return;
    struct sigaction ours = hosts_action; /* so that the host's handler runs with its own mask and flags */
    ours.sa_sigaction = on_bus_error;
    ours.sa_flags = (int)((unsigned)ours.sa_flags & ~(unsigned)SA_RESETHAND) | SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &ours, NULL);
}

const char *ws_os_create(const char *path, ws_file *file) {
    for (struct stat held, named;;) {
        int opened = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
        if (opened < 0) return strerror(errno);
        bool is_held = !flock(opened, LOCK_EX) && !fstat(opened, &held);
        /* The writer before may have renamed or removed it meanwhile. */
        bool has_moved = is_held && (stat(path, &named) || named.st_ino != held.st_ino);
        if (is_held && !has_moved && !ftruncate(opened, 0)) return *file = opened, NULL;
        const char *problem = has_moved ? NULL : strerror(errno);
        close(opened);
        if (problem) return problem;
    }
}

const char *ws_os_write(ws_file file, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write((int)file, (const char *)data + done, bytes - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EINTR)
            return strerror(errno);
    }
    return NULL;
}

const char *ws_os_sync(ws_file file) { return fsync((int)file) ? strerror(errno) : NULL; }

const char *ws_os_rename(const char *from, const char *to) { return rename(from, to) ? strerror(errno) : NULL; }

void ws_os_remove(const char *path) { unlink(path); }

bool ws_os_start_thread(ws_thread *thread, void *(*main)(void *), void *argument) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    /* A fault belongs to the thread that caused it. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t started;
    pthread_attr_t attributes;
    size_t usual = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &usual);
    if (usual < STACK_BYTES) pthread_attr_setstacksize(&attributes, STACK_BYTES);
    bool running = pthread_create(&started, &attributes, main, argument) == 0;
    pthread_attr_destroy(&attributes);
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

uint32_t ws_os_process_id(void) { return (uint32_t)getpid(); }

size_t ws_os_format_now(char *text, size_t capacity, const char *format) {
    struct tm local;
    return localtime_r(&(time_t){time(NULL)}, &local) ? strftime(text, capacity, format, &local) : 0;
}

bool ws_os_in_c_locale(void (*run)(void *), void *argument) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return false;
    locale_t previous = uselocale(plain);
    run(argument);
    uselocale(previous);
    freelocale(plain);
    return true;
}

int ws_os_count_cores(const ws_cpu_set *cpus) {
    bool seen[WS_MAX_CPUS] = {0};
    unsigned long long cores = 0, quota, period;
    for (unsigned cpu = 0; cpu < WS_MAX_CPUS; cpu++) {
        if (!(cpus->bits[cpu / 64] >> cpu % 64 & 1)) continue;
        char path[80];
        unsigned long long first_sibling = cpu;
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list", cpu);
        scan_file(path, "%llu", &first_sibling, NULL);
        cores += !seen[first_sibling % WS_MAX_CPUS];
        seen[first_sibling % WS_MAX_CPUS] = true;
    }
    bool has_quota = scan_file("/sys/fs/cgroup/cpu.max", "%llu %llu", &quota, &period) ||
                     (scan_file("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "%llu", &quota, NULL) &&
                      scan_file("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "%llu", &period, NULL));
    if (has_quota && period && quota / period < cores) cores = quota / period;
    return cores ? (int)cores : 1;
}

bool ws_os_has_arm_dotprod(void) {
#ifdef HWCAP_ASIMDDP
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

size_t ws_os_l2_bytes(void) {
    unsigned long long kilobytes = 0;
    scan_file("/sys/devices/system/cpu/cpu0/cache/index2/size", "%lluK", &kilobytes, NULL);
    return (size_t)kilobytes << 10;
}
