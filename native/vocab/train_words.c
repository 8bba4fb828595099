#include "vocab/train_words.h"

#include <stdlib.h>
#include <string.h>

#include "vocab/encoder.h"
#include "vocab/lookup.h"

enum { FIRST_SLOTS = 1 << 10, WAITING = 128 };

ws_status ws_training_lacks_memory(void) {
    return ws_fail(WS_NO_MEMORY, "There is not enough memory for this text's distinct words. Train on a part of it.");
}

/* More than any sound vocabulary needs for a text of this size. Pages that are never touched cost nothing. */
static size_t scratch_for(size_t text_size) { return (1 << 20) + 64 * text_size; }

static size_t record_length(size_t word_size) { return (offsetof(ws_word, bytes) + word_size + 7) / 8; }

const ws_word *ws_words_next(const ws_words *words, const ws_word *word) {
    size_t at = word ? (size_t)((const uint64_t *)word - words->records) + record_length(word->size) : 0;
    return at < words->records_used ? (const ws_word *)(words->records + at) : NULL;
}

static uint32_t hash_of(const uint8_t *bytes, size_t size) { return (uint32_t)(ws_image_hash(bytes, size) >> 32); }

static void file_word(ws_words *words, uint32_t hash, const ws_word *word) {
    size_t mask = words->slot_count - 1, slot = hash & mask;
    while (words->slots[slot]) slot = (slot + 1) & mask;
    words->slots[slot] = (uint64_t)hash << 32 | (uint64_t)((const uint64_t *)word - words->records + 1);
}

static ws_status make_slots(ws_words *words) {
    size_t count = FIRST_SLOTS;
    while (count <= 2 * words->distinct) count *= 2;
    free(words->slots);
    words->slots = calloc(count, sizeof *words->slots);
    words->slot_count = words->slots ? count : 0;
    if (!words->slots) return ws_training_lacks_memory();
    for (const ws_word *word = NULL; (word = ws_words_next(words, word));)
        file_word(words, hash_of(word->bytes, word->size), word);
    return WS_OK;
}

static ws_status add_word(ws_words *words, uint32_t hash, ws_bytes piece) {
    /* The merges number every byte and every word's end with 32 bits. */
    if (words->bytes + words->distinct + piece.size >= UINT32_MAX / 2)
        return ws_fail(WS_INVALID, "The text's distinct words pass 2 GiB, which is the limit. Train on a part of it.");
    size_t used = words->records_used + record_length(piece.size);
    if (used > words->records_capacity) {
        uint64_t *records = realloc(words->records, 2 * used * sizeof *records);
        if (!records) return ws_training_lacks_memory();
        words->records = records;
        words->records_capacity = 2 * used;
    }
    ws_word *word = (ws_word *)(words->records + words->records_used);
    word->count = words->times;
    word->size = (uint32_t)piece.size;
    memcpy(word->bytes, piece.bytes, piece.size);
    words->records_used = used;
    words->bytes += piece.size;
    if (piece.size > words->longest) words->longest = piece.size;
    file_word(words, hash, word);
    return 2 * ++words->distinct < words->slot_count ? WS_OK : make_slots(words);
}

static ws_status count_word(ws_words *words, uint32_t hash, ws_bytes piece) {
    size_t mask = words->slot_count - 1;
    for (size_t slot = hash & mask; words->slots[slot]; slot = (slot + 1) & mask) {
        if (words->slots[slot] >> 32 != hash) continue;
        ws_word *word = (ws_word *)(words->records + (uint32_t)words->slots[slot] - 1);
        if (word->size != piece.size || memcmp(word->bytes, piece.bytes, piece.size)) continue;
        word->count += words->times;
        return WS_OK;
    }
    return add_word(words, hash, piece);
}

/* Short words wait to be counted together, so that their cache misses overlap. */
typedef struct {
    ws_words *words;
    ws_bytes text;
    ws_short_word waiting[WAITING];
    size_t count;
} counter;

static ws_status count_waiting(counter *self) {
    ws_words *words = self->words;
    size_t count = self->count, mask = words->slot_count - 1;
    uint32_t hashes[WAITING];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = (uint32_t)(ws_short_hash(self->waiting[i]) >> 32);
        __builtin_prefetch(&words->slots[hashes[i] & mask]);
    }
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(
            (const void *)((uintptr_t)words->records + 8 * (size_t)(uint32_t)words->slots[hashes[i] & mask]));
    for (size_t i = 0; i < count; i++)
        WS_TRY(count_word(words, hashes[i],
                          (ws_bytes){(const uint8_t *)&self->waiting[i], ws_short_size(self->waiting[i])}));
    self->count = 0;
    return WS_OK;
}

