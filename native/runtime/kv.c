#include "runtime/kv.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/os.h"

typedef struct page {
    uint8_t *bytes;
    int64_t references;
    struct slab *slab;
} page;

typedef struct slab {
    struct slab *next;
    size_t count, used;
    page pages[];
} slab;

typedef struct {
    int64_t window, span; /* in positions: that a token needs, and of a page */
    size_t page_bytes;
    slab *slabs; /* oldest first, and filled in that order; at most one is empty, unless they were reserved */
} group;

struct ws_kv_store {
    ws_cache *caches;
    group *groups;
    int cache_count, group_count;
    int64_t short_limit;
    size_t bytes_in_use;
    bool keeps_slabs;
};

/* A page that has been dropped is NULL. */
typedef struct {
    page **pages;
    int64_t end, capacity;
} page_table;

struct ws_sequence {
    ws_kv_store *store;
    int64_t length, snapshots[WS_SNAPSHOTS];
    bool is_long;
    page_table tables[]; /* one for each group */
};

static ws_status no_memory(void) { return ws_fail(WS_NO_MEMORY, "Out of memory for the KV cache."); }

static bool is_recurrent(const group *of) { return of->span == WS_CHUNK_POSITIONS; }

static int64_t pages_for(const group *of, int64_t positions) { return (positions + of->span - 1) / of->span; }

/* The first page that the token at `position` reads. */
static int64_t first_page_seen(const group *of, int64_t position) {
    return of->window && position >= of->window ? (position - of->window + 1) / of->span : 0;
}

static group *group_with(ws_kv_store *store, int64_t window, int64_t span) {
    group *found = store->groups, *end = found + store->group_count;
    while (found < end && (found->window != window || found->span != span)) found++;
    if (found == end) store->groups[store->group_count++] = (group){.window = window, .span = span};
    return found;
}

static void add_cache(ws_kv_store *store, ws_cache_shape shape, ws_type type) {
    ws_cache *cache = &store->caches[store->cache_count++];
    *cache = (ws_cache){.shape = shape, .type = type};
    if (shape.short_limit) {
        store->short_limit = shape.short_limit;
        return;
    }
    /* A recurrent layer's token needs only what the one before it has left. */
    group *home =
        shape.heads ? group_with(store, shape.window, WS_PAGE_POSITIONS) : group_with(store, 2, WS_CHUNK_POSITIONS);
    size_t tiles_per_32 = WS_PAGE_POSITIONS / 32;
    cache->group = (int)(home - store->groups), cache->offset = home->page_bytes;
    cache->tile_bytes = ws_panel_bytes(type, 32);
    cache->key_bytes = (size_t)(shape.key_width + 31) / 32 * tiles_per_32 * cache->tile_bytes;
    cache->head_bytes = cache->key_bytes + (size_t)(shape.value_width + 31) / 32 * tiles_per_32 * cache->tile_bytes;
    home->page_bytes +=
        (size_t)shape.heads * cache->head_bytes + (size_t)(shape.state_values + 31) / 32 * 32 * sizeof(float);
}

ws_status ws_kv_store_new(const ws_cache_shape *shapes, int count, ws_type type, ws_kv_store **out) {
    if (type != WS_F16 && type != WS_F32 && type != WS_Q8_0)
        return ws_fail(WS_INVALID, "The KV cache can be f16, f32 or q8_0, not %s.", ws_types[type].name);
    ws_kv_store *store = calloc(1, sizeof *store);
    if (!store) return no_memory();
    store->caches = calloc((size_t)count + 1, sizeof(ws_cache));
    store->groups = calloc((size_t)count + 1, sizeof(group));
    if (!store->caches || !store->groups) return ws_kv_store_free(store), no_memory();
    store->short_limit = WS_MAX_POSITIONS;
    for (int i = 0; i < count; i++) add_cache(store, shapes[i], type);
    *out = store;
    return WS_OK;
}

static void free_slab(group *of, slab **link) {
    slab *freed = *link;
    *link = freed->next;
    ws_os_unmap(freed->pages[0].bytes, freed->count * of->page_bytes);
    free(freed);
}

void ws_kv_store_free(ws_kv_store *store) {
    if (!store) return;
    for (int g = 0; g < store->group_count; g++)
        while (store->groups[g].slabs) free_slab(&store->groups[g], &store->groups[g].slabs);
    free(store->caches);
    free(store->groups);
    free(store);
}

