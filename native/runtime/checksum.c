#include "runtime/checksum.h"

#include "kernels/hashes.h"

uint64_t ws_checksum(uint64_t sum, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes; done += WS_CHECKSUM_PIECE) {
        ws_span piece = {(const char *)data + done,
                         bytes - done < WS_CHECKSUM_PIECE ? bytes - done : WS_CHECKSUM_PIECE};
        const uint64_t pair[] = {sum, ws_farm_hash(piece)};
        sum = ws_farm_hash((ws_span){(const char *)pair, sizeof pair});
    }
    return sum;
}
