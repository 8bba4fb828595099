/* woodstar-run: completes a prompt, or chats, from a bundle. What its files share. */
#pragma once

#include <stdio.h>
#include <woodstar.h>

enum { FAILED = 1, MISUSED = 2, INTERRUPTED = 130, MOST_STOPS = 32, MOST_CPUS = 1024 };

/* A negative sampling option is left to the model. */
typedef struct {
    const char *bundle, *prompt, *prompt_file, *system, *prompt_cache;
    bool raw, chat, ignore_eos, profile, ids, has_seed;
    size_t max_tokens;
    double temperature, top_k, top_p, min_p, repetition_penalty;
    uint64_t seed;
    ws_string_view stops[MOST_STOPS];
    size_t stop_count;
    int cpus[MOST_CPUS];
    ws_model_options model;
    ws_context_options context;
} arguments;

void parse_arguments(int count, char **words, arguments *out);

/* A string that grows. It always ends in a zero, once it has anything. */
typedef struct {
    char *data;
    size_t size, capacity;
} text;

void add_text(text *to, const char *data, size_t size);
void *resize(void *memory, size_t bytes);

/* One line on standard error. `fail` then exits. */
void note(const char *format, ...);
_Noreturn void fail(int status, const char *format, ...);
/* Fails with the library's message unless the status is WS_OK. */
void require(ws_status status);

void prepare_terminal(void);
bool is_terminal(FILE *file);
/* To standard output. A terminal gets no control characters from a model. */
void show(const char *data, size_t size);
/* "-" is standard input. */
FILE *open_input(const char *path);
/* Adds UTF-8 text without its byte-order mark and its final newline. False if the file had ended. */
bool read_text(FILE *file, const char *name, bool one_line, text *to);
double seconds(void);

typedef struct {
    const arguments *given;
    ws_model *model;
    ws_context *context;
    float *logits;
    int32_t *tokens; /* the prompt */
    size_t token_count;
    int status; /* to exit with */
} session;

/* Answers the session's prompt, and adds the answer's text to `said` unless that is NULL. False after Ctrl-C. */
bool answer(session *self, bool continues, text *said);
