/* Errors are returned, never raised: a status for the caller to test, and a message for a person to read. */
#pragma once

#include "include/woodstar.h"

#ifdef __MINGW32__
#define WS_PRINTF gnu_printf
#else
#define WS_PRINTF printf
#endif

enum { WS_MESSAGE_BYTES = 512 };

/* Sets this thread's message and returns `status`. */
ws_status ws_fail(ws_status status, const char *format, ...) __attribute__((format(WS_PRINTF, 2, 3), cold));

#define WS_TRY(expression)                  \
    do {                                    \
        ws_status tried_ = (expression);    \
        if (tried_ != WS_OK) return tried_; \
    } while (0)
