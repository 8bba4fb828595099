/* Rounds rows of floats to a block type, in GGUF's layout. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "kernels/levels.h"
#include "kernels/types.h"

enum { WS_FEEDBACK_SPAN = 256 };

typedef struct {
    ws_type type, source_type; /* the latter is f32, f16 or bf16 */
    const uint8_t *source;     /* [rows, columns] */
    int64_t rows, columns;
    uint8_t *blocks;

    /* The rest may be NULL. */
    const float *importance; /* [columns]: what a squared error costs */

    /* Compensation, for at most WS_FEEDBACK_SPAN columns of f32. They come in the order of rounding, which keeps each
     * block and each group together. Column k is rounded from its value, plus `carried`, plus the sum over earlier
     * columns j of (source - result)[j] * feedback[j][k]. */
    const float *feedback; /* [columns, columns] */
    const uint8_t *places; /* [columns]: where each is in its block */
    float *carried;        /* [rows, columns]; it is overwritten with source - result */

    double error, energy; /* results: the sums of importance * square, of the rounding errors and of the source */
} ws_rounding;

/* `finite` is cleared if a value, or the scale that it needs, has no finite form in the type. */
ws_status ws_round_rows(ws_rounding *job, const ws_level *level, bool *finite);

typedef bool ws_rounder(ws_rounding *job);
ws_rounder ws_round_portable, ws_round_avx2, ws_round_avx512, ws_round_neon;