size_t ws_kv_store_bytes_in_use(const ws_kv_store *store) { return store->bytes_in_use; }

size_t ws_kv_store_page_bytes(const ws_kv_store *store) {
    size_t bytes = 0;
    for (int g = 0; g < store->group_count; g++) bytes += store->groups[g].page_bytes;
    return bytes - ws_kv_store_chunk_bytes(store);
}

size_t ws_kv_store_chunk_bytes(const ws_kv_store *store) {
    for (int g = 0; g < store->group_count; g++)
        if (is_recurrent(&store->groups[g])) return store->groups[g].page_bytes;
    return 0;
}

static int64_t most_pages(const group *of, int64_t length, int64_t batch_tokens) {
    if (is_recurrent(of)) return WS_MOST_CHUNKS;
    /* One more for drafts, or since a window seldom starts where a page does; and one to copy a shared page. */
    int64_t all = pages_for(of, length) + 2;
    int64_t seen = pages_for(of, of->window + batch_tokens) + 2 + WS_SNAPSHOTS * (pages_for(of, of->window) + 1);
    return of->window && seen < all ? seen : all;
}

uint64_t ws_kv_store_most_bytes(const ws_kv_store *store, int64_t length, int64_t batch_tokens) {
    uint64_t bytes = 0;
    for (const group *of = store->groups; of < store->groups + store->group_count; of++)
        bytes += (uint64_t)most_pages(of, length, batch_tokens) * of->page_bytes;
    return bytes;
}

int ws_kv_store_groups(const ws_kv_store *store) { return store->group_count; }

static slab *new_slab(size_t page_bytes) {
    size_t count = (WS_SLAB_BYTES + page_bytes - 1) / page_bytes;
    slab *made = malloc(sizeof(slab) + count * sizeof(page));
    uint8_t *bytes = made ? ws_os_map(count * page_bytes) : NULL;
    if (!bytes) return free(made), NULL;
    *made = (slab){.count = count};
    for (size_t i = 0; i < count; i++) made->pages[i] = (page){bytes + i * page_bytes, 0, made};
    return made;
}

static page *take_page(ws_kv_store *store, group *from) {
    slab **link = &from->slabs;
    while (*link && (*link)->used == (*link)->count) link = &(*link)->next;
    if (!*link && !(*link = new_slab(from->page_bytes))) return NULL;
    page *taken = (*link)->pages;
    while (taken->references) taken++;
    taken->references = 1;
    taken->slab->used++;
    store->bytes_in_use += from->page_bytes;
    return taken;
}

static void release_page(ws_kv_store *store, group *to, page *released) {
    if (!released || --released->references) return;
    store->bytes_in_use -= to->page_bytes;
    if (--released->slab->used || store->keeps_slabs) return;
    bool has_spare = false;
    for (slab **link = &to->slabs; *link; link = &(*link)->next) {
        if ((*link)->used) continue;
        if (has_spare) {
            free_slab(to, link);
            return;
        }
        has_spare = true;
    }
}

static bool grow_table(page_table *table, int64_t pages) {
    if (pages <= table->capacity) return true;
    int64_t capacity = 2 * pages + 64;
    page **grown = realloc(table->pages, (size_t)capacity * sizeof(page *));
    if (grown) table->pages = grown, table->capacity = capacity;
    return grown;
}

static void set_length(ws_sequence *sequence, int64_t length) {
    ws_kv_store *store = sequence->store;
    sequence->length = length;
    for (int g = 0; g < store->group_count; g++) {
        page_table *table = &sequence->tables[g];
        while (table->end > pages_for(&store->groups[g], length))
            release_page(store, &store->groups[g], table->pages[--table->end]);
    }
}

ws_status ws_sequence_new(ws_kv_store *store, ws_sequence **out) {
    *out = calloc(1, sizeof(ws_sequence) + (size_t)store->group_count * sizeof(page_table));
    if (!*out) return no_memory();
    (*out)->store = store;
    return WS_OK;
}

