/* The distinct words lie in one row of cells, a cell for each token that they start with. A merged token keeps its
 * cells, and has its id in the first and the last of them, so both of its neighbours are one step away. Each pair has a
 * list of the cells where it starts, and a merge visits only those: the work is linear even in one huge word.
 *
 * All of a pair's occurrences arise in one step, when the newer of its tokens is made, so its count can only fall.
 * That has two uses. No count is kept up to date: a pair is counted again when it comes to the top of the heap, and if
 * it stays there it is the best. And the many pairs that start below a floor need not be kept at all; should the best
 * count sink to the floor, that is lowered and the pairs are listed anew. */
#include "vocab/train_merges.h"

#include <stdlib.h>

#define NO_TOKEN UINT32_MAX /* between words, and in a cell where a token no longer starts */
enum { LOOK_AHEAD = 16 };   /* a list's cells are far apart, so they are fetched this many entries early */

typedef struct {
    uint32_t *cells; /* ascending */
    uint32_t size;
} cell_list;

typedef struct {
    ws_pair pair;
    cell_list starts;
} candidate;

/* Words are sorted by count, so a few thousand of these give every cell's. */
typedef struct {
    uint64_t count;
    uint32_t end;
} stretch;

/* How often a token is the neighbour of the one at hand. */
typedef struct {
    uint64_t count;
    cell_list starts;
} tally;

struct ws_merger {
    void *cells; /* each is one more than its token: 16 bits where that fits, or else 32 */
    size_t cell_size;
    uint32_t cell_count;
    stretch *stretches;
    size_t stretch_count;

    uint32_t token_count, size;
    uint32_t *widths; /* [size]: each token's number of cells */
    tally *tallies;   /* [size], and zero between uses */
    uint32_t *tallied;

    candidate *heap;
    size_t heap_size, heap_capacity;
    uint64_t floor, min_count;
};

static inline uint32_t token_at(const ws_merger *m, uint32_t cell) {
    return (m->cell_size == 2 ? ((uint16_t *)m->cells)[cell] : ((uint32_t *)m->cells)[cell]) - 1u;
}

static inline void put_token(ws_merger *m, uint32_t cell, uint32_t token) {
    if (m->cell_size == 2)
        ((uint16_t *)m->cells)[cell] = (uint16_t)(token + 1);
    else
        ((uint32_t *)m->cells)[cell] = token + 1;
}

/* The count of the word that has this cell. `*at` is the stretch of an earlier cell, and moves on to this one's. */
static inline uint64_t count_at(const ws_merger *m, const stretch **at, uint32_t cell) {
    if (cell >= (*at)->end) {
        for (const stretch *last = m->stretches + m->stretch_count - 1; *at < last;) {
            const stretch *middle = *at + (last - *at) / 2;
            if (cell < middle->end)
                last = middle;
            else
                *at = middle + 1;
        }
    }
    return (*at)->count;
}

static inline uint32_t visit(const ws_merger *m, cell_list list, uint32_t index) {
    if (index + LOOK_AHEAD < list.size)
        __builtin_prefetch((char *)m->cells + list.cells[index + LOOK_AHEAD] * m->cell_size);
    return list.cells[index];
}

static bool goes_before(ws_pair a, ws_pair b) {
    return a.count != b.count ? a.count > b.count : a.left != b.left ? a.left < b.left : a.right < b.right;
}

static ws_status push(ws_merger *m, candidate entry) {
    if (m->heap_size == m->heap_capacity) {
        size_t capacity = 2 * m->heap_size + 256;
        candidate *heap = realloc(m->heap, capacity * sizeof *heap);
        if (!heap) return ws_training_lacks_memory();
        m->heap = heap;
        m->heap_capacity = capacity;
    }
    size_t hole = m->heap_size++;
    for (; hole && goes_before(entry.pair, m->heap[(hole - 1) / 2].pair); hole = (hole - 1) / 2)
        m->heap[hole] = m->heap[(hole - 1) / 2];
    m->heap[hole] = entry;
    return WS_OK;
}

static void replace_top(ws_merger *m, candidate entry) {
    size_t hole = 0;
    for (size_t child = 1; child < m->heap_size; hole = child, child = 2 * hole + 1) {
        child += child + 1 < m->heap_size && goes_before(m->heap[child + 1].pair, m->heap[child].pair);
        if (!goes_before(m->heap[child].pair, entry.pair)) break;
        m->heap[hole] = m->heap[child];
    }
    m->heap[hole] = entry;
}

static candidate pop(ws_merger *m) {
    candidate top = m->heap[0];
    m->heap_size--;
    replace_top(m, m->heap[m->heap_size]);
    return top;
}

typedef enum { AFTER, BEFORE } side;

