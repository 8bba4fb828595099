/* Woodstar's C interface. docs/vocab-c.md is its manual.
 *
 * A call that can fail returns WS_OK, which is 0, or else leaves a message for ws_last_error. Paths and text are UTF-8.
 * Text comes with its size in bytes, and has no final zero. Callers own output buffers, and pass their capacity. An
 * options struct starts with its own size, so that it can grow; zero is each field's default, and NULL is all of them:
 *
 *     ws_vocab_encode_options options = {.size = sizeof options, .add_special = true};
 */
#ifndef WOODSTAR_H
#define WOODSTAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define WS_API __attribute__((visibility("default")))
#else
#define WS_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add values. */
typedef enum {
    WS_OK = 0,
    WS_INVALID,     /* an argument is out of range */
    WS_DAMAGED,     /* a file or an image contradicts itself */
    WS_NO_MEMORY,   /* the system refused an allocation, or the caller's scratch is too small */
    WS_NOT_FINITE,  /* the arithmetic overflowed, or a weight is NaN */
    WS_INTERRUPTED, /* the caller asked to stop */
    WS_UNREADABLE,  /* the system cannot open or read a file */
    WS_TOO_SMALL,   /* the result is larger than the capacity; its size has been set */
} ws_status;

/* The message of this thread's last failure. */
WS_API const char *ws_last_error(void);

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
/* Enough scratch for any decoding. */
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

#ifdef __cplusplus
}
#endif
#endif
