/* A signal handler reads the list, so it has no lock, and its entries are used again but never freed. */
#include "runtime/mappings.h"

#include <stdlib.h>
#include <string.h>

#include "include/woodstar.h"

enum { UNUSED, CLAIMED }; /* in the place of a start */

typedef struct mapping {
    struct mapping *next;
    _Atomic uintptr_t start;
    _Atomic size_t bytes;
    char *message;
} mapping;

static mapping *_Atomic mappings;

static char *message_about(const char *path) {
    static const char before[] = "woodstar: ", after[] = " was cut short or became unreadable while in use. Replace "
                                                         "such a file only by renaming another over it.\n";
    char *message = malloc(sizeof before + strlen(path) + sizeof after);
    if (!message) return NULL;
    char *end = strcpy(message, before) + strlen(before);
    for (; *path; path++) *end++ = (unsigned char)*path < ' ' ? '?' : *path; /* it may go to a terminal */
    strcpy(end, after);
    return message;
}

static mapping *claim_entry(void) {
    for (mapping *each = mappings; each; each = each->next)
        if (each->start == UNUSED && atomic_compare_exchange_strong(&each->start, &(uintptr_t){UNUSED}, CLAIMED))
            return each;
    mapping *made = calloc(1, sizeof *made);
    if (!made) return NULL;
    made->start = CLAIMED;
    while (!atomic_compare_exchange_weak(&mappings, &made->next, made)) continue;
    return made;
}

bool ws_remember_mapping(const char *path, const void *memory, size_t bytes) {
    char *message = message_about(path);
    mapping *entry = message ? claim_entry() : NULL;
    if (!entry) return free(message), false;
    entry->message = message, entry->bytes = bytes;
    entry->start = (uintptr_t)memory;
    return true;
}

void ws_forget_mapping(const void *memory) {
    for (mapping *each = mappings; each && memory; each = each->next) {
        if (each->start != (uintptr_t)memory) continue;
        char *message = each->message;
        each->start = UNUSED;
        free(message);
        return;
    }
}

const char *ws_map_file(const char *path, ws_file file, size_t bytes, void **memory) {
    void *mapped;
    const char *problem = ws_os_map_file(file, bytes, &mapped);
    if (problem) return problem;
    if (!ws_remember_mapping(path, mapped, bytes)) return ws_os_unmap(mapped, bytes), "There is not enough memory";
    *memory = mapped;
    return NULL;
}

void ws_unmap_file(void *memory, size_t bytes) {
    ws_forget_mapping(memory);
    ws_os_unmap(memory, bytes);
}

/* The entry that has the address stays as it is, since that is in use. Others may change meanwhile. */
static const char *explain(const void *address) {
    for (const mapping *each = mappings; each; each = each->next) {
        const uintptr_t start = each->start;
        if (start > CLAIMED && (uintptr_t)address - start < each->bytes && each->start == start) return each->message;
    }
    return NULL;
}

void ws_report_file_faults(void) { ws_os_catch_file_faults(explain); }
