// `_native.vocab`: an image's tokens, and the decoder. runtime/_native/vocab.pyi describes it.
#include "python/vocab_image.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <string>

extern "C" {
#include "vocab/stream.h"
}

namespace {

using Ids = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

nb::str as_str(ws_bytes text) { return nb::str(reinterpret_cast<const char *>(text.bytes), text.size); }
template <typename List> std::vector<int32_t> as_vector(const List &list) { return {list.ids, list.ids + list.count}; }

struct Stream {
    std::unique_ptr<uint8_t[]> memory;
    ws_text_stream *stream;

    Stream(const Image &image, const std::vector<nb::bytes> &stops, bool continuation, bool skip_special) {
        std::vector<ws_bytes> views;
        for (const nb::bytes &stop : stops) {
            if (!stop.size()) check(ws_fail(WS_INVALID, "A stop string is empty."));
            views.push_back(view(stop));
        }
        ws_stream_options options{views.data(), views.size(), continuation, skip_special};
        memory.reset(new uint8_t[ws_text_stream_size(&options)]);
        stream = ws_text_stream_start(&image.vocab, &options, memory.get());
    }
};

nb::str decode(const Image &image, Ids ids, bool skip_special) {
    Stream decoder(image, {}, false, skip_special);
    std::string text;
    auto append = [&](ws_bytes part) { text.append(reinterpret_cast<const char *>(part.bytes), part.size); };
    for (size_t i = 0; i < ids.size(); i++) append(ws_text_stream_push(decoder.stream, ids(i)));
    append(ws_text_stream_finish(decoder.stream));
    return nb::str(text.data(), text.size());
}

uint32_t checked(const Image &image, uint32_t id) {
    return id < image.vocab.token_count ? id : throw nb::index_error();
}

nb::bytes string_of(const ws_string_table &table, uint32_t id) {
    ws_bytes found = ws_image_string(&table, id);
    return nb::bytes(found.bytes, found.size);
}

std::pair<nb::bytes, bool> key(const Image &image, uint32_t id) {
    return {string_of(image.vocab.keys, checked(image, id)), image.vocab.flags[checked(image, id)] & WS_TOKEN_VERBATIM};
}

std::vector<int32_t> control_ids(const Image &image) {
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

    nb::class_<Image> images(module, "Image");
    bind_text_encoding(images);
    images.def(nb::init<decltype(Image::bytes)>())
        .def_prop_ro("token_count", [](const Image &image) { return image.vocab.token_count; })
        .def_prop_ro("byte_level", [](const Image &image) { return bool(image.vocab.options & WS_VOCAB_BYTE_LEVEL); })
        .def_prop_ro("prefix", [](const Image &image) { return as_vector(image.vocab.prefix); })
        .def_prop_ro("suffix", [](const Image &image) { return as_vector(image.vocab.suffix); })
        .def_prop_ro("ends", [](const Image &image) { return as_vector(image.vocab.ends); })
        .def_prop_ro("roles", [](const Image &image) { return as_vector(ws_id_list{image.vocab.special, WS_ROLES}); })
        .def("control_ids", control_ids)
        .def("in_model", [](const Image &image,
                            uint32_t id) { return !(image.vocab.flags[checked(image, id)] & WS_TOKEN_ADDED_ONLY); })
        .def("text", [](const Image &image, uint32_t id) { return string_of(image.vocab.texts, checked(image, id)); })
        .def("find", [](const Image &image, nb::bytes token,
                        bool verbatim) { return ws_image_find(&image.vocab, view(token), verbatim); })
        .def("key", key)
        .def("decode", decode);

    nb::class_<Stream>(module, "Stream")
        .def(nb::init<const Image &, const std::vector<nb::bytes> &, bool, bool>(), nb::keep_alive<1, 2>())
        .def("push", [](Stream &self, int32_t id) { return as_str(ws_text_stream_push(self.stream, id)); })
        .def("finish", [](Stream &self) { return as_str(ws_text_stream_finish(self.stream)); })
        .def_prop_ro("stopped", [](const Stream &self) { return ws_text_stream_stopped(self.stream); });
}
