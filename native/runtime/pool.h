/* The process's one thread pool. A team borrows it for the length of a run. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/error.h"

enum { WS_MAX_THREADS = 512 };

/* Does one chunk of a job. `thread` is below the team's `threads`, and no two running chunks share it. */
typedef void ws_chunk_fn(void *job, int64_t chunk, int thread);

typedef struct {
    int wanted;      /* threads, the caller's included */
    const int *cpus; /* where they may run; NULL for wherever the caller may */
    int cpu_count;
    bool (*should_stop)(void); /* asked on the caller's thread, every 50 ms or so; may be NULL */
    bool timed;                /* whether to keep `waited` */

    int threads;   /* what it got: 1 if another team has the pool */
    bool stopped;  /* once set, chunks are skipped */
    double waited; /* seconds that its threads, on average, had no chunk during jobs */
    double next_question;
    unsigned chunks_done;
    bool has_pool;
} ws_team;

ws_status ws_team_begin(ws_team *team);
void ws_team_end(ws_team *team);
/* Sets `stopped` if it is time to ask and the answer is yes. ws_parallel does so between chunks. */
void ws_ask_whether_to_stop(ws_team *team);

/* Runs chunks 0 to `chunks` - 1, and returns when all are done. Each thread starts on a run of neighbouring chunks,
 * so what it reads stays one stream; when that is used up it takes from the ends of the others' runs. */
void ws_parallel(ws_team *team, int64_t chunks, ws_chunk_fn *run, void *job);
