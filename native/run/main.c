#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#endif

#include "run.h"

enum { ANSWER_ROOM = 1024 }; /* tokens kept free in a chat, or a quarter of a small context */

/* With `messages` it encodes those, and otherwise the text. Without `keeps` it only counts. */
static size_t encode(session *self, const ws_message *messages, size_t count, const text *raw, bool keeps) {
    size_t needed = 0;
    for (int pass = 0; pass <= keeps; pass++) {
        if (pass) self->tokens = resize(self->tokens, (self->token_count = needed) * sizeof *self->tokens);
        size_t capacity = needed;
        ws_status status = messages
                               ? ws_encode_chat(self->model, messages, count, self->tokens, capacity, &needed)
                               : ws_encode_prompt(self->model, raw->data, raw->size, self->tokens, capacity, &needed);
        if (status != WS_TOO_SMALL) require(status);
    }
    return needed;
}

static const char TOO_LONG[] =
    "The prompt has %zu tokens, but the maximum context length is %zu tokens, the answer included.";

static text gather_prompt(const arguments *given) {
    text prompt = {0};
    const char *path = given->prompt_file ? given->prompt_file : given->prompt ? NULL : "-";
    if (given->prompt) add_text(&prompt, given->prompt, strlen(given->prompt));
    if (!path) return prompt;
    if (!given->prompt_file && is_terminal(stdin))
        fail(MISUSED, "Give -p TEXT, --prompt-file FILE or --chat, or pipe text in.");
    if (given->prompt) add_text(&prompt, "\n\n", 2);
    FILE *file = open_input(path);
    const char *name = file == stdin ? "Standard input" : path;
    size_t before = prompt.size;
    read_text(file, name, false, &prompt);
    if (prompt.size == before) fail(FAILED, "%s is empty, so there is no prompt.", name);
    fclose(file);
    return prompt;
}

static void complete(session *self, const text *prompt) {
    const arguments *given = self->given;
    const bool raw = given->raw || (!given->system && !ws_model_has_chat(self->model));
    if (raw && !given->raw) note("%s has no chat, so it will continue the prompt, as with --raw.", given->bundle);
    ws_message messages[] = {{WS_SPEAKER_SYSTEM, given->system, given->system ? strlen(given->system) : 0},
                             {WS_SPEAKER_USER, prompt->data, prompt->size}};
    size_t count = encode(self, raw ? NULL : messages + !given->system, 2 - !given->system, prompt, true);
    if (count >= ws_context_capacity(self->context)) fail(FAILED, TOO_LONG, count, ws_context_capacity(self->context));
    if (!answer(self, raw, NULL)) self->status = INTERRUPTED;
}

typedef struct {
    ws_message *messages; /* it owns the texts after the system message */
    size_t first, count;
} history;

static void add_message(history *to, ws_speaker speaker, const char *data, size_t size) {
    to->messages = resize(to->messages, (to->count + 1) * sizeof *to->messages);
    to->messages[to->count++] = (ws_message){speaker, data, size};
}

static void forget(history *of, size_t count) {
    ws_message *oldest = of->messages + of->first;
    for (size_t i = 0; i < count; i++) free((char *)oldest[i].text);
    if (count) memmove(oldest, oldest + count, ((of->count -= count) - of->first) * sizeof *oldest);
}

/* What is left must be read again, so half of the turns go at a time. */
static bool make_room(session *self, history *past) {
    const size_t capacity = ws_context_capacity(self->context);
    const size_t wanted = self->given->max_tokens < ANSWER_ROOM ? self->given->max_tokens : ANSWER_ROOM;
    const size_t room = wanted < capacity / 4 ? wanted : capacity / 4;
    const ws_message alone[] = {past->messages[0], past->messages[past->count - 1]};
    const size_t least = encode(self, alone + !past->first, 1 + past->first, NULL, false);
    if (least >= capacity) return note(TOO_LONG, least, capacity), false;
    for (size_t turns; encode(self, past->messages, past->count, NULL, true) + room >= capacity &&
                       (turns = (past->count - past->first) / 2);) {
        note("The context is full, so the oldest %zu of %zu turns are forgotten.", (turns + 1) / 2, turns);
        forget(past, (turns + 1) / 2 * 2);
    }
    return true;
}

