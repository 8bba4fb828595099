/* The caller waits for chunks, never for threads: a worker that is asleep or has lost its core delays nothing,
 * because the others take its chunks. */
#include "runtime/pool.h"

#include <string.h>

#include "runtime/os.h"

static const double SPIN_SECONDS = 0.002; /* longer than Python needs between two tokens */
static const double QUESTION_SECONDS = 0.05;
enum { NEIGHBOURS_ROBBED = 4, SPINS_PER_CHECK = 512, MOST_CHUNKS = (1 << 24) - 1 };

/* A thread's share of the current job. One word holds the job's thread count and the unclaimed chunks, so a
 * successful claim always belongs to the current job, and keeps `run` and `job` valid until it is reported. */
typedef struct {
    _Alignas(128) _Atomic uint64_t unclaimed; /* threads << 48 | end << 24 | next */
    ws_chunk_fn *run;
    void *job;
    int64_t first_chunk;
    bool timed;
    _Alignas(128) _Atomic uint32_t asleep;
    ws_thread thread;
} seat;

static struct {
    seat seats[WS_MAX_THREADS]; /* seat 0 is the caller's */
    _Alignas(128) _Atomic int64_t unfinished;
    _Atomic int64_t busy_nanoseconds;
    _Alignas(128) _Atomic bool stopped;
    _Alignas(128) _Atomic bool taken;
    int workers, workers_placed;
    bool knows_of_fork;
    ws_cpu_set placement;
} pool;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static uint64_t next_of(uint64_t word) { return word & MOST_CHUNKS; }
static uint64_t end_of(uint64_t word) { return word >> 24 & MOST_CHUNKS; }
static int threads_of(uint64_t word) { return (int)(word >> 48); }

static bool claim(int self, int owner, int64_t *chunk) {
    seat *from = &pool.seats[owner];
    uint64_t word = atomic_load_explicit(&from->unclaimed, memory_order_relaxed);
    while (next_of(word) < end_of(word) && self < threads_of(word)) {
        uint64_t rest = self == owner ? word + 1 : word - (1 << 24);
        if (atomic_compare_exchange_weak(&from->unclaimed, &word, rest)) {
            *chunk = from->first_chunk + (int64_t)(self == owner ? next_of(word) : end_of(rest));
            return true;
        }
    }
    return false;
}

void ws_ask_whether_to_stop(ws_team *team) {
    if (!team->should_stop || team->stopped || ++team->chunks_done % 16) return;
    if (ws_os_seconds() < team->next_question) return;
    team->stopped = team->should_stop();
    team->next_question = ws_os_seconds() + QUESTION_SECONDS;
    if (team->stopped && team->has_pool) pool.stopped = true;
}

/* `team` is NULL on a worker. Only the caller looks at every seat: it alone must see the job through. */
static void work(int self, int threads, ws_team *team) {
    int64_t finished = 0, chunk;
    double began = 0;
    for (int step = 0; step < threads && (team || step <= NEIGHBOURS_ROBBED); step++) {
        int owner = (self + step) % threads;
        const seat *from = &pool.seats[owner];
        while (claim(self, owner, &chunk)) {
            if (!finished++ && from->timed) began = ws_os_seconds();
            if (!atomic_load_explicit(&pool.stopped, memory_order_relaxed)) from->run(from->job, chunk, self);
            if (team) ws_ask_whether_to_stop(team);
        }
    }
    if (began) pool.busy_nanoseconds += (int64_t)(1e9 * (ws_os_seconds() - began));
    if (finished) pool.unfinished -= finished;
}

/* Returns the job's thread count. A wake-up that is missed costs one job its helper, and nothing else. */
static int wait_for_chunks(seat *own) {
    double sleep_at = 0;
    for (unsigned spins = 1;; spins++) {
        uint64_t word = atomic_load_explicit(&own->unclaimed, memory_order_relaxed);
        if (next_of(word) < end_of(word)) return threads_of(word);
        relax();
        if (spins % SPINS_PER_CHECK) continue;
        double now = ws_os_seconds();
        if (!sleep_at)
            sleep_at = now + SPIN_SECONDS;
        else if (now < sleep_at)
            ws_os_yield();
        else {
            own->asleep = 1;
            if (own->unclaimed == word) ws_os_sleep_on(&own->asleep, 1);
            own->asleep = 0;
            sleep_at = 0;
        }
    }
}

static void *worker_main(void *own) {
    for (;;) work((int)((seat *)own - pool.seats), wait_for_chunks(own), NULL);
    return NULL;
}

