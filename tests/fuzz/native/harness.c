/* Time is counted on the CPU's clock, so that a busy machine or a pause is no hang. Memory that the runtime would map
 * comes from malloc in its exact size, so that ASan sees its ends; and there is little of it, as on a small machine. */
#define _GNU_SOURCE
#include "harness.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "runtime/buffer.h"

enum { TICK_MICROSECONDS = 10000, LATE_TICKS = 3, HANG_TICKS = 1000 };
enum { LARGEST_BUFFER = 4 << 20, MOST_IN_BUFFERS = 64 << 20, MOST_MAPPED = 256 << 20, MOST_BORROWED = 1 << 16 };

static _Atomic int ticks = -1; /* outside an input */
static ws_context *_Atomic cancellable;
static size_t in_buffers, mapped, borrowed_count;
static void *borrowed[MOST_BORROWED];

const char *__asan_default_options(void) { return "quarantine_size_mb=32:malloc_context_size=2:handle_abort=1"; }
const char *__ubsan_default_options(void) { return "print_stacktrace=1"; }

static void tick(int number) {
    (void)number;
    ws_context *context = cancellable;
    if (ticks < 0) return;
    if (++ticks >= LATE_TICKS && context) ws_context_cancel(context);
    if (ticks < HANG_TICKS) return;
    fputs("The input hangs.\n", stderr);
    abort();
}

/* libFuzzer takes this signal as a wish to stop. */
static void stop_fuzzing(int number) { (void)number, raise(SIGUSR1); }

static void start_clock(void) {
    const struct timeval period = {0, TICK_MICROSECONDS};
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = stop_fuzzing, .sa_flags = SA_RESTART}, NULL);
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
}

int run_input(void (*test)(bytes input), const uint8_t *data, size_t size) {
    static bool has_clock;
    if (!has_clock) start_clock(), has_clock = true;
    ticks = 0, mapped = 0;
    test((bytes){memcpy(borrow(size), data, size), size});
    ticks = -1;
    while (borrowed_count) free(borrowed[--borrowed_count]);
    return 0;
}

void *borrow(size_t size) {
    REQUIRE(borrowed_count < MOST_BORROWED);
    return borrowed[borrowed_count++] = malloc(size);
}

void cancel_when_late(ws_context *context) { cancellable = context; }

void __wrap_ws_buffer_free(ws_buffer *buffer) {
    free(buffer->data);
    in_buffers -= buffer->bytes;
    buffer->data = NULL, buffer->bytes = 0;
}

ws_status __wrap_ws_buffer_extend(ws_buffer *buffer, size_t size) {
    if (buffer->data && size <= buffer->bytes) return WS_OK;
    void *larger;
    if (size > LARGEST_BUFFER || in_buffers + size > MOST_IN_BUFFERS || posix_memalign(&larger, 64, size))
        return ws_fail(WS_NO_MEMORY, "Out of memory.");
    memset(larger, 0, size);
    if (buffer->data) memcpy(larger, buffer->data, buffer->bytes);
    __wrap_ws_buffer_free(buffer);
    buffer->data = larger, in_buffers += buffer->bytes = size;
    return WS_OK;
}

ws_status __wrap_ws_buffer_reserve(ws_buffer *buffer, size_t size) {
    if (size > buffer->bytes) __wrap_ws_buffer_free(buffer);
    return __wrap_ws_buffer_extend(buffer, size);
}

/* Then the scratch is no larger than a kernel asks for. */
ws_status __wrap_ws_executor_reserve(void *executor, size_t size) { return (void)executor, (void)size, WS_OK; }

void *__wrap_ws_os_map(size_t size) {
    if (size > MOST_MAPPED - mapped) return NULL;
    mapped += size;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

uint64_t __wrap_ws_os_available_bytes(void) { return 1u << 30; }
uint64_t __wrap_ws_os_resident_bytes(void) { return 0; }
size_t __wrap_ws_os_l2_bytes(void) { return 0; }

bytes part_of(bytes whole, uint64_t offset, uint64_t size) {
    if (offset > whole.size) offset = whole.size;
    return (bytes){whole.data + offset, size < whole.size - offset ? size : whole.size - offset};
}

bytes take(bytes *rest, size_t size) {
    const bytes taken = part_of(*rest, 0, size);
    *rest = part_of(*rest, size, SIZE_MAX);
    return taken;
}

uint64_t number_at(bytes whole, uint64_t offset, size_t width) {
    uint64_t number = 0;
    const bytes found = part_of(whole, offset, width);
    memcpy(&number, found.data, found.size);
    return number;
}

uint64_t take_number(bytes *rest, size_t width) { return number_at(take(rest, width), 0, width); }

void mutate_within(bytes part, size_t width) {
    static const uint64_t edges[] = {31,      32,        33,       64,         255,       256,        4096,      65535,
                                     1 << 24, INT32_MAX, 1u << 31, UINT32_MAX, INT64_MAX, 1ull << 63, UINT64_MAX};
    if (part.size < width) return;
    const size_t count = part.size / width, at = (size_t)rand() % count * width;
    uint64_t number = number_at(part, at, width);
    switch (rand() % 8) {
    case 0: number = edges[(size_t)rand() % (sizeof edges / sizeof *edges)]; break;
    case 1:
    case 2: number = (uint64_t)rand() % 12; break;
    case 3:
    case 4: number += (uint64_t)(rand() % 7 - 3); break;
    case 5: number = number_at(part, (size_t)rand() % count * width, width); break;
    default:
        part = part_of(part, at, 1 + (size_t)rand() % 16), LLVMFuzzerMutate(part.data, part.size, part.size);
        return;
    }
    memcpy(part.data + at, &number, width);
}

const char *as_file(bytes contents) {
    static char path[32];
    static int file = -1;
    if (file >= 0) close(file);
    file = memfd_create("bundle", 0);
    REQUIRE(write(file, contents.data, contents.size) == (ssize_t)contents.size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return path;
}

bytes take_bundle(bytes *rest) { return take(rest, number_at(*rest, 24, 8)); }