/* A token next to itself is its own neighbour only AFTER, so that the pair is listed once. */
static inline uint32_t neighbour(const ws_merger *m, uint32_t token, uint32_t cell, side where) {
    if (where == AFTER) return token_at(m, cell + m->widths[token]);
    return token_at(m, cell - 1) == token ? NO_TOKEN : token_at(m, cell - 1);
}

static ws_status add_candidate(ws_merger *m, ws_pair pair, tally *found) {
    cell_list starts = {malloc(found->starts.size * sizeof *starts.cells), found->starts.size};
    ws_status status = starts.cells ? push(m, (candidate){pair, starts}) : ws_training_lacks_memory();
    if (status == WS_OK)
        found->starts = (cell_list){starts.cells, 0};
    else
        free(starts.cells);
    return status;
}

/* Lists the pairs that `token`, which starts at `starts`, makes with its neighbours on one side. */
static ws_status add_pairs(ws_merger *m, uint32_t token, cell_list starts, side where) {
    size_t kinds = 0;
    const stretch *at = m->stretches;
    for (uint32_t i = 0; i < starts.size; i++) {
        uint32_t cell = visit(m, starts, i), other = neighbour(m, token, cell, where);
        if (other == NO_TOKEN) continue;
        if (!m->tallies[other].starts.size++) m->tallied[kinds++] = other;
        m->tallies[other].count += count_at(m, &at, cell);
    }
    ws_status status = WS_OK;
    for (size_t i = 0; i < kinds && status == WS_OK; i++) {
        uint32_t other = m->tallied[i];
        ws_pair pair = {where == AFTER ? token : other, where == AFTER ? other : token, m->tallies[other].count};
        if (pair.count >= m->floor) status = add_candidate(m, pair, &m->tallies[other]);
    }
    for (uint32_t i = 0; i < starts.size; i++) {
        uint32_t cell = visit(m, starts, i), other = neighbour(m, token, cell, where);
        if (other == NO_TOKEN) continue;
        cell_list *list = &m->tallies[other].starts;
        if (list->cells) list->cells[list->size++] = where == AFTER ? cell : cell - m->widths[other];
    }
    for (size_t i = 0; i < kinds; i++) m->tallies[m->tallied[i]] = (tally){0};
    return status;
}

/* Adds each token's starts to its list, or only counts them if that has no memory yet. */
static void find_starts(const ws_merger *m, cell_list *lists) {
    for (uint32_t cell = 0, token; cell < m->cell_count; cell += token == NO_TOKEN ? 1 : m->widths[token]) {
        if ((token = token_at(m, cell)) == NO_TOKEN) continue;
        if (lists[token].cells) lists[token].cells[lists[token].size] = cell;
        lists[token].size++;
    }
}

static void clear_heap(ws_merger *m) {
    while (m->heap_size) free(m->heap[--m->heap_size].starts.cells);
}

static ws_status list_all_pairs(ws_merger *m, uint64_t floor) {
    m->floor = floor > m->min_count ? floor : m->min_count;
    clear_heap(m);
    cell_list *lists = calloc(m->token_count, sizeof *lists);
    if (!lists) return ws_training_lacks_memory();
    ws_status status = WS_OK;
    find_starts(m, lists);
    for (cell_list *list = lists; list < lists + m->token_count; list++) {
        if (list->size && !(list->cells = malloc(list->size * sizeof *list->cells)))
            status = ws_training_lacks_memory();
        list->size = 0;
    }
    find_starts(m, lists);
    for (uint32_t token = 0; token < m->token_count; token++) {
        if (status == WS_OK) status = add_pairs(m, token, lists[token], AFTER);
        free(lists[token].cells);
    }
    free(lists);
    return status;
}

static inline bool starts_at(const ws_merger *m, ws_pair pair, uint32_t cell) {
    return token_at(m, cell) == pair.left && token_at(m, cell + m->widths[pair.left]) == pair.right;
}

static candidate counted_again(const ws_merger *m, candidate old) {
    candidate now = {{old.pair.left, old.pair.right, 0}, {old.starts.cells, 0}};
    const stretch *at = m->stretches;
    for (uint32_t i = 0; i < old.starts.size; i++) {
        uint32_t cell = visit(m, old.starts, i);
        if (!starts_at(m, old.pair, cell)) continue;
        now.starts.cells[now.starts.size++] = cell;
        now.pair.count += count_at(m, &at, cell);
    }
    return now;
}

ws_status ws_merger_best(ws_merger *m, ws_pair *pair) {
    *pair = (ws_pair){0};
    while (m->token_count < m->size && (m->heap_size || m->floor > m->min_count)) {
        if (!m->heap_size) {
            WS_TRY(list_all_pairs(m, m->floor / 16));
            continue;
        }
        candidate top = counted_again(m, m->heap[0]);
        if (top.pair.count == m->heap[0].pair.count) {
            *pair = top.pair;
            break;
        }
        if (top.pair.count < m->floor)
            ws_merger_pass_over(m);
        else
            replace_top(m, top);
    }
    return WS_OK;
}

