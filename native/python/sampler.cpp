#include <nanobind/stl/vector.h>

#include "python/runtime.h"

extern "C" {
#include "runtime/sampler.h"
}

using namespace nb::literals;

namespace {

struct Sampler {
    Owned<ws_sampler, ws_sampler_free> sampler;

    Sampler(int64_t choices, float temperature, int64_t top_k, float top_p, float min_p, float penalty, int64_t window,
            uint64_t seed) {
        ws_sampling options = {choices, temperature, top_k, top_p, min_p, penalty, window, seed};
        const ws_level *level;
        check(ws_level_named(nullptr, &level));
        ws_sampler *made;
        check(ws_sampler_new(&options, level, &made));
        sampler.reset(made);
    }

    void remember(const std::vector<int32_t> &tokens) {
        ws_sampler_remember(sampler.get(), tokens.data(), tokens.size());
    }

    int32_t sample(Array<const float, 1> logits) {
        int32_t token;
        check(ws_sample(sampler.get(), logits.data(), logits.size(), &token));
        return token;
    }
};

} // namespace

void bind_sampler(nb::module_ &module) {
    nb::class_<Sampler>(module, "Sampler")
        .def(nb::init<int64_t, float, int64_t, float, float, float, int64_t, uint64_t>(), nb::kw_only(), "choices"_a,
             "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "repetition_penalty"_a, "repetition_window"_a, "seed"_a)
        .def("remember", &Sampler::remember, "tokens"_a)
        .def("sample", &Sampler::sample, "logits"_a);
}
