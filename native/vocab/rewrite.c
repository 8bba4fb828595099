/* The stages that change the text. Each writes to its own buffer, which it passes on when that is full or the piece
 * ends. Runs of ASCII go through a table, and all else a unit at a time. */
#include "vocab/rewrite.h"

#include <string.h>

static ws_status flush(ws_rewriter *self) {
    ws_copy *copy = self->copy;
    ws_piece written = {copy->bytes, copy->bytes + copy->size, true};
    WS_TRY(ws_encode_piece(self->encoder, self->index + 1, &written));
    size_t used = (size_t)(written.start - copy->bytes);
    if (!used) return ws_scratch_is_full();
    copy->size -= used;
    memmove(copy->bytes, copy->bytes + used, copy->size);
    if (copy->origins) memmove(copy->origins, copy->origins + used, copy->size * sizeof *copy->origins);
    return WS_OK;
}

static inline ws_status make_room(ws_rewriter *self, size_t size) {
    while (self->copy->capacity - self->copy->size < size) WS_TRY(flush(self));
    return WS_OK;
}

static inline void count_written(ws_copy *copy, size_t size) {
    if (!size) return;
    if (copy->holds_start) copy->origins[copy->size].start = 0;
    copy->size += size;
    copy->has_output = true;
    copy->holds_start = false;
}

/* Each of the next bytes of the input has been written as one byte. */
static inline void step_over(ws_rewriter *self, size_t size) {
    ws_copy *copy = self->copy;
    for (size_t i = 0; copy->origins && i < size; i++)
        copy->origins[copy->size + i] = ws_origin(self->encoder, self->index, self->at + i, self->at + i + 1);
    count_written(copy, size);
    self->at += size;
}

ws_status ws_put(ws_rewriter *self, ws_bytes text, const uint8_t *start, const uint8_t *end) {
    ws_copy *copy = self->copy;
    /* Stages that each lengthen the text would otherwise multiply it without bound. */
    if ((self->encoder->rewrites_left -= (int64_t)text.size) < 0)
        return ws_fail(WS_INVALID, "This vocabulary's rules write over 256 times the text's size, the limit.");
    WS_TRY(make_room(self, text.size));
    memcpy(copy->bytes + copy->size, text.bytes, text.size);
    for (size_t i = 0; copy->origins && i < text.size; i++)
        copy->origins[copy->size + i] = ws_origin(self->encoder, self->index, start, end);
    count_written(copy, text.size);
    return WS_OK;
}

ws_status ws_keep(ws_rewriter *self, const uint8_t *end) {
    ws_copy *copy = self->copy;
    while (self->at < end) {
        WS_TRY(make_room(self, 4));
        size_t size = (size_t)(end - self->at), room = copy->capacity - copy->size;
        if (size > room) size = (size_t)(ws_point_start(self->at + room, self->at) - self->at);
        memcpy(copy->bytes + copy->size, self->at, size);
        step_over(self, size);
    }
    return WS_OK;
}

/* The last character of a run is left if the one after it might combine with it. */
static void translate_ascii(ws_rewriter *self, const uint8_t *stop) {
    ws_copy *copy = self->copy;
    const uint8_t *table = self->stage->ascii, *in = self->at;
    uint8_t *out = copy->bytes + copy->size;
    size_t size = 0, most = (size_t)(stop - in), room = copy->capacity - copy->size;
    if (most > room) most = room;
    for (; size < most && in[size] < 0x80 && table[in[size]] < 0x80; size++) out[size] = table[in[size]];
    if (size && self->stage->kind >= WS_STAGE_FORM && in + size < self->end && in[size] >= 0x80) size--;
    step_over(self, size);
}

static ws_status prepend(ws_rewriter *self, const uint8_t *stop) {
    ws_bytes prefix = self->stage->text;
    const uint8_t *start = self->at, *second = ws_after_point(start, self->end);
    bool wanted = self->at_start;
    if (wanted && self->stage->mode != WS_PREPEND_ALWAYS)
        wanted =
            *start != ' ' && ((size_t)(self->end - start) < prefix.size || memcmp(start, prefix.bytes, prefix.size));
    if (wanted && self->stage->mode == WS_PREPEND_IF_MISSING_AT_START)
        wanted = ws_origin(self->encoder, self->index, start, second).start == 0;
    if (wanted) WS_TRY(ws_put(self, prefix, start, second));
    return ws_keep(self, stop);
}

