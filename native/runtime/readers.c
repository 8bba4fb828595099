#include "runtime/readers.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/files.h"

typedef struct {
    char *path;
    ws_file file;
    ws_file_state state;
    bool direct;
} source;

struct ws_readers {
    source *sources;
    int source_count;
    uint8_t *memory; /* the blocks, and then the readers' own */
    size_t block_bytes, memory_bytes;
    int32_t blocks;
    ws_read *reads;         /* by block */
    _Atomic int32_t *queue; /* a ring of blocks; its size is a power of two, so that the counts may wrap */
    uint32_t ring_mask, process;
    _Atomic uint32_t queued, claimed, finished, started, alive;
    _Atomic uint64_t bytes_read;
    _Atomic bool closing;
};

static size_t whole_sectors(size_t bytes) { return (bytes + WS_SECTOR_BYTES - 1) / WS_SECTOR_BYTES * WS_SECTOR_BYTES; }

size_t ws_block_bytes(size_t bytes) { return whole_sectors(bytes + WS_SECTOR_BYTES - 1); }

static uint8_t *block_at(const ws_readers *self, int64_t block) {
    return self->memory + (size_t)block * self->block_bytes;
}

/* How far before its offset a read has to start. */
static size_t lead_of(const ws_readers *self, const ws_read *read) {
    return self->sources[read->file].direct ? (size_t)(read->offset % WS_SECTOR_BYTES) : 0;
}

static void perform(ws_readers *self, int32_t block, uint8_t *own) {
    const ws_read read = self->reads[block];
    const source *from = &self->sources[read.file];
    size_t lead = lead_of(self, &read), needed = lead + read.bytes;
    if (!read.reading->spoiled && !self->closing) {
        const char *problem = ws_os_read(from->file, read.offset - lead, read.rows ? own : block_at(self, block),
                                         from->direct ? whole_sectors(needed) : needed, needed);
        if (problem) {
            read.reading->problem = problem;
            read.reading->spoiled = true;
        } else if (read.rows)
            ws_pack(read.type, own + lead, read.rows, read.columns, block_at(self, block));
        self->bytes_read += read.bytes;
    }
    read.reading->pending--;
    self->finished++;
    ws_os_wake(&self->finished);
}

static void *reader_main(void *argument) {
    ws_readers *self = argument;
    uint8_t *own = block_at(self, self->blocks + (int64_t)self->started++);
    while (!self->closing) {
        uint32_t next = self->claimed;
        if (next == self->queued) {
            ws_os_sleep_on(&self->queued, next);
            continue;
        }
        int32_t block = self->queue[next & self->ring_mask]; /* first, since its place is free once it is claimed */
        if (atomic_compare_exchange_weak(&self->claimed, &next, next + 1)) perform(self, block, own);
    }
    self->alive--;
    return NULL;
}

static ws_status open_source(source *made, const char *path, bool direct, uint8_t *sector) {
    WS_TRY(ws_open_file(path, &made->file, &made->state));
    ws_file bypassing;
    if (direct && !ws_os_open(path, true, &bypassing)) {
        made->direct = !ws_os_read(bypassing, 0, sector, WS_SECTOR_BYTES, 1); /* some file systems refuse only this */
        ws_os_close(made->direct ? made->file : bypassing);
        if (made->direct) made->file = bypassing;
    }
    if ((made->path = malloc(strlen(path) + 1))) return strcpy(made->path, path), WS_OK;
    return ws_os_close(made->file), ws_fail(WS_NO_MEMORY, "There is not enough memory.");
}

ws_status ws_readers_new(const char *const *paths, int file_count, bool direct, int32_t blocks, size_t block_bytes,
                         ws_readers **out) {
    ws_readers *self = calloc(1, sizeof *self);
    size_t bytes = ((size_t)blocks + WS_READERS) * block_bytes;
    if (self) {
        while (self->ring_mask < (uint32_t)blocks) self->ring_mask = 2 * self->ring_mask + 1;
        self->blocks = blocks, self->block_bytes = block_bytes;
        self->memory = ws_os_map(self->memory_bytes = bytes);
        self->sources = calloc((size_t)file_count + 1, sizeof(source));
        self->reads = calloc((size_t)blocks, sizeof(ws_read));
        self->queue = calloc((size_t)self->ring_mask + 1, sizeof *self->queue);
    }
    if (!self || !self->memory || !self->sources || !self->reads || !self->queue)
        return ws_readers_free(self), ws_fail(WS_NO_MEMORY, "Out of memory for a pool of %zu bytes.", bytes);
    for (int i = 0; i < file_count; i++, self->source_count++) {
        ws_status status = open_source(&self->sources[i], paths[i], direct, self->memory);
        if (status != WS_OK) return ws_readers_free(self), status;
    }
    *out = self;
    return WS_OK;
}

void ws_readers_free(ws_readers *self) {
    if (!self) return;
    self->closing = true;
    while (self->alive && self->process == ws_os_process_id()) ws_os_wake(&self->queued), ws_os_yield();
    for (int i = 0; i < self->source_count; i++) ws_os_close(self->sources[i].file), free(self->sources[i].path);
    ws_os_unmap(self->memory, self->memory_bytes);
    free(self->sources);
    free(self->reads);
    free((void *)self->queue);
    free(self);
}

ws_status ws_readers_pin(ws_readers *self) {
    const char *problem = ws_os_pin(self->memory, self->memory_bytes);
    return problem ? ws_fail(WS_NO_MEMORY, "Cannot pin the pool's %zu bytes: %s.", self->memory_bytes, problem) : WS_OK;
}

ws_status ws_readers_prepare(ws_readers *self, bool *is_new) {
    if ((*is_new = self->process != ws_os_process_id())) {
        self->queued = self->claimed = self->started = self->alive = 0;
        for (ws_thread thread; self->alive < WS_READERS && ws_os_start_thread(&thread, reader_main, self);)
            self->alive++;
        if (!self->alive) return ws_fail(WS_NO_MEMORY, "The system gives no thread to read weights with.");
        self->process = ws_os_process_id();
    }
    for (const source *each = self->sources; each < self->sources + self->source_count; each++) {
        ws_file_state now;
        WS_TRY(ws_check_read(each->path, ws_os_state(each->file, &now)));
        if (now.bytes != each->state.bytes || now.written != each->state.written)
            return ws_fail(WS_UNREADABLE, "%.250s has changed since it was loaded. Load it again.", each->path);
    }
    return WS_OK;
}

const uint8_t *ws_readers_submit(ws_readers *self, int32_t block, const ws_read *read) {
    self->reads[block] = *read;
    read->reading->pending++;
    self->queue[self->queued & self->ring_mask] = block;
    if (++self->queued - self->claimed <= WS_READERS) ws_os_wake(&self->queued); /* or else all are awake */
    return block_at(self, block) + (read->rows ? 0 : lead_of(self, read));
}

void ws_readers_wait(ws_readers *self, const ws_reading *reading, ws_team *team) {
    for (uint32_t seen; seen = self->finished, reading->pending && !team->stopped; ws_ask_whether_to_stop(team))
        ws_os_sleep_on(&self->finished, seen);
}

const char *ws_readers_path(const ws_readers *self, int file) { return self->sources[file].path; }

uint64_t ws_readers_bytes_read(const ws_readers *self) { return self->bytes_read; }
