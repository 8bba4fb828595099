/* SentencePiece's precompiled character map: a double-array trie in the layout of Darts-clone, whose values are offsets
 * of strings that end in a zero.
 *
 * SentencePiece replaces the longest key at each place. `tokenizers` goes by grapheme clusters instead: a short one is
 * replaced whole if any key starts it, by the shortest key's string, and any other character by character. */
#include <string.h>

#include "vocab/rewrite.h"

enum { SHORT_CLUSTER = 5, HAS_VALUE = 1 << 8 };

typedef struct {
    const uint8_t *end; /* of the key; NULL if there is none */
    const uint8_t *seen;
    ws_bytes text;
} rule;

static uint32_t to_children(uint32_t unit) { return unit >> 10 << (unit >> 6 & 8); }

static rule find_rule(const ws_stage *stage, const uint8_t *at, const uint8_t *end, bool longest) {
    const uint32_t *units = (const uint32_t *)stage->table.bytes;
    size_t count = stage->table.size / sizeof *units;
    rule found = {0};
    for (uint32_t index = to_children(units[0]); at < end && *at && (longest || !found.end); at++) {
        index ^= *at;
        if (index >= count || (units[index] & 0x800000FFu) != *at) break;
        uint32_t unit = units[index];
        index ^= to_children(unit);
        size_t offset = unit & HAS_VALUE && index < count ? units[index] & INT32_MAX : SIZE_MAX;
        if (offset >= stage->text.size) continue;
        const uint8_t *text = stage->text.bytes + offset, *zero = memchr(text, 0, stage->text.size - offset);
        if (zero) found = (rule){at + 1, NULL, {text, (size_t)(zero - text)}};
    }
    found.seen = at;
    return found;
}

/* As in `tokenizers`, each new character comes from the old one in its place, or else from the last. And what is
 * deleted at the start of the text leaves its place to what follows. */
static ws_status put_in_place(ws_rewriter *self, ws_bytes text, const uint8_t *end) {
    const uint8_t *old = self->at;
    self->at = end;
    ws_copy *copy = self->copy;
    if (!copy->origins) return ws_put(self, text, old, end);
    if (!text.size && !copy->has_output)
        copy->holds_start |= ws_origin(self->encoder, self->index, old, end).start == 0;
    for (const uint8_t *at = text.bytes, *limit = at + text.size, *next; at < limit; at = next) {
        const uint8_t *old_end = ws_after_point(old, end);
        next = ws_after_point(at, limit);
        WS_TRY(ws_put(self, (ws_bytes){at, (size_t)(next - at)}, old, old_end));
        if (old_end < end) old = old_end;
    }
    return WS_OK;
}

static ws_status replace_longest(ws_rewriter *self) {
    rule found = find_rule(self->stage, self->at, self->end, true);
    if (ws_undecided(self, found.seen)) return WS_OK;
    const uint8_t *start = self->at, *end = found.end ? found.end : ws_after_point(start, self->end);
    WS_TRY(ws_reread(self->encoder, found.seen > end ? (size_t)(found.seen - end) : 0));
    if (!found.end) return ws_keep(self, end);
    self->at = end;
    return ws_put(self, found.text, start, end);
}

static ws_status replace_cluster(ws_rewriter *self) {
    const uint8_t *seen, *end = ws_match_end(self->encoder->vocab, self->stage, self->at, self->end, &seen);
    if (ws_undecided(self, seen)) return WS_OK;
    if (end == self->at) end = ws_after_point(end, self->end);
    for (const uint8_t *part = end - self->at <= SHORT_CLUSTER ? end : NULL; self->at < end; part = NULL) {
        const uint8_t *next = ws_after_point(self->at, end);
        if (!part) part = next;
        rule found = find_rule(self->stage, self->at, part, false);
        WS_TRY(found.end ? put_in_place(self, found.text, part) : ws_keep(self, next));
    }
    return WS_OK;
}

ws_status ws_apply_precompiled(ws_rewriter *self) {
    return self->stage->moves ? replace_cluster(self) : replace_longest(self);
}
