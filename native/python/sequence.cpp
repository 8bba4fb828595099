#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/runtime.h"

extern "C" {
#include "runtime/saved_prompt.h"
}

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

    const ws_level *level;
    ws_type type;

    KvStore(const Program &program, const char *kv_type) : level(program.plan->level), type(type_named(kv_type)) {
        ws_kv_store *made;
        check(ws_kv_store_new(program.plan->caches, program.plan->cache_count, type, &made));
        pages->store.reset(made);
    }
};

Sequence *new_sequence(const KvStore &self) {
    ws_sequence *made;
    check(ws_sequence_new(self.pages->store.get(), &made));
    return new Sequence(self.pages, made);
}

uint64_t most_bytes(const KvStore &self, int32_t length, int32_t batch_tokens) {
    return ws_kv_store_most_bytes(self.pages->store.get(), length, batch_tokens);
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

void expect(Sequence &self, int64_t length) {
    ws_sequence *state = self.open();
    self.pages->require_idle();
    ws_sequence_expect(state, length);
}

void keep_snapshots(Sequence &self, int64_t shared, int64_t prompt_length) {
    ws_sequence *state = self.open();
    self.pages->require_idle();
    ws_sequence_keep_snapshots(state, shared, prompt_length);
}

int64_t resumable(const Sequence &self, int64_t length) {
    ws_sequence *state = self.open();
    self.pages->require_idle();
    return ws_sequence_resumable(state, length);
}

uint64_t most_growth(const Sequence &self, int32_t length, int32_t batch_tokens) {
    ws_sequence *state = self.open();
    self.pages->require_idle();
    return ws_sequence_most_growth(state, length, batch_tokens);
}

void save(const KvStore &self, nb::bytes path, uint64_t model, const Sequence &sequence,
          const std::vector<int32_t> &tokens) {
    self.pages->require_idle();
    if (sequence.pages != self.pages || int64_t(tokens.size()) < ws_sequence_length(sequence.open()))
        check(ws_fail(WS_INVALID, "The sequence is not this store's, or has more tokens than were given."));
    check(ws_save_prompt(path.c_str(), ws_state_identity(model, self.level, self.type), self.pages->store.get(),
                         sequence.state, tokens.data()));
}

std::vector<int32_t> restore(const KvStore &self, nb::bytes path, uint64_t model, Sequence &sequence, int64_t most) {
    self.pages->require_idle();
    if (sequence.pages != self.pages || ws_sequence_length(sequence.open()) || most < 0)
        check(ws_fail(WS_INVALID, "The sequence is not this store's, or is not empty."));
    std::vector<int32_t> tokens(size_t(most < WS_MAX_POSITIONS ? most : int64_t(WS_MAX_POSITIONS)));
    check(ws_restore_prompt(path.c_str(), ws_state_identity(model, self.level, self.type), self.pages->store.get(),
                            sequence.state, tokens.data(), int64_t(tokens.size())));
    tokens.resize(size_t(ws_sequence_length(sequence.state)));
    return tokens;
}

} // namespace

void bind_sequence(nb::module_ &module) {
    module.attr("MOST_CHUNKS") = int(WS_MOST_CHUNKS);
    module.attr("MOST_REWOUND") = int(WS_MOST_REWOUND);
    nb::class_<Sequence>(module, "Sequence")
        .def_prop_ro("length", [](const Sequence &self) { return ws_sequence_length(self.open()); })
        .def_prop_ro("reach", [](const Sequence &self) { return ws_sequence_reach(self.open()); })
        .def("fork", fork_sequence)
        .def("expect", expect, "length"_a)
        .def("keep_snapshots", keep_snapshots, "shared"_a, "prompt_length"_a)
        .def("resumable", resumable, "length"_a)
        .def("most_growth", most_growth, "length"_a, "batch_tokens"_a)
        .def("rewind", rewind_sequence, "length"_a)
        .def("close", &Sequence::close);
    nb::class_<KvStore>(module, "KvStore")
        .def(nb::init<const Program &, const char *>(), "program"_a, "kv_type"_a)
        .def_prop_ro("bytes_in_use",
                     [](const KvStore &self) { return ws_kv_store_bytes_in_use(self.pages->store.get()); })
        .def_prop_ro("page_bytes", [](const KvStore &self) { return ws_kv_store_page_bytes(self.pages->store.get()); })
        .def_prop_ro("chunk_bytes",
                     [](const KvStore &self) { return ws_kv_store_chunk_bytes(self.pages->store.get()); })
        .def("most_bytes", most_bytes, "length"_a, "batch_tokens"_a)
        .def("new_sequence", new_sequence)
        .def("save", save, "path"_a, "model"_a, "sequence"_a, "tokens"_a)
        .def("restore", restore, "path"_a, "model"_a, "sequence"_a, "most"_a);
}
