// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>

extern "C" {
#include "runtime/error.h"
}

namespace nb = nanobind;

// Raises WoodstarError with this thread's message unless `status` is WS_OK. The caller holds the GIL.
void check(ws_status status);

void bind_program(nb::module_ &module);
void bind_sequence(nb::module_ &module);
void bind_context(nb::module_ &module);
void bind_sampler(nb::module_ &module);
void bind_vocab(nb::module_ &module);