ws_status ws_sequence_fork(const ws_sequence *sequence, ws_sequence **out) {
    ws_sequence *copy;
    WS_TRY(ws_sequence_new(sequence->store, &copy));
    for (int g = 0; g < sequence->store->group_count; g++) {
        const page_table *from = &sequence->tables[g];
        page_table *to = &copy->tables[g];
        if (!grow_table(to, from->end)) return ws_sequence_free(copy), no_memory();
        for (; to->end < from->end; to->end++)
            if ((to->pages[to->end] = from->pages[to->end])) to->pages[to->end]->references++;
    }
    copy->length = sequence->length, copy->is_long = sequence->is_long;
    memcpy(copy->snapshots, sequence->snapshots, sizeof copy->snapshots);
    *out = copy;
    return WS_OK;
}

void ws_sequence_free(ws_sequence *sequence) {
    if (!sequence) return;
    set_length(sequence, 0);
    for (int g = 0; g < sequence->store->group_count; g++) free(sequence->tables[g].pages);
    free(sequence);
}

int64_t ws_sequence_length(const ws_sequence *sequence) { return sequence->length; }

void ws_sequence_expect(ws_sequence *sequence, int64_t length) {
    bool is_long = length > sequence->store->short_limit;
    if (is_long != sequence->is_long) set_length(sequence, 0);
    sequence->is_long = is_long;
}

int64_t ws_sequence_reach(const ws_sequence *sequence) {
    return sequence->is_long ? WS_MAX_POSITIONS : sequence->store->short_limit;
}

bool ws_sequence_is_long(const ws_sequence *sequence) { return sequence->is_long; }

uint64_t ws_sequence_most_growth(const ws_sequence *sequence, int64_t length, int64_t batch_tokens) {
    uint64_t bytes = 0;
    for (int g = 0; g < sequence->store->group_count && length > sequence->length; g++) {
        const group *of = &sequence->store->groups[g];
        const page_table *table = &sequence->tables[g];
        const bool copies = sequence->length % of->span && table->pages[table->end - 1]->references > 1;
        const int64_t added = pages_for(of, length) - table->end + copies;
        /* Only a page of its own makes room for another as it leaves the window. */
        int64_t room = most_pages(of, length, batch_tokens);
        for (int64_t i = 0; of->window && i < table->end; i++)
            room -= table->pages[i] && table->pages[i]->references == 1;
        bytes += (uint64_t)(added < room ? added : room > 0 ? room : 0) * of->page_bytes;
    }
    return bytes;
}

void ws_sequence_keep_snapshots(ws_sequence *sequence, int64_t shared, int64_t prompt_length) {
    enum { TEMPLATE_TOKENS = 12 }; /* more than any template puts after the last message */
    sequence->snapshots[0] = shared, sequence->snapshots[1] = prompt_length - TEMPLATE_TOKENS;
}

static bool can_go_on_from(const ws_sequence *sequence, int64_t length) {
    for (int g = 0; g < sequence->store->group_count; g++) {
        const group *of = &sequence->store->groups[g];
        for (int64_t i = first_page_seen(of, length); i < pages_for(of, length); i++)
            if (!sequence->tables[g].pages[i]) return false;
    }
    return true;
}

int64_t ws_sequence_resumable(const ws_sequence *sequence, int64_t length) {
    length = length < 0 ? 0 : length < sequence->length ? length : sequence->length;
    while (!can_go_on_from(sequence, length)) length = (length - 1) / WS_CHUNK_POSITIONS * WS_CHUNK_POSITIONS;
    return length;
}

bool ws_sequence_rewind(ws_sequence *sequence, int64_t length) {
    if (length < 0 || length > sequence->length || !can_go_on_from(sequence, length)) return false;
    set_length(sequence, length);
    return true;
}

/* A few tokens are not worth one. */
static bool is_in_snapshot(const ws_sequence *sequence, const group *of, int64_t index) {
    for (const int64_t *at = sequence->snapshots; at < sequence->snapshots + WS_SNAPSHOTS; at++)
        if (*at >= WS_PAGE_POSITIONS && index >= first_page_seen(of, *at) && index < pages_for(of, *at)) return true;
    return false;
}

