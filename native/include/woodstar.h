/* Woodstar's C interface. docs/embedding.md and docs/vocab-c.md are its manual.
 *
 * A call that can fail returns WS_OK, which is 0, or else leaves a message for ws_last_error. Paths and text are UTF-8.
 * Text comes with its size in bytes, and has no final zero. Callers own output buffers, and pass their capacity. An
 * options struct starts with its own size, so that it can grow; zero is each field's default, and NULL is all of them:
 *
 *     ws_vocab_encode_options options = {.size = sizeof options, .add_special = true};
 *
 * Later versions may add values to any enumeration, and may word messages and a profile's labels otherwise.
 */
#ifndef WOODSTAR_H
#define WOODSTAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define WS_API __attribute__((visibility("default")))
#else
#define WS_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    WS_OK = 0,
    WS_INVALID,     /* an argument is out of range */
    WS_DAMAGED,     /* a file or an image contradicts itself */
    WS_NO_MEMORY,   /* the system refused an allocation, or a scratch, a budget or a limit is too small */
    WS_NOT_FINITE,  /* the arithmetic overflowed, or a weight is NaN */
    WS_INTERRUPTED, /* the caller asked to stop */
    WS_UNREADABLE,  /* the system cannot open or read a file */
    WS_TOO_SMALL,   /* the result is larger than the capacity; its size has been set */
    WS_STALE,       /* a bundle or an image is from another release, or a saved state from other weights */
    WS_UNWRITABLE,  /* the system cannot write a file */
} ws_status;

/* The message of this thread's last failure. */
WS_API const char *ws_last_error(void);

/* A mapped bundle or vocabulary that is cut short ends the process with SIGBUS. After this call it ends with status 1
 * and a line on standard error that names the file. No other call sets a signal's handler. Every other SIGBUS goes to
 * the handler that was set before. */
WS_API void ws_report_file_faults(void);

typedef struct {
    const char *data;
    size_t size;
} ws_string_view;

/* ---- Vocabularies. Threads may share one, each with its own scratch. ---- */

typedef struct ws_vocab ws_vocab;

typedef struct {
    size_t size;
    bool copy; /* read the file instead of mapping it, so that it may then be overwritten */
} ws_vocab_options;

/* Opens a .vocab or .vocab.lz4 file. */
WS_API ws_status ws_vocab_open(const char *path, const ws_vocab_options *options, ws_vocab **out);

/* The storage that ws_vocab_open_memory needs: at most WS_VOCAB_STORAGE, plus a compressed image's unpacked size. */
#define WS_VOCAB_STORAGE 4096
WS_API size_t ws_vocab_storage_size(const void *image, size_t size);

/* Opens an image without allocating: the vocabulary lives in `storage`. An image that is not compressed is used in
 * place, so it must be aligned to 8 bytes and stay as it is. */
WS_API ws_status ws_vocab_open_memory(const void *image, size_t size, void *storage, size_t storage_size,
                                      ws_vocab **out);

/* NULL is allowed. */
WS_API void ws_vocab_close(ws_vocab *vocab);

/* The number of ids. */
WS_API size_t ws_vocab_size(const ws_vocab *vocab);

/* A token's id, or -1; and an id's token, or NULL. A byte-level token is the bytes that it stands for (" the"), and any
 * other is as its vocabulary spells it ("##ing"). The token lasts as long as the vocabulary. */
WS_API int32_t ws_vocab_find(const ws_vocab *vocab, const char *token, size_t size);
WS_API const char *ws_vocab_token(const ws_vocab *vocab, int32_t id, size_t *size);

typedef enum { WS_ROLE_PAD, WS_ROLE_UNK, WS_ROLE_BOS, WS_ROLE_EOS } ws_role;

/* The id that has a role, or -1. Set one before other threads have the vocabulary. */
WS_API int32_t ws_vocab_special_id(const ws_vocab *vocab, ws_role role);
WS_API ws_status ws_vocab_set_special_id(ws_vocab *vocab, ws_role role, int32_t id);

/* ---- Encoding and decoding, which allocate nothing. ---- */

/* Enough scratch for a text of any length, unless one of its words has tens of kilobytes. */
#define WS_VOCAB_ENCODE_SCRATCH (256 * 1024)
/* Enough scratch for any decoding, with up to a few hundred bytes of stop strings. */
#define WS_VOCAB_DECODE_SCRATCH (16 * 1024)

