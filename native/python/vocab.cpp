// `_native.vocab`: the encoder and the decoder. runtime/_native/vocab.pyi describes it.
#include "python/module.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <memory>
#include <string>

extern "C" {
#include "vocab/encode.h"
#include "vocab/stream.h"
}

namespace {

template <typename T> using Input = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Ids = nb::ndarray<nb::numpy, int32_t, nb::ndim<1>>;

ws_bytes view(const nb::bytes &bytes) { return {static_cast<const uint8_t *>(bytes.data()), bytes.size()}; }
nb::str as_str(ws_bytes text) { return nb::str(reinterpret_cast<const char *>(text.bytes), text.size); }
std::vector<int32_t> as_vector(ws_id_list list) { return {list.ids, list.ids + list.count}; }

struct Image {
    Input<uint8_t> bytes;
    ws_image vocab;

    explicit Image(Input<uint8_t> image) : bytes(image) { check(ws_image_open(bytes.data(), bytes.size(), &vocab)); }
};

struct Stream {
    std::unique_ptr<uint8_t[]> memory;
    ws_text_stream *stream;

    Stream(const Image &image, const std::vector<nb::bytes> &stops, bool continuation, bool skip_special) {
        std::vector<ws_bytes> views;
        for (const nb::bytes &stop : stops) views.push_back(view(stop));
        ws_stream_options options{views.data(), views.size(), continuation, skip_special};
        memory.reset(new uint8_t[ws_text_stream_size(&options)]);
        stream = ws_text_stream_start(&image.vocab, &options, memory.get());
    }
};

// The first sizes suit nearly every text, and pages that are never touched cost nothing. Otherwise it runs again.
auto encode(const Image &image, nb::bytes text, bool parse_special, const std::vector<size_t> &literals) {
    ws_encode_request request{};
    request.text = view(text);
    request.parse_special = parse_special;
    request.literals = literals.data();
    request.literal_count = literals.size();
    request.capacity = text.size() + 16;
    request.scratch_size = 1024 + 48 * std::min<size_t>(text.size(), 1 << 21);
    request.interrupted = Unlocked::a_handler_raised;
    // A bound on the retries, since a vocabulary's replacements can multiply the text without end.
    const size_t most_scratch = (1 << 20) + 1024 * text.size();
    for (;;) {
        std::unique_ptr<uint8_t[]> scratch(new uint8_t[request.scratch_size]);
        std::unique_ptr<int32_t[]> ids(new int32_t[request.capacity]);
        request.scratch = scratch.get();
        request.ids = ids.get();
        size_t count;
        ws_status status;
        {
            Unlocked no_gil;
            status = ws_encode(&image.vocab, &request, &count);
        }
        if (status == WS_NO_MEMORY && request.scratch_size < most_scratch) {
            request.scratch_size *= 4;
            continue;
        }
        if (status == WS_NO_MEMORY)
            status = ws_fail(WS_INVALID, "This vocabulary's normalizer makes the text many times longer.");
        check(status);
        if (count <= request.capacity) return Ids(ids.get(), {count}).cast(nb::rv_policy::copy);
        request.capacity = count;
    }
}

nb::str decode(const Image &image, Input<int32_t> ids, bool skip_special) {
    Stream decoder(image, {}, false, skip_special);
    std::string text;
    auto append = [&](ws_bytes part) { text.append(reinterpret_cast<const char *>(part.bytes), part.size); };
    for (size_t i = 0; i < ids.size(); i++) append(ws_text_stream_push(decoder.stream, ids(i)));
    append(ws_text_stream_finish(decoder.stream));
    return nb::str(text.data(), text.size());
}

std::pair<nb::bytes, bool> key(const Image &image, uint32_t id) {
    if (id >= image.vocab.token_count) throw nb::index_error();
    ws_bytes found = ws_image_string(&image.vocab.keys, id);
    return {nb::bytes(found.bytes, found.size), image.vocab.flags[id] & WS_TOKEN_VERBATIM};
}

std::vector<int32_t> special_ids(const Image &image) {
    std::vector<int32_t> ids;
    for (uint32_t id = 0; id < image.vocab.token_count; id++)
        if (image.vocab.flags[id] & WS_TOKEN_SPECIAL) ids.push_back(int32_t(id));
    return ids;
}

} // namespace

void bind_vocab(nb::module_ &module) {
    module.attr("MAGIC") = nb::bytes(WS_VOCAB_MAGIC);
    module.attr("VERSION") = int(WS_VOCAB_VERSION);
    module.def("hash_bytes", [](nb::bytes data) { return ws_image_hash(data.data(), data.size()); });

    nb::class_<Image>(module, "Image")
        .def(nb::init<Input<uint8_t>>())
        .def_prop_ro("token_count", [](const Image &image) { return image.vocab.token_count; })
        .def_prop_ro("byte_level", [](const Image &image) { return bool(image.vocab.options & WS_VOCAB_BYTE_LEVEL); })
        .def_prop_ro("prefix", [](const Image &image) { return as_vector(image.vocab.prefix); })
        .def_prop_ro("suffix", [](const Image &image) { return as_vector(image.vocab.suffix); })
        .def_prop_ro("ends", [](const Image &image) { return as_vector(image.vocab.ends); })
        .def("special_ids", special_ids)
        .def("find", [](const Image &image, nb::bytes token,
                        bool verbatim) { return ws_image_find(&image.vocab, view(token), verbatim); })
        .def("key", key)
        .def("encode", encode)
        .def("decode", decode);

    nb::class_<Stream>(module, "Stream")
        .def(nb::init<const Image &, const std::vector<nb::bytes> &, bool, bool>(), nb::keep_alive<1, 2>())
        .def("push", [](Stream &self, int32_t id) { return as_str(ws_text_stream_push(self.stream, id)); })
        .def("finish", [](Stream &self) { return as_str(ws_text_stream_finish(self.stream)); })
        .def_prop_ro("stopped", [](const Stream &self) { return ws_text_stream_stopped(self.stream); });
}
