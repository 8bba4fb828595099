/* Writing numbers as strings, and reading them back, in the C locale whatever the host program has chosen. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/string_kernels.h"
#include "runtime/os.h"

/* The longest numeral has a sign, the 309 digits of the largest double, a point and the most decimals. */
enum { MOST_WIDTH = 256, LONGEST_NUMERAL = 320 + MOST_WIDTH };

typedef struct {
    ws_kernel *kernel;
    ws_call *call;
    ws_status status;
} deferred;

static void run_deferred(void *argument) {
    deferred *job = argument;
    job->status = job->kernel(job->call);
}

static ws_status in_c_locale(ws_kernel *kernel, ws_call *call) {
    deferred job = {kernel, call, WS_OK};
    if (!ws_os_in_c_locale(run_deferred, &job)) return ws_fail(WS_NO_MEMORY, "The C locale is not to be had.");
    return job.status;
}

/* Hashing an integer feature starts with this, and printf would take most of its time. */
static size_t write_integer(int64_t number, char *out) {
    char digits[20];
    size_t count = 0, length = 0;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do digits[count++] = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) out[length++] = '-';
    while (count) out[length++] = digits[--count];
    return length;
}

static bool is_one_of(int64_t character, const char *allowed) {
    return character > 0 && character < 128 && strchr(allowed, (int)character);
}

static ws_status format_numbers(ws_call *call) {
    const ws_tensor *x = call->inputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 4));
    WS_EXPECT(call, ws_holds(x, WS_I64) || ws_holds(x, WS_U64) || ws_holds(x, WS_F64));
    const int64_t style = call->parameters[0].size, flag = call->parameters[1].size;
    const int64_t width = call->parameters[2].size, precision = call->parameters[3].size, count = ws_count(x);
    WS_EXPECT(call, is_one_of(style, x->type == WS_F64 ? "feg" : "d") && (!flag || is_one_of(flag, " +-0#")));
    WS_EXPECT(call, width >= 0 && width <= MOST_WIDTH && precision >= 0 && precision <= MOST_WIDTH);
    WS_EXPECT(call, ws_holds_count(call->outputs, WS_STRING, count));

    char pattern[8] = {'%', (char)flag};
    strcat(pattern, x->type == WS_F64 ? (char[]){'*', '.', '*', (char)style, 0} : x->type == WS_I64 ? "*lld" : "*llu");
    for (int64_t i = 0; i < count; i++) {
        WS_TRY(ws_text_reserve(call->text, LONGEST_NUMERAL));
        char *out = ws_text_end(call->text);
        int length;
        if (x->type == WS_F64)
            length = snprintf(out, LONGEST_NUMERAL, pattern, (int)width, (int)precision, ((double *)x->data)[i]);
        else if (x->type == WS_U64 || flag || width)
            length = snprintf(out, LONGEST_NUMERAL, pattern, (int)width, (long long)((int64_t *)x->data)[i]);
        else
            length = (int)write_integer(((int64_t *)x->data)[i], out);
        if (length < 0) return ws_fail(WS_NO_MEMORY, "There is no memory to write a number.");
        ((ws_string *)call->outputs->data)[i] = ws_text_commit(call->text, (size_t)length);
    }
    return WS_OK;
}

/* Whether all of `text`, up to `end`, is a number of the output's type. */
static bool parse_number(const char *text, const char *end, const ws_tensor *out, int64_t i) {
    char *stop;
    bool fits = true;
    errno = 0;
    if (out->type == WS_F32)
        ((float *)out->data)[i] = strtof(text, &stop);
    else if (out->type == WS_F64)
        ((double *)out->data)[i] = strtod(text, &stop);
    else {
        const bool is_signed = out->type == WS_I32 || out->type == WS_I64;
        const uint64_t bits = is_signed ? (uint64_t)strtoll(text, &stop, 10) : strtoull(text, &stop, 10);
        fits = !errno && (is_signed || *text != '-');
        if (out->type == WS_I64 || out->type == WS_U64)
            ((uint64_t *)out->data)[i] = bits;
        else {
            ((uint32_t *)out->data)[i] = (uint32_t)bits;
            fits = fits && bits == (is_signed ? (uint64_t)(int32_t)bits : (uint32_t)bits);
        }
    }
    return fits && stop > text && stop == end;
}

static ws_status parse_numbers(ws_call *call) {
    const ws_tensor *out = call->outputs;
    WS_EXPECT(call, ws_call_takes(call, 1, 1, 0) && ws_holds(call->inputs, WS_STRING));
    const bool is_float = out->type == WS_F32 || out->type == WS_F64;
    WS_EXPECT(call,
              is_float || out->type == WS_I32 || out->type == WS_I64 || out->type == WS_U32 || out->type == WS_U64);
    WS_EXPECT(call, ws_holds_count(out, out->type, ws_count(call->inputs)));
    for (int64_t i = 0, count = ws_count(out); i < count; i++) {
        const ws_span whole = ws_string_at(call, call->inputs, i), text = ws_stripped(whole);
        WS_TRY(ws_buffer_reserve(call->scratch, text.length + 1));
        char *terminated = memcpy(call->scratch->data, text.bytes, text.length);
        terminated[text.length] = 0;
        if (!parse_number(terminated, terminated + text.length, out, i))
            return ws_fail(WS_INVALID, "The text \"%s\" is not %s.", ws_show(whole).text,
                           is_float ? "a number" : "an integer that the model can hold");
    }
    return WS_OK;
}

/* numbers; style, flag, width, precision -> strings */
ws_status ws_format_numbers_kernel(ws_call *call) { return in_c_locale(format_numbers, call); }
/* strings -> numbers */
ws_status ws_parse_numbers_kernel(ws_call *call) { return in_c_locale(parse_numbers, call); }