/* Bytes `start` to `end` - 1 of a text. */
typedef struct {
    uint32_t start, end;
} ws_vocab_span;

typedef struct {
    size_t size;
    bool add_special;       /* add the tokens that the model expects around a text */
    bool parse_special;     /* a control token that is spelled out in the text becomes that token */
    ws_vocab_span *offsets; /* gets where each token is in the text; it has the ids' capacity */
    /* Remembers recent words from call to call; 1 MiB or more is fastest. Zero it once, and keep it to one thread. */
    void *cache;
    size_t cache_size;
} ws_vocab_encode_options;

/* Sets `count` to the number of ids in the text, and writes as many as fit. Text that is not UTF-8 is WS_INVALID. */
WS_API ws_status ws_vocab_encode(const ws_vocab *vocab, const char *text, size_t size,
                                 const ws_vocab_encode_options *options, void *scratch, size_t scratch_size,
                                 int32_t *ids, size_t capacity, size_t *count);

typedef struct {
    size_t size;
    bool skip_special; /* leave out control tokens */
    bool continuation; /* the ids follow other text, so a space at their start is kept */
    /* The text ends before the first of these to appear. There can be 32. */
    const ws_string_view *stops;
    size_t stop_count;
} ws_vocab_decode_options;

/* Sets `size` to that of the ids' text, and writes as much as fits. Bytes that are not UTF-8 become U+FFFD. */
WS_API ws_status ws_vocab_decode(const ws_vocab *vocab, const int32_t *ids, size_t count,
                                 const ws_vocab_decode_options *options, void *scratch, size_t scratch_size, char *text,
                                 size_t capacity, size_t *size);

/* Decodes an id at a time, into whole characters. It lives in the scratch, and needs no closing. */
typedef struct ws_vocab_decoder ws_vocab_decoder;

WS_API ws_status ws_vocab_decoder_start(const ws_vocab *vocab, const ws_vocab_decode_options *options, void *scratch,
                                        size_t scratch_size, ws_vocab_decoder **out);

/* Both give the text that is now complete, which lasts until the decoder's next call. */
WS_API ws_status ws_vocab_decoder_push(ws_vocab_decoder *decoder, int32_t id, const char **text, size_t *size);
WS_API void ws_vocab_decoder_finish(ws_vocab_decoder *decoder, const char **text, size_t *size);

/* Whether a stop string has ended the text. */
WS_API bool ws_vocab_decoder_stopped(const ws_vocab_decoder *decoder);

/* ---- Replacing a vocabulary while threads use it. ---- */

typedef struct ws_vocab_slot ws_vocab_slot;

/* On success the slot owns the vocabulary. Freeing the slot, once no thread is in any of its calls, closes that. */
WS_API ws_status ws_vocab_slot_new(ws_vocab *vocab, ws_vocab_slot **out);
WS_API void ws_vocab_slot_free(ws_vocab_slot *slot);

/* The current vocabulary, which stays open until it is released. Neither call ever waits. */
WS_API const ws_vocab *ws_vocab_acquire(ws_vocab_slot *slot);
WS_API void ws_vocab_release(ws_vocab_slot *slot, const ws_vocab *vocab);

/* Makes `next` current at once, and owns it. Then it waits until the old one's readers have released it, and closes
 * that. So the calling thread must not itself be one of those readers. */
WS_API ws_status ws_vocab_swap(ws_vocab_slot *slot, ws_vocab *next);

/* ---- Models, from the bundles that `woodstar compile` writes. Threads may share one. ---- */

typedef struct ws_model ws_model;

typedef enum { WS_KV_F16, WS_KV_F32, WS_KV_Q8_0 } ws_kv_type;

typedef struct {
    size_t size;
    size_t threads;  /* by default one for each physical core */
    const int *cpus; /* where they may run; by default wherever the caller may */
    size_t cpu_count;
    size_t length;       /* the most tokens; by default the model's limit, or what its budget allows */
    size_t batch_tokens; /* the most in one step; by default 512, or what the budget allows */
    ws_kv_type kv_type;
    size_t working_memory; /* the most bytes that ws_run may compute in; by default those that are free now */
} ws_context_options;

