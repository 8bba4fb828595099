/* Unicode's Normalization Form C (UAX #15), over the image's tables.
 *
 * A character's NFC traits are the order of its combining class, 0 for a starter, and a flag for those that change or
 * may join the one before. Nearly all text has no traits and is copied. The rest is handled a cluster at a time. */
#include <stdlib.h>
#include <string.h>

#include "vocab/encoder.h"

enum { COMBINING_CLASS = 0xFF, MOST_PARTS = 4 };

/* Hangul syllables are a leading consonant, a vowel and perhaps a trailing consonant, numbered in that order. */
enum { SYLLABLE = 0xAC00, LEAD = 0x1100, VOWEL = 0x1161, TRAIL = 0x11A7, LEADS = 19, VOWELS = 21, TRAILS = 28 };

static unsigned combining_class(const ws_image *vocab, uint32_t point) {
    return ws_point_value(&vocab->nfc_traits, point) & COMBINING_CLASS;
}

static int compare_points(const void *key, const void *row) {
    uint32_t a = *(const uint32_t *)key, b = *(const uint32_t *)row;
    return (a > b) - (a < b);
}

static int compare_pairs(const void *key, const void *row) {
    int first = compare_points(key, row);
    return first ? first : compare_points((const uint32_t *)key + 1, (const uint32_t *)row + 1);
}

/* Hangul syllables stay whole: nothing can come between their parts, so they would only be composed again. */
static size_t decompose(const ws_image *vocab, uint32_t point, uint32_t *out) {
    const ws_decomposition *row =
        bsearch(&point, vocab->decompositions, vocab->decomposition_count, sizeof *row, compare_points);
    size_t count = 0;
    for (; row && count < MOST_PARTS && row->parts[count]; count++) out[count] = row->parts[count];
    if (!count) out[count++] = point;
    return count;
}

/* The character that the two make, or 0. */
static uint32_t compose(const ws_image *vocab, uint32_t first, uint32_t second) {
    if (first - LEAD < LEADS && second - VOWEL < VOWELS)
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TRAILS;
    if (first - SYLLABLE < LEADS * VOWELS * TRAILS && (first - SYLLABLE) % TRAILS == 0 &&
        second - (TRAIL + 1) < TRAILS - 1)
        return first + second - TRAIL;
    uint32_t pair[] = {first, second};
    const ws_composition *row =
        bsearch(pair, vocab->compositions, vocab->composition_count, sizeof *row, compare_pairs);
    return row ? row->composed : 0;
}

/* A stable sort of marks by class, in one pass for each class that is present: linear, however long the run. */
static ws_status sort_marks(ws_encoder *encoder, const uint32_t *marks, size_t count, uint32_t *out) {
    for (unsigned current = 0, next; current <= COMBINING_CLASS; current = next) {
        next = COMBINING_CLASS + 1;
        for (size_t i = 0; i < count; i++) {
            unsigned class = combining_class(encoder->vocab, marks[i]);
            if (class == current) *out++ = marks[i];
            if (class > current && class < next) next = class;
        }
        WS_TRY(ws_worked(encoder, count));
    }
    return WS_OK;
}

/* Composes in place, and returns the new count. */
static size_t compose_all(const ws_image *vocab, uint32_t *points, size_t count) {
    uint32_t *starter = NULL;
    size_t kept = 0;
    unsigned last_class = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned class = combining_class(vocab, points[i]);
        bool reaches_starter = starter && (last_class == 0 || last_class < class);
        uint32_t composed = reaches_starter ? compose(vocab, *starter, points[i]) : 0;
        if (composed) {
            *starter = composed;
            continue;
        }
        if (!class) starter = &points[kept];
        last_class = class;
        points[kept++] = points[i];
    }
    return kept;
}

static ws_status append_point(ws_encoder *encoder, uint32_t point) {
    static const uint8_t lead_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = more; i; i--, point >>= 6) bytes[i] = 0x80 | (point & 0x3F);
    bytes[0] = (uint8_t)(lead_bits[more] | point);
    return ws_append(encoder, bytes, more + 1);
}

static ws_status append_cluster(ws_encoder *encoder, const uint8_t *start, const uint8_t *end, size_t characters) {
    const ws_image *vocab = encoder->vocab;
    uint8_t *limit = encoder->limit;
    uint32_t *points = ws_take(encoder, characters, 2 * MOST_PARTS * sizeof *points);
    if (!points) return ws_scratch_is_full();
    uint32_t *sorted = points + MOST_PARTS * characters;
    size_t count = 0;
    while (start < end) count += decompose(vocab, ws_next_point(&start, end), points + count);
    for (size_t first = 0, last; first < count; first = last) {
        for (last = first + 1; last < count && combining_class(vocab, points[last]);) last++;
        WS_TRY(sort_marks(encoder, points + first, last - first, sorted + first));
    }
    count = compose_all(vocab, sorted, count);
    for (size_t i = 0; i < count; i++) WS_TRY(append_point(encoder, sorted[i]));
    encoder->limit = limit;
    return WS_OK;
}

ws_status ws_append_nfc(ws_encoder *encoder, const uint8_t *start, const uint8_t *end) {
    const ws_point_map *traits = &encoder->vocab->nfc_traits;
    for (const uint8_t *at = start; at < end;) {
        /* A cluster is one character and all that follow it with traits. */
        const uint8_t *cluster = at;
        bool plain = !ws_point_value(traits, ws_next_point(&at, end));
        size_t characters = 1;
        for (const uint8_t *next = at; next < end && ws_point_value(traits, ws_next_point(&next, end)); at = next)
            characters++;
        if (plain && characters == 1) continue;
        WS_TRY(ws_append(encoder, start, (size_t)(cluster - start)));
        WS_TRY(append_cluster(encoder, cluster, at, characters));
        start = at;
    }
    return ws_append(encoder, start, (size_t)(end - start));
}
