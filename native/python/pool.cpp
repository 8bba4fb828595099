#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/runtime.h"

extern "C" {
#include "runtime/budget.h"
#include "runtime/os.h"
}

using namespace nb::literals;

static nb::tuple plan_budget(const Program &program, uint64_t memory, uint64_t taken, int threads, const char *kv_type,
                             int64_t length, int64_t most_length, int64_t batch_tokens, int64_t logit_rows) {
    ws_budget_request request = {
        memory, taken, 1, {threads, type_named(kv_type), length, batch_tokens, logit_rows}, most_length};
    ws_budget budget;
    check(ws_plan_budget(program.plan.get(), &request, &budget));
    return nb::make_tuple(budget.work.length, budget.work.batch_tokens, budget.footprint.kv, budget.pool_bytes);
}

static void start_pool(Program &program, const std::vector<nb::bytes> &paths,
                       const std::vector<std::tuple<int, uint64_t, bool>> &places, uint64_t size, bool direct,
                       bool guesses, bool pin) {
    ws_plan &plan = *program.plan;
    if (plan.pager || places.size() != size_t(plan.stack_count))
        check(ws_fail(WS_INVALID, "A program gets one pool, with a place for each paged weight."));
    std::vector<const char *> names;
    for (const nb::bytes &path : paths) names.push_back(path.c_str());
    std::vector<ws_place> where;
    for (const auto &[file, offset, in_panels] : places) where.push_back({file, offset, in_panels});
    ws_pager_options options = {names.data(), int(names.size()), where.data(), size, direct, guesses, pin};
    check(ws_pager_new(plan.stacks, plan.stack_count, &options, &plan.pager));
}

static void warm_pool(const Program &program, Array<const float, 1> shares) {
    ws_team team = {};
    team.should_stop = Unlocked::a_handler_raised;
    if (program.plan->pager)
        check_without_gil([&] { return ws_pager_warm(program.plan->pager, shares.data(), shares.size(), &team); });
}

void bind_pool(nb::module_ &module) {
    module.def("resident_bytes", ws_os_resident_bytes);
    module.def("default_budget", ws_default_budget, "weight_bytes"_a, "resident"_a, "available"_a);
    module.def("should_read_directly", ws_should_read_directly, "weight_bytes"_a, "pool_bytes"_a, "available"_a);
    module.def("plan_budget", plan_budget, "program"_a, nb::kw_only(), "memory"_a, "taken"_a, "threads"_a, "kv_type"_a,
               "length"_a, "most_length"_a, "batch_tokens"_a, "logit_rows"_a);
    module.def("start_pool", start_pool, "program"_a, "paths"_a, "places"_a, nb::kw_only(), "size"_a, "direct"_a,
               "guesses"_a, "pin"_a);
    module.def("warm_pool", warm_pool, "program"_a, "shares"_a);
}
