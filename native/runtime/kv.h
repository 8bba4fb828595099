/* Attention's keys and values, in reference-counted pages that sequences can share. For one thread at a time.
 *
 * Caches with the same window form a group. A page holds WS_PAGE_POSITIONS positions of every cache of a group,
 * head after head: the head's keys, then its values. Both are made of tiles of 32 positions by 32 dimensions,
 * ordered so that attention reads them as it reads a float matrix's panels:
 *
 *   keys    [2 halves of the page][dimension][32 positions]
 *   values  [each 32 dimensions][position][32 dimensions]
 *
 * A Q8_0 tile is int8, followed by an f16 scale for each of its positions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels/types.h"
#include "runtime/error.h"

enum { WS_PAGE_POSITIONS = 64, WS_MAX_POSITIONS = 1 << 24 /* the last that f32 counts exactly */ };

/* Pages are mapped several at a time, so that small ones can share huge pages. */
enum { WS_SLAB_BYTES = 16 << 20 };

typedef struct {
    int64_t heads, key_width, value_width;
    int64_t window; /* 0 keeps every position */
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
/* What WS_PAGE_POSITIONS more positions take, in all groups together. */
size_t ws_kv_store_page_bytes(const ws_kv_store *store);
int ws_kv_store_groups(const ws_kv_store *store);

ws_status ws_sequence_new(ws_kv_store *store, ws_sequence **out);
ws_status ws_sequence_fork(const ws_sequence *sequence, ws_sequence **out);
void ws_sequence_free(ws_sequence *sequence);
int64_t ws_sequence_length(const ws_sequence *sequence);

/* Forgets the tokens from `length` on. False if a window has dropped pages that the shorter sequence needs. */
bool ws_sequence_rewind(ws_sequence *sequence, int64_t length);

/* Makes `count` more positions writable, and drops the pages that have left their window. Whether or not it
 * succeeds, `ws_sequence_commit` must follow, with the number of positions that were written. */
ws_status ws_sequence_prepare(ws_sequence *sequence, int64_t count);
void ws_sequence_commit(ws_sequence *sequence, int64_t count);

/* Maps now, and keeps, what an empty sequence that has its store to itself needs for so many tokens. */
ws_status ws_sequence_reserve(ws_sequence *sequence, int64_t length);

/* The pages that a sequence holds in one group. Those before `first` have left its window. */
typedef struct {
    int64_t first, end;
    size_t page_bytes;
} ws_page_range;

ws_page_range ws_sequence_pages(const ws_sequence *sequence, int group);
uint8_t *ws_sequence_page(const ws_sequence *sequence, int group, int64_t page);
/* Gives an empty sequence a length, and pages for the caller to fill: in each group, those from `firsts[group]` on. */
ws_status ws_sequence_claim(ws_sequence *sequence, int64_t length, const int64_t *firsts);

/* NULL if there is no such cache. */
const ws_cache *ws_sequence_cache(const ws_sequence *sequence, int64_t index);
/* The keys of one head in one page; its values follow after `key_bytes`. */
uint8_t *ws_sequence_head(const ws_sequence *sequence, const ws_cache *cache, int64_t page, int64_t head);
