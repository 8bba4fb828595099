/* The threads that read weights from files into a pool's blocks, in the order that they were asked to. They decide
 * nothing. All calls are for one thread at a time. */
#pragma once

#include <stdatomic.h>

#include "kernels/types.h"
#include "runtime/pool.h"

enum { WS_READERS = 4 }; /* an SSD needs several reads under way to reach its rate */

/* Of reads that belong together. Once it is spoiled, by a fault or by its owner, those that are left are skipped. */
typedef struct {
    _Atomic int32_t pending;
    _Atomic bool spoiled;
    const char *_Atomic problem;
} ws_reading;

/* With `rows`, the file has that many rows of a matrix, which are packed into the block. Otherwise it has panels. */
typedef struct {
    int file;
    uint64_t offset;
    size_t bytes;
    ws_type type;
    int64_t rows, columns;
    ws_reading *reading;
} ws_read;

typedef struct ws_readers ws_readers;

/* A block has room for `bytes`, in whole sectors from any offset. Each reader has one more, to pack from. */
size_t ws_block_bytes(size_t bytes);

/* With `direct`, reads pass the system's cache by, where the file system allows. */
ws_status ws_readers_new(const char *const *paths, int file_count, bool direct, int32_t blocks, size_t block_bytes,
                         ws_readers **out);
void ws_readers_free(ws_readers *readers);
ws_status ws_readers_pin(ws_readers *readers);

/* Starts the threads if this process has none, and then sets `is_new`: whatever was asked before is forgotten. It fails
 * if a file has changed since it was opened. */
ws_status ws_readers_prepare(ws_readers *readers, bool *is_new);

/* The block must have no read pending. Returns where the panels will be. */
const uint8_t *ws_readers_submit(ws_readers *readers, int32_t block, const ws_read *read);
/* Returns when nothing of `reading` is pending, or when the team is told to stop. */
void ws_readers_wait(ws_readers *readers, const ws_reading *reading, ws_team *team);

const char *ws_readers_path(const ws_readers *readers, int file);
uint64_t ws_readers_bytes_read(const ws_readers *readers);
