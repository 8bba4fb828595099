/* Crosses bags of features: for each row, every way to take one item from each of its bags. */
#include "kernels/string_kernels.h"

enum { MOST_BAGS = 15, MOST_CROSSES = 1 << 26 };

/* A row's items in each input run from `first` to `end`. */
typedef struct {
    int64_t row, first[MOST_BAGS], end[MOST_BAGS];
} row_items;

/* Moves to the next row that the first input has items in, so that empty rows cost nothing. */
static bool next_row(const ws_call *call, row_items *items) {
    if (items->end[0] == call->inputs->shape[0]) return false;
    items->row = ((const int64_t *)call->inputs->data)[items->end[0]];
    for (int i = 0; i < call->input_count; i++) {
        const int64_t *rows = call->inputs[i].data, count = call->inputs[i].shape[0];
        int64_t at = items->end[i];
        while (at < count && rows[at] < items->row) at++;
        items->first[i] = at;
        while (at < count && rows[at] == items->row) at++;
        items->end[i] = at;
    }
    return true;
}

/* Held to just above the limit, so that it can't overflow. */
static int64_t cross_count(const ws_call *call, const row_items *items) {
    int64_t count = 1;
    for (int i = 0; i < call->input_count; i++)
        if (__builtin_mul_overflow(count, items->end[i] - items->first[i], &count) || count > MOST_CROSSES)
            count = MOST_CROSSES + 1;
    return count;
}

static void write_row(const ws_call *call, const row_items *items, ws_bags *bags) {
    row_items picked = *items;
    for (int64_t left = cross_count(call, items), item; left && (item = ws_bags_add(bags, items->row)) >= 0; left--) {
        for (int i = 0; i < call->input_count; i++) ((int64_t *)call->outputs[2 + i].data)[item] = picked.first[i];
        for (int i = call->input_count; i-- && ++picked.first[i] == items->end[i];) picked.first[i] = items->first[i];
    }
}

/* each bag's rows i64; rows -> bags, then each one's picks i64 */
ws_status ws_cross_kernel(ws_call *call) {
    const int inputs = call->input_count;
    WS_EXPECT(call, inputs > 0 && inputs <= MOST_BAGS && ws_call_takes(call, inputs, 2 + inputs, 1));
    for (const ws_tensor *input = call->inputs; input < call->inputs + inputs; input++) {
        WS_EXPECT(call, ws_is(input, WS_I64, 1));
        const int64_t *rows = input->data;
        for (int64_t i = 0; i < input->shape[0]; i++)
            if (rows[i] < (i ? rows[i - 1] : 0) || rows[i] >= call->parameters->size)
                return ws_fail(WS_INVALID, "The rows of a crossed feature must be in order, and below %lld.",
                               (long long)call->parameters->size);
    }
    ws_bags bags = {0};
    for (row_items items = {0}; next_row(call, &items);) {
        const int64_t count = cross_count(call, &items);
        if (count > bags.longest) bags.longest = count;
        if ((bags.total += count) > MOST_CROSSES)
            return ws_fail(WS_INVALID, "A cross of features has more than %d items.", MOST_CROSSES);
    }
    WS_TRY(ws_bags_bind(call, &bags, WS_I64));
    for (row_items items = {0}; next_row(call, &items);) write_row(call, &items, &bags);
    return WS_OK;
}