typedef struct {
    size_t size;
    /* For a language model, a bound on the whole process's peak resident bytes. Experts that don't fit are read as they
     * are needed. By default there is none, unless the model is larger than the free memory. */
    uint64_t memory;
    size_t contexts;                   /* how many the budget is for at a time; by default 1 */
    const ws_context_options *context; /* what they will be like */
    bool pin_memory;                   /* lock the weights in RAM */
    bool verify;                       /* read all weights first, and check them against their checksum */
} ws_model_options;

/* Checks and maps a bundle. It reads weights only to verify them, to pin them, or to fill a pool from a saved routing.
 * Replace the file only by renaming. */
WS_API ws_status ws_model_load(const char *bundle, const ws_model_options *options, ws_model **out);
/* Its contexts must have been freed. NULL is allowed, here and for every other `free`. */
WS_API void ws_model_free(ws_model *model);

/* The number of logits for a position; 0 for a ranking model. */
WS_API size_t ws_model_logits_size(const ws_model *model);
/* NULL if the bundle has none. It lasts as long as the model. */
WS_API const ws_vocab *ws_model_vocab(const ws_model *model);
/* Whether a token ends an answer. */
WS_API bool ws_model_is_end(const ws_model *model, int32_t token);
/* "portable", "avx2", "avx512", "neon" or "dotprod". */
WS_API const char *ws_model_kernel_level(const ws_model *model);

/* Since the model was loaded. Each use of an expert's matrix in a step counts once. */
typedef struct {
    size_t size;
    uint64_t bytes;    /* of the pool; 0 if all weights are in memory */
    uint64_t hits;     /* it was in the pool */
    uint64_t foreseen; /* it was being read because of a guess */
    uint64_t misses;
    uint64_t bytes_read;
    double stalled_seconds; /* that steps waited for reads */
} ws_pool_counts;

/* Set `size` first. */
WS_API ws_status ws_model_pool(const ws_model *model, ws_pool_counts *counts);

/* ---- Contexts: one sequence of tokens, or one request at a time. Each is for one thread at a time. ---- */

typedef struct ws_context ws_context;

WS_API ws_status ws_context_new(ws_model *model, const ws_context_options *options, ws_context **out);
WS_API void ws_context_free(ws_context *context);

/* The tokens that it has, the most that it can have, and its threads. */
WS_API size_t ws_context_length(const ws_context *context);
WS_API size_t ws_context_capacity(const ws_context *context);
WS_API size_t ws_context_threads(const ws_context *context);

/* Appends tokens to the context and writes the last position's logits: `capacity` floats at most, or none if NULL.
 * With too little room nothing runs. After any other failure the context has its earlier tokens, and those of the
 * steps that it finished: ws_context_length says how many. */
WS_API ws_status ws_eval(ws_context *context, const int32_t *tokens, size_t count, float *logits, size_t capacity);
/* The same, with a row of logits for each of the tokens. */
WS_API ws_status ws_eval_all(ws_context *context, const int32_t *tokens, size_t count, float *logits, size_t capacity);
/* Like ws_eval, but the tokens replace the context's own. What both begin with is not computed again, and `reused`,
 * unless it is NULL, gets the length of that. */
WS_API ws_status ws_eval_prompt(ws_context *context, const int32_t *tokens, size_t count, float *logits,
                                size_t capacity, size_t *reused);
WS_API void ws_context_reset(ws_context *context);

/* From any thread or a signal handler: the call that is computing, or else the next one, gives WS_INTERRUPTED. */
WS_API void ws_context_cancel(ws_context *context);

/* Writes the tokens and their state by an atomic rename. It replaces only a file that it could have written. */
WS_API ws_status ws_context_save(ws_context *context, const char *path);
/* A torn file is WS_DAMAGED, and one from other weights WS_STALE. After any failure the context is empty. */
WS_API ws_status ws_context_restore(ws_context *context, const char *path);

/* Summed over the like calls of all layers. `label` lasts as long as the model. */
typedef struct {
    const char *label;
    uint64_t calls;
    double seconds, waiting_seconds, bytes_read, operations;
} ws_stage_cost;

WS_API void ws_context_start_profile(ws_context *context);
/* Sets `count` to the number of stages that have run since the start, and writes as many as fit. */
WS_API ws_status ws_context_stop_profile(ws_context *context, ws_stage_cost *costs, size_t capacity, size_t *count);

