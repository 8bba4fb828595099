#include "runtime/limits.h"

#include <math.h>
#include <string.h>

#include "runtime/os.h"

enum { TRIES = 3, PIECE_BYTES = 2 << 20, SPIN_ROUNDS = 100000, SPINS_PER_THREAD = 64 };

typedef struct {
    const ws_level *level;
    uint8_t *memory;
    int way;
    bool integers;
} trial;

static void fill(void *job, int64_t chunk, int thread) {
    (void)thread;
    memset(((trial *)job)->memory + chunk * PIECE_BYTES, 1, PIECE_BYTES);
}

static void read_piece(void *argument, int64_t chunk, int thread) {
    const trial *job = argument;
    (void)thread;
    job->level->read_memory(job->memory + chunk * PIECE_BYTES, PIECE_BYTES, job->way);
}

static void spin(void *argument, int64_t chunk, int thread) {
    const trial *job = argument;
    (void)chunk, (void)thread;
    job->level->spin_products(SPIN_ROUNDS, job->integers);
}

static double best_chunks_per_second(ws_team *team, int64_t chunks, ws_chunk_fn *run, trial *job) {
    double best = 0;
    for (int i = 0; i < TRIES; i++) {
        double began = ws_os_seconds();
        ws_parallel(team, chunks, run, job);
        best = fmax(best, (double)chunks / (ws_os_seconds() - began));
    }
    return best;
}

static double best_operations(ws_team *team, const ws_level *level, bool integers) {
    trial job = {.level = level, .integers = integers};
    double each = level->spin_products(SPIN_ROUNDS, integers);
    return each * best_chunks_per_second(team, SPINS_PER_THREAD * team->threads, spin, &job);
}

ws_status ws_measure_limits(const ws_level *level, ws_team *team, size_t bytes, ws_limits *limits) {
    int64_t pieces = (int64_t)(bytes / PIECE_BYTES) + 1;
    ws_buffer memory = {0};
    WS_TRY(ws_buffer_reserve(&memory, (size_t)pieces * PIECE_BYTES));
    ws_status status = ws_team_begin(team);
    if (status != WS_OK) return ws_buffer_free(&memory), status;
    trial job = {.level = level, .memory = memory.data};
    ws_parallel(team, pieces, fill, &job);
    *limits = (ws_limits){0, best_operations(team, level, true), best_operations(team, level, false)};
    for (; job.way < WS_WAYS_TO_READ; job.way++)
        limits->bytes_read =
            fmax(limits->bytes_read, PIECE_BYTES * best_chunks_per_second(team, pieces, read_piece, &job));
    ws_team_end(team);
    ws_buffer_free(&memory);
    return WS_OK;
}
