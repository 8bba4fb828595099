/* Unicode's four normal forms (UAX #15), over the image's tables.
 *
 * A cluster is one character and all after it that may join it. Nearly every cluster is one character that does not
 * change, and is copied. Any other is decomposed, sorted and perhaps composed again. */
#include "vocab/rewrite.h"

/* Hangul syllables are a leading consonant, a vowel and perhaps a trailing consonant, numbered in that order. */
enum { SYLLABLE = 0xAC00, LEAD = 0x1100, VOWEL = 0x1161, TRAIL = 0x11A7, LEADS = 19, VOWELS = 21, TRAILS = 28 };

typedef struct {
    uint32_t point;
    uint32_t replaces; /* how many of the cluster's characters it stands for */
} part;

static bool composes(const ws_stage *stage) { return stage->table.size > 0; }
static bool is_syllable(uint32_t point) { return point - SYLLABLE < LEADS * VOWELS * TRAILS; }
static unsigned combining_class(const ws_stage *stage, part p) { return ws_record_of(stage, p.point).combining_class; }

/* Returns the count of the parts, and writes them unless `parts` is NULL. A syllable that would only be composed again
 * stays whole, as nothing can come between its letters. */
static size_t decompose(const ws_stage *stage, const uint8_t *start, const uint8_t *end, part *parts) {
    size_t count = 0;
    for (const uint8_t *at = start; at < end;) {
        size_t first = count;
        uint32_t point = ws_next_point(&at, end), index = point - SYLLABLE;
        ws_bytes text = ws_record_of(stage, point).text;
        uint32_t letters[] = {point, VOWEL + index / TRAILS % VOWELS, TRAIL + index % TRAILS};
        size_t letter_count = !text.size;
        if (is_syllable(point) && !composes(stage)) {
            letters[0] = LEAD + index / TRAILS / VOWELS;
            letter_count = index % TRAILS ? 3 : 2;
        }
        for (size_t i = 0; i < letter_count; i++, count++)
            if (parts) parts[count] = (part){letters[i], count == first};
        for (const uint8_t *next = text.bytes; next < text.bytes + text.size; count++) {
            point = ws_next_point(&next, text.bytes + text.size);
            if (parts) parts[count] = (part){point, count == first};
        }
    }
    return count;
}

/* The character that the two make, or 0. */
static uint32_t compose(const ws_stage *stage, uint32_t first, uint32_t second) {
    if (first - LEAD < LEADS && second - VOWEL < VOWELS)
        return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TRAILS;
    if (is_syllable(first) && (first - SYLLABLE) % TRAILS == 0 && second - (TRAIL + 1) < TRAILS - 1)
        return first + second - TRAIL;
    const ws_composition *rows = (const ws_composition *)stage->table.bytes;
    for (size_t low = 0, high = stage->table.size / sizeof *rows; low < high;) {
        size_t middle = low + (high - low) / 2;
        ws_composition row = rows[middle];
        if (row.first == first && row.second == second) return row.composed < WS_CODE_POINTS ? row.composed : 0;
        if (row.first < first || (row.first == first && row.second < second))
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* A stable sort of marks by class, in one pass for each class that is present: linear, however long the run. */
static ws_status sort_marks(const ws_rewriter *self, const part *marks, size_t count, part *out) {
    for (unsigned current = 0, next; current <= UINT8_MAX; current = next) {
        next = UINT8_MAX + 1;
        for (size_t i = 0; i < count; i++) {
            unsigned class = combining_class(self->stage, marks[i]);
            if (class == current) *out++ = marks[i];
            if (class > current && class < next) next = class;
        }
        WS_TRY(ws_worked(self->encoder, count));
    }
    return WS_OK;
}

/* Composes in place, and returns the new count. */
static size_t compose_all(const ws_stage *stage, part *parts, size_t count) {
    part *starter = NULL;
    size_t kept = 0;
    unsigned last_class = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned class = combining_class(stage, parts[i]);
        bool reaches_starter = starter && (last_class == 0 || last_class < class);
        uint32_t composed = reaches_starter ? compose(stage, starter->point, parts[i].point) : 0;
        if (composed) {
            *starter = (part){composed, starter->replaces + parts[i].replaces};
            continue;
        }
        if (!class) starter = &parts[kept];
        last_class = class;
        parts[kept++] = parts[i];
    }
    return kept;
}

/* As in the reference, parts take the places of the old characters in order, however they were sorted. One that
 * replaces none shares the place before it. */
static ws_status put_part(ws_rewriter *self, part p, const uint8_t *cluster) {
    static const uint8_t lead_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t more = (p.point >= 0x80) + (p.point >= 0x800) + (p.point >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = more; i; i--, p.point >>= 6) bytes[i] = 0x80 | (p.point & 0x3F);
    bytes[0] = (uint8_t)(lead_bits[more] | p.point);
    const uint8_t *source = p.replaces || self->at == cluster ? self->at : ws_point_start(self->at - 1, cluster);
    for (; p.replaces; p.replaces--) self->at = ws_after_point(self->at, self->end);
    return ws_put(self, (ws_bytes){bytes, more + 1}, source, ws_after_point(source, self->end));
}

ws_status ws_normalize_cluster(ws_rewriter *self) {
    const ws_stage *stage = self->stage;
    const uint8_t *end = self->at;
    bool changes = ws_record_of(stage, ws_next_point(&end, self->end)).flags & WS_RECORD_CHANGES;
    for (const uint8_t *next = end;
         next < self->end && ws_record_of(stage, ws_next_point(&next, self->end)).flags & WS_RECORD_JOINS; end = next)
        changes = true;
    if (ws_undecided(self, end)) return WS_OK;
    if (!changes) return ws_keep(self, end);

    uint8_t *limit = self->encoder->limit;
    size_t count = decompose(stage, self->at, end, NULL);
    part *parts = ws_take(self->encoder, count, 2 * sizeof *parts);
    if (!parts) return ws_scratch_is_full();
    part *sorted = parts + decompose(stage, self->at, end, parts);
    for (size_t first = 0, last; first < count; first = last) {
        for (last = first + 1; last < count && combining_class(stage, parts[last]);) last++;
        WS_TRY(sort_marks(self, parts + first, last - first, sorted + first));
    }
    if (composes(stage)) count = compose_all(stage, sorted, count);
    const uint8_t *cluster = self->at;
    for (size_t i = 0; i < count; i++) WS_TRY(put_part(self, sorted[i], cluster));
    self->encoder->limit = limit;
    self->at = end;
    return WS_OK;
}
