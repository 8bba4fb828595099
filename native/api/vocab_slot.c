/* Hot swap. A slot has two sides, and one word that says both which side is current and how many readers have entered
 * it. So a reader picks its side and is counted in a single atomic addition, and has nothing to retry. A swap fills the
 * other side, exchanges the word, and waits until as many readers have left the old side as had entered. */
#include <stdlib.h>

#include "runtime/error.h"
#include "runtime/os.h"

enum { SIDE = 1, READER = 2 }; /* counts go in steps of READER, and may wrap */

struct ws_vocab_slot {
    _Atomic uint32_t entered;
    _Atomic uint32_t left[2];
    ws_vocab *_Atomic sides[2];
    _Atomic uint32_t swapping;
};

ws_status ws_vocab_slot_new(ws_vocab *vocab, ws_vocab_slot **out) {
    *out = NULL;
    if (!vocab) return ws_fail(WS_INVALID, "A slot needs a vocabulary.");
    ws_vocab_slot *slot = calloc(1, sizeof *slot);
    if (!slot) return ws_fail(WS_NO_MEMORY, "There is not enough memory.");
    slot->sides[0] = vocab;
    *out = slot;
    return WS_OK;
}

void ws_vocab_slot_free(ws_vocab_slot *slot) {
    if (slot) ws_vocab_close(slot->sides[slot->entered & SIDE]);
    free(slot);
}

const ws_vocab *ws_vocab_acquire(ws_vocab_slot *slot) {
    return slot->sides[atomic_fetch_add(&slot->entered, READER) & SIDE];
}

void ws_vocab_release(ws_vocab_slot *slot, const ws_vocab *vocab) {
    uint32_t side = slot->sides[1] == vocab;
    atomic_fetch_add(&slot->left[side], READER);
    if ((slot->entered & SIDE) != side) ws_os_wake(&slot->left[side]);
}

static ws_status swap_alone(ws_vocab_slot *slot, ws_vocab *next) {
    uint32_t side = slot->entered & SIDE;
    ws_vocab *old = slot->sides[side];
    if (!next || next == old) return ws_fail(WS_INVALID, "A swap needs a vocabulary other than the current one.");
    slot->sides[!side] = next;
    uint32_t entered = atomic_exchange(&slot->entered, !side) - side;
    for (uint32_t left; (left = slot->left[side]) != entered;) ws_os_sleep_on(&slot->left[side], left);
    slot->left[side] = 0;
    slot->sides[side] = NULL;
    ws_vocab_close(old);
    return WS_OK;
}

ws_status ws_vocab_swap(ws_vocab_slot *slot, ws_vocab *next) {
    while (atomic_exchange(&slot->swapping, 1)) ws_os_sleep_on(&slot->swapping, 1);
    ws_status status = swap_alone(slot, next);
    slot->swapping = 0;
    ws_os_wake(&slot->swapping);
    return status;
}
