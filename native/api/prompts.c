/* From a text or a conversation to a prompt's tokens. src/woodstar/bundle/chat_format.py makes what this follows. */
#include <stdlib.h>
#include <string.h>

#include "api/model.h"
#include "api/prompt_tokens.h"

enum { MOST_TEXT_BYTES = 1 << 28, MOST_BYTES_PER_TOKEN = 64, LONGEST_DATE = 64 };
enum { ADDS_START = 1, TAKES_SYSTEM = 2, TRIMS_SYSTEM = 4 /* then the user's and the assistant's */ };
enum { TRIMS_FIRST = 32, KEEPS_GAP = 64, TRIMS_AFTER_THOUGHT = 128 };
/* What stands between two messages, or before the first, or after the last. */
enum {
    BEFORE_SYSTEM,
    BEFORE_USER,
    SYSTEM_TO_USER,
    USER_TO_ASSISTANT,
    ASSISTANT_TO_USER,
    AFTER_USER,
    THOUGHT_END,
    TEXTS
};

typedef struct {
    uint64_t flags;
    ws_string_view texts[TEXTS];
} chat_format;

/* It counts first, with no memory, and then writes. Every byte of a message is a literal. */
typedef struct {
    ws_prompt prompt;
    size_t capacity;
} draft;

static ws_status check_request(const ws_model *model, const int32_t *tokens, size_t capacity, size_t *count) {
    *count = 0;
    WS_TRY(ws_require_language(model));
    if (!model->vocab) return ws_fail(WS_INVALID, "The bundle has no vocabulary, so it works on token ids only.");
    return capacity && !tokens ? ws_fail(WS_INVALID, "The tokens are NULL, but their capacity is not 0.") : WS_OK;
}

static ws_status check_text(const char *text, size_t size) {
    if (size && !text) return ws_fail(WS_INVALID, "A text is NULL, but its size is not 0.");
    return size > MOST_TEXT_BYTES ? ws_fail(WS_INVALID, "A prompt can have at most %d bytes.", MOST_TEXT_BYTES) : WS_OK;
}

/* Encoding takes several times a text's size, so a budget refuses beforehand what is far too long. */
static ws_status check_budget(const ws_model *model, size_t size) {
    const long long length = model->budget.work.length;
    if (!model->is_bounded || size / MOST_BYTES_PER_TOKEN <= (uint64_t)length) return WS_OK;
    return ws_fail(WS_INVALID, "The prompt has %zu bytes, far more than the budget's context of %lld tokens holds.",
                   size, length);
}

ws_status ws_encode_prompt(const ws_model *model, const char *text, size_t size, int32_t *tokens, size_t capacity,
                           size_t *count) {
    WS_TRY(check_request(model, tokens, capacity, count));
    WS_TRY(check_text(text, size));
    WS_TRY(check_budget(model, size));
    ws_prompt prompt = {.text = (char *)(size ? text : ""), .size = size, .adds_start = true};
    return ws_prompt_tokens(model->vocab, &prompt, tokens, capacity, count);
}

bool ws_model_has_chat(const ws_model *model) { return model->vocab && ws_bundle_section(model->head, "chat").data; }

static ws_status read_format(const ws_model *model, chat_format *format) {
    ws_memory rest = ws_bundle_section(model->head, "chat"), why = ws_bundle_section(model->head, "no chat");
    if (!rest.data)
        return ws_fail(WS_INVALID, "The bundle has no chat. %.*s", (int)(why.bytes < 400 ? why.bytes : 400),
                       why.data ? (const char *)why.data : "");
    format->flags = ws_next_word(&rest);
    for (ws_string_view *text = format->texts; text < format->texts + TEXTS; text++) {
        uint64_t size = ws_next_word(&rest);
        if (!(text->data = ws_next(&rest, size))) return ws_fail_section("chat");
        text->size = (size_t)size;
    }
    return WS_OK;
}

static void add(draft *to, const char *text, size_t size, bool is_literal) {
    ws_prompt *prompt = &to->prompt;
    for (size_t i = 0; i < size && prompt->size < to->capacity; i++, prompt->size++) {
        if (prompt->text) prompt->text[prompt->size] = text[i];
        if (prompt->text && is_literal) prompt->literals[prompt->literal_count++] = prompt->size;
    }
}

/* A template may ask for the date, so a joint is a format for strftime. */
static void add_joint(draft *to, ws_string_view joint) {
    for (const char *at = joint.data, *end = at + joint.size; at < end; at++) {
        char date[LONGEST_DATE];
        if (*at == '%' && at + 1 < end && at[1] && strchr("%aAbBdHIjmMpSyY", at[1]))
            add(to, date, ws_os_format_now(date, sizeof date, (char[]){'%', *++at, 0}), false);
        else
            add(to, at, 1, false);
    }
}

