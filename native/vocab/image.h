/* A vocabulary image, used in place. docs/vocab-image.md gives the format, and src/woodstar/vocab/image.py writes it.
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
    WS_VOCAB_VERSION = 2,
    WS_VOCAB_ID_BITS = 21,
    WS_VOCAB_MAX_STAGES = 32,
    WS_VOCAB_MAX_TOKEN_BYTES = 4096,
    WS_VOCAB_MAX_AFFIX_BYTES = 16,
    WS_VOCAB_MAX_SURROUNDING = 16,
    WS_CODE_POINTS = 0x110000,
    WS_POINT_BLOCK = 128,
};

typedef enum { WS_MODEL_BPE, WS_MODEL_WORDPIECE, WS_MODEL_UNIGRAM, WS_MODEL_LONGEST, WS_MODEL_WORDS } ws_token_model;
enum { WS_ROLES = WS_ROLE_EOS + 1 };

enum { /* a token's flags */
       WS_TOKEN_SPECIAL = 1,
       WS_TOKEN_VERBATIM = 2,      /* its key is its spelling, not the bytes that a byte-level spelling stands for */
       WS_TOKEN_ADDED_ONLY = 4,    /* the model does not know it */
       WS_TOKEN_WHOLE = 8,         /* BPE encodes its key as this one token */
       WS_TOKEN_ENDS_WORD = 16,    /* the last byte of its text is a space that only another token brings out */
       WS_TOKEN_STARTS_WHOLE = 32, /* at the start of a text it decodes as elsewhere, whatever the options say, */
       WS_TOKEN_STARTS_CUT = 64,   /* or so but for its first byte, a space */
};

