/* A bundle's head, checked and mapped. docs/bundle-format.md describes the file. */
#pragma once

#include "runtime/files.h"
#include "runtime/plan.h"

enum { WS_LANGUAGE_BUNDLE = 1, WS_RANKING_BUNDLE = 2 };

typedef struct {
    char magic[8];
    uint32_t version, kind;
    uint64_t head_checksum; /* of the rest of the head */
    uint64_t file_bytes, head_bytes;
    uint64_t body_start, resident_bytes; /* the body's weights from there on can be paged */
    uint64_t body_checksum, section_count;
} ws_bundle_header;

/* Leaves `file` open if it succeeds. The head is mapped, for ws_unmap_file to free. */
ws_status ws_bundle_open(const char *path, ws_file *file, const ws_bundle_header **head);
ws_status ws_bundle_verify(const char *path, ws_file file, const ws_bundle_header *head);
/* With no `data` if there is none. */
ws_memory ws_bundle_section(const ws_bundle_header *head, const char *name);

/* The next bytes of a section, padded to 8. NULL if it is too short, and from then on. */
static inline const void *ws_next(ws_memory *rest, uint64_t bytes) {
    const char *taken = rest->data;
    if (!taken || bytes > rest->bytes) return *rest = (ws_memory){0}, NULL;
    size_t step = (size_t)(bytes + -bytes % 8 < rest->bytes ? bytes + -bytes % 8 : rest->bytes);
    *rest = (ws_memory){taken + step, rest->bytes - step};
    return taken;
}

static inline uint64_t ws_next_word(ws_memory *rest) {
    const uint64_t *word = ws_next(rest, 8);
    return word ? *word : 0;
}

static inline ws_status ws_fail_section(const char *name) {
    return ws_fail(WS_DAMAGED, "The bundle's section '%s' is damaged or missing.", name);
}
