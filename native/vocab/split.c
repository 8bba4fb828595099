/* Cuts a piece where a pattern matches. Python has compiled the pattern to a deterministic automaton.
 *
 * A move is WS_MOVE_MATCHED if a match ends *before* its character: deciding one character late is what lets a pattern
 * look ahead. It is WS_MOVE_OVER if no longer match is possible. Nearly always both come together. Such a move `cuts`,
 * and leads to where the character takes a new search, so scanning needs no branch at the end of a word, which could
 * not be predicted. Only a move that is WS_MOVE_STUCK calls for going back.
 *
 * The first state starts a search. The second does the same in a gap between matches, and cuts where that ends. */
#include "vocab/encoder.h"
#include "vocab/lookup.h"

/* In a larger batch of spans, more new words can be learned together. It gets a small share of the scratch. */
enum { SMALLEST_BATCH = 64, LARGEST_BATCH = 1024, SCRATCH_PER_SPAN = 256 };
enum { SHORT_STRETCH = 8, STRETCH = 128, LONG_STRETCH = 1 << 16 }; /* bytes that are scanned in one go */

/* Bytes below `direct` have their own traits in `of_byte`. */
typedef struct {
    ws_point_map of_point;
    const uint16_t *of_byte;
    unsigned direct;
} classes;

static inline classes classes_for(const ws_image *vocab, const ws_stage *stage) {
    if (stage->kind == WS_STAGE_SPLIT && stage->mode & WS_SPLIT_BYTES)
        return (classes){vocab->traits, vocab->byte_traits, 256};
    return (classes){vocab->traits, vocab->traits.values + (size_t)vocab->traits.blocks[0] * WS_POINT_BLOCK, 128};
}

static inline size_t next_class(const classes *of, const uint8_t **at, const uint8_t *end) {
    if (__builtin_expect(**at < of->direct, 1)) return of->of_byte[*(*at)++] & WS_TRAIT_CLASS;
    return ws_point_value(&of->of_point, ws_next_point(at, end)) & WS_TRAIT_CLASS;
}

const uint8_t *ws_match_end(const ws_image *vocab, const ws_stage *stage, const uint8_t *start, const uint8_t *end,
                            const uint8_t **seen) {
    classes of = classes_for(vocab, stage);
    const uint8_t *at = start, *matched = start;
    ws_move move = {0};
    while (!(move.flags & WS_MOVE_OVER) && at < end) {
        const uint8_t *before = at;
        move = stage->moves[move.row + next_class(&of, &at, end)];
        if (move.flags & WS_MOVE_MATCHED) matched = before;
    }
    *seen = at;
    bool to_the_end =
        !(move.flags & WS_MOVE_OVER) && stage->moves[move.row + vocab->class_count].flags & WS_MOVE_MATCHED;
    return to_the_end ? at : matched;
}

/* Finds spans, matches and gaps alike. Each is noted as twice the offset of its end, plus 1 for a match. */
typedef struct {
    const ws_stage *stage;
    ws_piece piece;
    const uint8_t *at;
    size_t row;
    uint32_t *spans; /* [-1] is the one before these */
    size_t count;
} scanner;

static inline void note_span(scanner *scan, const uint8_t *end, bool is_match) {
    scan->spans[scan->count++] = 2 * (uint32_t)(end - scan->piece.start) + is_match;
    scan->at = end;
    scan->row = 0;
}

/* Returns whether it got stuck. */
static bool scan_stretch(const ws_image *vocab, scanner *scan, ptrdiff_t bytes) {
    classes of = classes_for(vocab, scan->stage);
    const ws_move *moves = scan->stage->moves;
    const uint8_t *at = scan->at, *start = scan->piece.start, *end = scan->piece.end;
    const uint8_t *stop = end - at > bytes ? at + bytes : end;
    uint32_t *span = scan->spans + scan->count;
    size_t row = scan->row;
    unsigned flags;
    do {
        uint32_t offset = (uint32_t)(at - start);
        const ws_move *column = moves + next_class(&of, &at, end);
        __asm__("" : "+r"(column)); /* keeps that addition out of the chain from one state to the next */
        flags = column[row].flags;
        *span = 2 * offset + (flags & WS_MOVE_MATCHED);
        span += column[row].cuts;
        row = column[row].row;
    } while (at < stop && !(flags & WS_MOVE_STUCK));
    scan->at = at;
    scan->row = row;
    scan->count = (size_t)(span - scan->spans);
    return flags & WS_MOVE_STUCK;
}

/* Each move waits for the one before it, so two at once are twice as fast. This stops short of any trouble, and of the
 * piece's end, and returns whether it has moved. */
