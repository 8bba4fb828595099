/* Each NUMA node has its own levels 2 to 5, and a block only ever returns to the node that it came from. */
#pragma once

#include "heap.h"
#include "shared.h"
#include "slabs.h"

enum { MAX_NODES = 64 };

struct Node {
    unsigned number;
    Segment *_Atomic segments;
    Pool pools[KINDS];                        /* level 5 */
    ClassList lists[LIST_SETS][CLASSES];      /* level 4 */
    Exchange exchanges[CLASSES];              /* level 3 */
    SharedCache shared_caches[SHARED_CACHES]; /* level 2 */
    SharedSlots slots;
};

INTERNAL Node *_Atomic nodes[MAX_NODES];

/* The node that the calling thread is running on, or NULL if there is no memory for its tables. */
Node *node_here(void);
/* Whether a thread has been seen on any node but the first. */
bool node_has_company(void);
/* May allocate, so the caller holds no lock. */
void node_guard_forks(void);

static inline Node *node_of(const void *block) { return PEEK(nodes[owner_of(block) - FIRST_NODE]); }

/* The first node from `*number` on, for loops over all of them. */
static inline Node *next_node(size_t *number) {
    Node *node = NULL;
    while (!node && *number < MAX_NODES) node = nodes[(*number)++];
    return node;
}
