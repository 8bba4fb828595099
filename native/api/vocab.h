#pragma once

#include "vocab/image.h"

struct ws_vocab {
    ws_image image;
    /* Or NULL. Going through a pointer keeps `free` out of a program that opens no file. */
    void (*close)(ws_vocab *vocab);
    void *memory; /* for `close` */
    size_t memory_size;
};
