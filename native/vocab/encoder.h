/* What the encoder's stages share. Each stage cuts or rewrites a piece and hands the results to the next one, and the
 * model takes what comes out of the last. So the text is walked once, depth first.
 *
 * A rewriting stage has a buffer of a fixed size. When that is full, it hands on an *open* piece: one that will go on.
 * Of an open piece a stage uses as much as it can decide on, but never the last character, and moves `start` past
 * that. Its next piece begins with the rest. This is how a text of any length fits in a small scratch. */
#pragma once

#include "vocab/ascii_tables.h"
#include "vocab/encode.h"

typedef struct {
    const uint8_t *start, *end;
    bool open;
} ws_piece;

/* The output of a rewriting stage. */
typedef struct {
    uint8_t *bytes;
    ws_vocab_span *origins; /* where each byte came from in the text; NULL if nothing asks */
    size_t size, capacity;
    bool begun;       /* a piece is under way */
    bool has_output;  /* from that piece */
    bool holds_start; /* the next byte counts as the start of the text */
} ws_copy;

/* What a stage keeps from one open piece to the next. */
typedef struct {
    const ws_copy *source; /* that its pieces lie in; NULL for the text itself */
    union {
        ws_copy copy;
        struct {
            size_t searched, done;
        } added;
        struct {
            bool resumes; /* the next part is the rest of one that later stages have begun */
        } split;
        struct {
            size_t unknown; /* bytes at the start that are known to have no token */
            double score;
        } unigram;
    };
} ws_stage_state;

typedef struct ws_memo_entry ws_memo_entry;

typedef struct {
    const ws_image *vocab;
    const ws_encode_request *request;
    size_t count;
    uint8_t *free, *limit; /* the unused scratch. Arrays are taken from its top, as from a stack */
    ws_memo_entry *memo;   /* or NULL */
    uint32_t memo_entries;
    const ws_ascii_tables *ascii;        /* or NULL */
    size_t work;                         /* since the caller was last asked about an interrupt */
    int64_t rereads_left, rewrites_left; /* in bytes */
    ws_stage_state *states;              /* of each stage, and then of the model */
} ws_encoder;

typedef ws_status ws_stage_fn(ws_encoder *encoder, size_t stage, ws_piece *piece);
ws_stage_fn ws_encode_piece, ws_match_added, ws_rewrite, ws_split;
ws_stage_fn ws_run_bpe, ws_run_wordpiece, ws_run_unigram, ws_run_longest, ws_run_words;

static inline ws_status ws_encode_whole(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    return ws_encode_piece(encoder, stage, &(ws_piece){start, end, false});
}

/* The end of the stage's match at `start`, or `start` if there is none. `seen` becomes how far the automaton looked. */
const uint8_t *ws_match_end(const ws_image *vocab, const ws_stage *stage, const uint8_t *start, const uint8_t *end,
                            const uint8_t **seen);

/* Emits the ids of parts of `within`: from the memo, or else by `encode`. The memo tells apart two kinds of part. */
typedef enum { WS_MEMO_WORD, WS_MEMO_FRAGMENT } ws_memo_kind;
void ws_open_memo(ws_encoder *encoder, void *memory, size_t size);
ws_status ws_recall(ws_encoder *encoder, ws_memo_kind kind, ws_stage_fn *encode, size_t stage, ws_piece within,
                    const ws_vocab_span *parts, size_t count);

/* The bytes of the text that some bytes of a stage's piece came from. There is at least one of those. */
ws_vocab_span ws_origin(const ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end);
void ws_note_offsets(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end);

static inline void ws_emit(ws_encoder *encoder, size_t stage, int32_t id, const uint8_t *start, const uint8_t *end) {
    if (encoder->count < encoder->request->capacity) {
        encoder->request->ids[encoder->count] = id;
        if (encoder->request->offsets) ws_note_offsets(encoder, stage, start, end);
    }
    encoder->count++;
}

/* For text that the model has no token for: its bytes' tokens if those are a fallback, or else the unknown token. */
ws_status ws_emit_unknown(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end);
bool ws_falls_back(const ws_image *vocab, const uint8_t *start, const uint8_t *end);

/* An array from the top of the scratch, or NULL. The caller gives it back by restoring `limit`. */
void *ws_take(ws_encoder *encoder, size_t count, size_t item_size);
ws_status ws_scratch_is_full(void);
ws_status ws_ask_interrupted(ws_encoder *encoder);
ws_status ws_too_many_rereads(void);

/* A step is about what scanning one byte costs. */
static inline ws_status ws_worked(ws_encoder *encoder, size_t steps) {
    encoder->work += steps;
    return encoder->work < 1u << 23 ? WS_OK : ws_ask_interrupted(encoder);
}

/* Bytes that a search looked at and did not use. A rule such as \s+$ could otherwise take quadratic time. */
static inline ws_status ws_reread(ws_encoder *encoder, size_t bytes) {
    encoder->rereads_left -= (int64_t)bytes;
    return encoder->rereads_left >= 0 ? ws_worked(encoder, bytes + 4) : ws_too_many_rereads();
}

/* Reads the character at `*at`, which is before `end`, and steps over it. Bad UTF-8 gives some code point. */
static inline uint32_t ws_next_point(const uint8_t **at, const uint8_t *end) {
    uint32_t point = *(*at)++;
    if (point < 0xC0) return point;
    if ((point & 0xF0) == 0xE0 && end - *at >= 2) {
        *at += 2;
        return (point & 0x0F) << 12 | ((*at)[-2] & 0x3Fu) << 6 | ((*at)[-1] & 0x3Fu);
    }
    int more = point < 0xE0 ? 1 : point < 0xF0 ? 2 : 3;
    for (point &= 0x3Fu >> more; more && *at < end; more--) point = point << 6 | (*(*at)++ & 0x3F);
    return point < WS_CODE_POINTS ? point : 0xFFFD;
}

static inline const uint8_t *ws_after_point(const uint8_t *at, const uint8_t *end) {
    ws_next_point(&at, end);
    return at;
}

/* A model's smallest unit is a character, or in a byte-level vocabulary a byte. */
static inline const uint8_t *ws_after_symbol(const ws_image *vocab, const uint8_t *at, const uint8_t *end) {
    return vocab->options & WS_VOCAB_BYTE_LEVEL ? at + 1 : ws_after_point(at, end);
}

/* The start of the character that the byte at `at` belongs to, but not before `floor`. */
static inline const uint8_t *ws_point_start(const uint8_t *at, const uint8_t *floor) {
    for (int more = 3; more && at > floor && (*at & 0xC0) == 0x80; more--) at--;
    return at;
}

/* Steps `*at` over the next character if that has the trait. */
static inline bool ws_step_over(const ws_image *vocab, const uint8_t **at, const uint8_t *limit, uint16_t trait) {
    const uint8_t *next = *at;
    if (next >= limit || !(ws_point_value(&vocab->traits, ws_next_point(&next, limit)) & trait)) return false;
    *at = next;
    return true;
}
