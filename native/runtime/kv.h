/* What layers keep of a sequence, in reference-counted pages that sequences can share. For one thread at a time.
 *
 * Caches with the same window form a group. A page holds WS_PAGE_POSITIONS positions of every cache of a group,
 * head after head: the head's keys, then its values. Both are made of tiles of 32 positions by 32 dimensions,
 * ordered so that attention reads them as it reads a float matrix's panels:
 *
 *   keys    [2 halves of the page][dimension][32 positions]
 *   values  [each 32 dimensions][position][32 dimensions]
 *
 * A Q8_0 tile is int8, followed by an f16 scale for each of its positions.
 *
 * The recurrent layers form one more group, in f32. A page of theirs has each layer's state at the start of a chunk
 * of WS_CHUNK_POSITIONS positions, and a record of what each position since has added. So it is only ever appended
 * to, as attention's pages are, and a sequence can go on from any position of a chunk whose page it still has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/types.h"
#include "runtime/error.h"

enum { WS_PAGE_POSITIONS = 64, WS_MAX_POSITIONS = 1 << 24 /* the last that f32 counts exactly */ };

enum {
    WS_CHUNK_POSITIONS = 32,
    WS_MOST_REWOUND = 16,             /* of a step's last tokens, which can always be forgotten again */
    WS_SNAPSHOTS = 2,                 /* for each sequence */
    WS_MOST_CHUNKS = 3 + WS_SNAPSHOTS /* that a sequence holds: also where its latest step began and ended */
};

/* Pages are mapped several at a time, so that small ones can share huge pages. */
enum { WS_SLAB_BYTES = 16 << 20 };

/* One of three things: an attention's cache, if it has heads; a recurrent layer's state; or a limit of short sequences,
 * for a model that computes every token of a longer one differently. */
typedef struct {
    int64_t heads, key_width, value_width;
    int64_t window;       /* 0 keeps every position */
    int64_t state_values; /* in a page */
    int64_t short_limit;
} ws_cache_shape;

/* Where one cache lies within its group's pages. */
typedef struct {
    ws_cache_shape shape;
    ws_type type;
    int group;
    size_t offset, tile_bytes, key_bytes, head_bytes;
} ws_cache;

typedef struct ws_kv_store ws_kv_store;
typedef struct ws_sequence ws_sequence;

ws_status ws_kv_store_new(const ws_cache_shape *shapes, int count, ws_type type, ws_kv_store **out);
/* Its sequences must have been freed. */
void ws_kv_store_free(ws_kv_store *store);
size_t ws_kv_store_bytes_in_use(const ws_kv_store *store);
/* What WS_PAGE_POSITIONS more positions take, in all of attention's groups together. */
size_t ws_kv_store_page_bytes(const ws_kv_store *store);
/* Of the recurrent layers' page. */
size_t ws_kv_store_chunk_bytes(const ws_kv_store *store);
/* The most that one sequence takes on its way to `length` tokens, in steps of up to `batch_tokens`. */
uint64_t ws_kv_store_most_bytes(const ws_kv_store *store, int64_t length, int64_t batch_tokens);
int ws_kv_store_groups(const ws_kv_store *store);

ws_status ws_sequence_new(ws_kv_store *store, ws_sequence **out);
ws_status ws_sequence_fork(const ws_sequence *sequence, ws_sequence **out);
void ws_sequence_free(ws_sequence *sequence);
int64_t ws_sequence_length(const ws_sequence *sequence);

/* Says that it is about to have `length` tokens. If that changes how they are computed, it forgets them all. */
void ws_sequence_expect(ws_sequence *sequence, int64_t length);
/* The most tokens that it can have before it must be told to expect more. */
int64_t ws_sequence_reach(const ws_sequence *sequence);
bool ws_sequence_is_long(const ws_sequence *sequence);
/* The most that it adds to its store's bytes in use on its way to `length` tokens, in steps of up to `batch_tokens`. */
uint64_t ws_sequence_most_growth(const ws_sequence *sequence, int64_t length, int64_t batch_tokens);

/* Snapshots, in the place of any earlier ones: it keeps what it needs to go on from the end of the tokens that its
 * prompt shares with another's, and from just before the end of the prompt, where chat templates differ between turns.
 * Without them, windows and recurrent layers keep only what the next token needs. */
void ws_sequence_keep_snapshots(ws_sequence *sequence, int64_t shared, int64_t prompt_length);
/* The greatest length, up to this one, to which it can be rewound. */
int64_t ws_sequence_resumable(const ws_sequence *sequence, int64_t length);
/* Forgets the tokens from `length` on. False if it has dropped pages that the shorter sequence needs, which is never so
 * for the start of its latest step or the last WS_MOST_REWOUND tokens of that. */
bool ws_sequence_rewind(ws_sequence *sequence, int64_t length);

/* Makes `count` more positions writable, and drops the pages that have left their window. Whether or not it
 * succeeds, `ws_sequence_commit` must follow, with the number of positions that were written. */
ws_status ws_sequence_prepare(ws_sequence *sequence, int64_t count);
void ws_sequence_commit(ws_sequence *sequence, int64_t count);

/* Maps now, and keeps, what an empty sequence that has its store to itself needs for so many tokens. */
ws_status ws_sequence_reserve(ws_sequence *sequence, int64_t length, int64_t batch_tokens);

/* The pages that a sequence's tokens span in one group. */
typedef struct {
    int64_t count;
    size_t page_bytes;
} ws_page_range;

ws_page_range ws_sequence_pages(const ws_sequence *sequence, int group);
/* NULL if it has dropped that page. */
uint8_t *ws_sequence_page(const ws_sequence *sequence, int group, int64_t page);
/* Gives an empty sequence a length but no pages. The caller then claims and fills those that it needs. */
ws_status ws_sequence_claim(ws_sequence *sequence, int64_t length);
ws_status ws_sequence_claim_page(ws_sequence *sequence, int group, int64_t page);

/* NULL if there is no such cache. */
const ws_cache *ws_sequence_cache(const ws_sequence *sequence, int64_t index);
/* The keys of one head in one page; its values follow after `key_bytes`. */
uint8_t *ws_sequence_head(const ws_sequence *sequence, const ws_cache *cache, int64_t page, int64_t head);
/* A recurrent layer's part of the page of the chunk that has `position`. NULL for one that a step only passes through.
 */
float *ws_sequence_state(const ws_sequence *sequence, const ws_cache *cache, int64_t position);