/* ---- Prompts. Both set `count` to the number of tokens, and write as many as fit. Under a budget they take at most
 * 64 bytes for each token of its context. ---- */

/* A text to continue. It gets the model's start token, and control tokens that it spells out become those. */
WS_API ws_status ws_encode_prompt(const ws_model *model, const char *text, size_t size, int32_t *tokens,
                                  size_t capacity, size_t *count);

typedef enum { WS_SPEAKER_SYSTEM, WS_SPEAKER_USER, WS_SPEAKER_ASSISTANT } ws_speaker;

typedef struct {
    ws_speaker speaker;
    const char *text;
    size_t size;
} ws_message;

/* The prompt for the next answer. After an optional system message, the user and the assistant take turns, and the
 * user is first and last. A control token in a message stays text. WS_INVALID says why if the bundle has no chat. */
WS_API ws_status ws_encode_chat(const ws_model *model, const ws_message *messages, size_t message_count,
                                int32_t *tokens, size_t capacity, size_t *count);
WS_API bool ws_model_has_chat(const ws_model *model);

/* ---- Sampling. Zero turns each option off, so a temperature of 0 always takes the likeliest token. ---- */

typedef struct ws_sampler ws_sampler;

typedef struct {
    size_t size;
    uint64_t seed; /* with equal options, it gives Python's tokens */
    size_t top_k;
    size_t repetition_window; /* 0 for all tokens */
    float temperature, top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
} ws_sampler_options;

/* Fills in what the model's authors chose. Set `size` first. */
WS_API ws_status ws_model_sampling(const ws_model *model, ws_sampler_options *options);

/* For one answer. Here NULL options are the model's own. */
WS_API ws_status ws_sampler_new(const ws_model *model, const ws_sampler_options *options, ws_sampler **out);
WS_API void ws_sampler_free(ws_sampler *sampler);
/* Puts a prompt's tokens into the repetition penalty's window. ws_sample does so for its own. */
WS_API void ws_sampler_remember(ws_sampler *sampler, const int32_t *tokens, size_t count);
/* Adds to a token's logit from now on. */
WS_API ws_status ws_sampler_bias(ws_sampler *sampler, int32_t token, float bias);
WS_API ws_status ws_sample(ws_sampler *sampler, const float *logits, size_t count, int32_t *token);

/* ---- Ranking models. A NULL signature is the default one. ---- */

/* A string's element is a ws_string_view, and a bool's is a byte. A model's float16 is WS_DTYPE_FLOAT32 here. */
typedef enum {
    WS_DTYPE_FLOAT32,
    WS_DTYPE_FLOAT64,
    WS_DTYPE_BOOL,
    WS_DTYPE_INT8,
    WS_DTYPE_INT16,
    WS_DTYPE_INT32,
    WS_DTYPE_INT64,
    WS_DTYPE_UINT8,
    WS_DTYPE_UINT16,
    WS_DTYPE_UINT32,
    WS_DTYPE_UINT64,
    WS_DTYPE_STRING,
} ws_dtype;

/* Contiguous and row-major. `capacity` is the size of `data` in bytes. */
typedef struct {
    const char *name;
    ws_dtype dtype;
    int32_t rank;
    int64_t shape[8];
    void *data;
    size_t capacity;
} ws_array;

WS_API size_t ws_dtype_size(ws_dtype dtype);

/* The name of a signature; NULL from the number of signatures on. */
WS_API const char *ws_model_signature(const ws_model *model, size_t index);
/* Each fills in a name, a type and a shape, with -1 for a size that varies. False from the number of them on. */
WS_API bool ws_model_input(const ws_model *model, const char *signature, size_t index, ws_array *input);
WS_API bool ws_model_output(const ws_model *model, const char *signature, size_t index, ws_array *output);

/* Inputs come in any order, and those with defaults may be left out. Give each wanted output a name, data and a
 * capacity; its type and shape are set, also with WS_TOO_SMALL. Its strings last until the context's next run,
 * and so cannot be that run's inputs. */
WS_API ws_status ws_run(ws_context *context, const char *signature, const ws_array *inputs, size_t input_count,
                        ws_array *outputs, size_t output_count);

#ifdef __cplusplus
}
#endif
#endif
