/* The hash that tables are indexed by, and the search of such an index. */
#pragma once

#include "kernels/general.h"

uint64_t ws_farm_hash(ws_span text);

/* A list of keys: integers, or with `text`, strings that end at `numbers`. Each slot has a key's position, or -1. */
typedef struct {
    const char *text;
    const int64_t *numbers;
    int64_t count, text_bytes;
    const int32_t *slots;
    int64_t slot_count; /* a power of two */
} ws_table;

/* `keys` are `key_tensors` inputs in a row: one for integers, or two for strings. */
ws_status ws_table_open(ws_call *call, const ws_tensor *slots, const ws_tensor *keys, int key_tensors, ws_table *out);

/* The key's position, or -1. An integer is given as its eight bytes. */
int64_t ws_table_find(const ws_table *table, ws_span key);
