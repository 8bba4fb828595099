/* Everything that the runtime asks of the operating system. A port is one more file that implements this. */
#pragma once

#ifndef __cplusplus
#include <stdatomic.h>
#endif
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Memory ---- */

/* Zeroed, page-aligned memory, on huge pages where it is large enough. NULL if there is none. */
void *ws_os_map(size_t bytes);
void ws_os_unmap(void *memory, size_t bytes);
/* For memory from ws_os_map that has not been touched yet. */
void ws_os_use_small_pages(void *memory, size_t bytes);

/* A copy of machine code that can be run and not written, for ws_os_unmap to free. NULL if the system forbids it. */
void *ws_os_map_code(const void *code, size_t bytes);

/* Enters into the page table those pages of a mapped file that are in memory, so that reading them takes no fault. */
void ws_os_map_resident_pages(const void *memory, size_t bytes);

/* Keeps pages in RAM until they are unmapped. Returns NULL, or else what went wrong. */
const char *ws_os_pin(const void *memory, size_t bytes);

/* What this process has in RAM, and what more it could take without swapping or passing its container's limit. */
uint64_t ws_os_resident_bytes(void);
uint64_t ws_os_available_bytes(void);

/* ---- Files. Paths are UTF-8. A call that can fail returns NULL, or else a lasting text of what went wrong. ---- */

typedef intptr_t ws_file;

/* `written` differs after each write to the file, and `number` between the files of one file system. */
typedef struct {
    uint64_t bytes, written, number;
} ws_file_state;

/* Reads from a direct file pass the system's cache by. Their offset, size and memory are multiples of this. */
enum { WS_SECTOR_BYTES = 4096 };

bool ws_os_exists(const char *path);
/* For reading, and only an ordinary file. It fails if the file system has no direct reads. */
const char *ws_os_open(const char *path, bool direct, ws_file *file);
const char *ws_os_state(ws_file file, ws_file_state *state);
/* Reads up to `bytes`, and fails if the file ends before `needed`. Threads may share the file. */
const char *ws_os_read(ws_file file, uint64_t offset, void *into, size_t bytes, size_t needed);
/* Maps a file's start for reading, until ws_os_unmap. The file may then be closed. */
const char *ws_os_map_file(ws_file file, size_t bytes, void **memory);
void ws_os_close(ws_file file);
/* If a page of a mapped file cannot be read, `explain` runs in a signal handler. Any text that it gives is written to
 * standard error, and the process ends with status 1. Otherwise the fault takes the course that it would have taken.
 * Only the first call counts. */
void ws_os_catch_file_faults(const char *(*explain)(const void *address));

/* Empty, private, and for one writer at a time: until it is closed, another waits or fails. */
const char *ws_os_create(const char *path, ws_file *file);
const char *ws_os_write(ws_file file, const void *data, size_t bytes);
const char *ws_os_sync(ws_file file);
/* At once, and over any file of that name. */
const char *ws_os_rename(const char *from, const char *to);
void ws_os_remove(const char *path);

/* ---- Threads ---- */

enum { WS_MAX_CPUS = 1024 };

typedef struct {
    uint64_t bits[WS_MAX_CPUS / 64];
} ws_cpu_set;

typedef uintptr_t ws_thread;

/* The thread is never joined, and takes no signals. */
bool ws_os_start_thread(ws_thread *thread, void *(*main)(void *), void *argument);
ws_thread ws_os_this_thread(void);
bool ws_os_get_cpus(ws_thread thread, ws_cpu_set *cpus);
bool ws_os_set_cpus(ws_thread thread, const ws_cpu_set *cpus);
void ws_os_yield(void);

#ifndef __cplusplus
/* Sleeps if `*word` is `value`, until woken. It may return early. Waking ends one thread's sleep. */
void ws_os_sleep_on(_Atomic uint32_t *word, uint32_t value);
void ws_os_wake(_Atomic uint32_t *word);
#endif

void ws_os_call_in_forked_child(void (*handler)(void));
/* Never 0. */
uint32_t ws_os_process_id(void);

/* ---- The machine ---- */

/* Seconds on a clock that never goes back. */
double ws_os_seconds(void);

/* strftime of the local time. Returns the text's size, or 0. */
size_t ws_os_format_now(char *text, size_t capacity, const char *format);

/* Calls `run` with this thread in the C locale, whatever the host program has chosen. False if it could not. */
bool ws_os_in_c_locale(void (*run)(void *), void *argument);

/* The physical cores among these CPUs, and no more than the container's quota. At least 1. */
int ws_os_count_cores(const ws_cpu_set *cpus);

/* Whether an Arm CPU has the int8 dot product; a program cannot ask that CPU itself. */
bool ws_os_has_arm_dotprod(void);

/* The size of one core's second-level cache, or 0 if unknown. */
size_t ws_os_l2_bytes(void);