static bool prepare_table(ws_sequence *sequence, group *of, page_table *table, int64_t count) {
    ws_kv_store *store = sequence->store;
    const int64_t length = sequence->length, seen = first_page_seen(of, length);
    for (int64_t i = 0; i < seen; i++)
        if (table->pages[i] && !is_in_snapshot(sequence, of, i))
            release_page(store, of, table->pages[i]), table->pages[i] = NULL;
    if (length % of->span && table->pages[table->end - 1]->references > 1) {
        page *shared = table->pages[table->end - 1], *own = take_page(store, of);
        if (!own) return false;
        memcpy(own->bytes, shared->bytes, of->page_bytes);
        release_page(store, of, shared);
        table->pages[table->end - 1] = own;
    }
    const int64_t end = pages_for(of, length + count);
    const int64_t first_kept = is_recurrent(of) ? first_page_seen(of, length + count - WS_MOST_REWOUND) : 0;
    if (!grow_table(table, end)) return false;
    for (; table->end < end; table->end++) {
        bool is_kept = table->end >= first_kept || is_in_snapshot(sequence, of, table->end);
        if (!(table->pages[table->end] = is_kept ? take_page(store, of) : NULL) && is_kept) return false;
    }
    return true;
}

ws_status ws_sequence_prepare(ws_sequence *sequence, int64_t count) {
    ws_kv_store *store = sequence->store;
    if (count > WS_MAX_POSITIONS - sequence->length)
        return ws_fail(WS_INVALID, "A sequence can have at most %d tokens.", WS_MAX_POSITIONS);
    if (!sequence->length && count > ws_sequence_reach(sequence)) ws_sequence_expect(sequence, count);
    if (sequence->length + count > ws_sequence_reach(sequence))
        return ws_fail(WS_INVALID, "Beyond %lld tokens, this model must read a sequence again from its start.",
                       (long long)store->short_limit);
    for (int g = 0; g < store->group_count; g++)
        if (!prepare_table(sequence, &store->groups[g], &sequence->tables[g], count)) return no_memory();
    return WS_OK;
}

void ws_sequence_commit(ws_sequence *sequence, int64_t count) { set_length(sequence, sequence->length + count); }

ws_status ws_sequence_claim(ws_sequence *sequence, int64_t length) {
    for (int g = 0; g < sequence->store->group_count; g++) {
        page_table *table = &sequence->tables[g];
        int64_t end = pages_for(&sequence->store->groups[g], length);
        if (!grow_table(table, end)) return set_length(sequence, 0), no_memory();
        while (table->end < end) table->pages[table->end++] = NULL;
    }
    sequence->length = length;
    return WS_OK;
}

ws_status ws_sequence_claim_page(ws_sequence *sequence, int g, int64_t index) {
    sequence->tables[g].pages[index] = take_page(sequence->store, &sequence->store->groups[g]);
    return sequence->tables[g].pages[index] ? WS_OK : no_memory();
}

ws_status ws_sequence_reserve(ws_sequence *sequence, int64_t length, int64_t batch_tokens) {
    ws_kv_store *store = sequence->store;
    store->keeps_slabs = true;
    ws_status status = ws_sequence_claim(sequence, length);
    for (int g = 0; g < store->group_count; g++) {
        int64_t most = most_pages(&store->groups[g], length, batch_tokens);
        for (int64_t i = 0; i < sequence->tables[g].end && i < most && status == WS_OK; i++)
            status = ws_sequence_claim_page(sequence, g, i);
    }
    set_length(sequence, 0);
    return status;
}

ws_page_range ws_sequence_pages(const ws_sequence *sequence, int g) {
    return (ws_page_range){sequence->tables[g].end, sequence->store->groups[g].page_bytes};
}

uint8_t *ws_sequence_page(const ws_sequence *sequence, int g, int64_t index) {
    return sequence->tables[g].pages[index] ? sequence->tables[g].pages[index]->bytes : NULL;
}

const ws_cache *ws_sequence_cache(const ws_sequence *sequence, int64_t index) {
    return index >= 0 && index < sequence->store->cache_count ? &sequence->store->caches[index] : NULL;
}

uint8_t *ws_sequence_head(const ws_sequence *sequence, const ws_cache *cache, int64_t page_index, int64_t head) {
    return sequence->tables[cache->group].pages[page_index]->bytes + cache->offset + (size_t)head * cache->head_bytes;
}

float *ws_sequence_state(const ws_sequence *sequence, const ws_cache *cache, int64_t position) {
    uint8_t *bytes = ws_sequence_page(sequence, cache->group, position / WS_CHUNK_POSITIONS);
    return bytes ? (float *)(void *)(bytes + cache->offset) : NULL;
}