static void chat(session *self) {
    const char *system = self->given->system;
    const bool is_live = is_terminal(stdin);
    history past = {.first = system != NULL};
    if (system) add_message(&past, WS_SPEAKER_SYSTEM, system, strlen(system));
    if (!ws_model_has_chat(self->model))
        encode(self, &(ws_message){WS_SPEAKER_USER, "", 0}, 1, NULL, false); /* it says why */
    for (bool goes_on = true; goes_on;) {
        text line = {0}, said = {0};
        if (is_live) fputs("> ", stderr), fflush(stderr);
        goes_on = read_text(stdin, "Standard input", true, &line) && strcmp(line.data, "/exit");
        if (!strcmp(line.data, "/clear")) forget(&past, past.count - past.first), line.size = 0;
        if (!goes_on || !line.size) {
            free(line.data);
            continue;
        }
        add_message(&past, WS_SPEAKER_USER, line.data, line.size);
        if (!make_room(self, &past)) {
            free((char *)past.messages[--past.count].text);
            if (!is_live) self->status = FAILED, goes_on = false;
            continue;
        }
        if (!answer(self, false, &said) && !is_live) self->status = INTERRUPTED, goes_on = false;
        add_message(&past, WS_SPEAKER_ASSISTANT, said.data, said.size);
    }
    forget(&past, past.count - past.first);
    free(past.messages);
}

static void open_session(session *self) {
    const arguments *given = self->given;
    if (!ws_model_logits_size(self->model)) fail(FAILED, "%s is a ranking model. Run it with ws_run.", given->bundle);
    require(ws_context_new(self->model, &given->context, &self->context));
    self->logits = resize(NULL, ws_model_logits_size(self->model) * sizeof(float));
    ws_pool_counts pool = {.size = sizeof pool};
    require(ws_model_pool(self->model, &pool));
    if (given->model.memory || pool.bytes)
        note("The memory budget holds a context of %zu tokens, and a pool of %.0f MB.",
             ws_context_capacity(self->context), (double)pool.bytes / 1e6);
    ws_status restored = given->prompt_cache ? ws_context_restore(self->context, given->prompt_cache) : WS_OK;
    if (restored != WS_OK && restored != WS_UNREADABLE) note("%s The prompt is read again.", ws_last_error());
}

static int run(int count, char **words) {
    static arguments given;
    static session self = {.given = &given};
    static text prompt;
    prepare_terminal();
    ws_report_file_faults();
    parse_arguments(count, words, &given);
    const bool only_verifies = given.model.verify && !given.chat && !given.prompt && !given.prompt_file;
    if (!given.chat && !only_verifies) prompt = gather_prompt(&given);
    double began = seconds();
    require(ws_model_load(given.bundle, &given.model, &self.model));
    if (given.profile) note("Loaded in %.2f ms.", 1e3 * (seconds() - began));
    if (given.model.verify) note("%s is whole.", given.bundle);
    if (!only_verifies) {
        open_session(&self);
        given.chat ? chat(&self) : complete(&self, &prompt);
    }
    ws_context_free(self.context);
    ws_model_free(self.model);
    return self.status;
}

#ifdef _WIN32
/* The narrow arguments would be in the system's code page. */
int wmain(int count, wchar_t **wide) {
    char **words = resize(NULL, ((size_t)count + 1) * sizeof *words);
    for (int i = 0; i < count; i++) {
        int size = WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, NULL, 0, NULL, NULL);
        WideCharToMultiByte(CP_UTF8, 0, wide[i], -1, words[i] = resize(NULL, (size_t)size), size, NULL, NULL);
    }
    words[count] = NULL;
    return run(count, words);
}
#else
int main(int count, char **words) { return run(count, words); }
#endif
