// NumPy arrays as a request's tensors, and back.
#pragma once

#include <vector>

#include "python/module.h"

extern "C" {
#include "runtime/plan.h"
}

// Holds the arrays of one request at a time. Its own memory only grows.
class Inputs {
    std::vector<nb::object> held;
    std::vector<ws_tensor> tensors;
    std::vector<ws_string> strings;

    void read_strings(const ws_port &port, ws_tensor &tensor, ws_string *into, ws_text *text);

  public:
    // The tensors last until `release`. Strings are copied into the text.
    const ws_tensor *read(const nb::list &arrays, const ws_entry &entry, ws_text *text);
    void release();
};

nb::object to_array(const ws_tensor &tensor, const ws_text &text);
