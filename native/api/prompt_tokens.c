#include "api/prompt_tokens.h"

#include <stdlib.h>
#include <string.h>

#include "api/vocab.h"
#include "vocab/encode.h"
#include "vocab/utf8_check.h"

static ws_status no_memory(void) { return ws_fail(WS_NO_MEMORY, "Out of memory for encoding a prompt."); }

static ws_status with_enough_scratch(const ws_image *image, ws_encode_request *request, size_t *count) {
    ws_status status = WS_NO_MEMORY;
    for (size_t bytes = WS_VOCAB_ENCODE_SCRATCH; status == WS_NO_MEMORY; bytes *= 4) {
        if (!(request->scratch = malloc(request->scratch_size = bytes))) return no_memory();
        status = ws_encode(image, request, count);
        free(request->scratch);
    }
    return status;
}

ws_status ws_prompt_tokens(const ws_vocab *vocab, const ws_prompt *prompt, int32_t *tokens, size_t capacity,
                           size_t *count) {
    if (!ws_is_utf8(prompt->text, prompt->size)) return ws_fail(WS_INVALID, "The prompt is not UTF-8.");
    const ws_image *image = &vocab->image;
    const size_t start = prompt->adds_start ? image->prefix.count : 0;
    ws_encode_request request = {.text = {(const uint8_t *)prompt->text, prompt->size},
                                 .parse_special = true,
                                 .literals = prompt->literals,
                                 .literal_count = prompt->literal_count};
    size_t found;
    WS_TRY(with_enough_scratch(image, &request, &found));
    int32_t *ids = malloc((start + found + 1) * sizeof *ids);
    if (!ids) return no_memory();
    memcpy(ids, image->prefix.ids, start * sizeof *ids);
    request.ids = ids + start, request.capacity = found;
    ws_status status = with_enough_scratch(image, &request, &found);
    if (status == WS_OK) {
        size_t skipped = found >= start && !memcmp(ids, request.ids, start * sizeof *ids) ? start : 0;
        *count = start + found - skipped;
        if (capacity) memcpy(tokens, ids + skipped, (*count < capacity ? *count : capacity) * sizeof *ids);
    }
    free(ids);
    if (status != WS_OK || *count <= capacity) return status;
    return ws_fail(WS_TOO_SMALL, "The prompt has %zu tokens, and there is room for %zu.", *count, capacity);
}
