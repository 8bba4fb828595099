/* Tables that take ASCII two bytes at a time. They would make an image larger and slower to open, so they are worked
 * out from it when it first meets a large memo, and are kept there. */
#pragma once

#include "vocab/image.h"

/* Two moves of an automaton in one. The one for moves[i] and then class c is number i * (classes + 1) + c. */
typedef struct {
    uint64_t spans; /* two of them, as split.c notes them, from the first of the two bytes */
    uint32_t next;  /* the offset in bytes of the next state's first double move */
    uint16_t row;
    uint8_t cuts;
    bool gets_stuck;
} ws_double_move;

typedef struct {
    uint32_t rank, merged;
} ws_byte_merge;

typedef struct {
    size_t size;                        /* of all this */
    size_t stage;                       /* that `doubles` are for, or else one past the last */
    uint32_t firsts[128], seconds[128]; /* what a byte adds to the offset of a double move */
    ws_byte_merge merges[128][128];     /* of two bytes' tokens, if the vocabulary has crossings */
    ws_double_move doubles[];
} ws_ascii_tables;

enum {
    WS_MOST_DOUBLE_MOVES = 1 << 15,
    WS_MOST_ASCII_TABLES = sizeof(ws_ascii_tables) + WS_MOST_DOUBLE_MOVES * sizeof(ws_double_move)
};

/* `tables` has room for WS_MOST_ASCII_TABLES bytes. */
void ws_fill_ascii_tables(const ws_image *vocab, ws_ascii_tables *tables);