/* As in the reference, a replacement comes from the last character of its match. */
static ws_status replace_match(ws_rewriter *self, const uint8_t *stop) {
    if (self->stage->mode & WS_REPLACE_ANCHORED && !self->at_start) return ws_keep(self, stop);
    const uint8_t *start = self->at, *seen;
    const uint8_t *end = ws_match_end(self->encoder->vocab, self->stage, start, self->end, &seen);
    if (ws_undecided(self, seen)) return WS_OK;
    WS_TRY(ws_reread(self->encoder, (size_t)(seen - end)));
    if (end == start) return ws_keep(self, ws_after_point(start, self->end));
    self->at = end;
    return ws_put(self, self->stage->text, ws_point_start(end - 1, start), end);
}

static ws_status strip_spaces(ws_rewriter *self) {
    const uint8_t *end = self->at;
    while (ws_step_over(self->encoder->vocab, &end, self->end, WS_TRAIT_SPACE)) continue;
    if (end == self->at) return ws_keep(self, ws_after_point(end, self->end));
    if (ws_undecided(self, end)) return WS_OK;
    uint32_t sides = (self->at_start ? WS_STRIP_LEFT : 0) | (end == self->end ? WS_STRIP_RIGHT : 0);
    if (sides & self->stage->mode) self->at = end;
    return ws_keep(self, end);
}

static ws_status map_character(ws_rewriter *self) {
    const uint8_t *start = self->at, *end = start;
    ws_record record = ws_record_of(self->stage, ws_next_point(&end, self->end));
    if (!record.flags) return ws_keep(self, end);
    self->at = end;
    if (!(record.flags & WS_RECORD_PADDED)) return ws_put(self, record.text, start, end);
    uint8_t padded[6] = {' ', ' ', ' ', ' ', ' ', ' '};
    for (const uint8_t *at = start; at < end; at++) padded[1 + at - start] = *at;
    return ws_put(self, (ws_bytes){padded, (size_t)(end - start) + 2}, start, end);
}

static ws_status rewrite_unit(ws_rewriter *self, const uint8_t *stop) {
    switch (self->stage->kind) {
    case WS_STAGE_PREPEND: return prepend(self, stop);
    case WS_STAGE_REPLACE: return replace_match(self, stop);
    case WS_STAGE_STRIP: return strip_spaces(self);
    case WS_STAGE_MAP: return map_character(self);
    case WS_STAGE_FORM: return ws_normalize_cluster(self);
    default: return ws_apply_precompiled(self);
    }
}

ws_status ws_rewrite(ws_encoder *encoder, size_t index, ws_piece *piece) {
    ws_copy *copy = &encoder->states[index].copy;
    ws_rewriter self = {encoder, &encoder->vocab->stages[index], index, copy, piece->start, piece->end, piece->open,
                        false};
    const uint8_t *stop = piece->open ? ws_point_start(piece->end - 1, piece->start) : piece->end;
    while (self.at < stop) {
        const uint8_t *before = self.at;
        translate_ascii(&self, stop);
        if (self.at >= stop) break;
        const uint8_t *unit = self.at;
        self.at_start = !copy->begun && unit == piece->start;
        WS_TRY(rewrite_unit(&self, stop));
        if (self.at == unit) break;
        WS_TRY(ws_worked(encoder, (size_t)(self.at - before)));
    }
    if (piece->open) {
        copy->begun |= self.at > piece->start;
        piece->start = self.at;
        return WS_OK;
    }
    size_t size = copy->size;
    copy->size = 0;
    copy->begun = copy->has_output = copy->holds_start = false;
    return ws_encode_whole(encoder, index + 1, copy->bytes, copy->bytes + size);
}
