#include <string.h>

#include "quantize/encode.h"
#include "quantize/schemes.h"

static ws_rounder *rounder_of(const ws_level *level) {
#if defined(__x86_64__)
    if (!strcmp(level->name, "avx512")) return ws_round_avx512;
    if (!strcmp(level->name, "avx2")) return ws_round_avx2;
#elif defined(__aarch64__)
    /* The search is all in floats, so dotprod has nothing to add. */
    if (strcmp(level->name, "portable")) return ws_round_neon;
#else
    (void)level;
#endif
    return ws_round_portable;
}

static bool is_half(ws_type type) { return type == WS_F16 || type == WS_BF16; }

static bool can_compensate(const ws_rounding *job) {
    if (is_half(job->type) || job->source_type != WS_F32 || job->columns > WS_FEEDBACK_SPAN) return false;
    if (!job->importance || !job->feedback || !job->places || !job->carried) return false;
    for (int64_t i = 0; i < job->columns; i++)
        if (job->places[i] >= ws_types[job->type].block_values) return false;
    return true;
}

ws_status ws_round_rows(ws_rounding *job, const ws_level *level, bool *finite) {
    const char *name = ws_types[job->type].name;
    if (!schemes[job->type].group && !is_half(job->type)) return ws_fail(WS_INVALID, "Woodstar cannot write %s.", name);
    if ((job->source_type != WS_F32 && !is_half(job->source_type)) || job->columns % ws_types[job->type].block_values)
        return ws_fail(WS_INVALID, "Only whole blocks of floats can be rounded to %s.", name);
    if ((job->feedback || job->places || job->carried) && !can_compensate(job))
        return ws_fail(WS_INVALID, "These arrays cannot compensate the errors of %s.", name);
    job->error = job->energy = 0;
    *finite = rounder_of(level)(job);
    return WS_OK;
}