enum { /* the vocabulary's options */
       WS_VOCAB_BYTE_LEVEL = 1,
       WS_VOCAB_BYTE_FALLBACK = 2,
       WS_VOCAB_FUSE_UNKNOWN = 4,
       WS_VOCAB_FLOAT_SCORES = 8,       /* Unigram adds scores as SentencePiece does */
       WS_VOCAB_STRIP_SPACE = 16,       /* decoding drops a space at the start of the text */
       WS_VOCAB_STRIP_FIRST_TOKEN = 32, /* decoding drops every space of the first token */
       WS_VOCAB_SPELL_FIRST_TOKEN = 64, /* the first token decodes to its key */
       WS_VOCAB_TRIM_OFFSETS = 128,     /* a token's offsets leave out the spaces at its ends */
       WS_VOCAB_OPTIONS = 255,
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

typedef struct {
    int32_t ids[WS_VOCAB_MAX_SURROUNDING];
    size_t count;
} ws_surrounding;

/* String i is bytes[offsets[i]] up to bytes[offsets[i + 1]]. */
typedef struct {
    const uint32_t *offsets;
    ws_bytes all;
} ws_string_table;

/* A value for every code point. Blocks of WS_POINT_BLOCK points that are alike are stored once. */
typedef struct {
    const uint16_t *blocks, *values;
} ws_point_map;

/* A hash picks a bucket, whose pilot was chosen so that no two keys share a slot. So a lookup never probes.
 * The upper half of a pilot's word has two bits set for each key, so most absent keys need no look at a slot. */
typedef struct {
    const uint32_t *pilots;
    uint32_t buckets, slots;
} ws_perfect_hash;

typedef struct {
    uint32_t halves[2]; /* of 64 bits: rank, left id and right id, from the top down. All ones in an empty slot */
    uint32_t merged;
} ws_merge;

/* The stages that rewrite the text come first. Each uses only some parts of a ws_stage. */
typedef enum {
    WS_STAGE_PREPEND,     /* text: the prefix. mode: a ws_prepend_mode */
    WS_STAGE_REPLACE,     /* moves: the pattern. text: its replacement. mode: WS_REPLACE_ANCHORED or 0 */
    WS_STAGE_STRIP,       /* mode: the sides */
    WS_STAGE_MAP,         /* map: offsets of records in `text`, or 0 */
    WS_STAGE_FORM,        /* the same, and table: ws_composition rows, in order, if the form composes */
    WS_STAGE_PRECOMPILED, /* table and text: SentencePiece's trie and strings. moves: graphemes, if it goes by those */
    WS_STAGE_ADDED,       /* table: a trie. text: all tokens' first byte, or 256 flags. mode: the longest's bytes */
    WS_STAGE_SPLIT,       /* moves: the pattern */
} ws_stage_kind;

/* A prefix is missing if the text starts neither with it nor with a space. */
typedef enum { WS_PREPEND_ALWAYS, WS_PREPEND_IF_MISSING, WS_PREPEND_IF_MISSING_AT_START } ws_prepend_mode;
enum { WS_REPLACE_ANCHORED = 1 };
enum { WS_STRIP_LEFT = 1, WS_STRIP_RIGHT = 2 };
enum { /* a split's mode: what becomes of a match, and flags */
       WS_SPLIT_ISOLATED,
       WS_SPLIT_REMOVED,
       WS_SPLIT_WITH_PREVIOUS,
       WS_SPLIT_WITH_NEXT,
       WS_SPLIT_CONTIGUOUS,
       WS_SPLIT_BEHAVIOR = 7,
       WS_SPLIT_INVERT = 8,
       WS_SPLIT_BYTES = 16, /* it follows ByteLevel, so each byte counts as the letter that spells it */
       WS_SPLIT_WORDS = 32, /* its parts are short, and their ids depend on nothing but their bytes */
};

/* An automaton is a row of moves for each state: one for each class of character, and one for the end of the text.
 * split.c explains them. */
enum { WS_MOVE_MATCHED = 1, WS_MOVE_OVER = 2, WS_MOVE_STUCK = 4 };
typedef struct {
    uint16_t row; /* the index of the next state's first move */
    uint8_t cuts, flags;
} ws_move;

/* One step from text to words. */
typedef struct {
    uint32_t kind, mode;
    const uint8_t *ascii; /* [128], of a rewriting stage: what a byte becomes, or 0x80 if that takes a closer look */
    const ws_move *moves;
    uint32_t move_count;
    ws_point_map map;
    ws_bytes table, text;
} ws_stage;

/* A record in a stage's text is a byte of flags, the order of a combining class, a size, and that many bytes. */
enum {
    WS_RECORD_CHANGES = 1, /* the character is replaced by the bytes; in a normal form, even where it stands alone */
    WS_RECORD_PADDED = 2,  /* it gets a space on each side */
    WS_RECORD_JOINS = 4,   /* it may combine with the one before it, or change places with that */
};

enum { WS_ADDED_LSTRIP = 1, WS_ADDED_RSTRIP = 2, WS_ADDED_SINGLE_WORD = 4 };

/* Node 0 is the root, and has all 256 children, in order. */
typedef struct {
    int32_t id; /* of the added token that ends here, or -1 */
    uint32_t first_child;
    uint16_t children;
    uint8_t byte, flags;
} ws_trie_node;

typedef struct {
    uint32_t first, second, composed;
} ws_composition;

typedef struct {
    uint64_t checksum;
    uint32_t token_count, options, class_count, model;
    uint32_t longest_key;      /* in bytes */
    uint32_t longest_word;     /* in characters: WordPiece takes a longer one for unknown */
    int32_t special[WS_ROLES]; /* or -1 */
    ws_surrounding prefix, suffix;
    ws_id_list ends;

    ws_string_table keys, texts;
    const uint8_t *flags;
    const int32_t *byte_ids; /* [256]: the token of each byte, or -1 */
    ws_perfect_hash token_hash, merge_hash;
    const uint32_t *token_slots; /* an id, below the low bits of its key's hash */
    const ws_merge *merges;
    ws_bytes stems;                /* a Bloom filter of all that a key starts with, short of the whole key */
    ws_bytes crossings;            /* a bit for each pair of bytes that a merge may join; or empty */
    ws_bytes continuation, ending; /* what marks a token inside a word, and at its end */
    const double *scores;
    double unknown_score;

    ws_point_map traits;
    const uint16_t *byte_traits; /* [256]: of each byte's letter */
    size_t stage_count;
    ws_stage stages[WS_VOCAB_MAX_STAGES];
} ws_image;

/* `image` is aligned to 8 bytes and outlives `vocab`, which owns nothing, needs no closing and may be copied. */
ws_status ws_image_open(const void *image, size_t size, ws_image *vocab);

/* `id` may be -1, for none. BOS and EOS also become all that goes before a text, and after it. */
ws_status ws_image_set_special(ws_image *vocab, ws_role role, int32_t id);

uint64_t ws_image_hash(const void *data, size_t size);

/* The id of the token with this key, or -1. */
int32_t ws_image_find(const ws_image *vocab, ws_bytes key, bool verbatim);

/* The key or the decoded text of a token. `id` is below the token count. */
ws_bytes ws_image_string(const ws_string_table *table, uint32_t id);

static inline uint16_t ws_point_value(const ws_point_map *map, uint32_t point) {
    return map->values[(size_t)map->blocks[point / WS_POINT_BLOCK] * WS_POINT_BLOCK + point % WS_POINT_BLOCK];
}
