/* The thread that gives memory back, so that an idle program does too. A program that stays small never gets one. */
#pragma once

#include "base.h"

/* So many more bytes are about to become resident. */
void janitor_note_growth(size_t bytes);
/* Something was freed beyond a thread's own cache. */
void janitor_note_work(void);
/* Whether a pool with so much dirty memory has to give it back itself, for want of a janitor. */
bool janitor_is_missed(size_t dirty_bytes);
/* For allocating threads that hold no lock. `free` must not call it: libc frees under the lock that starts threads. */
void janitor_start_if_wanted(void);
/* After fork, in the child. */
void janitor_forget(void);
