/* A frame is a header and then blocks, each stored as it is or as sequences. A sequence is some literal bytes, and then
 * a copy of earlier output. All output is in one piece here, so a copy may reach into an earlier block. */
#include "vocab/lz4.h"

#include <stdint.h>
#include <string.h>

enum { HAS_DICTIONARY = 1, HAS_CHECKSUM = 4, HAS_SIZE = 8, HAS_BLOCK_CHECKSUMS = 16, VERSION_SHIFT = 6 };
enum { SHORTEST_COPY = 4, LARGEST_IMAGE = INT32_MAX };
#define STORED_BLOCK 0x80000000u

typedef struct {
    const uint8_t *at, *end;
} input;

typedef struct {
    uint8_t *bytes; /* or NULL */
    size_t size, capacity;
} output;

/* The next `size` bytes, or NULL if there are fewer. */
static const uint8_t *take(input *in, size_t size) {
    if (size > (size_t)(in->end - in->at)) return NULL;
    in->at += size;
    return in->at - size;
}

static bool read_number(input *in, size_t size, uint32_t *number) {
    const uint8_t *bytes = take(in, size);
    *number = 0;
    for (size_t i = 0; bytes && i < size; i++) *number |= (uint32_t)bytes[i] << 8 * i;
    return bytes;
}

/* A length of 15 goes on in further bytes, until one is not 255. */
static bool finish_length(input *in, size_t *length) {
    for (uint32_t more = *length == 15 ? 255 : 0; more == 255; *length += more)
        if (!read_number(in, 1, &more) || *length > LARGEST_IMAGE) return false;
    return true;
}

static bool add_literals(input *in, size_t size, output *out) {
    const uint8_t *bytes = take(in, size);
    if (!bytes || size > out->capacity - out->size) return false;
    if (out->bytes) memcpy(out->bytes + out->size, bytes, size);
    out->size += size;
    return true;
}

static bool add_copy(size_t distance, size_t size, output *out) {
    if (!distance || distance > out->size || size > out->capacity - out->size) return false;
    /* A byte at a time, since a copy may overlap what it writes. */
    for (size_t at = out->size; out->bytes && at < out->size + size; at++) out->bytes[at] = out->bytes[at - distance];
    out->size += size;
    return true;
}

static bool unpack_sequences(input block, output *out) {
    for (uint32_t lengths, distance; read_number(&block, 1, &lengths);) {
        size_t literals = lengths >> 4, copied = lengths & 15;
        if (!finish_length(&block, &literals) || !add_literals(&block, literals, out)) break;
        if (block.at == block.end) return true; /* the last has no copy */
        if (!read_number(&block, 2, &distance) || !finish_length(&block, &copied)) break;
        if (!add_copy(distance, copied + SHORTEST_COPY, out)) break;
    }
    return false;
}

static bool unpack_frame(input in, output *out) {
    uint32_t flags, header;
    if (!take(&in, strlen(WS_LZ4_MAGIC)) || !read_number(&in, 1, &flags)) return false;
    if (flags >> VERSION_SHIFT != 1 || flags & HAS_DICTIONARY) return false;
    /* The largest block's size, perhaps the content's, and the header's checksum. */
    if (!take(&in, flags & HAS_SIZE ? 10 : 2)) return false;
    while (read_number(&in, 4, &header)) {
        if (!header) return in.end - in.at == (flags & HAS_CHECKSUM ? 4 : 0);
        size_t size = header & ~STORED_BLOCK;
        const uint8_t *bytes = take(&in, size);
        if (!bytes || !take(&in, flags & HAS_BLOCK_CHECKSUMS ? 4 : 0)) break;
        input block = {bytes, bytes + size};
        if (!(header & STORED_BLOCK ? add_literals(&block, size, out) : unpack_sequences(block, out))) break;
    }
    return false;
}

bool ws_is_lz4(const void *data, size_t size) {
    return size >= strlen(WS_LZ4_MAGIC) && !memcmp(data, WS_LZ4_MAGIC, strlen(WS_LZ4_MAGIC));
}

ws_status ws_lz4_unpack(const void *frame, size_t frame_size, void *bytes, size_t capacity, size_t *size) {
    output out = {bytes, 0, capacity < LARGEST_IMAGE ? capacity : LARGEST_IMAGE};
    if (!ws_is_lz4(frame, frame_size) || !unpack_frame((input){frame, (const uint8_t *)frame + frame_size}, &out))
        return ws_fail(WS_DAMAGED, "The compressed vocabulary image is cut short or damaged. Copy it again.");
    *size = out.size;
    return WS_OK;
}
