// The Python objects over the runtime's structures. src/woodstar/runtime/_native/__init__.pyi documents them.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "python/module.h"

extern "C" {
#include "runtime/plan.h"
}

template <typename Element, size_t Rank>
using Array = nb::ndarray<Element, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

template <typename T, void (*Free)(T *)> struct Freeing {
    void operator()(T *owned) const { Free(owned); }
};
template <typename T, void (*Free)(T *)> using Owned = std::unique_ptr<T, Freeing<T, Free>>;

struct Program {
    std::vector<Array<const uint8_t, 1>> weights;
    Owned<ws_plan, ws_plan_free> plan;
};

// A step runs without the GIL, and meanwhile any thread may collect a sequence. Such a one waits in `closed`.
struct Pages {
    Owned<ws_kv_store, ws_kv_store_free> store;
    bool in_step = false;
    std::vector<ws_sequence *> closed;

    void require_idle() const;
    void free_closed();
};

struct Sequence {
    std::shared_ptr<Pages> pages;
    ws_sequence *state;

    Sequence(std::shared_ptr<Pages> owner, ws_sequence *made) : pages(std::move(owner)), state(made) {}
    Sequence(const Sequence &) = delete;
    ~Sequence() { close(); }
    ws_sequence *open() const;
    void close();
};

ws_type type_named(const char *name);
