#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/runtime.h"

extern "C" {
#include "runtime/limits.h"
#include "runtime/step.h"
}

using namespace nb::literals;

namespace {

using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using WritableArray = nb::ndarray<nb::c_contig, nb::device::cpu>;
using Work = std::vector<std::tuple<Sequence *, std::vector<int32_t>, int64_t>>;

template <typename Given> ws_tensor as_tensor(const Given &array) {
    bool is_float = array.dtype() == nb::dtype<float>();
    if ((!is_float && array.dtype() != nb::dtype<int32_t>()) || array.ndim() > WS_MAX_RANK)
        check(ws_fail(WS_INVALID, "An array must be float32 or int32, with at most %d axes.", WS_MAX_RANK));
    ws_tensor tensor = {(void *)array.data(), is_float ? WS_F32 : WS_I32, false, int(array.ndim()), {}};
    for (int axis = 0; axis < tensor.rank; axis++) tensor.shape[axis] = array.shape(axis);
    return tensor;
}

template <typename Given> std::vector<ws_tensor> as_tensors(const std::vector<Given> &arrays) {
    std::vector<ws_tensor> tensors;
    for (const Given &array : arrays) tensors.push_back(as_tensor(array));
    return tensors;
}

class Context {
    nb::object program; // outlives the executor
    const ws_plan *plan;
    Owned<ws_executor, ws_executor_free> executor;
    ws_buffer packing = {};
    Inputs given;
    nb::object watcher;
    bool running = false;

    const ws_entry *entry_named(const char *name) {
        if (running) check(ws_fail(WS_INVALID, "The context is already running."));
        const ws_entry *entry;
        check(ws_plan_entry(plan, name, &entry));
        return entry;
    }

    template <typename Run> ws_status without_gil(Run run) {
        running = true;
        ws_status status = [&] {
            Unlocked unlocked;
            return run();
        }();
        running = false;
        return status;
    }

    void show(const ws_planned_call &planned, const ws_call &call) {
        nb::list weights, inputs, outputs;
        for (int i = 0; i < call.input_count + call.output_count; i++) {
            const ws_operand &operand = planned.operands[i];
            if (operand.space == WS_WEIGHT) weights.append(plan->weight_names[operand.index]);
            bool is_computed = operand.space <= WS_SLOT && operand.type < WS_STRING;
            (i < call.input_count ? inputs : outputs)
                .append(is_computed ? to_array(call.inputs[i], *call.text) : nb::none());
        }
        watcher(planned.kernel, planned.label, weights, inputs, outputs);
    }

    // An exception stays set, as a signal handler's does.
    static ws_status watch_call(void *self, const ws_planned_call *planned, const ws_call *call) {
        nb::gil_scoped_acquire locked;
        try {
            return static_cast<Context *>(self)->show(*planned, *call), WS_OK;
        } catch (nb::python_error &error) {
            return error.restore(), WS_INTERRUPTED;
        }
    }

  public:
    Context(const Program &of, int threads, const std::vector<int> &cpus, size_t most_bytes)
        : program(nb::find(of)), plan(of.plan.get()) {
        ws_executor_options options = {threads, cpus.data(), int(cpus.size()), Unlocked::a_handler_raised, most_bytes};
        ws_executor *made;
        check(ws_executor_new(plan, &options, &made));
        executor.reset(made);
    }
    Context(const Context &) = delete;
    ~Context() { ws_buffer_free(&packing); }

    void run(const char *name, const std::vector<AnyArray> &inputs, const std::vector<WritableArray> &outputs) {
        std::vector<ws_tensor> in = as_tensors(inputs), out = as_tensors(outputs);
        ws_request request = {entry_named(name), in.data(), out.data(), int(in.size()), int(out.size()), nullptr, 0};
        check(without_gil([&] { return ws_execute(executor.get(), &request); }));
    }

