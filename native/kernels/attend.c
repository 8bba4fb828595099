/* Attention for ranking models: scores, their scales and masks, a softmax and a product with the values, for one matrix
 * of the stack at a time, so that the scores never leave the cache. */
#include "kernels/linear.h"
#include "kernels/walk.h"

/* As ir/attend.py's STEPS. */
typedef enum { TIMES, OVER, PLUS, KEEP, DROP } step_kind;
enum { MOST_STEPS = 4, FIRST_STEP = 3 };

typedef struct {
    product scoring, mixing; /* for the first of the stack; without `scoring.b` the scores are given */
    int64_t values_apart;
    ws_walk given;
    int step_count;
    struct {
        step_kind kind;
        float fill;
        ws_walk operand;
    } steps[MOST_STEPS];
    float *room;
    int64_t room_floats; /* for each thread: the scores, a step's operand, and panels */
} attend_job;

static void apply_step(step_kind kind, float fill, const void *operand, float *restrict scores, int64_t count) {
    const float *numbers = operand;
    const uint8_t *flags = operand;
    for (int64_t i = 0; i < count && kind == TIMES; i++) scores[i] *= numbers[i];
    for (int64_t i = 0; i < count && kind == OVER; i++) scores[i] /= numbers[i];
    for (int64_t i = 0; i < count && kind == PLUS; i++) scores[i] += numbers[i];
    for (int64_t i = 0; i < count && kind >= KEEP; i++) scores[i] = !flags[i] == (kind == KEEP) ? fill : scores[i];
}

/* A NaN may be lost from the largest, but not from the total. */
INLINE void softmax(float *x, int64_t count) {
    vf largest = vf_all(-INFINITY);
    for (int64_t i = 0; i < count; i += LANES) largest = vf_max(largest, vf_load_some(x + i, count - i, -INFINITY));
    const float total = (float)exponentiate_values(x, count, vf_largest(largest)[0], 1, x);
    for (int64_t i = 0; i < count; i++) x[i] /= total;
}

static void multiply(product p, float *panels) {
    if (needs_panels(&p)) pack_panels(&p, panels);
    multiply_part(&p, 0, p.rows, 0, p.columns);
}

static void attend(const void *argument, int64_t first, int64_t end, int thread) {
    const attend_job *job = argument;
    const int64_t rows = job->mixing.rows, keys = job->mixing.depth, count = rows * keys;
    float *scores = job->room + thread * job->room_floats, *operand = scores + round_up(count, PANEL);
    float *panels = operand + round_up(count, PANEL);
    for (int64_t i = first; i < end; i++) {
        product scoring = job->scoring, mixing = job->mixing;
        if (scoring.b) {
            scoring.a += i * rows * scoring.depth, scoring.b += i * keys * scoring.depth, scoring.out = scores;
            multiply(scoring, panels);
        } else {
            ws_walk_read(&job->given, i * count, count, scores);
        }
        for (int s = 0; s < job->step_count; s++) {
            ws_walk_read(&job->steps[s].operand, i * count, count, operand);
            apply_step(job->steps[s].kind, job->steps[s].fill, operand, scores, count);
        }
        for (int64_t row = 0; row < rows; row++) softmax(scores + row * keys, keys);
        mixing.a = scores, mixing.b += i * job->values_apart, mixing.out += i * rows * mixing.columns;
        multiply(mixing, panels);
    }
}

/* queries [..., m, k] or else the scores, keys?, values [..., n, e], an operand for each step; the keys' layout, then
 * each step's kind and fill -> [..., m, e]. The scores and the steps' operands broadcast; so may a stack of one value.
 */
ws_status attend_kernel(ws_call *call) {
    const ws_tensor *first = call->inputs, *keys = first + 1, *values = first + 2, *out = call->outputs;
    const int steps = call->input_count - FIRST_STEP;
    WS_EXPECT(call, steps >= 0 && steps <= MOST_STEPS && ws_call_takes(call, FIRST_STEP + steps, 1, 1 + 2 * steps));
    const int rank = out->rank;
    WS_EXPECT(call, rank >= 3 && ws_holds(out, WS_F32) && ws_holds(first, WS_F32) && ws_is(values, WS_F32, rank));
    const int64_t rows = out->shape[rank - 2], width = out->shape[rank - 1], count = values->shape[rank - 2];
    ws_tensor scores = *out, all_values = *out;
    scores.shape[rank - 1] = all_values.shape[rank - 2] = count;
    attend_job job = {.step_count = steps};
    WS_TRY(ws_walk_broadcast(&job.given, values, &all_values));
    if (!keys->data) WS_TRY(ws_walk_broadcast(&job.given, first, &scores));
    for (int s = 0; s < steps; s++) {
        const int64_t kind = call->parameters[1 + 2 * s].size;
        WS_EXPECT(call,
                  kind >= TIMES && kind <= DROP && ws_holds(first + FIRST_STEP + s, kind >= KEEP ? WS_BOOL : WS_F32));
        job.steps[s].kind = (step_kind)kind, job.steps[s].fill = (float)call->parameters[2 + 2 * s].real;
        WS_TRY(ws_walk_broadcast(&job.steps[s].operand, first + FIRST_STEP + s, &scores));
    }
    if (!ws_count(out)) return WS_OK;
    if (!count) return memset(out->data, 0, (size_t)ws_count(out) * sizeof(float)), WS_OK;

    const int64_t stack = ws_count(out) / (rows * width), value_stack = ws_count(values) / (count * width);
    const method by = rows < FLOAT_TOKENS ? SMALL : TILED;
    WS_EXPECT(call, values->shape[rank - 1] == width && (value_stack == stack || value_stack == 1));
    job.values_apart = value_stack == 1 ? 0 : count * width;
    job.mixing = (product){.b = values->data, .out = out->data, rows, count, width, PLAIN, .by = SMALL};
    if (keys->data) {
        WS_EXPECT(call, first->rank == rank && ws_holds(keys, WS_F32));
        const int64_t depth = first->shape[rank - 1], given = call->parameters->size;
        WS_EXPECT(call, ws_count(first) == stack * rows * depth && (given == PLAIN || given == TRANSPOSED));
        WS_EXPECT(call, (double)ws_count(keys) == (double)(stack * count) * (double)depth);
        job.scoring = (product){first->data, keys->data, .rows = rows, depth, count, (layout)given, .by = by};
    }
    if ((double)rows * (double)count * call->team->threads > 1e13)
        return ws_fail(WS_INVALID, "A tensor's size is negative or too large.");
    job.room_floats = 2 * round_up(rows * count, PANEL) + greatest(panel_floats(&job.scoring), PANEL * count);
    WS_TRY(ws_buffer_reserve(call->scratch, (size_t)(job.room_floats * call->team->threads) * sizeof(float)));
    job.room = call->scratch->data;
    const double products = (double)(rows * count) * (double)(width + job.scoring.depth);
    call->operations = 2 * products * (double)stack;
    ws_for_rows(call, stack, (int64_t)fmin(products / 4 + 8.0 * (double)(rows * count), 1e9), attend, &job);
    return WS_OK;
}
