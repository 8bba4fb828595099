/* The edges of each call. It runs in a folder that test_library.py has filled. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <woodstar.h>

#include "packed.lz4.h"
#include "plain.h"

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, ws_last_error()), exit(1)))
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(ws_last_error(), words))

static char scratch[WS_VOCAB_ENCODE_SCRATCH + 1];

static void opening(void) {
    ws_vocab *vocab;
    ws_vocab_options copy = {sizeof copy, .copy = true};
    FAILS(ws_vocab_open("missing.vocab", NULL, &vocab), WS_UNREADABLE, "missing.vocab: No such file");
    FAILS(ws_vocab_open(".", &copy, &vocab), WS_UNREADABLE, "not an ordinary file");
    FAILS(ws_vocab_open("empty.vocab", NULL, &vocab), WS_DAMAGED, "empty.vocab: This is not a vocabulary");
    FAILS(ws_vocab_open("half.vocab", &copy, &vocab), WS_DAMAGED, "cut short");
    FAILS(ws_vocab_open("half.vocab.lz4", NULL, &vocab), WS_DAMAGED, "half.vocab.lz4: The compressed");
    CHECK(!vocab);
    CHECK(!ws_vocab_open("plain.vocab.lz4", NULL, &vocab) && ws_vocab_find(vocab, " hello", 6) > 256);
    ws_vocab_close(vocab);

    CHECK(!ws_vocab_open("overwritten.vocab", &copy, &vocab));
    fclose(fopen("overwritten.vocab", "w"));
    CHECK(ws_vocab_find(vocab, " hello", 6) > 256);
    ws_vocab_close(vocab);

    size_t size = ws_vocab_storage_size(packed_vocab, PACKED_VOCAB_SIZE);
    char *storage = malloc(size + 1);
    FAILS(ws_vocab_open_memory(packed_vocab, PACKED_VOCAB_SIZE, storage, size - 1, &vocab), WS_NO_MEMORY, "storage");
    CHECK(!ws_vocab_open_memory(packed_vocab, PACKED_VOCAB_SIZE, storage + 1, size, &vocab));
    FAILS(ws_vocab_open_memory((char *)plain_vocab + 1, 99, storage, size, &vocab), WS_INVALID, "aligned");
    free(storage);
}

/* Each block is as large as it says, so that a sanitizer sees any stray access. */
static void damaged_frames(void) {
    size_t storage_size = WS_VOCAB_STORAGE + PLAIN_VOCAB_SIZE, refused = 0;
    char *frame = malloc(PACKED_VOCAB_SIZE), *storage = malloc(storage_size);
    for (size_t turn = 0; turn < 500; turn++) {
        memcpy(frame, packed_vocab, PACKED_VOCAB_SIZE);
        frame[turn * 7919 % PACKED_VOCAB_SIZE] ^= (char)(turn % 255 + 1);
        ws_vocab *vocab;
        refused += ws_vocab_open_memory(frame, PACKED_VOCAB_SIZE, storage, storage_size, &vocab) != WS_OK;
    }
    CHECK(refused > 450);
    free(frame);
    free(storage);
}

static void looking_up(ws_vocab *vocab) {
    size_t size;
    for (int32_t id = 0; id < (int32_t)ws_vocab_size(vocab); id++) {
        const char *token = ws_vocab_token(vocab, id, &size);
        CHECK(ws_vocab_find(vocab, token, size) == id);
    }
    CHECK(!ws_vocab_token(vocab, -1, &size) && !ws_vocab_token(vocab, (int32_t)ws_vocab_size(vocab), &size));
    CHECK(ws_vocab_find(vocab, "<| end |>", 9) == 0 && ws_vocab_find(vocab, "no such", 7) == -1);
    CHECK(ws_vocab_find(vocab, NULL, 0) == -1);
    CHECK(ws_vocab_special_id(vocab, WS_ROLE_PAD) == -1 && ws_vocab_special_id(vocab, (ws_role)9) == -1);
    CHECK(!ws_vocab_set_special_id(vocab, WS_ROLE_PAD, 7) && ws_vocab_special_id(vocab, WS_ROLE_PAD) == 7);
    CHECK(ws_vocab_set_special_id(vocab, WS_ROLE_PAD, 1 << 20) == WS_INVALID);
    CHECK(ws_vocab_set_special_id(vocab, (ws_role)9, 7) == WS_INVALID);
}

