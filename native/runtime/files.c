#include "runtime/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ws_status ws_fail_in(const char *path, ws_status status) {
    char cause[WS_MESSAGE_BYTES];
    strcpy(cause, ws_last_error());
    return ws_fail(status, "%.250s: %s", path, cause);
}

ws_status ws_check_read(const char *path, const char *problem) {
    return problem ? ws_fail(WS_UNREADABLE, "Cannot read %.250s: %s.", path, problem) : WS_OK;
}

ws_status ws_open_file(const char *path, ws_file *file, ws_file_state *state) {
    WS_TRY(ws_check_read(path, ws_os_open(path, false, file)));
    const char *problem = ws_os_state(*file, state);
    if (!problem && state->bytes > SIZE_MAX / 2) problem = "It is too large";
    if (problem) ws_os_close(*file);
    return ws_check_read(path, problem);
}

ws_status ws_check_same_file(const char *path, ws_file file) {
    ws_file named;
    ws_file_state then, now;
    WS_TRY(ws_check_read(path, ws_os_state(file, &then)));
    WS_TRY(ws_open_file(path, &named, &now));
    ws_os_close(named);
    return now.number == then.number ? WS_OK : ws_fail(WS_UNREADABLE, "It was replaced meanwhile. Load it again.");
}

static const char *copy_file(ws_file file, size_t bytes, void **memory) {
    void *copy = ws_os_map(bytes);
    const char *problem = copy ? ws_os_read(file, 0, copy, bytes, bytes) : "There is not enough memory";
    if (problem)
        ws_os_unmap(copy, bytes);
    else
        *memory = copy;
    return problem;
}

ws_status ws_load_file(const char *path, bool copy, void **memory, size_t *bytes) {
    ws_file file;
    ws_file_state state;
    *memory = NULL;
    WS_TRY(ws_open_file(path, &file, &state));
    *bytes = (size_t)state.bytes;
    const char *problem = !*bytes ? NULL
                          : copy  ? copy_file(file, *bytes, memory)
                                  : ws_map_file(path, file, *bytes, memory);
    ws_os_close(file);
    return ws_check_read(path, problem);
}

ws_status ws_write_whole(const char *path, const char *(*write)(ws_file file, const void *job), const void *job) {
    static const char SUFFIX[] = ".incomplete"; /* one name, so that what a killed writer left is used again */
    size_t capacity = strlen(path) + sizeof SUFFIX;
    char *part = malloc(capacity);
    if (!part) return ws_fail(WS_NO_MEMORY, "There is not enough memory.");
    snprintf(part, capacity, "%s%s", path, SUFFIX);
    ws_file file;
    const char *problem = ws_os_create(part, &file);
    if (!problem) {
        if (!(problem = write(file, job))) problem = ws_os_sync(file);
        if (problem || (problem = ws_os_rename(part, path))) ws_os_remove(part);
        ws_os_close(file);
    }
    free(part);
    return problem ? ws_fail(WS_UNWRITABLE, "Cannot write %.250s: %s.", path, problem) : WS_OK;
}
