/* Reading and writing whole files, over the OS layer. Every failure names the file. */
#pragma once

#include "runtime/error.h"
#include "runtime/mappings.h"

/* Puts the path before this thread's message. */
ws_status ws_fail_in(const char *path, ws_status status);
/* WS_OK if there is no problem. */
ws_status ws_check_read(const char *path, const char *problem);

ws_status ws_open_file(const char *path, ws_file *file, ws_file_state *state);

/* Fails if `path` no longer names the open file. */
ws_status ws_check_same_file(const char *path, ws_file file);

/* Maps a whole file or, with `copy`, reads it into memory. ws_unmap_file frees either; an empty file's is NULL. */
ws_status ws_load_file(const char *path, bool copy, void **memory, size_t *bytes);

/* `write` fills a file beside `path`, which then takes its name. After a failure, nothing has changed. */
ws_status ws_write_whole(const char *path, const char *(*write)(ws_file file, const void *job), const void *job);
