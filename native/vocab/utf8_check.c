/* Whether a byte may stand where it does depends only on the three before it, so 16 are judged at once. That takes only
 * comparisons, which SSE2 and NEON both have, so there is no level to choose. */
#include "vocab/utf8_check.h"

#include <stdint.h>
#include <string.h>

enum { LANES = 16, BEHIND = 3 };
typedef int8_t lanes __attribute__((vector_size(LANES)));

/* SSE2 compares only signed bytes. With the top bit flipped, those have the order of unsigned ones. */
#define BYTE(value) ((int8_t)((value) - 0x80))

static inline lanes load(const uint8_t *at) {
    lanes bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes ^ BYTE(0);
}

/* Reads from BEHIND bytes before `at`. */
static inline lanes faults_at(const uint8_t *at) {
    lanes byte = load(at), before = load(at - 1);
    lanes must_continue = (before > BYTE(0xBF)) | (load(at - 2) > BYTE(0xDF)) | (load(at - 3) > BYTE(0xEF));
    lanes continues = (byte > BYTE(0x7F)) & (byte < BYTE(0xC0));
    lanes never_used = (byte == BYTE(0xC0)) | (byte == BYTE(0xC1)) | (byte > BYTE(0xF4));
    lanes overlong = ((before == BYTE(0xE0)) & (byte < BYTE(0xA0))) | ((before == BYTE(0xF0)) & (byte < BYTE(0x90)));
    lanes surrogate = (before == BYTE(0xED)) & (byte > BYTE(0x9F));
    lanes too_large = (before == BYTE(0xF4)) & (byte > BYTE(0x8F));
    return (must_continue ^ continues) | never_used | overlong | surrogate | too_large;
}

/* Zeros stand in for what lies outside the text, which also exposes a character that its end cuts short. */
static lanes faults_at_edge(const uint8_t *text, size_t size, size_t at) {
    uint8_t padded[BEHIND + LANES] = {0};
    size_t behind = at ? BEHIND : 0, ahead = size - at < LANES ? size - at : LANES;
    memcpy(padded + BEHIND - behind, text + at - behind, behind + ahead);
    return faults_at(padded + BEHIND);
}

bool ws_is_utf8(const void *text, size_t size) {
    if (!size) return true;
    const uint8_t *bytes = text;
    lanes faults = faults_at_edge(bytes, size, 0);
    size_t at = LANES;
    for (; at + LANES <= size; at += LANES) faults |= faults_at(bytes + at);
    if (at <= size) faults |= faults_at_edge(bytes, size, at);
    uint64_t halves[2];
    memcpy(halves, &faults, sizeof halves);
    return !(halves[0] | halves[1]);
}
