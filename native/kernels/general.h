/* The kernels that are compiled once for all levels, and what they share. docs/compiler.md says how to add one. Each
 * has its operands in a comment, as `inputs; parameters -> outputs`, and the meaning of the IR's op of that name. */
#pragma once

#include <string.h>

#include "runtime/call.h"

// clang-format off
#define WS_EACH_GENERAL_KERNEL(X) \
    X(bind) X(read_size) X(sizes) X(iota) X(require) X(check) X(region) X(paging) X(expect) \
    X(copy) X(append) X(slice) X(transpose) X(broadcast) X(concat) \
    X(reduce) X(scan) X(scatter) X(segment) X(matmul) \
    X(find_extreme) X(argsort) X(search) X(unique) \
    X(take) X(nonzero) X(fill_empty_rows) X(partition) X(stitch) \
    X(hash) X(index_keys) X(find_keys) X(read_strings) X(format_numbers) X(parse_numbers) \
    X(string_length) X(substring) X(strip) X(translate) X(split_strings) X(join_strings) \
    X(find_features) X(sparse_feature) X(dense_feature) X(cross)
// clang-format on

#define WS_DECLARE_KERNEL(name) ws_kernel ws_##name##_kernel;
WS_EACH_GENERAL_KERNEL(WS_DECLARE_KERNEL)

static inline int64_t ws_element_bytes(const ws_tensor *tensor) { return ws_types[tensor->type].block_bytes; }
static inline bool ws_is_integer(ws_type type) { return type >= WS_I8 && type <= WS_U64; }

/* Present, and of any element. */
static inline bool ws_is_plain(const ws_tensor *tensor) {
    return tensor->data && !tensor->packed && tensor->type <= WS_STRING;
}

static inline bool ws_is_plain_of(const ws_tensor *tensor, int rank) {
    return ws_is_plain(tensor) && tensor->rank == rank;
}

static inline bool ws_is_cube(const ws_tensor *tensor, ws_type type, int64_t outer, int64_t middle, int64_t inner) {
    return ws_is(tensor, type, 3) && tensor->shape[0] == outer && tensor->shape[1] == middle &&
           tensor->shape[2] == inner;
}

static inline bool ws_is_ids(const ws_tensor *tensor) { return ws_is(tensor, WS_I64, 1) || ws_is(tensor, WS_I32, 1); }

/* An element of an i32 or i64 tensor at any address. */
static inline int64_t ws_id_at(const ws_tensor *ids, int64_t index) {
    int64_t wide;
    int32_t narrow;
    if (ids->type == WS_I64) return memcpy(&wide, (const char *)ids->data + 8 * index, 8), wide;
    return memcpy(&narrow, (const char *)ids->data + 4 * index, 4), narrow;
}

/* An element of any integer or bool tensor. A u64 keeps its bits. */
static inline int64_t ws_integer_at(const void *data, ws_type type, int64_t index) {
    switch (type) {
    case WS_I8: return ((const int8_t *)data)[index];
    case WS_I16: return ((const int16_t *)data)[index];
    case WS_I32: return ((const int32_t *)data)[index];
    case WS_BOOL:
    case WS_U8: return ((const uint8_t *)data)[index];
    case WS_U16: return ((const uint16_t *)data)[index];
    case WS_U32: return ((const uint32_t *)data)[index];
    default: return ((const int64_t *)data)[index];
    }
}

static inline ws_status ws_fail_id(int64_t id, int64_t rows) {
    return ws_fail(WS_INVALID, "The id %lld is out of range: there are %lld rows.", (long long)id, (long long)rows);
}

/* memcpy for rows that are mostly so short that calling it would cost more than the copy. */
static inline void ws_move(void *to, const void *from, int64_t bytes) {
#define WS_BOTH_ENDS(width) \
    memcpy(to, from, width), memcpy((char *)to + bytes - width, (const char *)from + bytes - width, width)
    if (bytes > 64)
        memcpy(to, from, (size_t)bytes);
    else if (bytes >= 32)
        WS_BOTH_ENDS(32);
    else if (bytes >= 16)
        WS_BOTH_ENDS(16);
    else if (bytes >= 8)
        WS_BOTH_ENDS(8);
    else if (bytes >= 4)
        WS_BOTH_ENDS(4);
    else
        for (int64_t i = 0; i < bytes; i++) ((char *)to)[i] = ((const char *)from)[i];
#undef WS_BOTH_ENDS
}
