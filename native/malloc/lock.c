#include "lock.h"

#include "os.h"

enum { UNLOCKED, LOCKED, AWAITED };
enum { SPIN_ROUNDS = 7, YIELD_ROUNDS = 4, NAP_MICROSECONDS = 50 };

PER_THREAD bool holds_all_locks;

static void back_off(unsigned round) {
    for (unsigned pauses = 1u << round; pauses; pauses--) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb"); /* `yield` takes no time on server cores */
#endif
    }
}

void byte_lock(ByteLock *byte) {
    for (unsigned round = 0; !byte_try_lock(byte); round++) {
        if (round < SPIN_ROUNDS)
            back_off(round);
        else if (round < SPIN_ROUNDS + YIELD_ROUNDS)
            os_yield();
        else
            os_sleep(NAP_MICROSECONDS); /* yielding never lets a holder of lower priority run */
    }
}

void lock(Lock *word) {
    if (holds_all_locks) return;
    for (unsigned round = 0; round < SPIN_ROUNDS; round++) {
        unsigned expected = UNLOCKED;
        if (PEEK(*word) == UNLOCKED && atomic_compare_exchange_strong(word, &expected, LOCKED)) return;
        back_off(round);
    }
    while (atomic_exchange(word, AWAITED) != UNLOCKED) os_wait(word, AWAITED);
}

void unlock(Lock *word) {
    if (!holds_all_locks && atomic_exchange(word, UNLOCKED) == AWAITED) os_wake(word);
}

void pass_lock(Lock *word) {
    bool is_awaited = PEEK(*word) == AWAITED;
    unlock(word);
    if (is_awaited) os_sleep(NAP_MICROSECONDS); /* or we would have it again before the sleeper woke */
    lock(word);
}