static ws_status encode(const ws_vocab *vocab, const char *text, const void *options, int32_t *ids, size_t capacity,
                        size_t *count) {
    return ws_vocab_encode(vocab, text, strlen(text), options, scratch + 1, sizeof scratch - 1, ids, capacity, count);
}

static void encoding(const ws_vocab *vocab) {
    int32_t ids[4] = {0}, hello = ws_vocab_find(vocab, " hello", 6);
    size_t count;
    FAILS(encode(vocab, " hello hello hello", NULL, ids, 2, &count), WS_TOO_SMALL, "3 tokens");
    CHECK(count == 3 && ids[1] == hello && ids[2] == 0);
    CHECK(encode(vocab, " hello", NULL, NULL, 0, &count) == WS_TOO_SMALL && count == 1);
    CHECK(!ws_vocab_encode(vocab, NULL, 0, NULL, scratch, sizeof scratch, NULL, 0, &count) && count == 0);
    FAILS(encode(vocab, "caf\xe9", NULL, ids, 4, &count), WS_INVALID, "not UTF-8");
    FAILS(ws_vocab_encode(vocab, "a", 1, NULL, NULL, 0, ids, 4, &count), WS_INVALID, "scratch");
    FAILS(ws_vocab_encode(vocab, "ahelloahelloahello", 18, NULL, scratch, 16, ids, 4, &count), WS_NO_MEMORY, "scratch");

    static char cache[1 << 16];
    struct {
        ws_vocab_encode_options known;
        size_t from_a_later_header;
    } options = {{sizeof options, .parse_special = true, .cache = cache + 1, .cache_size = sizeof cache - 1}, 0};
    for (int turn = 0; turn < 2; turn++)
        CHECK(!encode(vocab, "<| end |> hello", &options, ids, 4, &count) && count == 2 && !ids[0] && ids[1] == hello);
    options.from_a_later_header = 1;
    FAILS(encode(vocab, "a", &options, ids, 4, &count), WS_INVALID, "Upgrade");
    options.known.size = sizeof(size_t); /* from an earlier one */
    CHECK(encode(vocab, "<| end |>", &options, ids, 4, &count) == WS_TOO_SMALL);
    options.known.size = 0;
    FAILS(encode(vocab, "a", &options, ids, 4, &count), WS_INVALID, "sizeof");
}

static void decoding(const ws_vocab *vocab) {
    int32_t ids[] = {0, ws_vocab_find(vocab, " hello", 6), ws_vocab_find(vocab, "\xc3", 1),
                     ws_vocab_find(vocab, "\xa9", 1)};
    ws_vocab_decode_options skip = {sizeof skip, .skip_special = true};
    char text[9] = "........";
    size_t size;
    FAILS(ws_vocab_decode(vocab, ids, 4, &skip, scratch, sizeof scratch, text, 3, &size), WS_TOO_SMALL, "8 bytes");
    CHECK(size == 8 && !strcmp(text, " he....."));
    CHECK(!ws_vocab_decode(vocab, ids, 4, &skip, scratch, sizeof scratch, text, 8, &size) && !strcmp(text, " helloé"));

    ws_vocab_decoder *decoder;
    const char *part;
    FAILS(ws_vocab_decoder_start(vocab, NULL, scratch, 100, &decoder), WS_NO_MEMORY, "WS_VOCAB_DECODE_SCRATCH");
    CHECK(!ws_vocab_decoder_start(vocab, NULL, scratch + 1, WS_VOCAB_DECODE_SCRATCH, &decoder));
    CHECK(!ws_vocab_decoder_push(decoder, ids[2], &part, &size) && size == 0);
    FAILS(ws_vocab_decoder_push(decoder, -5, &part, &size), WS_INVALID, "-5 is out of range");
    CHECK(!ws_vocab_decoder_push(decoder, ids[3], &part, &size) && size == 2 && !memcmp(part, "é", 2));
    CHECK(!ws_vocab_decoder_push(decoder, ids[2], &part, &size));
    ws_vocab_decoder_finish(decoder, &part, &size);
    CHECK(size == 3 && !memcmp(part, "\xef\xbf\xbd", 3));
}

int main(void) {
    ws_vocab *vocab;
    ws_vocab_slot *slot;
    opening();
    damaged_frames();
    CHECK(!ws_vocab_open("plain.vocab", NULL, &vocab));
    looking_up(vocab);
    encoding(vocab);
    decoding(vocab);
    CHECK(!ws_vocab_slot_new(vocab, &slot));
    FAILS(ws_vocab_swap(slot, vocab), WS_INVALID, "other than the current");
    ws_vocab_slot_free(slot);
    puts("ok");
}
