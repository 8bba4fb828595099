/* Two locks, both free when zero: a byte for what is held briefly, and a word that can be slept on. */
#pragma once

#include "base.h"

typedef atomic_bool ByteLock;
typedef atomic_uint Lock;

/* Set in a thread while it holds every lock for fork. Other fork handlers may still allocate, so it passes them all. */
INTERNAL PER_THREAD bool holds_all_locks;

static inline bool byte_try_lock(ByteLock *byte) {
    return (!PEEK(*byte) && !atomic_exchange_explicit(byte, true, memory_order_acquire)) || holds_all_locks;
}

static inline void byte_unlock(ByteLock *byte) {
    if (!holds_all_locks) atomic_store_explicit(byte, false, memory_order_release);
}

void byte_lock(ByteLock *byte);
void lock(Lock *word);
void unlock(Lock *word);
/* Lets a waiting thread have the lock, and takes it again. */
void pass_lock(Lock *word);
