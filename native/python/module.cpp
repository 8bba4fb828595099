#include "python/module.h"

#include <chrono>
#include <thread>

static void lock_again(PyThreadState *state) {
    try {
        PyEval_RestoreThread(state);
    } catch (...) {
        for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
}

Unlocked::~Unlocked() { lock_again(state); }

bool Unlocked::a_handler_raised() {
    PyThreadState *own = PyGILState_GetThisThreadState();
    if (!own) return false; // Python has exited
    lock_again(own);
    bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    return raised;
}

void check(ws_status status) {
    if (status == WS_OK) return;
    // An interrupted call carries the exception that a signal handler raised.
    if (status != WS_INTERRUPTED) {
        nb::object error = nb::module_::import_("woodstar.errors").attr("WoodstarError");
        PyErr_Format(error.ptr(), "%s", ws_last_error());
    }
    throw nb::python_error();
}

NB_MODULE(_native, module) {
    // Daemon threads may still hold objects when the interpreter exits; that is no leak of ours.
    nb::set_leak_warnings(false);
    bind_program(module);
    bind_encoding(module);
    bind_pool(module);
    bind_sequence(module);
    bind_context(module);
    bind_sampler(module);
    nb::module_ vocab = module.def_submodule("vocab");
    bind_vocab(vocab);
    nb::module_ training = module.def_submodule("training"), lz4 = module.def_submodule("lz4");
    bind_training(training);
    bind_lz4(lz4);
}
