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
    int64_t window;
    size_t page_bytes;
    slab *slabs; /* oldest first, and filled in that order; at most one is empty, unless they were reserved */
} group;

struct ws_kv_store {
    ws_cache *caches;
    group *groups;
    int cache_count, group_count;
    size_t bytes_in_use;
    bool keeps_slabs;
};

/* Pages `first` to `end` - 1 are held; those before have left the window. */
typedef struct {
    page **pages;
    int64_t first, end, capacity;
} page_table;

struct ws_sequence {
    ws_kv_store *store;
    int64_t length;
    page_table tables[]; /* one for each group */
};

static ws_status no_memory(void) { return ws_fail(WS_NO_MEMORY, "Out of memory for the KV cache."); }

static int64_t pages_for(int64_t positions) { return (positions + WS_PAGE_POSITIONS - 1) / WS_PAGE_POSITIONS; }

/* The first page that the token at `position` attends to. */
static int64_t first_page_seen(const group *of, int64_t position) {
    return of->window && position >= of->window ? (position - of->window + 1) / WS_PAGE_POSITIONS : 0;
}

static void add_cache(ws_kv_store *store, ws_cache_shape shape, ws_type type) {
    int index = 0;
    while (index < store->group_count && store->groups[index].window != shape.window) index++;
    if (index == store->group_count) store->groups[store->group_count++].window = shape.window;
    size_t tile_bytes = ws_panel_bytes(type, 32), tiles_per_32 = WS_PAGE_POSITIONS / 32;
    size_t key_bytes = (size_t)(shape.key_width + 31) / 32 * tiles_per_32 * tile_bytes;
    size_t head_bytes = key_bytes + (size_t)(shape.value_width + 31) / 32 * tiles_per_32 * tile_bytes;
    store->caches[store->cache_count++] =
        (ws_cache){shape, type, index, store->groups[index].page_bytes, tile_bytes, key_bytes, head_bytes};
    store->groups[index].page_bytes += (size_t)shape.heads * head_bytes;
}

ws_status ws_kv_store_new(const ws_cache_shape *shapes, int count, ws_type type, ws_kv_store **out) {
    if (type != WS_F16 && type != WS_F32 && type != WS_Q8_0)
        return ws_fail(WS_INVALID, "The KV cache can be f16, f32 or q8_0, not %s.", ws_types[type].name);
    ws_kv_store *store = calloc(1, sizeof *store);
    if (!store) return no_memory();
    store->caches = calloc((size_t)count + 1, sizeof(ws_cache));
    store->groups = calloc((size_t)count + 1, sizeof(group));
    if (!store->caches || !store->groups) return ws_kv_store_free(store), no_memory();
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
    if (--released->references) return;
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
        while (table->end > table->first && table->end > pages_for(length))
            release_page(store, &store->groups[g], table->pages[--table->end]);
        if (!length) table->first = table->end = 0;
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
        to->first = from->first, to->end = from->end;
        for (int64_t i = from->first; i < from->end; i++) (to->pages[i] = from->pages[i])->references++;
    }
    copy->length = sequence->length;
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

bool ws_sequence_rewind(ws_sequence *sequence, int64_t length) {
    if (length < 0 || length > sequence->length) return false;
    for (int g = 0; length && g < sequence->store->group_count; g++)
        if (first_page_seen(&sequence->store->groups[g], length) < sequence->tables[g].first) return false;
    set_length(sequence, length);
    return true;
}

static bool prepare_table(ws_kv_store *store, group *of, page_table *table, int64_t length, int64_t count) {
    while (table->first < first_page_seen(of, length)) release_page(store, of, table->pages[table->first++]);
    if (length % WS_PAGE_POSITIONS && table->pages[table->end - 1]->references > 1) {
        page *shared = table->pages[table->end - 1], *own = take_page(store, of);
        if (!own) return false;
        memcpy(own->bytes, shared->bytes, of->page_bytes);
        release_page(store, of, shared);
        table->pages[table->end - 1] = own;
    }
    if (!grow_table(table, pages_for(length + count))) return false;
    for (; table->end < pages_for(length + count); table->end++)
        if (!(table->pages[table->end] = take_page(store, of))) return false;
    return true;
}

ws_status ws_sequence_prepare(ws_sequence *sequence, int64_t count) {
    ws_kv_store *store = sequence->store;
    if (count > WS_MAX_POSITIONS - sequence->length)
        return ws_fail(WS_INVALID, "A sequence can have at most %d tokens.", WS_MAX_POSITIONS);
    for (int g = 0; g < store->group_count; g++)
        if (!prepare_table(store, &store->groups[g], &sequence->tables[g], sequence->length, count)) return no_memory();
    return WS_OK;
}

void ws_sequence_commit(ws_sequence *sequence, int64_t count) { set_length(sequence, sequence->length + count); }

ws_status ws_sequence_reserve(ws_sequence *sequence, int64_t length) {
    sequence->store->keeps_slabs = true;
    ws_status status = ws_sequence_prepare(sequence, length);
    set_length(sequence, 0);
    return status;
}

ws_page_range ws_sequence_pages(const ws_sequence *sequence, int g) {
    return (ws_page_range){sequence->tables[g].first, sequence->tables[g].end, sequence->store->groups[g].page_bytes};
}

uint8_t *ws_sequence_page(const ws_sequence *sequence, int g, int64_t index) {
    return sequence->tables[g].pages[index]->bytes;
}

ws_status ws_sequence_claim(ws_sequence *sequence, int64_t length, const int64_t *firsts) {
    ws_kv_store *store = sequence->store;
    for (int g = 0; g < store->group_count; g++)
        if (firsts[g] < 0 || firsts[g] > first_page_seen(&store->groups[g], length - 1))
            return ws_fail(WS_DAMAGED, "It lacks pages that its tokens need.");
    for (int g = 0; g < store->group_count; g++) sequence->tables[g].first = sequence->tables[g].end = firsts[g];
    ws_status status = ws_sequence_prepare(sequence, length);
    set_length(sequence, status == WS_OK ? length : 0);
    return status;
}

const ws_cache *ws_sequence_cache(const ws_sequence *sequence, int64_t index) {
    return index >= 0 && index < sequence->store->cache_count ? &sequence->store->caches[index] : NULL;
}

uint8_t *ws_sequence_head(const ws_sequence *sequence, const ws_cache *cache, int64_t page_index, int64_t head) {
    return sequence->tables[cache->group].pages[page_index]->bytes + cache->offset + (size_t)head * cache->head_bytes;
}
