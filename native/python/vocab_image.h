// An opened vocabulary image, and the memory that encoding with it takes.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "python/module.h"

extern "C" {
#include "vocab/encode.h"
}

// What one thread needs to encode. Its memory is not cleared, so pages that are never used cost nothing.
class Workspace {
    template <typename T> struct Buffer {
        std::unique_ptr<T[]> items;
        size_t size = 0;

        void grow(size_t wanted) {
            if (wanted > size) items.reset(), size = 0, items.reset(new T[wanted]), size = wanted;
        }
    };
    Buffer<uint8_t> utf8, scratch;
    Buffer<int32_t> id_buffer;
    Buffer<ws_vocab_span> span_buffer;
    struct Unmap {
        size_t size;
        void operator()(void *memory) const;
    };
    std::unique_ptr<void, Unmap> memo{nullptr, Unmap{0}};
    uint64_t bytes_seen = 0;
    void fit_memo(size_t text_size);

  public:
    size_t count = 0;
    const int32_t *ids() const { return id_buffer.items.get(); }
    const ws_vocab_span *offsets() const { return span_buffer.items.get(); }

    // ASCII is read in place. Other text is converted, and lasts until the next call.
    ws_bytes as_utf8(const nb::str &text);
    // Adds the memory to a request, and runs it again with more if need be. `restart` is told of each run.
    ws_status encode(const ws_image &vocab, ws_encode_request request, bool with_offsets = false,
                     void (*restart)(void *context) = nullptr);
    // Lets go of what a large text took.
    void shrink();
};

struct Image {
    nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> bytes;
    ws_image vocab;
    std::vector<std::unique_ptr<Workspace>> idle; // guarded by the GIL
    std::vector<nb::object> integers;             // by id, each made when first needed

    explicit Image(decltype(bytes) image) : bytes(image) { check(ws_image_open(bytes.data(), bytes.size(), &vocab)); }
    Image(const Image &) = delete;
};

// Borrows one of an image's workspaces, whose memo is then warm. It is made and ended under the GIL.
class Lease {
    Image &image;
    std::unique_ptr<Workspace> held;

  public:
    explicit Lease(Image &owner);
    Lease(Lease &&) = default;
    ~Lease();
    Workspace *operator->() const { return held.get(); }
};

inline ws_bytes view(const nb::bytes &bytes) { return {static_cast<const uint8_t *>(bytes.data()), bytes.size()}; }

void bind_text_encoding(nb::class_<Image> &image);
