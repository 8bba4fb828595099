/* Measuring, cutting and joining strings. A piece shares its string's bytes. */
#include <string.h>

#include "kernels/string_kernels.h"

enum { AT_SEPARATOR, AT_WHITESPACE, AT_ANY, AT_ANY_BUT_EMPTY };

/* Whether the first input is strings, and the first output has an element of this type for each. */
static bool maps_strings(const ws_call *call, ws_type type) {
    return ws_holds(call->inputs, WS_STRING) && ws_holds_count(call->outputs, type, ws_count(call->inputs));
}

static bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

static int64_t length_of(ws_span text, bool characters) {
    if (!characters) return (int64_t)text.length;
    int64_t count = 0;
    for (size_t at = 0; at < text.length; at++) count += starts_character(text.bytes[at]);
    return count;
}

/* Where the byte or character with this number starts. The one after the last starts at the end. */
static size_t start_of(ws_span text, int64_t number, bool characters) {
    if (!characters) return (size_t)number;
    size_t at = 0;
    while (at < text.length && !(starts_character(text.bytes[at]) && !number--)) at++;
    return at;
}

/* strings; characters -> i32 */
ws_status ws_string_length_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 1) && maps_strings(call, WS_I32));
    int32_t *out = call->outputs->data;
    for (int64_t i = 0, count = ws_count(call->inputs); i < count; i++)
        out[i] = (int32_t)length_of(ws_string_at(call, call->inputs, i), call->parameters->size);
    return WS_OK;
}

/* strings, starts i64, lengths i64; characters -> strings */
ws_status ws_substring_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 1) && maps_strings(call, WS_STRING));
    const int64_t count = ws_count(call->inputs), *starts = call->inputs[1].data, *lengths = call->inputs[2].data;
    WS_EXPECT(call, ws_holds_count(call->inputs + 1, WS_I64, count) && ws_holds_count(call->inputs + 2, WS_I64, count));
    const bool characters = call->parameters->size;
    for (int64_t i = 0; i < count; i++) {
        const ws_span text = ws_string_at(call, call->inputs, i);
        const int64_t whole = length_of(text, characters), start = starts[i], length = lengths[i];
        if (start < -whole || start > whole)
            return ws_fail(WS_INVALID, "A substring starts at %lld, but the string's length is %lld.", (long long)start,
                           (long long)whole);
        const int64_t first = start < 0 ? start + whole : start;
        const size_t from = start_of(text, first, characters);
        const size_t to = start_of(text, length < 0 || length > whole - first ? whole : first + length, characters);
        ((ws_string *)call->outputs->data)[i] = ws_text_piece(call->text, text.bytes + from, to - from);
    }
    return WS_OK;
}

/* strings -> strings */
ws_status ws_strip_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && maps_strings(call, WS_STRING));
    for (int64_t i = 0, count = ws_count(call->inputs); i < count; i++) {
        const ws_span text = ws_stripped(ws_string_at(call, call->inputs, i));
        ((ws_string *)call->outputs->data)[i] = ws_text_piece(call->text, text.bytes, text.length);
    }
    return WS_OK;
}

/* strings, table i32 [256] -> strings */
ws_status ws_translate_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 2, 1, 0) && maps_strings(call, WS_STRING));
    WS_EXPECT(call, ws_is_vector(call->inputs + 1, WS_I32, 256));
    const int32_t *table = call->inputs[1].data;
    for (int64_t i = 0, count = ws_count(call->inputs); i < count; i++) {
        const size_t most = ws_string_at(call, call->inputs, i).length;
        WS_TRY(ws_text_reserve(call->text, most));
        const char *bytes = ws_string_at(call, call->inputs, i).bytes;
        char *out = ws_text_end(call->text);
        size_t length = 0;
        for (size_t at = 0; at < most; at++) {
            const int32_t byte = table[(uint8_t)bytes[at]];
            if (byte >= 0) out[length++] = (char)byte;
        }
        ((ws_string *)call->outputs->data)[i] = ws_text_commit(call->text, length);
    }
    return WS_OK;
}

typedef struct {
    const ws_call *call;
    ws_span separator;
    bool separates[256];
    int64_t at, most, row;
    ws_bags bags;
} splitter;

static void add_piece(splitter *s, const char *start, const char *end) {
    const int64_t item = ws_bags_add(&s->bags, s->row);
    if (item >= 0)
        ((ws_string *)s->call->outputs[2].data)[item] = ws_text_piece(s->call->text, start, (size_t)(end - start));
}

static void split_at_separator(splitter *s, const char *start, const char *end) {
    const size_t length = s->separator.length;
    int64_t cuts = 0;
    for (const char *at = start; cuts != s->most && (size_t)(end - at) >= length;)
        if (*at == *s->separator.bytes && !memcmp(at, s->separator.bytes, length)) {
            add_piece(s, start, at);
            start = at += length, cuts++;
        } else
            at++;
    add_piece(s, start, end);
}

