/* The debug build's checks, around the same allocator. Each stops the program with a message. */
#pragma once

#include "lock.h"

INTERNAL Lock quarantine_lock;

void *debug_take(size_t bytes, size_t alignment, bool zeroed);
void debug_give(void *block);
void *debug_resize(void *block, size_t bytes);
size_t debug_usable_bytes(void *block);
