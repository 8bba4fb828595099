// `_native.lz4`. runtime/_native/lz4.pyi describes it.
#include "python/module.h"

#include <nanobind/ndarray.h>

#include <memory>

extern "C" {
#include "vocab/lz4.h"
}

void bind_lz4(nb::module_ &module) {
    module.attr("MAGIC") = nb::bytes(WS_LZ4_MAGIC);
    module.def("unpack", [](nb::bytes frame) {
        size_t size;
        check(ws_lz4_unpack(frame.data(), frame.size(), nullptr, SIZE_MAX, &size));
        std::unique_ptr<uint8_t[]> image(new uint8_t[size]);
        check(ws_lz4_unpack(frame.data(), frame.size(), image.get(), size, &size));
        nb::capsule owner(image.get(), [](void *bytes) noexcept { delete[] static_cast<uint8_t *>(bytes); });
        return nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>(image.release(), {size}, owner);
    });
}
