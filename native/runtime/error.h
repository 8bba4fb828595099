/* Errors are returned, never raised: a status for the caller to test, and a message for a person to read. */
#pragma once

typedef enum {
    WS_OK = 0,
    WS_INVALID,     /* an argument is out of range */
    WS_DAMAGED,     /* a plan or an image contradicts itself */
    WS_NO_MEMORY,   /* the system refused an allocation */
    WS_NOT_FINITE,  /* the arithmetic overflowed, or a weight is NaN */
    WS_INTERRUPTED, /* the caller's hook asked to stop */
} ws_status;

enum { WS_MESSAGE_BYTES = 512 };

/* Sets this thread's message and returns `status`. */
ws_status ws_fail(ws_status status, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
const char *ws_last_error(void);

#define WS_TRY(expression)                  \
    do {                                    \
        ws_status tried_ = (expression);    \
        if (tried_ != WS_OK) return tried_; \
    } while (0)
