#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/runtime.h"

extern "C" {
#include "kernels/grids.h"
#include "runtime/checksum.h"
#include "runtime/mappings.h"
}

using namespace nb::literals;

ws_type type_named(const char *name) {
    ws_type type;
    check(ws_type_named(name, &type));
    return type;
}

static std::vector<std::string> kernel_levels() {
    const ws_level *levels[WS_MAX_LEVELS];
    int count;
    check(ws_usable_levels(levels, &count));
    std::vector<std::string> names;
    for (int i = 0; i < count; i++) names.emplace_back(levels[i]->name);
    return names;
}

static size_t packed_size(const char *type, int64_t rows, int64_t columns) {
    ws_tensor matrix = {nullptr, type_named(type), true, 2, {rows, columns}};
    size_t bytes = 0;
    if (!ws_tensor_bytes(&matrix, &bytes))
        check(ws_fail(WS_INVALID, "A matrix of %lld by %lld cannot be %s.", (long long)rows, (long long)columns, type));
    return bytes;
}

static void pack(const char *name, Array<const uint8_t, 2> rows, int64_t columns, Array<uint8_t, 1> out) {
    ws_type type = type_named(name);
    if (out.size() != packed_size(name, rows.shape(0), columns) || rows.shape(1) != ws_row_bytes(type, columns))
        check(ws_fail(WS_INVALID, "The arrays do not have the sizes of %lld columns of %s.", (long long)columns, name));
    Unlocked unlocked;
    ws_pack(type, rows.data(), rows.shape(0), columns, out.data());
}

static nb::bytes grid(const char *type) {
    size_t count;
    const uint16_t *vectors = ws_grid(type_named(type), &count);
    return nb::bytes(vectors, count * sizeof *vectors);
}

using Weight = std::variant<Array<const uint8_t, 1>, size_t>;

static void load(Program *self, nb::bytes plan, const std::vector<Weight> &weights,
                 std::optional<std::string> level_name) {
    const ws_level *level;
    check(ws_level_named(level_name ? level_name->c_str() : nullptr, &level));
    std::vector<Array<const uint8_t, 1>> held;
    std::vector<ws_memory> bound;
    for (const Weight &weight : weights) {
        const auto *array = std::get_if<0>(&weight);
        if (array) held.push_back(*array);
        bound.push_back(array ? ws_memory{array->data(), array->size()} : ws_memory{nullptr, std::get<1>(weight)});
    }
    ws_plan *loaded;
    check(ws_plan_load({plan.data(), plan.size()}, bound.data(), bound.size(), level, &loaded));
    new (self) Program{std::move(held), Owned<ws_plan, ws_plan_free>(loaded)};
}

static uint64_t checksum(uint64_t sum, Array<const uint8_t, 1> data) {
    Unlocked unlocked;
    return ws_checksum(sum, data.data(), data.size());
}

static void install(Program &self, nb::bytes code, const std::vector<int64_t> &offsets) {
    check(ws_plan_install(self.plan.get(), {code.data(), code.size()}, offsets.data(), offsets.size()));
}

static void map_resident_pages(Array<const uint8_t, 1> file) {
    Unlocked unlocked;
    ws_os_map_resident_pages(file.data(), file.size());
}

static uintptr_t remember_mapping(nb::bytes path, Array<const uint8_t, 1> file) {
    if (!ws_remember_mapping(path.c_str(), file.data(), file.size())) throw std::bad_alloc();
    ws_report_file_faults();
    return uintptr_t(file.data());
}

void bind_program(nb::module_ &module) {
    module.attr("PACK_ROWS") = int(WS_PANEL_ROWS);
    module.def("kernel_levels", kernel_levels);
    module.def("packed_size", packed_size, "type"_a, "rows"_a, "columns"_a);
    module.def("pack", pack, "type"_a, "rows"_a, "columns"_a, "out"_a.noconvert());
    module.def("grid", grid, "type"_a);
    module.def("map_resident_pages", map_resident_pages, "file"_a.noconvert());
    module.def("remember_mapping", remember_mapping, "path"_a, "file"_a.noconvert());
    module.def("forget_mapping", [](uintptr_t address) { ws_forget_mapping((void *)address); }, "address"_a);
    module.def("checksum", checksum, "sum"_a, "data"_a);
    nb::class_<Program>(module, "Program")
        .def("__init__", load, "plan"_a, "weights"_a.noconvert(), "level"_a = nb::none())
        .def("install", install, "code"_a, "offsets"_a)
        .def("use_blas", [](Program &self, uintptr_t sgemm) { self.plan->sgemm = (ws_sgemm *)sgemm; })
        .def_prop_ro("level", [](const Program &self) { return self.plan->level->name; });
}
