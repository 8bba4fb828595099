/* Everything that the allocator asks of the system. No call changes errno, and none is a cancellation point unless it
 * writes. */
#pragma once

#include "base.h"

size_t os_page_bytes(void);
/* About the highest address that this process can use. */
uintptr_t os_top_address(void);
/* The same for a process's whole life. */
uint32_t os_random(void);

/* Zeroed memory at any address, or NULL. */
void *os_map(size_t bytes);
typedef enum { MAPPED, ADDRESS_TAKEN, NO_MEMORY } Mapping;
Mapping os_map_at(void *address, size_t bytes);
void os_unmap(void *address, size_t bytes);
/* Gives whole pages back, so that they read as zeros. False if they stay as they are, as locked pages do. */
bool os_release(void *address, size_t bytes);
/* Moves whole pages without copying them, and leaves both ranges mapped. False if the caller has to copy. */
bool os_move(void *to, void *from, size_t bytes);
/* Whether huge pages are 2 MB. Beside 16 or 64 KB pages they are 32 or 512 MB, which is too coarse. */
bool os_has_huge_pages(void);
void os_use_huge_pages(void *address, size_t bytes, bool wanted);

/* The NUMA node that the calling thread is running on. */
unsigned os_node(void);
/* Does nothing if the user has chosen a policy, as with numactl. */
void os_prefer_node(void *address, size_t bytes, unsigned node);

/* Sleeps if `word` holds `value`. It may return early. */
void os_wait(atomic_uint *word, unsigned value);
void os_wake(atomic_uint *word);
void os_sleep(unsigned microseconds);
void os_yield(void);
void os_name_thread(const char *name);
/* A detached thread that takes no signals. This and the next two may allocate. */
bool os_start_thread(void *(*run)(void *));
/* `run` must be the same in every call. */
void os_at_thread_exit(void (*run)(void *), void *argument);
void os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* The definition that ours hides, in the C library or in a loaded C++ runtime, or NULL. It may allocate, and it takes
 * the loader's lock and clears dlerror. */
void *os_hidden_function(const char *name);
/* Prints a line to standard error, and aborts. */
_Noreturn void os_stop(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
