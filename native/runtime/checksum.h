/* The checksum of bundles and saved prompts. It finds damage, and is no defence against a forger. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Data may be given in several calls, if each but the last has a multiple of this size. The first `sum` is 0. */
enum { WS_CHECKSUM_PIECE = 1 << 20 };

uint64_t ws_checksum(uint64_t sum, const void *data, size_t bytes);
