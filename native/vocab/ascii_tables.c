#include "vocab/ascii_tables.h"

#include "vocab/lookup.h"

static void fill_merges(const ws_image *vocab, ws_ascii_tables *tables) {
    for (uint32_t first = 0; first < 128; first++) {
        for (uint32_t second = 0; second < 128; second++) {
            ws_byte_merge *merge = &tables->merges[first][second];
            *merge = (ws_byte_merge){WS_NO_RANK, 0};
            if (!ws_may_join(vocab, first, second)) continue;
            uint64_t pair = ws_pair_key((uint32_t)vocab->byte_ids[first], (uint32_t)vocab->byte_ids[second]);
            merge->rank = ws_rank_in(vocab, ws_merge_slot(vocab, pair), pair, &merge->merged);
        }
    }
}

static void fill_doubles(const ws_image *vocab, const ws_stage *stage, ws_ascii_tables *tables) {
    uint32_t width = vocab->class_count + 1, stride = width * sizeof(ws_double_move);
    for (uint32_t byte = 0; byte < 128; byte++) {
        uint32_t class = ws_point_value(&vocab->traits, byte) & WS_TRAIT_CLASS;
        tables->firsts[byte] = class * stride;
        tables->seconds[byte] = class * sizeof(ws_double_move);
    }
    ws_double_move *both = tables->doubles;
    for (const ws_move *first = stage->moves; first < stage->moves + stage->move_count; first++) {
        for (const ws_move *second = stage->moves + first->row, *end = second + width; second < end; second++) {
            uint64_t spans = 2 + (second->flags & WS_MOVE_MATCHED);
            if (first->cuts) spans = spans << 32 | (first->flags & WS_MOVE_MATCHED);
            *both++ = (ws_double_move){spans, second->row * stride, second->row, first->cuts + second->cuts,
                                       (first->flags | second->flags) & WS_MOVE_STUCK};
        }
    }
    tables->size += stage->move_count * stride;
}

static bool is_worth_doubling(const ws_image *vocab, const ws_stage *stage) {
    return stage->kind == WS_STAGE_SPLIT && (stage->mode & (WS_SPLIT_WORDS | WS_SPLIT_BYTES)) == WS_SPLIT_WORDS &&
           stage->move_count <= WS_MOST_DOUBLE_MOVES / (vocab->class_count + 1);
}

void ws_fill_ascii_tables(const ws_image *vocab, ws_ascii_tables *tables) {
    tables->size = sizeof *tables;
    if (vocab->crossings.size) fill_merges(vocab, tables);
    tables->stage = 0;
    while (tables->stage < vocab->stage_count && !is_worth_doubling(vocab, &vocab->stages[tables->stage]))
        tables->stage++;
    if (tables->stage < vocab->stage_count) fill_doubles(vocab, &vocab->stages[tables->stage], tables);
}
