/* Address space: windows for segments, and for giants, the blocks that no heap could hold. */
#pragma once

#include "heap.h"

INTERNAL Lock windows_lock;
/* The bytes of all giants. */
INTERNAL atomic_size_t giants_bytes;

/* Appends an empty segment to the node's. */
bool segment_add(Node *node);
Mapping segment_map(Node *node, void *address, size_t bytes, bool huge_pages);

/* A giant starts at its window, is mapped afresh and so zero, and is unmapped when freed. */
void *giant_take(Node *node, size_t bytes, size_t alignment);
void giant_give(void *block);
/* 0 if no giant starts here. */
size_t giant_bytes(const void *block);
bool giant_resize(void *block, size_t bytes);
