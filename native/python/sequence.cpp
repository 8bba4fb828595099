#include "python/runtime.h"

using namespace nb::literals;

void Pages::require_idle() const {
    if (in_step) check(ws_fail(WS_INVALID, "The KV store is in the middle of a step."));
}

void Pages::free_closed() {
    for (ws_sequence *sequence : closed) ws_sequence_free(sequence);
    closed.clear();
}

ws_sequence *Sequence::open() const {
    if (!state) check(ws_fail(WS_INVALID, "The sequence is closed."));
    return state;
}

void Sequence::close() {
    if (!state) return;
    pages->closed.push_back(state);
    state = nullptr;
    if (!pages->in_step) pages->free_closed();
    pages.reset();
}

namespace {

struct KvStore {
    std::shared_ptr<Pages> pages = std::make_shared<Pages>();

    KvStore(const Program &program, const char *kv_type) {
        ws_kv_store *made;
        check(ws_kv_store_new(program.plan->caches, program.plan->cache_count, type_named(kv_type), &made));
        pages->store.reset(made);
    }
};

Sequence *new_sequence(const KvStore &self) {
    ws_sequence *made;
    check(ws_sequence_new(self.pages->store.get(), &made));
    return new Sequence(self.pages, made);
}

Sequence *fork_sequence(const Sequence &self) {
    ws_sequence *original = self.open(), *made;
    self.pages->require_idle();
    check(ws_sequence_fork(original, &made));
    return new Sequence(self.pages, made);
}

bool rewind_sequence(Sequence &self, int64_t length) {
    ws_sequence *state = self.open();
    self.pages->require_idle();
    return ws_sequence_rewind(state, length);
}

} // namespace

void bind_sequence(nb::module_ &module) {
    nb::class_<Sequence>(module, "Sequence")
        .def_prop_ro("length", [](const Sequence &self) { return ws_sequence_length(self.open()); })
        .def("fork", fork_sequence)
        .def("rewind", rewind_sequence, "length"_a)
        .def("close", &Sequence::close);
    nb::class_<KvStore>(module, "KvStore")
        .def(nb::init<const Program &, const char *>(), "program"_a, "kv_type"_a)
        .def_prop_ro("bytes_in_use",
                     [](const KvStore &self) { return ws_kv_store_bytes_in_use(self.pages->store.get()); })
        .def("new_sequence", new_sequence);
}