/* What is left after the last cut counts, even if it is empty. */
static void split_at_whitespace(splitter *s, const char *at, const char *end) {
    while (s->most && at < end && ws_is_space(*at)) at++;
    for (int64_t cuts = 0; cuts != s->most; cuts++) {
        if (at == end) return;
        const char *start = at;
        while (at < end && !ws_is_space(*at)) at++;
        add_piece(s, start, at);
        while (at < end && ws_is_space(*at)) at++;
    }
    add_piece(s, at, end);
}

static void split_at_any(splitter *s, const char *start, const char *end) {
    if (start == end) return;
    for (const char *at = start; at < end; at++)
        if (!s->separator.length)
            add_piece(s, at, at + 1);
        else if (s->separates[(uint8_t)*at]) {
            if (at > start || s->at == AT_ANY) add_piece(s, start, at);
            start = at + 1;
        }
    if (s->separator.length && (end > start || s->at == AT_ANY)) add_piece(s, start, end);
}

static void split_rows(splitter *s) {
    for (s->row = 0; s->row < s->call->inputs->shape[0]; s->row++) {
        const ws_span text = ws_string_at(s->call, s->call->inputs, s->row);
        (s->at == AT_SEPARATOR    ? split_at_separator
         : s->at == AT_WHITESPACE ? split_at_whitespace
                                  : split_at_any)(s, text.bytes, text.bytes + text.length);
    }
}

/* strings [rows], separator u8; at, most -> bags, pieces */
ws_status ws_split_strings_kernel(ws_call *call) {
    WS_EXPECT(call, ws_call_takes(call, 2, 3, 2) && ws_is(call->inputs, WS_STRING, 1));
    WS_EXPECT(call, ws_is(call->inputs + 1, WS_U8, 1));
    splitter s = {call, ws_bytes_of(call->inputs + 1), .at = call->parameters[0].size,
                  .most = call->parameters[1].size};
    WS_EXPECT(call, s.at != AT_SEPARATOR || s.separator.length);
    for (size_t i = 0; i < s.separator.length; i++) s.separates[(uint8_t)s.separator.bytes[i]] = true;
    split_rows(&s);
    WS_TRY(ws_bags_bind(call, &s.bags, WS_STRING));
    split_rows(&s);
    return WS_OK;
}

static ws_status join_row(ws_call *call, int64_t first, int64_t end, ws_string *out) {
    const ws_span separator = ws_bytes_of(call->inputs + 2);
    size_t length = 0;
    for (int64_t i = first; i < end; i++) {
        const size_t gap = i > first ? separator.length : 0, own = ws_string_at(call, call->inputs, i).length;
        WS_TRY(ws_text_reserve(call->text, gap + own));
        char *to = ws_text_end(call->text);
        memcpy(to, separator.bytes, gap);
        memcpy(to + gap, ws_string_at(call, call->inputs, i).bytes, own);
        ws_text_commit(call->text, gap + own);
        length += gap + own;
    }
    *out = ws_text_piece(call->text, ws_text_end(call->text) - length, length);
    return WS_OK;
}

/* So that a result which is too large is refused before any of it is written. */
static ws_status reserve_joined(ws_call *call) {
    const ws_tensor *strings = call->inputs, *counts = strings + 1;
    uint64_t bytes = 0;
    int64_t gaps = strings->shape[0];
    for (int64_t i = 0; i < strings->shape[0]; i++) bytes += ws_string_at(call, strings, i).length;
    for (int64_t row = 0; row < counts->shape[0] && gaps; row++) gaps -= ((const int64_t *)counts->data)[row] > 0;
    return ws_text_reserve(call->text, bytes + (uint64_t)(gaps * strings[2].shape[0]));
}

/* strings [n], counts i64 [rows], separator u8 -> strings [rows] */
ws_status ws_join_strings_kernel(ws_call *call) {
    const ws_tensor *strings = call->inputs, *counts = strings + 1;
    WS_EXPECT(call, ws_call_takes(call, 3, 1, 0) && ws_is(strings, WS_STRING, 1) && ws_is(counts, WS_I64, 1));
    WS_EXPECT(call, ws_is(strings + 2, WS_U8, 1) && ws_is_vector(call->outputs, WS_STRING, counts->shape[0]));
    WS_TRY(reserve_joined(call));
    int64_t row = 0, first = 0;
    for (; row < counts->shape[0]; row++) {
        const int64_t count = ((const int64_t *)counts->data)[row];
        if (count < 0 || count > strings->shape[0] - first) break;
        WS_TRY(join_row(call, first, first + count, (ws_string *)call->outputs->data + row));
        first += count;
    }
    if (row < counts->shape[0] || first < strings->shape[0])
        return ws_fail(WS_INVALID, "The counts of the strings to join don't add up to their number.");
    return WS_OK;
}