static ws_status count_piece(void *context, ws_bytes piece) {
    counter *self = context;
    if (piece.size > WS_SHORT_BYTES) return count_word(self->words, hash_of(piece.bytes, piece.size), piece);
    bool is_in_text = (uintptr_t)piece.bytes - (uintptr_t)self->text.bytes < self->text.size; /* or else rewritten */
    const uint8_t *limit = is_in_text ? self->text.bytes + self->text.size : piece.bytes + piece.size;
    self->waiting[self->count++] = ws_short_word_at(piece.bytes, piece.size, limit);
    return self->count < WAITING ? WS_OK : count_waiting(self);
}

ws_status ws_words_add(ws_words *words, const ws_image *splitter, ws_bytes text, uint64_t times) {
    if (!words->slots) WS_TRY(make_slots(words));
    if (words->scratch_size < scratch_for(text.size)) {
        free(words->scratch);
        words->scratch = malloc(scratch_for(text.size));
        words->scratch_size = words->scratch ? scratch_for(text.size) : 0;
        if (!words->scratch) return ws_training_lacks_memory();
    }
    words->times = times;
    counter counting = {.words = words, .text = text};
    ws_encode_request request = {.text = text,
                                 .parse_special = true,
                                 .scratch = words->scratch,
                                 .scratch_size = words->scratch_size,
                                 .on_piece = count_piece,
                                 .context = &counting};
    size_t added_tokens;
    WS_TRY(ws_encode(splitter, &request, &added_tokens));
    words->added_tokens += added_tokens * times;
    return count_waiting(&counting);
}

void ws_words_trim(ws_words *words) {
    free(words->slots);
    free(words->scratch);
    words->scratch = words->slots = NULL;
    words->scratch_size = words->slot_count = 0;
}

void ws_words_free(ws_words *words) {
    ws_words_trim(words);
    free(words->records);
}

void ws_words_count_characters(const ws_words *words, uint64_t counts[2][WS_CODE_POINTS]) {
    for (const ws_word *word = NULL; (word = ws_words_next(words, word));) {
        for (const uint8_t *at = word->bytes, *end = at + word->size; at < end;) {
            bool continues = at > word->bytes;
            counts[continues][ws_next_point(&at, end)] += word->count;
        }
    }
}

ws_status ws_word_encoder_start(ws_word_encoder *encoder, const ws_words *words, const ws_image *vocab,
                                bool (*interrupted)(void)) {
    *encoder = (ws_word_encoder){.model = *vocab};
    encoder->model.stage_count = 0;
    ws_encode_request *request = &encoder->request;
    request->capacity = words->longest + 1;
    request->ids = malloc(request->capacity * sizeof *request->ids);
    request->scratch_size = scratch_for(words->longest);
    request->scratch = malloc(request->scratch_size);
    request->interrupted = interrupted;
    return request->ids && request->scratch ? WS_OK : ws_training_lacks_memory();
}

ws_status ws_encode_word(ws_word_encoder *encoder, const ws_word *word) {
    bool (*interrupted)(void) = encoder->request.interrupted;
    if (++encoder->words_done % (1 << 14) == 0 && interrupted && interrupted())
        return ws_fail(WS_INTERRUPTED, "Training was interrupted.");
    encoder->request.text = (ws_bytes){word->bytes, word->size};
    return ws_encode(&encoder->model, &encoder->request, &encoder->count);
}

void ws_word_encoder_free(ws_word_encoder *encoder) {
    free(encoder->request.ids);
    free(encoder->request.scratch);
}

static ws_status measure_word(const ws_word *word, ws_word_encoder *now, ws_word_encoder *before,
                              ws_word_totals *totals) {
    WS_TRY(ws_encode_word(now, word));
    const int32_t *ids = now->request.ids;
    bool known = now->count > 0;
    for (size_t i = 0; i < now->count; i++) known &= ids[i] != now->model.special[WS_ROLE_UNK];
    uint64_t bytes = word->count * word->size;
    totals->words += word->count;
    totals->bytes += bytes;
    totals->tokens += word->count * now->count;
    totals->whole_words += known && now->count == 1 ? word->count : 0;
    totals->covered_bytes += known ? bytes : 0;
    if (!before) return WS_OK;

    WS_TRY(ws_encode_word(before, word));
    totals->base_tokens += word->count * before->count;
    if (before->count != now->count || memcmp(before->request.ids, ids, now->count * sizeof *ids))
        totals->changed_bytes += bytes;
    return WS_OK;
}

ws_status ws_words_measure(const ws_words *words, const ws_image *vocab, const ws_image *base,
                           bool (*interrupted)(void), ws_word_totals *totals) {
    *totals = (ws_word_totals){.tokens = words->added_tokens, .base_tokens = words->added_tokens};
    ws_word_encoder now, before = {0};
    ws_status status = ws_word_encoder_start(&now, words, vocab, interrupted);
    if (status == WS_OK && base) status = ws_word_encoder_start(&before, words, base, interrupted);
    for (const ws_word *word = NULL; status == WS_OK && (word = ws_words_next(words, word));)
        status = measure_word(word, &now, base ? &before : NULL, totals);
    ws_word_encoder_free(&now);
    ws_word_encoder_free(&before);
    return status;
}
