#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/runtime.h"

extern "C" {
#include "runtime/sampler.h"
}

using namespace nb::literals;

namespace {

struct Sampler {
    Owned<ws_sampler, ws_sampler_free> sampler;
    int64_t choice_count;

    Sampler(int64_t choices, float temperature, int64_t top_k, float top_p, float min_p, float penalty, int64_t window,
            uint64_t seed, float presence, float frequency)
        : choice_count(choices) {
        ws_sampling options = {choices, temperature, top_k, top_p, min_p, penalty, window, seed, presence, frequency};
        const ws_level *level;
        check(ws_level_named(nullptr, &level));
        ws_sampler *made;
        check(ws_sampler_make(&options, level, false, &made));
        sampler.reset(made);
    }

    void remember(const std::vector<int32_t> &tokens) {
        ws_sampler_remember(sampler.get(), tokens.data(), tokens.size());
    }

    void bias(int32_t token, float amount) { check(ws_sampler_bias(sampler.get(), token, amount)); }

    int32_t sample(Array<const float, 1> logits, std::optional<nb::bytes> allowed) {
        if (allowed && int64_t(allowed->size()) * 8 < choice_count)
            check(
                ws_fail(WS_INVALID, "The sampler needs a bit for each of its %lld choices.", (long long)choice_count));
        const uint8_t *bits = allowed ? static_cast<const uint8_t *>(allowed->data()) : nullptr;
        static std::vector<float> scratch; // guarded by the interpreter's lock
        if (scratch.size() < size_t(WS_SAMPLER_SCRATCH * choice_count))
            scratch.resize(WS_SAMPLER_SCRATCH * choice_count);
        ws_sampler_use_scratch(sampler.get(), scratch.data());
        int32_t token;
        check(ws_sample_among(sampler.get(), logits.data(), logits.size(), bits, &token));
        return token;
    }
};

} // namespace

void bind_sampler(nb::module_ &module) {
    nb::class_<Sampler>(module, "Sampler")
        .def(nb::init<int64_t, float, int64_t, float, float, float, int64_t, uint64_t, float, float>(), nb::kw_only(),
             "choices"_a, "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "repetition_penalty"_a,
             "repetition_window"_a, "seed"_a, "presence_penalty"_a = 0.0f, "frequency_penalty"_a = 0.0f)
        .def("remember", &Sampler::remember, "tokens"_a)
        .def("bias", &Sampler::bias, "token"_a, "amount"_a)
        .def("sample", &Sampler::sample, "logits"_a, "allowed"_a = nb::none());
}
