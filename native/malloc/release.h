/* Gives free pages back to the system: those of free cells, and those inside slabs that still have blocks in use. */
#pragma once

#include "heap.h"

typedef enum {
    WHEN_OLD, /* one round of the janitor: everything free gets older, and what is old goes */
    AT_ONCE,
} Urgency;

/* Both say whether any page went back. */
bool release_pool(Node *node, Kind kind, Urgency urgency);
/* First empties levels 2 and 3 into the levels below. */
bool release_all(Urgency urgency);
