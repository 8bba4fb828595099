/* An input is an LZ4 frame; or an image, whose checksum is mended, and then a byte of options, a byte for the scratch's
 * size, and a text. In that, a byte above ASCII stands for one of PIECES. */
#include "harness.h"
#include "vocab/image.h"
#include "vocab/lz4.h"
#include "vocab/utf8_check.h"

enum {
    ADDS_SPECIAL = 1,
    PARSES_SPECIAL = 2,
    HAS_OFFSETS = 4,
    HAS_SMALL_CACHE = 8,
    HAS_LARGE_CACHE = 16 + 8,
    REPEATS = 32
};
enum { LONGEST_TEXT = 256, REPEATED_BYTES = 2500, MOST_IDS = 300, MOST_STORAGE = 1 << 22 };
enum { SIZE_AT = 12, CHECKSUM_AT = 16, COUNT_AT = 24, TABLE = 32, ROW = 12, STAGE_BYTES = 48, STAGE_PARTS = 5 };

static const char *const PIECES[] = {"é",
                                     "e\u0301",
                                     "\u0323\u0307",
                                     "\u212b",
                                     "\u1100\u1161\u11a8",
                                     "한",
                                     "猫",
                                     "中文",
                                     "ｶﾞ",
                                     "ß",
                                     "İ",
                                     "ﬁ",
                                     "\ufdfa",
                                     "🦉",
                                     "\u200d",
                                     "\xc2\x85",
                                     "\u00a0",
                                     "\u3000",
                                     "▁",
                                     "\U0010ffff",
                                     "²",
                                     "<a>",
                                     "<s>",
                                     "[SEP]",
                                     "</s>",
                                     " the",
                                     "'s",
                                     "\r\n",
                                     "    ",
                                     "1234567",
                                     "aaaaaaaaaaaaaaaaaaaa"};

static bytes spell(bytes code, bool repeats) {
    static uint8_t spelled[REPEATED_BYTES + 32 * LONGEST_TEXT];
    size_t size = 0;
    do
        for (const uint8_t *at = code.data; at < code.data + code.size; at++) {
            const char *piece = *at < 128 ? (const char *)at : PIECES[*at % (sizeof PIECES / sizeof *PIECES)];
            const size_t length = *at < 128 ? 1 : strlen(piece);
            memcpy(spelled + size, piece, length), size += length;
        }
    while (repeats && size && size < REPEATED_BYTES);
    return (bytes){memcpy(borrow(size), spelled, size), size};
}

static void decode(const ws_vocab *vocab, const int32_t *ids, size_t count, uint64_t flags) {
    const ws_string_view stops[] = {{"rain", 4}, {"猫猫", 6}};
    const ws_vocab_decode_options options = {sizeof options, flags & ADDS_SPECIAL, flags & PARSES_SPECIAL, stops, 2};
    ws_vocab_decoder *decoder;
    const char *text;
    size_t size;
    REQUIRE(
        !ws_vocab_decoder_start(vocab, &options, borrow(WS_VOCAB_DECODE_SCRATCH), WS_VOCAB_DECODE_SCRATCH, &decoder));
    for (size_t i = 0; i < count; i++) {
        REQUIRE(ws_vocab_decoder_push(decoder, ids[i], &text, &size) == WS_OK && ws_is_utf8(text, size));
        text = ws_vocab_token(vocab, ids[i], &size);
        REQUIRE(text && ws_vocab_find(vocab, text, size) < (int32_t)ws_vocab_size(vocab));
    }
    ws_vocab_decoder_finish(decoder, &text, &size);
    REQUIRE(ws_is_utf8(text, size));
}