static bool scan_ascii(const ws_image *vocab, const ws_ascii_tables *tables, scanner *scan, size_t enough) {
    const uint8_t *at = scan->at, *end = scan->piece.end, *doubles = (const uint8_t *)tables->doubles;
    uint32_t *span = scan->spans + scan->count, *full = scan->spans + enough;
    uint64_t both = 0x100000001, places = 2 * (uint64_t)(at - scan->piece.start) * both;
    size_t row = scan->row, next = row * (vocab->class_count + 1) * sizeof(ws_double_move);
    if (end - at > LONG_STRETCH) end = at + LONG_STRETCH;
    while (end - at > 8 && span < full && !(ws_load64(at) & WS_HIGH_BITS)) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++, at += 2, places += 4 * both) {
            const uint8_t *column = doubles + tables->firsts[at[0]] + tables->seconds[at[1]];
            __asm__("" : "+r"(column));
            const ws_double_move *move = (const ws_double_move *)(column + next);
            if (__builtin_expect(move->gets_stuck, 0)) goto done;
            uint64_t spans = places + move->spans;
            size_t cuts = move->cuts;
            row = move->row, next = move->next;
            memcpy(span, &spans, sizeof spans);
            span += cuts;
        }
    }
done:
    scan->row = row;
    scan->count = (size_t)(span - scan->spans);
    bool has_moved = at > scan->at;
    scan->at = at;
    return has_moved;
}

/* The search that began after the last span has gone too far. It ends at its best match, or else its first character
 * is a gap. */
static ws_status go_back(ws_encoder *encoder, scanner *scan) {
    const uint8_t *start = scan->piece.start + scan->spans[(ptrdiff_t)scan->count - 1] / 2, *seen;
    const uint8_t *end = ws_match_end(encoder->vocab, scan->stage, start, scan->piece.end, &seen);
    bool is_match = end > start;
    classes of = classes_for(encoder->vocab, scan->stage);
    if (!is_match) next_class(&of, &end, scan->piece.end);
    size_t unused = scan->at > end ? (size_t)(scan->at - end) : 0;
    note_span(scan, end, is_match);
    return ws_reread(encoder, unused);
}

static bool is_finished(const ws_image *vocab, const scanner *scan) {
    bool undecided = scan->piece.open && scan->row != vocab->class_count + 1;
    return scan->at == scan->piece.end && (scan->row == 0 || undecided);
}

static ws_status scan_batch(ws_encoder *encoder, scanner *scan, size_t enough) {
    const ws_image *vocab = encoder->vocab;
    const uint8_t *end = scan->piece.end;
    const ws_ascii_tables *ascii = encoder->ascii;
    if (ascii && scan->stage != &vocab->stages[ascii->stage]) ascii = NULL;
    while (scan->count < enough && !is_finished(vocab, scan)) {
        if (scan->at < end) {
            const uint8_t *before = scan->at;
            bool was_ascii = ascii && scan_ascii(vocab, ascii, scan, enough);
            bool stuck = scan_stretch(vocab, scan, was_ascii ? SHORT_STRETCH : STRETCH);
            WS_TRY(ws_worked(encoder, (size_t)(scan->at - before)));
            if (stuck) WS_TRY(go_back(encoder, scan));
        } else if (scan->row == vocab->class_count + 1) {
            note_span(scan, end, false);
        } else if (scan->stage->moves[scan->row + vocab->class_count].flags & WS_MOVE_MATCHED) {
            note_span(scan, end, true);
        } else {
            WS_TRY(go_back(encoder, scan));
        }
    }
    return WS_OK;
}

/* Gathers spans into the parts that go on to the next stage. A span's kind is 1 for a match, and 0 for a gap. */
enum { NO_SPAN = 2 };
enum { GAP_MATCH = 2, MATCH_GAP = 4, MATCH_MATCH = 8, ANY = 14 };
typedef struct {
    unsigned parts_at;         /* bit 2 * kind before + kind after: whether a part ends between two such spans */
    unsigned keeps;            /* bit kind: whether a part that ends in such a span goes on */
    uint32_t start, end, kind; /* the part so far, and its last span */
} cutter;

static cutter cutter_for(uint32_t mode) {
    bool invert = mode & WS_SPLIT_INVERT;
    cutter cut = {ANY, 3, 0, 0, NO_SPAN};
    switch (mode & WS_SPLIT_BEHAVIOR) {
    case WS_SPLIT_REMOVED: cut.keeps = invert ? 2 : 1; break;
    case WS_SPLIT_WITH_PREVIOUS: cut.parts_at ^= invert ? MATCH_GAP : GAP_MATCH; break;
    case WS_SPLIT_WITH_NEXT: cut.parts_at ^= invert ? GAP_MATCH : MATCH_GAP; break;
    case WS_SPLIT_CONTIGUOUS: cut.parts_at ^= MATCH_MATCH; break;
    }
    return cut;
}

