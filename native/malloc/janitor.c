#include "janitor.h"

#include "cache.h"
#include "release.h"

/* Memory reaches its heap in the first round, and is OLD six rounds after it was freed: in 1.25 to 1.5 seconds. */
enum { ROUND_MICROSECONDS = 250000, QUIET_ROUNDS = OLD + 2 };
#define GROWTH_BEFORE_START (16 * MB)
#define MAX_DIRTY_WITHOUT_JANITOR (16 * MB)

enum { QUIET, BUSY, ASLEEP };
static struct {
    alignas(CACHE_LINE) atomic_uint mood;
    atomic_bool is_running;
    atomic_size_t growth; /* while it is not running */
    bool may_start;
} janitor;

/* Before constructors run, libc may not be ready to start a thread. */
__attribute__((constructor)) static void allow_janitor(void) { janitor.may_start = true; }

static void *run_janitor(void *unused) {
    os_name_thread("woodstar-malloc");
    /* A process ends with its last thread, which must not be this one. */
    for (unsigned quiet_rounds = 0; cache_has_threads();) {
        os_sleep(ROUND_MICROSECONDS);
        quiet_rounds = atomic_exchange(&janitor.mood, QUIET) == BUSY ? 0 : quiet_rounds + 1;
        release_all(WHEN_OLD);
        unsigned quiet = QUIET;
        if (quiet_rounds >= QUIET_ROUNDS && atomic_compare_exchange_strong(&janitor.mood, &quiet, ASLEEP))
            while (janitor.mood == ASLEEP) os_wait(&janitor.mood, ASLEEP);
    }
    release_all(AT_ONCE);
    janitor.is_running = false;
    return unused;
}

void janitor_note_growth(size_t bytes) {
    if (!PEEK(janitor.is_running)) janitor.growth += bytes;
}

void janitor_note_work(void) {
    if (PEEK(janitor.mood) != BUSY && atomic_exchange(&janitor.mood, BUSY) == ASLEEP) os_wake(&janitor.mood);
}

bool janitor_is_missed(size_t dirty_bytes) {
    if (dirty_bytes <= MAX_DIRTY_WITHOUT_JANITOR || PEEK(janitor.is_running)) return false;
    janitor.growth += dirty_bytes;
    return true;
}

void janitor_start_if_wanted(void) {
    if (PEEK(janitor.growth) < GROWTH_BEFORE_START || !janitor.may_start || holds_all_locks) return;
    janitor.growth = 0;
    if (!atomic_exchange(&janitor.is_running, true) && !os_start_thread(run_janitor)) janitor.is_running = false;
}

/* A child gets no thread until it has grown by itself: most go on to exec, and some need to be alone for unshare. */
void janitor_forget(void) {
    janitor.is_running = false;
    janitor.growth = 0;
    janitor.mood = QUIET;
}
