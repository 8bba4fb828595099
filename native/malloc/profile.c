#include "profile.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "blocks.h"
#include "segments.h"

/* A row for each class, then one for each doubling of the runs. */
enum { FORMAT_VERSION = 1, ROWS = CLASSES + 64 };
static const char *const level_names[LEVELS] = {"thread_cache", "shared_caches", "batch_exchange", "class_lists",
                                                "heap"};

typedef struct {
    struct {
        atomic_size_t allocations, frees, requested_bytes, given_bytes;
    } rows[ROWS];
    atomic_size_t hits[LEVELS], live_bytes, held_bytes, peak_live_bytes, peak_held_bytes;
} Counts;

static Counts counts;
static char folder[PATH_MAX];

static size_t row_for(size_t bytes) {
    return bytes <= MAX_MEDIUM ? class_for(bytes) : CLASSES + highest_bit(bytes - 1) + 1;
}

static void raise_peak(atomic_size_t *peak, size_t value) {
    for (size_t seen = PEEK(*peak); seen < value && !atomic_compare_exchange_weak(peak, &seen, value);) continue;
}

void count_hit(Level level) { counts.hits[level]++; }

void count_held(ptrdiff_t bytes) { counts.held_bytes += (size_t)bytes; }

void count_live(ptrdiff_t bytes) {
    raise_peak(&counts.peak_live_bytes, atomic_fetch_add(&counts.live_bytes, (size_t)bytes) + (size_t)bytes);
    raise_peak(&counts.peak_held_bytes, counts.held_bytes + giants_bytes);
}

void count_taken(void *block, size_t bytes) {
    size_t given = block_bytes(block), row = row_for(given);
    counts.rows[row].allocations++;
    counts.rows[row].requested_bytes += bytes;
    counts.rows[row].given_bytes += given;
    count_live((ptrdiff_t)given);
}

void count_given(void *block) {
    size_t bytes = block_is_ours(block) ? block_bytes(block) : 0;
    if (!bytes) return;
    counts.rows[row_for(bytes)].frees++;
    count_live(-(ptrdiff_t)bytes);
}

/* In whole numbers, since the program's locale might write a decimal comma. */
static void write_waste(FILE *file, const char *name, size_t used, size_t all) {
    size_t parts = used < all ? (size_t)(1e4 * (double)(all - used) / (double)all) : 0;
    fprintf(file, "  \"%s\": %zu.%04zu,\n", name, parts / 10000, parts % 10000);
}

static void write_counts(FILE *file, const Counts *seen) {
    size_t requested = 0, given = 0;
    for (size_t row = 0; row < ROWS; row++) {
        requested += seen->rows[row].requested_bytes;
        given += seen->rows[row].given_bytes;
    }
    fprintf(file, "{\n  \"version\": %d,\n  \"live_bytes\": %zu,\n", FORMAT_VERSION, seen->live_bytes);
    fprintf(file, "  \"peak_live_bytes\": %zu,\n  \"peak_held_bytes\": %zu,\n", seen->peak_live_bytes,
            seen->peak_held_bytes);
    write_waste(file, "internal_fragmentation", requested, given);
    write_waste(file, "external_fragmentation", seen->peak_live_bytes, seen->peak_held_bytes);
    for (Level level = 0; level < LEVELS; level++)
        fprintf(file, "%s\"%s\": %zu", level ? ", " : "  \"level_hits\": {", level_names[level], seen->hits[level]);
    fputs("},\n  \"size_classes\": [", file);
    const char *comma = "";
    for (size_t row = 1; row < ROWS; row++) {
        if (!seen->rows[row].allocations && !seen->rows[row].frees) continue;
        size_t bytes = row < CLASSES ? size_classes[row].bytes : (size_t)1 << (row - CLASSES);
        fprintf(file, "%s\n    {\"up_to_bytes\": %zu, \"allocations\": %zu, \"frees\": %zu, \"requested_bytes\": %zu}",
                comma, bytes, seen->rows[row].allocations, seen->rows[row].frees, seen->rows[row].requested_bytes);
        comma = ",";
    }
    fputs("\n  ]\n}\n", file);
}

/* At the start, because the program may change its folder and its environment. */
__attribute__((constructor)) static void choose_folder(void) {
    int saved = errno;
    const char *chosen = secure_getenv("WOODSTAR_MALLOC_PROFILE");
    if (!chosen || !*chosen) chosen = ".";
    if (!realpath(chosen, folder)) snprintf(folder, sizeof folder, "%s", chosen);
    errno = saved;
}

__attribute__((destructor)) static void write_profile(void) {
    const Counts seen = counts; /* before stdio allocates for the file */
    char path[PATH_MAX + 64], draft[sizeof path + 8];
    snprintf(path, sizeof path, "%s/woodstar-malloc-%d.json", folder, getpid());
    snprintf(draft, sizeof draft, "%s.part", path);
    unlink(draft);
    FILE *file = fopen(draft, "wxe");
    if (file) {
        write_counts(file, &seen);
        bool is_whole = !ferror(file);
        if (fclose(file) == 0 && is_whole && rename(draft, path) == 0) return;
    }
    dprintf(STDERR_FILENO, "woodstar malloc: can't write %s: %s\n", path, strerror(errno));
    unlink(draft);
}
