/* What the stages that change the text share. */
#pragma once

#include "vocab/encoder.h"

typedef struct {
    ws_encoder *encoder;
    const ws_stage *stage;
    size_t index;
    ws_copy *copy;
    const uint8_t *at, *end; /* the input that is left */
    bool open;
    bool at_start; /* of the whole piece */
} ws_rewriter;

/* Each rewrites the unit at `at`, such as a character or a match, and steps over it. If the unit may go on beyond an
 * open piece, it does nothing. */
ws_status ws_normalize_cluster(ws_rewriter *self);
ws_status ws_apply_precompiled(ws_rewriter *self);

/* Writes whole characters that stand for the input from `start` to `end`. */
ws_status ws_put(ws_rewriter *self, ws_bytes text, const uint8_t *start, const uint8_t *end);

/* Copies the input up to `end`, and steps over it. */
ws_status ws_keep(ws_rewriter *self, const uint8_t *end);

static inline bool ws_undecided(const ws_rewriter *self, const uint8_t *seen) {
    return self->open && seen == self->end;
}

typedef struct {
    uint8_t flags, combining_class;
    ws_bytes text;
} ws_record;

static inline ws_record ws_record_of(const ws_stage *stage, uint32_t point) {
    size_t offset = ws_point_value(&stage->map, point);
    const uint8_t *record = stage->text.bytes + offset;
    return (ws_record){record[0], record[1], {record + 3, offset + 3 + record[2] <= stage->text.size ? record[2] : 0}};
}
