/* A sequence's tokens and KV state in a file. It is a cache: whatever does not match is computed again.
 *
 * Little-endian 64-bit words: "WSPROMPT", the identity, the number of tokens, and whether they are a long sequence's.
 * Then the tokens as i32; for each page of each group, a word that says whether it follows, as it lies in memory; and a
 * checksum of all that. */
#pragma once

#include "runtime/plan.h"

/* All that the state depends on besides its tokens. `model` is a checksum of the plan and the weights. */
uint64_t ws_state_identity(uint64_t model, const ws_level *level, ws_type kv_type);

/* It replaces only a saved prompt, and gives WS_INVALID for any other file. */
ws_status ws_save_prompt(const char *path, uint64_t identity, const ws_kv_store *store, const ws_sequence *sequence,
                         const int32_t *tokens);

/* Into an empty sequence, which stays so after a failure. */
ws_status ws_restore_prompt(const char *path, uint64_t identity, const ws_kv_store *store, ws_sequence *sequence,
                            int32_t *tokens, int64_t capacity);
