/* What this machine can do at best, to set a profile's figures against. Measuring takes about a second. */
#pragma once

#include "kernels/levels.h"

/* Each per second, over all the team's threads. A multiplication and an addition are two operations. */
typedef struct {
    double bytes_read, integer_operations, float_operations;
} ws_limits;

/* `bytes` of memory are read; they should be several times what the caches hold. */
ws_status ws_measure_limits(const ws_level *level, ws_team *team, size_t bytes, ws_limits *limits);