void ws_merger_pass_over(ws_merger *m) { free(pop(m).starts.cells); }

ws_status ws_merger_merge(ws_merger *m) {
    candidate best = pop(m);
    uint32_t token = m->token_count++, left_width = m->widths[best.pair.left];
    uint32_t width = m->widths[token] = left_width + m->widths[best.pair.right];
    cell_list merged = {best.starts.cells, 0};
    for (uint32_t i = 0; i < best.starts.size; i++) {
        uint32_t cell = visit(m, best.starts, i);
        if (!starts_at(m, best.pair, cell)) continue; /* it overlapped the one before, as in "aaa" */
        put_token(m, cell + left_width, NO_TOKEN);
        put_token(m, cell, token);
        put_token(m, cell + width - 1, token);
        merged.cells[merged.size++] = cell;
    }
    ws_status status = add_pairs(m, token, merged, AFTER);
    if (status == WS_OK) status = add_pairs(m, token, merged, BEFORE);
    free(merged.cells);
    return status;
}

static int by_count(const void *a, const void *b) {
    uint64_t first = (*(const ws_word *const *)a)->count, second = (*(const ws_word *const *)b)->count;
    return (first > second) - (first < second);
}

/* `total` becomes the number of tokens in the whole corpus. */
static ws_status lay_out(ws_merger *m, const ws_words *words, const ws_word **sorted, ws_word_encoder *encoder,
                         uint64_t *total) {
    size_t count = 0, stretches = 1;
    for (const ws_word *word = NULL; (word = ws_words_next(words, word));) sorted[count++] = word;
    qsort(sorted, count, sizeof *sorted, by_count);
    for (size_t i = 1; i < count; i++) stretches += sorted[i]->count != sorted[i - 1]->count;
    m->stretches = malloc(stretches * sizeof *m->stretches);
    m->cells = malloc((words->bytes + count + 1) * m->cell_size); /* a byte gives at most one token */
    if (!m->stretches || !m->cells) return ws_training_lacks_memory();

    put_token(m, m->cell_count++, NO_TOKEN);
    for (size_t i = 0; i < count; i++) {
        WS_TRY(ws_encode_word(encoder, sorted[i]));
        *total += encoder->count * sorted[i]->count;
        if (encoder->count > 1) {
            for (size_t at = 0; at < encoder->count; at++)
                put_token(m, m->cell_count++, (uint32_t)encoder->request.ids[at]);
            put_token(m, m->cell_count++, NO_TOKEN);
        }
        m->stretch_count += !i || sorted[i]->count != sorted[i - 1]->count;
        m->stretches[m->stretch_count - 1] = (stretch){sorted[i]->count, m->cell_count};
    }
    return WS_OK;
}

static ws_status start(ws_merger *m, const ws_words *words, const ws_image *seed, bool (*interrupted)(void)) {
    m->widths = malloc(m->size * sizeof *m->widths);
    m->tallies = calloc(m->size, sizeof *m->tallies);
    m->tallied = malloc(m->size * sizeof *m->tallied);
    if (!m->widths || !m->tallies || !m->tallied) return ws_training_lacks_memory();
    for (uint32_t token = 0; token < m->token_count; token++) m->widths[token] = 1;

    ws_word_encoder encoder;
    uint64_t total = 0;
    ws_status status = ws_word_encoder_start(&encoder, words, seed, interrupted);
    const ws_word **sorted = malloc((words->distinct + 1) * sizeof *sorted);
    if (status == WS_OK) status = sorted ? lay_out(m, words, sorted, &encoder, &total) : ws_training_lacks_memory();
    free(sorted);
    ws_word_encoder_free(&encoder);
    /* In natural text the last merge's count is a few times this. A wrong guess costs only time. */
    return status == WS_OK ? list_all_pairs(m, total / m->size / 128) : status;
}

ws_status ws_merger_new(const ws_words *words, const ws_image *seed, uint32_t size, uint64_t min_count,
                        bool (*interrupted)(void), ws_merger **merger) {
    if (size < seed->token_count || !size || !min_count)
        return ws_fail(WS_INVALID, "Merging needs a size of at least the seed's, and a positive least count.");
    ws_merger *m = malloc(sizeof *m);
    if (!m) return ws_training_lacks_memory();
    *m = (ws_merger){.token_count = seed->token_count, .size = size, .min_count = min_count};
    m->cell_size = size <= UINT16_MAX ? 2 : 4;
    ws_status status = start(m, words, seed, interrupted);
    if (status == WS_OK)
        *merger = m;
    else
        ws_merger_free(m);
    return status;
}

void ws_merger_free(ws_merger *m) {
    if (!m) return;
    clear_heap(m);
    free(m->heap);
    free(m->tallied);
    free(m->tallies);
    free(m->widths);
    free(m->stretches);
    free(m->cells);
    free(m);
}
