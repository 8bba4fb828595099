// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>

extern "C" {
#include "runtime/error.h"
}

namespace nb = nanobind;

// Raises WoodstarError with this thread's message unless `status` is WS_OK. The caller holds the GIL.
void check(ws_status status);

// Releases the GIL for its lifetime, like nb::gil_scoped_release. But a daemon thread that comes back while Python is
// exiting is told to unwind, which from a destructor would abort the process; here it waits for the end instead.
class Unlocked {
    PyThreadState *state = PyEval_SaveThread();

  public:
    Unlocked() = default;
    Unlocked(const Unlocked &) = delete;
    ~Unlocked();

    // Runs Python's signal handlers. An exception from one stays set, and `check` raises it.
    static bool a_handler_raised();
};

template <typename Call> void check_without_gil(Call call) {
    ws_status status;
    {
        Unlocked no_gil;
        status = call();
    }
    check(status);
}

void bind_program(nb::module_ &module);
void bind_encoding(nb::module_ &module);
void bind_pool(nb::module_ &module);
void bind_sequence(nb::module_ &module);
void bind_context(nb::module_ &module);
void bind_sampler(nb::module_ &module);
void bind_vocab(nb::module_ &module);
void bind_training(nb::module_ &module);
void bind_lz4(nb::module_ &module);
