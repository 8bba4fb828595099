// `_native.training`: the trainer's inner loops. runtime/_native/training.pyi describes it.
#include "python/vocab_image.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>
#include <memory>

extern "C" {
#include "vocab/train_merges.h"
#include "vocab/utf8_check.h"
}

namespace {

struct Words {
    ws_words words{};

    Words() = default;
    Words(const Words &) = delete;
    ~Words() { ws_words_free(&words); }

    void add(const Image &splitter, nb::bytes text, uint64_t times) {
        ws_bytes bytes = view(text);
        check_without_gil([&] { return ws_words_add(&words, &splitter.vocab, bytes, times); });
    }

    std::vector<std::tuple<uint32_t, bool, uint64_t>> characters() const {
        using Row = uint64_t[WS_CODE_POINTS];
        std::unique_ptr<Row[], void (*)(void *)> counts(static_cast<Row *>(calloc(2, sizeof(Row))), free);
        if (!counts) throw std::bad_alloc();
        ws_words_count_characters(&words, counts.get());
        std::vector<std::tuple<uint32_t, bool, uint64_t>> found;
        for (bool continues : {false, true})
            for (uint32_t point = 0; point < WS_CODE_POINTS; point++)
                if (counts[continues][point]) found.emplace_back(point, continues, counts[continues][point]);
        return found;
    }

    ws_word_totals measure(const Image &image, const Image *base) const {
        ws_word_totals totals;
        check_without_gil([&] {
            return ws_words_measure(&words, &image.vocab, base ? &base->vocab : nullptr, Unlocked::a_handler_raised,
                                    &totals);
        });
        return totals;
    }
};

struct Merger {
    ws_merger *merger = nullptr;
    bool offered = false;

    Merger(Words &counted, const Image &seed, uint32_t size, uint64_t min_count) {
        ws_words_trim(&counted.words);
        check_without_gil([&] {
            return ws_merger_new(&counted.words, &seed.vocab, size, min_count, Unlocked::a_handler_raised, &merger);
        });
    }
    Merger(const Merger &) = delete;
    ~Merger() { ws_merger_free(merger); }

    std::optional<std::pair<uint32_t, uint32_t>> best() {
        ws_pair pair;
        check(ws_merger_best(merger, &pair));
        offered = pair.count > 0;
        return offered ? std::optional(std::pair(pair.left, pair.right)) : std::nullopt;
    }

    ws_merger *answering() {
        if (!std::exchange(offered, false)) throw std::logic_error("No pair is on offer.");
        return merger;
    }
};

} // namespace

void bind_training(nb::module_ &module) {
    module.def("is_utf8", [](nb::bytes text) { return ws_is_utf8(text.data(), text.size()); });

    nb::class_<ws_word_totals>(module, "Totals")
        .def_ro("words", &ws_word_totals::words)
        .def_ro("bytes", &ws_word_totals::bytes)
        .def_ro("tokens", &ws_word_totals::tokens)
        .def_ro("whole_words", &ws_word_totals::whole_words)
        .def_ro("covered_bytes", &ws_word_totals::covered_bytes)
        .def_ro("base_tokens", &ws_word_totals::base_tokens)
        .def_ro("changed_bytes", &ws_word_totals::changed_bytes);

    nb::class_<Words>(module, "Words")
        .def(nb::init<>())
        .def("__len__", [](const Words &self) { return self.words.distinct; })
        .def("add", &Words::add, nb::arg("splitter"), nb::arg("text"), nb::arg("times") = 1)
        .def("characters", &Words::characters)
        .def("measure", &Words::measure, nb::arg("image"), nb::arg("base").none());

    nb::class_<Merger>(module, "Merger")
        .def(nb::init<Words &, const Image &, uint32_t, uint64_t>())
        .def("best", &Merger::best)
        .def("merge", [](Merger &self) { check(ws_merger_merge(self.answering())); })
        .def("pass_over", [](Merger &self) { ws_merger_pass_over(self.answering()); });
}
