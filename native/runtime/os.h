/* Everything that the runtime asks of the operating system. A port is one more file that implements this. */
#pragma once

#ifndef __cplusplus
#include <stdatomic.h>
#endif
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WS_MAX_CPUS = 1024 };

typedef struct {
    uint64_t bits[WS_MAX_CPUS / 64];
} ws_cpu_set;

typedef uintptr_t ws_thread;

/* Seconds on a clock that never goes back. */
double ws_os_seconds(void);

/* Zeroed, page-aligned memory, on huge pages where it is large enough. NULL if there is none. */
void *ws_os_map(size_t bytes);
void ws_os_unmap(void *memory, size_t bytes);

/* A copy of machine code that can be run and not written, for ws_os_unmap to free. NULL if the system forbids it. */
void *ws_os_map_code(const void *code, size_t bytes);

/* Enters into the page table those pages of a mapped file that are in memory, so that reading them takes no fault. */
void ws_os_map_resident_pages(const void *memory, size_t bytes);

/* Maps a whole file for reading or, with `copy`, reads it into memory. ws_os_unmap frees either; an empty file's is
 * NULL. Returns NULL, or else what went wrong. */
const char *ws_os_load_file(const char *path, bool copy, void **memory, size_t *bytes);

/* The thread is never joined, and takes no signals. */
bool ws_os_start_thread(ws_thread *thread, void *(*main)(void *), void *argument);
ws_thread ws_os_this_thread(void);
bool ws_os_get_cpus(ws_thread thread, ws_cpu_set *cpus);
bool ws_os_set_cpus(ws_thread thread, const ws_cpu_set *cpus);
void ws_os_yield(void);

#ifndef __cplusplus
/* Sleeps if `*word` is `value`, until woken. It may return early. */
void ws_os_sleep_on(_Atomic uint32_t *word, uint32_t value);
void ws_os_wake(_Atomic uint32_t *word);
#endif

void ws_os_call_in_forked_child(void (*handler)(void));

/* Whether an Arm CPU has the int8 dot product; a program cannot ask that CPU itself. */
bool ws_os_has_arm_dotprod(void);

/* The size of one core's second-level cache, or 0 if unknown. */
size_t ws_os_l2_bytes(void);
