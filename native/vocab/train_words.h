/* The distinct words of a corpus, and how often each occurs. A word is a piece that a vocabulary's stages cut out. */
#pragma once

#include "vocab/encode.h"

typedef struct {
    uint64_t count;
    uint32_t size;
    uint8_t bytes[];
} ws_word;

/* All zeros is an empty one. */
typedef struct {
    uint64_t *records; /* the words, back to back, each rounded up to 8 bytes */
    size_t records_used, records_capacity;
    uint64_t *slots; /* linear probing: half of a word's hash, above one more than its place in `records` */
    size_t slot_count;

    size_t distinct, longest;
    uint64_t bytes;        /* of the distinct words */
    uint64_t added_tokens; /* those that were found in the text, and so are in no word */
    uint64_t times;        /* what an occurrence counts for in the text at hand */
    void *scratch;
    size_t scratch_size;
} ws_words;

void ws_words_free(ws_words *words);

/* Counts the words of one text, as if it occurred `times` times. */
ws_status ws_words_add(ws_words *words, const ws_image *splitter, ws_bytes text, uint64_t times);

/* Gives back the memory that only counting needs. A later text makes it anew. */
void ws_words_trim(ws_words *words);

/* The word after `word`; the first after NULL, and NULL after the last. */
const ws_word *ws_words_next(const ws_words *words, const ws_word *word);

/* Adds to counts[0][point] for each word's first character, and to counts[1][point] for its others. */
void ws_words_count_characters(const ws_words *words, uint64_t counts[2][WS_CODE_POINTS]);

/* Encodes words with a vocabulary's model alone, as they have been through its stages already. */
typedef struct {
    ws_image model;
    ws_encode_request request; /* its `ids` hold the last word's */
    size_t count;
    unsigned words_done;
} ws_word_encoder;

ws_status ws_word_encoder_start(ws_word_encoder *encoder, const ws_words *words, const ws_image *vocab,
                                bool (*interrupted)(void));
ws_status ws_encode_word(ws_word_encoder *encoder, const ws_word *word);
void ws_word_encoder_free(ws_word_encoder *encoder);

/* Totals over every occurrence of every word. */
typedef struct {
    uint64_t words, bytes, tokens;
    uint64_t whole_words;   /* that are one known token */
    uint64_t covered_bytes; /* of the words that have no unknown token */
    uint64_t base_tokens, changed_bytes;
} ws_word_totals;

/* `base`, if not NULL, is a vocabulary to compare with. */
ws_status ws_words_measure(const ws_words *words, const ws_image *vocab, const ws_image *base,
                           bool (*interrupted)(void), ws_word_totals *totals);

ws_status ws_training_lacks_memory(void);
