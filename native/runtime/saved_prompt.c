#include "runtime/saved_prompt.h"

#include <string.h>

#include "runtime/checksum.h"
#include "runtime/files.h"

static const char MAGIC[8] = {'W', 'S', 'P', 'R', 'O', 'M', 'P', 'T'};
/* Raise it with any change to the pages' layout, or to what a kernel computes. */
enum { VERSION = 2 };

typedef struct {
    char magic[8];
    uint64_t identity;
    int64_t length, is_long;
} header;

uint64_t ws_state_identity(uint64_t model, const ws_level *level, ws_type kv_type) {
    uint64_t sum = ws_checksum(model + VERSION, level->name, strlen(level->name));
    return ws_checksum(sum, ws_types[kv_type].name, strlen(ws_types[kv_type].name));
}

/* Goes through a file in one direction. After the first problem it does nothing. */
typedef struct {
    ws_file file;
    bool writes;
    uint64_t offset, sum;
    const char *problem;
} cursor;

static void transfer(cursor *at, void *data, size_t bytes) {
    if (at->problem) return;
    at->problem =
        at->writes ? ws_os_write(at->file, data, bytes) : ws_os_read(at->file, at->offset, data, bytes, bytes);
    if (!at->problem) at->offset += bytes, at->sum = ws_checksum(at->sum, data, bytes);
}

/* Only reading changes the sequence, and can fail for lack of memory. */
static ws_status transfer_state(cursor *at, int groups, ws_sequence *sequence, int32_t *tokens) {
    transfer(at, tokens, (size_t)ws_sequence_length(sequence) * sizeof *tokens);
    for (int group = 0; group < groups; group++) {
        ws_page_range pages = ws_sequence_pages(sequence, group);
        for (int64_t page = 0; page < pages.count && !at->problem; page++) {
            int64_t is_held = ws_sequence_page(sequence, group, page) != NULL;
            transfer(at, &is_held, sizeof is_held);
            if (is_held && !at->writes) WS_TRY(ws_sequence_claim_page(sequence, group, page));
            if (is_held) transfer(at, ws_sequence_page(sequence, group, page), pages.page_bytes);
        }
    }
    return WS_OK;
}

typedef struct {
    uint64_t identity;
    int groups;
    const ws_sequence *sequence;
    const int32_t *tokens;
} saving;

static const char *write_state(ws_file file, const void *argument) {
    const saving *job = argument;
    cursor at = {.file = file, .writes = true};
    header head = {.identity = job->identity,
                   .length = ws_sequence_length(job->sequence),
                   .is_long = ws_sequence_is_long(job->sequence)};
    memcpy(head.magic, MAGIC, sizeof MAGIC);
    transfer(&at, &head, sizeof head);
    transfer_state(&at, job->groups, (ws_sequence *)job->sequence, (int32_t *)job->tokens);
    transfer(&at, &(uint64_t){at.sum}, sizeof(uint64_t));
    return at.problem;
}

static bool has_only_zeros(ws_file file, uint64_t size) {
    static const char zeros[WS_SECTOR_BYTES];
    char piece[sizeof zeros];
    for (uint64_t at = 0; at < size; at += sizeof piece) {
        size_t bytes = size - at < sizeof piece ? (size_t)(size - at) : sizeof piece;
        if (ws_os_read(file, at, piece, bytes, bytes) || memcmp(piece, zeros, bytes)) return false;
    }
    return true;
}

/* A power cut may have left it short, or all zeros. */
static bool may_be_ours(ws_file file, uint64_t size) {
    char start[sizeof MAGIC];
    size_t bytes = size < sizeof start ? (size_t)size : sizeof start;
    if (ws_os_read(file, 0, start, bytes, bytes)) return false;
    return !memcmp(start, MAGIC, bytes) || has_only_zeros(file, size);
}

static ws_status refuse_foreign(const char *path) {
    return ws_fail(WS_INVALID, "%.250s is not a saved prompt, so it is left as it is.", path);
}

ws_status ws_save_prompt(const char *path, uint64_t identity, const ws_kv_store *store, const ws_sequence *sequence,
                         const int32_t *tokens) {
    if (ws_os_exists(path)) {
        ws_file file;
        ws_file_state state;
        WS_TRY(ws_open_file(path, &file, &state));
        bool is_ours = may_be_ours(file, state.bytes);
        ws_os_close(file);
        if (!is_ours) return refuse_foreign(path);
    }
    return ws_write_whole(path, write_state, &(saving){identity, ws_kv_store_groups(store), sequence, tokens});
}

static ws_status refuse_torn(const char *path) { return ws_fail(WS_DAMAGED, "%.250s is damaged or cut short.", path); }

static ws_status read_state(cursor *at, uint64_t size, const char *path, uint64_t identity, int groups,
                            ws_sequence *sequence, int32_t *tokens, int64_t capacity) {
    header head;
    if (!may_be_ours(at->file, size)) return refuse_foreign(path);
    transfer(at, &head, sizeof head);
    if (at->problem || memcmp(head.magic, MAGIC, sizeof MAGIC) || (uint64_t)head.length > size)
        return refuse_torn(path);
    if (head.identity != identity)
        return ws_fail(WS_STALE, "%.250s is from other weights, another KV type or another kind of CPU.", path);
    if (head.length > capacity)
        return ws_fail(WS_INVALID, "%.250s has %lld tokens, more than the context.", path, (long long)head.length);
    ws_sequence_expect(sequence, head.is_long ? WS_MAX_POSITIONS : 0);
    WS_TRY(ws_sequence_claim(sequence, head.length));
    WS_TRY(transfer_state(at, groups, sequence, tokens));
    uint64_t expected = at->sum, stored = 0;
    transfer(at, &stored, sizeof stored);
    bool is_whole = !at->problem && stored == expected && at->offset == size;
    return is_whole && ws_sequence_resumable(sequence, head.length) == head.length ? WS_OK : refuse_torn(path);
}

ws_status ws_restore_prompt(const char *path, uint64_t identity, const ws_kv_store *store, ws_sequence *sequence,
                            int32_t *tokens, int64_t capacity) {
    cursor at = {0};
    ws_file_state state;
    WS_TRY(ws_open_file(path, &at.file, &state));
    ws_status status =
        read_state(&at, state.bytes, path, identity, ws_kv_store_groups(store), sequence, tokens, capacity);
    ws_os_close(at.file);
    if (status != WS_OK) ws_sequence_rewind(sequence, 0);
    return status;
}
