#include <stdlib.h>

#include "api/options.h"
#include "api/vocab.h"
#include "runtime/files.h"
#include "vocab/lz4.h"

static void close_file(ws_vocab *vocab) {
    ws_unmap_file(vocab->memory, vocab->memory_size);
    free(vocab);
}

ws_status ws_vocab_open(const char *path, const ws_vocab_options *given, ws_vocab **out) {
    *out = NULL;
    ws_vocab_options options;
    WS_TRY(ws_read_options(given, &options, sizeof options));
    if (!path) return ws_fail(WS_INVALID, "The vocabulary's path is NULL.");
    void *file;
    size_t size;
    WS_TRY(ws_load_file(path, options.copy, &file, &size));

    /* What malloc gives is aligned, so the vocabulary will be at its start. */
    size_t storage_size = ws_vocab_storage_size(file, size);
    void *storage = malloc(storage_size);
    ws_status status = storage ? ws_vocab_open_memory(file ? file : "", size, storage, storage_size, out)
                               : ws_fail(WS_NO_MEMORY, "There is not enough memory.");
    if (status != WS_OK || ws_is_lz4(file, size)) {
        ws_unmap_file(file, size);
        file = NULL;
    }
    if (status != WS_OK) {
        free(storage);
        return ws_fail_in(path, status);
    }
    (*out)->close = close_file;
    (*out)->memory = file;
    (*out)->memory_size = size;
    return WS_OK;
}