/* The size of the space that a text starts or ends with, or 0. These are what Python's str.strip takes. */
static size_t space_at(ws_string_view text, bool at_end) {
    static const char spaces[] = "\t\n\v\f\r\x1c\x1d\x1e\x1f \xc2\x85\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005"
                                 "\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";
    for (size_t at = 0, size; spaces[at]; at += size) {
        size = (uint8_t)spaces[at] < 0x80 ? 1 : (uint8_t)spaces[at] < 0xe0 ? 2 : 3;
        if (size <= text.size && !memcmp(text.data + (at_end ? text.size - size : 0), spaces + at, size)) return size;
    }
    return 0;
}

static void skip(ws_string_view *text, size_t bytes) { text->data += bytes, text->size -= bytes; }

static void trim(ws_string_view *text) {
    for (size_t size; (size = space_at(*text, false));) skip(text, size);
    for (size_t size; (size = space_at(*text, true));) text->size -= size;
}

static ws_string_view content_of(const chat_format *format, const ws_message *message) {
    ws_string_view text = {message->size ? message->text : "", message->size}, closer = format->texts[THOUGHT_END];
    const bool trims = format->flags & (uint64_t)TRIMS_SYSTEM << message->speaker;
    if (trims && format->flags & TRIMS_FIRST) trim(&text);
    for (size_t end = text.size; message->speaker == WS_SPEAKER_ASSISTANT && closer.size && end >= closer.size; end--) {
        if (memcmp(text.data + end - closer.size, closer.data, closer.size)) continue;
        for (skip(&text, end); !(format->flags & KEEPS_GAP) && text.size && *text.data == '\n';) skip(&text, 1);
        if (format->flags & TRIMS_AFTER_THOUGHT) trim(&text);
        break;
    }
    if (trims && !(format->flags & TRIMS_FIRST)) trim(&text);
    return text;
}

static void write_chat(const chat_format *format, const ws_message *messages, size_t count, draft *to) {
    for (const ws_message *message = messages; message < messages + count; message++) {
        int joint = message->speaker == WS_SPEAKER_SYSTEM      ? BEFORE_SYSTEM
                    : message->speaker == WS_SPEAKER_ASSISTANT ? USER_TO_ASSISTANT
                    : message == messages                      ? BEFORE_USER
                    : message[-1].speaker == WS_SPEAKER_SYSTEM ? SYSTEM_TO_USER
                                                               : ASSISTANT_TO_USER;
        ws_string_view content = content_of(format, message);
        add_joint(to, format->texts[joint]);
        add(to, content.data, content.size, true);
    }
    add_joint(to, format->texts[AFTER_USER]);
}

static ws_status check_turns(const chat_format *format, const ws_message *messages, size_t count) {
    size_t first = messages && count && messages->speaker == WS_SPEAKER_SYSTEM;
    bool alternates = messages && (count - first) % 2;
    for (size_t i = first; i < count && alternates; i++)
        alternates = messages[i].speaker == ((i - first) % 2 ? WS_SPEAKER_ASSISTANT : WS_SPEAKER_USER);
    if (!alternates)
        return ws_fail(WS_INVALID,
                       "After an optional system message, the user and the assistant must take turns, and the "
                       "user must be first and last.");
    if (first && !(format->flags & TAKES_SYSTEM))
        return ws_fail(WS_INVALID, "The bundle's chat takes no system message. Put it into the user's first one.");
    for (size_t i = 0; i < count; i++) WS_TRY(check_text(messages[i].text, messages[i].size));
    return WS_OK;
}

ws_status ws_encode_chat(const ws_model *model, const ws_message *messages, size_t message_count, int32_t *tokens,
                         size_t capacity, size_t *count) {
    chat_format format;
    WS_TRY(check_request(model, tokens, capacity, count));
    WS_TRY(read_format(model, &format));
    WS_TRY(check_turns(&format, messages, message_count));
    draft counted = {.capacity = MOST_TEXT_BYTES + 1};
    write_chat(&format, messages, message_count, &counted);
    WS_TRY(check_text("", counted.prompt.size));
    WS_TRY(check_budget(model, counted.prompt.size));
    const size_t room = counted.prompt.size + 4 * LONGEST_DATE; /* midnight may come in between */
    draft chat = {{malloc(room), malloc(room * sizeof(size_t)), 0, 0, format.flags & ADDS_START}, room};
    ws_status status =
        chat.prompt.text && chat.prompt.literals ? WS_OK : ws_fail(WS_NO_MEMORY, "Out of memory for a prompt.");
    if (status == WS_OK) {
        write_chat(&format, messages, message_count, &chat);
        status = ws_prompt_tokens(model->vocab, &chat.prompt, tokens, capacity, count);
    }
    free(chat.prompt.text), free(chat.prompt.literals);
    return status;
}