static size_t gather(cutter *state, const uint32_t *spans, size_t count, ws_vocab_span *parts) {
    cutter cut = *state;
    ws_vocab_span *part = parts;
    uint32_t all_match = cut.kind;
    for (size_t i = 0; i < count; i++) all_match &= spans[i];
    if (count && all_match == 1 && cut.parts_at & MATCH_MATCH && cut.keeps & 2) { /* the usual case, in vectors */
        parts[0] = (ws_vocab_span){cut.start, cut.end};
        for (size_t i = 1; i < count; i++) parts[i] = (ws_vocab_span){(spans - 1)[i - 1] / 2, spans[i - 1] / 2};
        state->start = parts[count - 1].end;
        state->end = spans[count - 1] / 2;
        return count;
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t kind = spans[i] & 1, ends = cut.parts_at >> (2 * cut.kind + kind) & 1;
        *part = (ws_vocab_span){cut.start, cut.end};
        part += ends & cut.keeps >> cut.kind;
        cut.start = ends ? cut.end : cut.start;
        cut.end = spans[i] / 2;
        cut.kind = kind;
    }
    *state = cut;
    return (size_t)(part - parts);
}

static ws_status pass_on(ws_encoder *encoder, size_t index, ws_piece piece, const ws_vocab_span *parts, size_t count) {
    bool *resumes = &encoder->states[index].split.resumes;
    if (count && *resumes) { /* the end of a word is no word for the memo */
        *resumes = false;
        WS_TRY(ws_encode_whole(encoder, index + 1, piece.start + parts->start, piece.start + parts->end));
        parts++, count--;
    }
    if (encoder->memo && encoder->vocab->stages[index].mode & WS_SPLIT_WORDS)
        return ws_recall(encoder, WS_MEMO_WORD, ws_encode_piece, index + 1, piece, parts, count);
    for (size_t i = 0; i < count; i++)
        WS_TRY(ws_encode_whole(encoder, index + 1, piece.start + parts[i].start, piece.start + parts[i].end));
    return WS_OK;
}

/* The last part of an open piece waits, unless it is all gap: a scan can resume anywhere in that. */
static ws_status hold_last(ws_encoder *encoder, size_t index, ws_piece *piece, const cutter *cut) {
    ws_piece last = {piece->start + cut->start, piece->start + cut->end, true};
    uint32_t behavior = encoder->vocab->stages[index].mode & WS_SPLIT_BEHAVIOR;
    if (cut->kind == 0 && behavior != WS_SPLIT_WITH_PREVIOUS && behavior != WS_SPLIT_WITH_NEXT) {
        if (cut->keeps & 1) {
            encoder->states[index].split.resumes = true;
            WS_TRY(ws_encode_piece(encoder, index + 1, &last));
        } else {
            last.start = ws_point_start(last.end - 1, last.start);
        }
    }
    piece->start = last.start;
    return WS_OK;
}

ws_status ws_split(ws_encoder *encoder, size_t index, ws_piece *piece) {
    const ws_stage *stage = &encoder->vocab->stages[index];
    if (piece->open && stage->mode & WS_SPLIT_BYTES) return WS_OK; /* it could stop inside a character */
    uint8_t *limit = encoder->limit;
    size_t enough = (size_t)(limit - encoder->free) / SCRATCH_PER_SPAN;
    enough = enough < SMALLEST_BATCH ? SMALLEST_BATCH : enough > LARGEST_BATCH ? LARGEST_BATCH : enough;
    uint32_t *spans = ws_take(encoder, 1 + enough + STRETCH, sizeof *spans);
    ws_vocab_span *parts = ws_take(encoder, enough + STRETCH + 1, sizeof *parts);
    if (!spans || !parts) return ws_scratch_is_full();

    scanner scan = {.stage = stage, .piece = *piece, .at = piece->start, .spans = spans + 1};
    cutter cut = cutter_for(stage->mode);
    for (bool finished = false; !finished; scan.count = 0) {
        spans[0] = 2 * cut.end;
        WS_TRY(scan_batch(encoder, &scan, enough));
        size_t count = gather(&cut, scan.spans, scan.count, parts);
        finished = is_finished(encoder->vocab, &scan);
        if (finished && !piece->open && cut.keeps >> cut.kind & 1) parts[count++] = (ws_vocab_span){cut.start, cut.end};
        WS_TRY(pass_on(encoder, index, *piece, parts, count));
    }
    encoder->limit = limit;
    return piece->open ? hold_last(encoder, index, piece, &cut) : WS_OK;
}
