// `_native.encode`. runtime/_native/__init__.pyi describes it.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "python/runtime.h"

extern "C" {
#include "quantize/encode.h"
}

using namespace nb::literals;
using std::optional;

template <typename Given> static auto data_of(const optional<Given> &array, size_t size) -> decltype(array->data()) {
    if (array && array->size() != size) check(ws_fail(WS_INVALID, "An array does not have %zu values.", size));
    return array ? array->data() : nullptr;
}

static optional<std::tuple<double, double>>
encode(const char *type, Array<const uint8_t, 2> source, const char *source_type, Array<uint8_t, 2> out,
       optional<Array<const float, 1>> importance, optional<Array<const float, 2>> feedback,
       optional<Array<const uint8_t, 1>> places, optional<Array<float, 2>> carried, optional<std::string> level) {
    ws_rounding job = {};
    job.type = type_named(type), job.source_type = type_named(source_type);
    const ws_type_info &from = ws_types[job.source_type], &to = ws_types[job.type];
    size_t rows = source.shape(0), columns = source.shape(1) / from.block_bytes;
    if (source.shape(1) % from.block_bytes || out.shape(0) != rows ||
        out.shape(1) != columns / to.block_values * to.block_bytes)
        check(ws_fail(WS_INVALID, "The arrays do not have the sizes of %zu columns of %s.", columns, type));
    job.source = source.data(), job.rows = int64_t(rows), job.columns = int64_t(columns), job.blocks = out.data();
    job.importance = data_of(importance, columns), job.feedback = data_of(feedback, columns * columns);
    job.places = data_of(places, columns), job.carried = data_of(carried, rows * columns);
    const ws_level *chosen; // this reads the environment, which other threads may change once the GIL is released
    check(ws_level_named(level ? level->c_str() : nullptr, &chosen));
    bool finite = false;
    check_without_gil([&] { return ws_round_rows(&job, chosen, &finite); });
    return finite ? optional(std::tuple(job.error, job.energy)) : std::nullopt;
}

void bind_encoding(nb::module_ &module) {
    module.attr("FEEDBACK_SPAN") = int(WS_FEEDBACK_SPAN);
    module.def("encode", encode, "type"_a, "source"_a, "source_type"_a, "out"_a.noconvert(), nb::kw_only(),
               "importance"_a = nb::none(), "feedback"_a = nb::none(), "places"_a = nb::none(),
               "carried"_a.noconvert() = nb::none(), "level"_a = nb::none());
}
