/* Prints the token ids of each text:  vocab_encode model.vocab "Good morning" */
#include <stdio.h>
#include <string.h>

#include <woodstar.h>

static char scratch[WS_VOCAB_ENCODE_SCRATCH];
static int32_t ids[1 << 16];

static ws_status print_ids(const ws_vocab *vocab, const char *text) {
    size_t count, capacity = sizeof ids / sizeof *ids;
    ws_status status = ws_vocab_encode(vocab, text, strlen(text), NULL, scratch, sizeof scratch, ids, capacity, &count);
    if (status != WS_OK) return status;
    for (size_t i = 0; i < count; i++) printf(i ? " %ld" : "%ld", (long)ids[i]);
    putchar('\n');
    return WS_OK;
}

int main(int count, char **arguments) {
    if (count < 3) {
        fputs("usage: vocab_encode FILE.vocab TEXT...\n", stderr);
        return 2;
    }
    ws_vocab *vocab;
    ws_status status = ws_vocab_open(arguments[1], NULL, &vocab);
    for (int i = 2; i < count && status == WS_OK; i++) status = print_ids(vocab, arguments[i]);
    if (status != WS_OK) fprintf(stderr, "%s\n", ws_last_error());
    ws_vocab_close(vocab);
    return status != WS_OK;
}
