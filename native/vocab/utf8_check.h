#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether the text is well-formed UTF-8: no stray or missing continuation byte, overlong form, surrogate, or code point
 * beyond U+10FFFF. */
bool ws_is_utf8(const void *text, size_t size);