static void use(const ws_vocab *vocab, bytes asked) {
    const uint64_t flags = take_number(&asked, 1), scale = take_number(&asked, 1);
    const size_t scratch_size = scale ? 64 * scale + 1000 : WS_VOCAB_ENCODE_SCRATCH;
    const size_t cache_size = (flags & HAS_LARGE_CACHE) == HAS_LARGE_CACHE ? 1 << 20
                              : flags & HAS_SMALL_CACHE                    ? 999
                                                                           : 0;
    const bytes text = spell(take(&asked, LONGEST_TEXT), flags & REPEATS);
    const ws_vocab_encode_options options = {sizeof options,
                                             flags & ADDS_SPECIAL,
                                             flags & PARSES_SPECIAL,
                                             flags & HAS_OFFSETS ? borrow(MOST_IDS * sizeof(ws_vocab_span)) : NULL,
                                             memset(borrow(cache_size), 0, cache_size),
                                             cache_size};
    int32_t *ids = borrow(MOST_IDS * sizeof *ids);
    size_t count;
    const ws_status status = ws_vocab_encode(vocab, (char *)text.data, text.size, &options, borrow(scratch_size),
                                             scratch_size, ids, MOST_IDS, &count);
    if (status != WS_OK && status != WS_TOO_SMALL) return;
    if (count > MOST_IDS) count = MOST_IDS;
    for (size_t i = 0; options.offsets && i < count; i++)
        REQUIRE(options.offsets[i].start <= text.size && options.offsets[i].end <= text.size);
    decode(vocab, ids, count, flags);
}

static void test(bytes input) {
    bytes image = input, asked = {(uint8_t[]){ADDS_SPECIAL, 0, 'a', ' ', 200}, 5};
    if (!ws_is_lz4(input.data, input.size)) {
        asked = input;
        image = take(&asked, number_at(input, SIZE_AT, 4));
        image.data = memcpy(borrow(image.size), image.data, image.size);
        if (image.size >= COUNT_AT)
            *(uint64_t *)(image.data + CHECKSUM_AT) = ws_image_hash(image.data + COUNT_AT, image.size - COUNT_AT);
    }
    const size_t storage_size = ws_vocab_storage_size(image.data, image.size);
    ws_vocab *vocab;
    if (storage_size > MOST_STORAGE) return;
    if (ws_vocab_open_memory(image.data, image.size, borrow(storage_size), storage_size, &vocab) != WS_OK) return;
    use(vocab, asked);
    ws_vocab_close(vocab);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return run_input(test, data, size); }

static bytes section_at(bytes image, uint64_t index) {
    return part_of(image, number_at(image, TABLE + ROW * index + 4, 4), number_at(image, TABLE + ROW * index + 8, 4));
}

static bytes section_named(bytes image, uint64_t count, const char *tag) {
    uint64_t index = 0;
    while (index < count && number_at(image, TABLE + ROW * index, 4) != number_at((bytes){(uint8_t *)tag, 4}, 0, 4))
        index++;
    return section_at(image, index);
}

/* One of a stage's tables. */
static bytes stage_part(bytes image, uint64_t count) {
    const bytes stages = section_named(image, count, "STEP");
    const size_t at =
        (size_t)rand() % (stages.size / STAGE_BYTES + 1) * STAGE_BYTES + 8 + (size_t)rand() % STAGE_PARTS * 8;
    return part_of(section_named(image, count, "DATA"), number_at(stages, at, 4), number_at(stages, at + 4, 4));
}

/* Each table gets its share of the changes, however small it is. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    srand(seed);
    bytes asked = {data, size};
    const bytes image = take(&asked, number_at(asked, SIZE_AT, 4));
    const uint64_t count = number_at(image, COUNT_AT, 4) % 64;
    if (ws_is_lz4(data, size) || !count || rand() % 200 == 0) return LLVMFuzzerMutate(data, size, capacity);
    if (rand() % 4 == 0 && asked.size) {
        const size_t room = capacity - image.size < 2 + LONGEST_TEXT ? capacity - image.size : 2 + LONGEST_TEXT;
        return image.size + LLVMFuzzerMutate(asked.data, asked.size < room ? asked.size : room, room);
    }
    do {
        const int choice = rand() % 16;
        const bytes part = choice < 5    ? section_at(image, (uint64_t)rand() % count)
                           : choice < 11 ? stage_part(image, count)
                           : choice < 13 ? section_named(image, count, "STEP")
                           : choice < 15 ? section_named(image, count, "CONF")
                                         : part_of(image, 8, TABLE - 8 + ROW * count);
        /* Changes to a large table would seldom meet the text, unless they are many. */
        for (size_t changes = rand() % 4 ? 1 : 1 + part.size / 256; changes; changes--)
            mutate_within(part, (size_t)1 << rand() % 3);
    } while (rand() % 3 == 0);
    return size;
}
