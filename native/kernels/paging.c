/* The calls by which a plan tells the pager of experts ahead of their use. They change no result. */
#include "kernels/general.h"
#include "runtime/pager.h"

/* It binds two symbols: whether any weights are paged, and whether guesses are wanted. */
ws_status ws_paging_kernel(ws_call *call) {
    return ws_bind(call, 2, (const int64_t[]){call->pager != NULL, call->pager && ws_pager_takes_guesses(call->pager)});
}

/* chosen i32 [tokens, k], then stacks of experts; whether the choice is certain, then how many of the stacks each of
 * the coming products needs */
ws_status ws_expect_kernel(ws_call *call) {
    const ws_tensor *chosen = call->inputs;
    WS_EXPECT(call, call->input_count > 1 && call->parameter_count > 1 && ws_is(chosen, WS_I32, 2));
    const int32_t *ids = chosen->data;
    const int64_t id_count = ws_count(chosen);
    ws_stack *stacks[WS_MAX_OPERANDS];
    for (int i = 0; i < call->input_count - 1; i++) {
        stacks[i] = ws_paged(call->pager, call->inputs[1 + i].data);
        if (!stacks[i]) return WS_OK;
        WS_EXPECT(call, !stacks[i]->is_table && stacks[i]->matrices == stacks[0]->matrices);
    }
    for (int64_t i = 0; i < id_count; i++) WS_EXPECT(call, ids[i] >= 0 && ids[i] < stacks[0]->matrices);
    for (int64_t group = 1, first = 0, count; group < call->parameter_count; group++, first += count) {
        count = call->parameters[group].size;
        WS_EXPECT(call, count > 0 && count < call->input_count - first);
        if (call->parameters->size)
            ws_pager_want(call->pager, stacks + first, (int)count, ids, id_count, chosen->shape[0]);
        else
            ws_pager_guess(call->pager, stacks + first, (int)count, ids, id_count);
    }
    ws_pager_start(call->pager);
    return WS_OK;
}
