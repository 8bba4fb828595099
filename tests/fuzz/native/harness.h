/* What the targets share. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <woodstar.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

typedef struct {
    uint8_t *data;
    size_t size;
} bytes;

/* Calls `test` on an exact copy of the input. It is a hang if that takes 10 s of CPU time. */
int run_input(void (*test)(bytes input), const uint8_t *data, size_t size);
/* Memory of exactly this size, until the input ends. */
void *borrow(size_t size);
/* Cancels this context, again and again, once the input has had a few ticks. NULL stops that. */
void cancel_when_late(ws_context *context);

/* Up to so many bytes from the front. */
bytes take(bytes *rest, size_t size);
/* A little-endian number, of which missing bytes are 0. */
uint64_t take_number(bytes *rest, size_t width);
/* As much of this part as lies within the whole. */
bytes part_of(bytes whole, uint64_t offset, uint64_t size);
uint64_t number_at(bytes whole, uint64_t offset, size_t width);

/* Changes a number or a few bytes in place. It draws from rand(). */
void mutate_within(bytes part, size_t number_width);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* A path to a file in memory with these contents, until the next call. */
const char *as_file(bytes contents);
/* Takes a bundle from the front of an input, by the size in its header. */
bytes take_bundle(bytes *rest);

/* ---- Requests to ranking models. seeds.py writes them. ---- */

enum { MOST_ARRAYS = 64 };

typedef struct {
    ws_array inputs[MOST_ARRAYS];
    size_t count;
} request;

void read_request(const ws_model *model, bytes encoded, request *out);
/* In a new context. It reads all outputs. */
void run_request(ws_model *model, const request *given);