static void run_on_pool(ws_team *team, int64_t first, int64_t chunks, ws_chunk_fn *run, void *job) {
    int threads = chunks < team->threads ? (int)chunks : team->threads;
    double began = team->timed ? ws_os_seconds() : 0;
    atomic_store_explicit(&pool.unfinished, chunks, memory_order_relaxed);
    for (int thread = threads - 1; thread >= 0; thread--) {
        seat *to = &pool.seats[thread];
        to->run = run, to->job = job, to->first_chunk = first, to->timed = team->timed;
        /* Rounding up gives the odd chunk to the caller, who starts first. */
        uint64_t next = (uint64_t)((chunks * thread + threads - 1) / threads);
        uint64_t end = (uint64_t)((chunks * (thread + 1) + threads - 1) / threads);
        atomic_store_explicit(&to->unclaimed, (uint64_t)threads << 48 | end << 24 | next, memory_order_release);
        if (atomic_load_explicit(&to->asleep, memory_order_relaxed) && atomic_exchange(&to->asleep, 0))
            ws_os_wake(&to->asleep);
    }
    work(0, threads, team);
    for (unsigned spins = 1; atomic_load_explicit(&pool.unfinished, memory_order_acquire); spins++) {
        if (spins % SPINS_PER_CHECK)
            relax();
        else
            ws_os_yield();
    }
    if (team->timed) {
        double busy = 1e-9 * (double)atomic_exchange(&pool.busy_nanoseconds, 0);
        team->waited += ws_os_seconds() - began - busy / team->threads;
    }
}

void ws_parallel(ws_team *team, int64_t chunks, ws_chunk_fn *run, void *job) {
    if (team->threads > 1 && chunks > 1) {
        for (int64_t first = 0; first < chunks && !team->stopped; first += MOST_CHUNKS)
            run_on_pool(team, first, chunks - first < MOST_CHUNKS ? chunks - first : MOST_CHUNKS, run, job);
        return;
    }
    double began = team->timed ? ws_os_seconds() : 0;
    for (int64_t chunk = 0; chunk < chunks && !team->stopped; chunk++) {
        run(job, chunk, 0);
        ws_ask_whether_to_stop(team);
    }
    if (team->timed) team->waited += (ws_os_seconds() - began) * (team->threads - 1) / team->threads;
}

/* The workers did not come along; the child starts its own on first use. */
static void forget_workers(void) {
    memset(pool.seats, 0, sizeof(seat) * (size_t)(pool.workers + 1));
    pool.workers = pool.workers_placed = 0;
    pool.taken = false;
}

static void start_workers(int count) {
    if (!pool.knows_of_fork) ws_os_call_in_forked_child(forget_workers);
    pool.knows_of_fork = true;
    /* If the system refuses a thread, the run goes on with fewer. */
    while (pool.workers < count) {
        seat *next = &pool.seats[pool.workers + 1];
        if (!ws_os_start_thread(&next->thread, worker_main, next)) break;
        pool.workers++;
    }
}

static ws_cpu_set cpus_of(const ws_team *team) {
    ws_cpu_set cpus = {0};
    for (int i = 0; i < team->cpu_count; i++) cpus.bits[team->cpus[i] / 64] |= 1ull << team->cpus[i] % 64;
    return cpus;
}

/* The workers go wherever the caller may. */
static void place_workers(void) {
    ws_cpu_set wanted = {0};
    if (!ws_os_get_cpus(ws_os_this_thread(), &wanted)) return;
    if (memcmp(&wanted, &pool.placement, sizeof wanted)) pool.workers_placed = 0, pool.placement = wanted;
    while (pool.workers_placed < pool.workers) ws_os_set_cpus(pool.seats[++pool.workers_placed].thread, &wanted);
}

static _Thread_local ws_cpu_set cpus_before_run;

ws_status ws_team_begin(ws_team *team) {
    if (team->cpu_count) {
        ws_cpu_set wanted = cpus_of(team);
        if (!ws_os_get_cpus(ws_os_this_thread(), &cpus_before_run) || !ws_os_set_cpus(ws_os_this_thread(), &wanted))
            return ws_fail(WS_INVALID, "The system does not let this process run on the CPUs of its affinity.");
    }
    team->threads = 1;
    team->stopped = false;
    team->next_question = ws_os_seconds() + QUESTION_SECONDS;
    team->has_pool = team->wanted > 1 && !atomic_exchange(&pool.taken, true);
    if (!team->has_pool) return WS_OK;
    if (pool.stopped) pool.stopped = false;
    start_workers((team->wanted < WS_MAX_THREADS ? team->wanted : WS_MAX_THREADS) - 1);
    place_workers();
    team->threads = pool.workers < team->wanted ? pool.workers + 1 : team->wanted;
    return WS_OK;
}

void ws_team_end(ws_team *team) {
    if (team->has_pool) pool.taken = false;
    if (team->cpu_count) ws_os_set_cpus(ws_os_this_thread(), &cpus_before_run);
}
