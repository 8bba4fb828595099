/* Uses a compiled-in image as firmware would, with static memory only. For each text on standard input, which a zero
 * ends, it prints the ids, their offsets, and the decoded bytes. Its argument picks the compressed image. */
#include <stdio.h>
#include <string.h>

#include <woodstar.h>

#include "packed.lz4.h"
#include "plain.h"

static char storage[WS_VOCAB_STORAGE + PLAIN_VOCAB_SIZE], scratch[WS_VOCAB_ENCODE_SCRATCH];
static char input[1 << 21], decoded[1 << 21];
static int32_t ids[1 << 20];
static ws_vocab_span offsets[1 << 20];

/* Without offsets, words come from a cache: one in the scratch, or a small or a large one of the caller's. */
static bool caches_agree(const ws_vocab *vocab, const char *text, size_t count) {
    static char small[1 << 12], large[1 << 20];
    static int32_t again[1 << 20];
    ws_vocab_encode_options options[] = {
        {.cache = NULL}, {.cache = small, .cache_size = sizeof small}, {.cache = large, .cache_size = sizeof large}};
    for (size_t turn = 0; turn < 6; turn++) {
        ws_vocab_encode_options *chosen = &options[turn / 2];
        chosen->size = sizeof *chosen;
        chosen->add_special = chosen->parse_special = true;
        size_t capacity = turn % 2 ? count : count / 2, found;
        int32_t *out = again + sizeof again / sizeof *again - capacity; /* a sanitizer sees a write past the end */
        ws_vocab_encode(vocab, text, strlen(text), chosen, scratch, sizeof scratch, out, capacity, &found);
        if (found != count || memcmp(out, ids, capacity * sizeof *ids)) return false;
    }
    return true;
}

static ws_status show(const ws_vocab *vocab, const char *text) {
    ws_vocab_encode_options options = {sizeof options, .add_special = true, .parse_special = true, .offsets = offsets};
    size_t count, size, capacity = sizeof ids / sizeof *ids;
    ws_status status =
        ws_vocab_encode(vocab, text, strlen(text), &options, scratch, sizeof scratch, ids, capacity, &count);
    if (status != WS_OK) return status;
    if (!caches_agree(vocab, text, count)) return WS_INVALID;
    for (size_t i = 0; i < count; i++)
        printf("%ld:%ld:%ld ", (long)ids[i], (long)offsets[i].start, (long)offsets[i].end);
    status = ws_vocab_decode(vocab, ids, count, NULL, scratch, WS_VOCAB_DECODE_SCRATCH, decoded, sizeof decoded, &size);
    putchar('|');
    for (size_t i = 0; i < size && status == WS_OK; i++) printf("%02x", (unsigned char)decoded[i]);
    putchar('\n');
    return status;
}

int main(int count, char **arguments) {
    ws_vocab *vocab;
    ws_status status = count > 1 && !strcmp(arguments[1], "packed")
                           ? ws_vocab_open_memory(packed_vocab, PACKED_VOCAB_SIZE, storage, sizeof storage, &vocab)
                           : ws_vocab_open_memory(plain_vocab, PLAIN_VOCAB_SIZE, storage, WS_VOCAB_STORAGE, &vocab);
    const char *end = input + fread(input, 1, sizeof input - 1, stdin);
    for (const char *text = input; text < end && status == WS_OK; text += strlen(text) + 1) status = show(vocab, text);
    if (status != WS_OK) fputs(ws_last_error(), stderr);
    ws_vocab_close(vocab);
    return status;
}
