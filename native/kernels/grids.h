/* The grids of the IQ2 and IQ3 types: the vectors of sizes that a file's indices name. Signs are stored apart.
 *
 * A vector is a level for each value, the first in the lowest bits: 8 levels of 2 bits for the IQ2 types, and 4 levels
 * in nibbles for the IQ3 types. A panel's code is the level with the sign above it, and blocks.h has what each is
 * worth. That takes more bytes than an index, but needs a byte shuffle where the grid would need a load for each
 * vector. */
#pragma once

#include "kernels/types.h"

extern const uint16_t ws_iq3_s_grid[512], ws_iq3_xxs_grid[256];
extern const uint16_t ws_iq2_s_grid[1024], ws_iq2_xs_grid[512], ws_iq2_xxs_grid[256];

/* NULL for a type that has none. */
const uint16_t *ws_grid(ws_type type, size_t *count);
