#include "api/bundle.h"

#include <string.h>

#include "runtime/checksum.h"

enum { VERSION = 1, MOST_SECTIONS = 64, CHECKED_FROM = offsetof(ws_bundle_header, file_bytes) };

typedef struct {
    char name[8];
    uint64_t offset, bytes;
} section;

static ws_status damaged(const char *path, const char *part) {
    return ws_fail(WS_DAMAGED, "%.250s is damaged in its %s. Copy or compile it again.", path, part);
}

static ws_status check_header(const char *path, const ws_bundle_header *header, uint64_t size) {
    if (memcmp(header->magic, "WSBUNDLE", 8))
        return ws_fail(WS_INVALID, "%.250s is not a bundle. Make one with `woodstar compile MODEL -o BUNDLE`.", path);
    if (size >= sizeof *header && header->version != VERSION)
        return ws_fail(WS_STALE, "%.250s is a bundle of version %lu, and this library reads version %d. Upgrade it.",
                       path, (unsigned long)header->version, VERSION);
    if (size < sizeof *header || size < header->file_bytes)
        return ws_fail(WS_DAMAGED, "%.250s is cut short, at %llu bytes. Copy it again.", path,
                       (unsigned long long)size);
    bool fits = size == header->file_bytes && header->section_count <= MOST_SECTIONS &&
                sizeof *header + header->section_count * sizeof(section) <= header->head_bytes &&
                header->head_bytes <= header->body_start && header->body_start <= size &&
                header->body_start % 64 == 0 && header->resident_bytes <= size - header->body_start &&
                (header->kind == WS_LANGUAGE_BUNDLE || header->kind == WS_RANKING_BUNDLE);
    return fits ? WS_OK : damaged(path, "header");
}

static bool is_whole(const ws_bundle_header *head) {
    const section *sections = (const section *)(head + 1);
    for (const section *each = sections; each < sections + head->section_count; each++)
        if (each->offset % 8 || each->offset > head->head_bytes || each->bytes > head->head_bytes - each->offset)
            return false;
    return ws_checksum(0, (const char *)head + CHECKED_FROM, head->head_bytes - CHECKED_FROM) == head->head_checksum;
}

static ws_status map_head(const char *path, ws_file file, uint64_t size, const ws_bundle_header **out) {
    ws_bundle_header header = {0};
    size_t present = size < sizeof header ? (size_t)size : sizeof header;
    WS_TRY(ws_check_read(path, ws_os_read(file, 0, &header, present, present)));
    WS_TRY(check_header(path, &header, size));
    void *head;
    WS_TRY(ws_check_read(path, ws_map_file(path, file, (size_t)header.head_bytes, &head)));
    if (memcmp(head, &header, sizeof header) || !is_whole(head))
        return ws_unmap_file(head, (size_t)header.head_bytes), damaged(path, "head");
    *out = head;
    return WS_OK;
}

ws_status ws_bundle_open(const char *path, ws_file *file, const ws_bundle_header **head) {
    ws_file_state state;
    WS_TRY(ws_open_file(path, file, &state));
    ws_status status = map_head(path, *file, state.bytes, head);
    if (status != WS_OK) ws_os_close(*file);
    return status;
}

/* Read and not mapped, so that it adds nothing to the resident size. */
ws_status ws_bundle_verify(const char *path, ws_file file, const ws_bundle_header *head) {
    ws_buffer piece = {0};
    WS_TRY(ws_buffer_reserve(&piece, WS_CHECKSUM_PIECE));
    const char *problem = NULL;
    uint64_t sum = 0;
    for (uint64_t at = head->body_start; at < head->file_bytes && !problem; at += WS_CHECKSUM_PIECE) {
        size_t bytes = (size_t)(head->file_bytes - at < WS_CHECKSUM_PIECE ? head->file_bytes - at : WS_CHECKSUM_PIECE);
        problem = ws_os_read(file, at, piece.data, bytes, bytes);
        sum = ws_checksum(sum, piece.data, bytes);
    }
    ws_buffer_free(&piece);
    WS_TRY(ws_check_read(path, problem));
    return sum == head->body_checksum ? WS_OK : damaged(path, "weights");
}

ws_memory ws_bundle_section(const ws_bundle_header *head, const char *name) {
    const section *sections = (const section *)(head + 1);
    for (const section *each = sections; each < sections + head->section_count; each++)
        if (!strncmp(each->name, name, sizeof each->name))
            return (ws_memory){(const char *)head + each->offset, (size_t)each->bytes};
    return (ws_memory){0};
}
