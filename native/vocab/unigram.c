/* Unigram: the tokens whose scores have the highest sum, by Viterbi's search. Of equal paths, the first found stays.
 *
 * Where no token crosses a place, the best path up to there is settled. It is emitted, and its nodes are used again.
 * The sum goes on, though, since its rounding decides ties. */
#include "vocab/encoder.h"
#include "vocab/lookup.h"

enum { NO_PATH = -2, NO_TOKEN = -1, STEPS_PER_PLACE = 32 };

/* The best path to a byte. */
typedef struct {
    double score;
    int32_t id;    /* of its last token */
    uint32_t link; /* where that starts; once the path is settled, where the next one ends */
} node;

typedef struct {
    const ws_image *vocab;
    const uint8_t *start; /* of node 0 */
    node *nodes;
    size_t capacity, reached;
} lattice;

static inline double rounded(const ws_image *vocab, double sum) {
    return vocab->options & WS_VOCAB_FLOAT_SCORES ? (float)sum : sum;
}

static inline bool offer(lattice *paths, size_t from, const uint8_t *end, int32_t id, double score) {
    size_t to = (size_t)(end - paths->start);
    if (to >= paths->capacity) return false;
    while (paths->reached < to) paths->nodes[++paths->reached].id = NO_PATH;
    node *target = &paths->nodes[to];
    score = rounded(paths->vocab, score + paths->nodes[from].score);
    if (target->id == NO_PATH || score > target->score) *target = (node){score, id, (uint32_t)from};
    return true;
}

/* SentencePiece keeps its floats precise by starting from zero again when the sum grows large. */
static void keep_small(lattice *paths, size_t from) {
    double sum = paths->nodes[from].score;
    if (!(paths->vocab->options & WS_VOCAB_FLOAT_SCORES) || (sum >= -1e5 && sum <= 1e5)) return;
    for (size_t i = from; i <= paths->reached; i++)
        if (paths->nodes[i].id != NO_PATH) paths->nodes[i].score = (float)(paths->nodes[i].score - sum);
}

/* Searches from `start` up to the next place that no token crosses. If that is not before `stop`, `reached` is 0. */
static ws_status search(ws_encoder *encoder, lattice *paths, const uint8_t *stop, const uint8_t *limit) {
    const ws_image *vocab = paths->vocab;
    size_t from = paths->reached = 0;
    do {
        const uint8_t *at = paths->start + from, *end = at;
        if (at >= stop) {
            paths->reached = 0;
            return WS_OK;
        }
        const uint8_t *next = ws_after_symbol(vocab, at, limit);
        keep_small(paths, from);
        bool known = false;
        /* Only ill-formed UTF-8 has a token that ends inside a character. */
        for (int32_t id; (id = ws_next_token(vocab, at, &end, limit)) >= 0; known |= end == next)
            if (end >= next && !offer(paths, from, end, id, vocab->scores[id])) return ws_scratch_is_full();
        if (!known && !offer(paths, from, next, NO_TOKEN, vocab->unknown_score)) return ws_scratch_is_full();
        WS_TRY(ws_worked(encoder, STEPS_PER_PLACE));
        from = (size_t)(next - paths->start);
    } while (from < paths->reached);
    return WS_OK;
}

/* Neighbouring unknown characters become one token. The unknown token's own spelling counts among them. */
static ws_status emit_unknown_run(ws_encoder *encoder, size_t stage, const uint8_t *start, const uint8_t *end) {
    if (start == end) return WS_OK;
    int32_t id = ws_find_in_model(encoder->vocab, start, end);
    if (id < 0) return ws_emit_unknown(encoder, stage, start, end);
    ws_emit(encoder, stage, id, start, end);
    return WS_OK;
}

/* `*done` is the end of the last token that was emitted. Any text from there on is unknown. */
static ws_status emit_path(ws_encoder *encoder, size_t stage, lattice *paths, const uint8_t **done) {
    node *nodes = paths->nodes;
    uint32_t following = 0;
    for (uint32_t at = (uint32_t)paths->reached, before; at; following = at, at = before) {
        before = nodes[at].link;
        nodes[at].link = following;
    }
    for (uint32_t from = 0, to = following; to; from = to, to = nodes[to].link) {
        int32_t id = nodes[to].id;
        if (id == NO_TOKEN || id == paths->vocab->special[WS_ROLE_UNK]) continue;
        WS_TRY(emit_unknown_run(encoder, stage, *done, paths->start + from));
        ws_emit(encoder, stage, id, paths->start + from, *done = paths->start + to);
    }
    return WS_OK;
}

ws_status ws_run_unigram(ws_encoder *encoder, size_t stage, ws_piece *piece) {
    const ws_image *vocab = encoder->vocab;
    ws_stage_state *state = &encoder->states[stage];
    size_t size = (size_t)(piece->end - piece->start), margin = piece->open ? vocab->longest_key + 4 : 0;
    if (size <= margin || (piece->open && vocab->options & WS_VOCAB_BYTE_LEVEL)) return WS_OK;
    const uint8_t *done = piece->start, *stop = piece->end - margin;
    lattice paths = {vocab, done + (state->unigram.unknown < size ? state->unigram.unknown : 0), (node *)encoder->free,
                     (size_t)(encoder->limit - encoder->free) / sizeof(node), 0};
    if (!paths.capacity) return ws_scratch_is_full();
    paths.nodes[0].id = NO_TOKEN;
    double score = state->unigram.score;
    for (; paths.start < stop; paths.start += paths.reached) {
        paths.nodes[0].score = score;
        WS_TRY(search(encoder, &paths, stop, piece->end));
        if (!paths.reached) break;
        score = paths.nodes[paths.reached].score;
        WS_TRY(emit_path(encoder, stage, &paths, &done));
    }
    state->unigram.unknown = piece->open ? (size_t)(paths.start - done) : 0;
    state->unigram.score = piece->open ? score : 0;
    piece->start = done;
    return piece->open ? WS_OK : emit_unknown_run(encoder, stage, done, piece->end);
}
