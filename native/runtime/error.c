#include "runtime/error.h"

#ifdef WS_BARE_METAL
/* Firmware has no thread-local storage, and its printf would bring in malloc. The message keeps its blanks. */
static const char *message = "";

ws_status ws_fail(ws_status status, const char *format, ...) {
    message = format;
    return status;
}
#else
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[WS_MESSAGE_BYTES];

ws_status ws_fail(ws_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}
#endif

const char *ws_last_error(void) { return message; }
