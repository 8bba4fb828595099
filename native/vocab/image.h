/* A vocabulary image, used in place. docs/text.md gives the format, and src/woodstar/vocab/image.py writes it.
 *
 * The checksum catches accidents; safety does not rest on it. Small tables are checked when the image is opened, and
 * an entry of a large one when it is read, so that opening costs little more than the checksum. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/error.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Vocabulary images are little-endian, and are read in place."
#endif

#define WS_VOCAB_MAGIC "WSVOCAB\n"
enum {
    WS_VOCAB_VERSION = 1,
    WS_VOCAB_ID_BITS = 21,
    WS_VOCAB_MAX_STAGES = 32,
    WS_VOCAB_MAX_TOKEN_BYTES = 4096,
    WS_CODE_POINTS = 0x110000,
    WS_POINT_BLOCK = 128,
};

enum { /* a token's flags */
       WS_TOKEN_SPECIAL = 1,
       WS_TOKEN_VERBATIM = 2,   /* its key is its spelling, not the bytes that a byte-level spelling stands for */
       WS_TOKEN_ADDED_ONLY = 4, /* the BPE model does not know it */
};

enum { /* the vocabulary's options */
       WS_VOCAB_BYTE_LEVEL = 1,
       WS_VOCAB_BYTE_FALLBACK = 2,
       WS_VOCAB_FUSE_UNKNOWN = 4,
       WS_VOCAB_IGNORE_MERGES = 8,
       WS_VOCAB_STRIP_SPACE = 16,       /* decoding drops a space at the start of the text */
       WS_VOCAB_STRIP_FIRST_TOKEN = 32, /* decoding drops every space of the first token */
       WS_VOCAB_OPTIONS = 63,
};

enum { /* a character's traits: its class in the low byte, then what added tokens ask about their neighbours */
       WS_TRAIT_CLASS = 0xFF,
       WS_TRAIT_WORD = 0x100,
       WS_TRAIT_SPACE = 0x200,
};

typedef struct {
    const uint8_t *bytes;
    size_t size;
} ws_bytes;

typedef struct {
    const int32_t *ids;
    size_t count;
} ws_id_list;

/* String i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. */
typedef struct {
    const uint32_t *offsets;
    ws_bytes all;
} ws_string_table;

/* A value for every code point. Blocks of WS_POINT_BLOCK points that are alike are stored once. */
typedef struct {
    const uint16_t *blocks, *values;
} ws_point_map;

typedef enum { WS_STAGE_ADDED, WS_STAGE_NFC, WS_STAGE_PREPEND, WS_STAGE_REPLACE, WS_STAGE_SPLIT } ws_stage_kind;
typedef enum { WS_PREPEND_ALWAYS, WS_PREPEND_IF_MISSING, WS_PREPEND_IF_MISSING_AT_START } ws_prepend_mode;
enum { /* a split's mode: what becomes of a match, and two flags */
       WS_SPLIT_ISOLATED,
       WS_SPLIT_REMOVED,
       WS_SPLIT_WITH_PREVIOUS,
       WS_SPLIT_WITH_NEXT,
       WS_SPLIT_CONTIGUOUS,
       WS_SPLIT_BEHAVIOR = 7,
       WS_SPLIT_INVERT = 8,
       WS_SPLIT_BYTES = 16, /* it follows ByteLevel, so each byte counts as the letter that spells it */
};

/* One step from text to pieces. `data` is a trie of ws_trie_node (ADDED), the prefix (PREPEND), the pattern's `mode`
 * bytes and then their replacement (REPLACE), or an automaton's moves (SPLIT). */
typedef struct {
    uint32_t kind, mode;
    ws_bytes data;
} ws_stage;

enum { WS_ADDED_LSTRIP = 1, WS_ADDED_RSTRIP = 2, WS_ADDED_SINGLE_WORD = 4 };

/* Node 0 is the root, and has all 256 children, in order. */
typedef struct {
    int32_t id; /* of the added token that ends here, or -1 */
    uint32_t first_child;
    uint16_t children;
    uint8_t byte, flags;
} ws_trie_node;

typedef struct {
    uint32_t point, parts[4]; /* unused parts are 0 */
} ws_decomposition;

typedef struct {
    uint32_t first, second, composed;
} ws_composition;

typedef struct {
    uint32_t token_count, options, class_count;
    int32_t unknown; /* or -1 */
    ws_string_table keys, texts;
    const uint8_t *flags;
    ws_id_list prefix, suffix, ends;
    const int32_t *byte_ids; /* [256]: the token of each byte, or -1 */

    /* Two hash tables with linear probing. A hash picks one of the first `homes` slots, and probes never wrap. */
    ws_id_list token_slots;
    const uint64_t *merge_slots; /* rank, left id and right id, from the high bits down; all ones where empty */
    const int32_t *merge_results;
    size_t merge_slot_count;
    uint32_t token_homes, merge_homes;

    ws_stage stages[WS_VOCAB_MAX_STAGES];
    size_t stage_count;
    ws_point_map traits;
    const uint16_t *byte_traits; /* [256]: of each byte's letter */

    ws_point_map nfc_traits;
    const ws_decomposition *decompositions;
    const ws_composition *compositions;
    size_t decomposition_count, composition_count;
} ws_image;

/* `image` is aligned to 8 bytes and outlives `vocab`, which owns nothing and needs no closing. */
ws_status ws_image_open(const void *image, size_t size, ws_image *vocab);

uint64_t ws_image_hash(const void *data, size_t size);

/* The id of the token with this key, or -1. */
int32_t ws_image_find(const ws_image *vocab, ws_bytes key, bool verbatim);

/* The key or the decoded text of a token. `id` is below the token count. */
ws_bytes ws_image_string(const ws_string_table *table, uint32_t id);

static inline size_t ws_home_slot(uint64_t hash, uint32_t homes) { return (size_t)((hash >> 32) * homes >> 32); }

static inline uint16_t ws_point_value(const ws_point_map *map, uint32_t point) {
    return map->values[(size_t)map->blocks[point / WS_POINT_BLOCK] * WS_POINT_BLOCK + point % WS_POINT_BLOCK];
}