    nb::list call(const char *name, nb::list arrays) {
        const ws_entry *entry = entry_named(name);
        // Making arrays can run any Python code, and so another thread, which must find the context taken.
        running = true;
        struct Ending {
            Context &context;
            ~Ending() { context.given.release(), ws_executor_trim(context.executor.get()), context.running = false; }
        } ending{*this};
        ws_text *text = ws_executor_new_text(executor.get());
        ws_request request = {
            entry, given.read(arrays, *entry, text), nullptr, entry->input_count, entry->output_count, nullptr, 0};
        check_without_gil([&] { return ws_execute(executor.get(), &request); });
        nb::list results;
        for (int i = 0; i < entry->output_count; i++) {
            ws_tensor result;
            check(ws_executor_result(executor.get(), &entry->outputs[i], &result));
            results.append(to_array(result, *text));
        }
        return results;
    }

    void step(const Work &work, Array<float, 2> logits) {
        const ws_entry *entry = entry_named("step");
        std::vector<ws_piece> pieces;
        std::shared_ptr<Pages> pages;
        for (const auto &[sequence, tokens, rows] : work) {
            if (!sequence) throw nb::type_error("A step's sequence cannot be None.");
            pieces.push_back({sequence->open(), tokens.data(), int64_t(tokens.size()), rows});
            if (pages && pages != sequence->pages) check(ws_fail(WS_INVALID, "A step's sequences must share a store."));
            pages = sequence->pages;
        }
        if (!pages) check(ws_fail(WS_INVALID, "A step needs a sequence."));
        pages->require_idle();
        ws_tensor out = as_tensor(logits);
        pages->in_step = true;
        ws_status status =
            without_gil([&] { return ws_step(executor.get(), entry, &packing, pieces.data(), pieces.size(), &out); });
        pages->in_step = false;
        pages->free_closed();
        check(status);
    }

    void watch(nb::object callback) {
        watcher = callback;
        ws_executor_watch(executor.get(), callback.is_none() ? nullptr : watch_call, this);
    }

    nb::tuple pool_counts() const {
        ws_pool_counts counts = {};
        if (plan->pager) {
            Unlocked unlocked; // it waits for a step, which may want the GIL
            ws_pager_counts(plan->pager, &counts);
        }
        return nb::make_tuple(counts.bytes, counts.hits, counts.foreseen, counts.misses, counts.bytes_read,
                              counts.stalled_seconds);
    }

    void start_profile() { ws_executor_set_profiling(executor.get(), true); }

    nb::list stop_profile() {
        ws_executor_set_profiling(executor.get(), false);
        nb::list records;
        for (int i = 0; i < plan->call_count; i++) {
            const ws_call_profile &call = ws_executor_profile(executor.get())[i];
            if (!call.runs) continue;
            records.append(
                nb::make_tuple(call.label, call.runs, call.seconds, call.waited, call.bytes_read, call.operations));
        }
        return records;
    }
};

nb::tuple measure_limits(int threads, size_t bytes) {
    const ws_level *level;
    check(ws_level_named(nullptr, &level));
    ws_team team = {};
    team.wanted = threads;
    ws_limits limits;
    check_without_gil([&] { return ws_measure_limits(level, &team, bytes, &limits); });
    return nb::make_tuple(limits.bytes_read, limits.integer_operations, limits.float_operations);
}

} // namespace

void bind_context(nb::module_ &module) {
    module.def("measure_limits", measure_limits, "threads"_a, "bytes"_a);
    nb::class_<Context>(module, "Context")
        .def(nb::init<const Program &, int, const std::vector<int> &, size_t>(), "program"_a, "threads"_a,
             "cpus"_a = nb::tuple(), "most_bytes"_a = 0)
        .def("run", &Context::run, "entry"_a, "inputs"_a, "outputs"_a.noconvert())
        .def("call", &Context::call, "entry"_a, "inputs"_a)
        .def("step", &Context::step, "work"_a, "logits"_a.noconvert())
        .def("watch", &Context::watch, "callback"_a.none())
        .def("pool_counts", &Context::pool_counts)
        .def("start_profile", &Context::start_profile)
        .def("stop_profile", &Context::stop_profile);
}
