/* Runs a plan without Python, so that the kernels' tests also run under emulators and sanitizers.
 *
 * Usage: replay LEVEL THREADS run|call|KV_TYPE < request > results. replay.py writes the request: 64-bit numbers, and
 * blobs that start with their length. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/step.h"

enum { MOST = 256 };

static void check(ws_status status) {
    if (status == WS_OK) return;
    fputs(ws_last_error(), stderr);
    _Exit(3);
}

static int64_t number(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) abort();
    return value;
}

static ws_memory blob(void) {
    size_t bytes = (size_t)number();
    void *data;
    if (posix_memalign(&data, 64, bytes) || fread(data, 1, bytes, stdin) != bytes) abort();
    return (ws_memory){data, bytes};
}

static int tensors(ws_tensor *read, size_t *bytes, ws_text *text) {
    int count = (int)number();
    for (int i = 0; i < count; i++) {
        read[i] = (ws_tensor){.type = (ws_type)number()};
        read[i].rank = (int)number();
        for (int axis = 0; axis < read[i].rank; axis++) read[i].shape[axis] = number();
        if (read[i].type == WS_STRING) {
            ws_string *strings = read[i].data = calloc((size_t)ws_count(&read[i]), sizeof(ws_string));
            for (int64_t at = 0; at < ws_count(&read[i]); at++) {
                ws_memory string = blob();
                check(ws_text_add(text, string.data, string.bytes, &strings[at]));
            }
            continue;
        }
        ws_memory data = blob();
        read[i].data = (void *)data.data, bytes[i] = data.bytes;
    }
    return count;
}

static void run(const ws_plan *plan, ws_executor *executor) {
    ws_tensor inputs[MOST], outputs[MOST];
    size_t bytes[MOST];
    ws_request request = {.entry = plan->entries, .inputs = inputs, .outputs = outputs};
    request.input_count = tensors(inputs, bytes, NULL);
    request.output_count = tensors(outputs, bytes, NULL);
    check(ws_execute(executor, &request));
    for (int i = 0; i < request.output_count; i++) fwrite(outputs[i].data, 1, bytes[i], stdout);
}

static void write_number(int64_t value) { fwrite(&value, sizeof value, 1, stdout); }
static void write_blob(const void *data, size_t bytes) { write_number((int64_t)bytes), fwrite(data, 1, bytes, stdout); }

static void call(ws_plan *plan, ws_executor *executor) {
    const ws_entry *entry = plan->entries;
    ws_memory code = blob(), offsets = blob();
    if (code.bytes) check(ws_plan_install(plan, code, offsets.data, offsets.bytes / 8));
    ws_tensor inputs[MOST], out;
    size_t bytes[MOST];
    ws_text *text = ws_executor_new_text(executor);
    int count = tensors(inputs, bytes, text);
    check(ws_execute(executor, &(ws_request){entry, inputs, .input_count = count, entry->output_count}));
    write_number(entry->output_count);
    for (int i = 0; i < entry->output_count; i++) {
        check(ws_executor_result(executor, &entry->outputs[i], &out));
        write_number(out.type), write_number(out.rank);
        for (int axis = 0; axis < out.rank; axis++) write_number(out.shape[axis]);
        if (out.type != WS_STRING) write_blob(out.data, (size_t)(ws_count(&out) * ws_types[out.type].block_bytes));
        for (int64_t at = 0; out.type == WS_STRING && at < ws_count(&out); at++) {
            ws_span string = ws_text_read(text, ((ws_string *)out.data)[at]);
            write_blob(string.bytes, string.length);
        }
    }
}

static void steps(const ws_plan *plan, ws_executor *executor, const char *kv_type) {
    ws_type type;
    ws_kv_store *store;
    ws_sequence *sequences[MOST];
    ws_buffer packing = {0};
    check(ws_type_named(kv_type, &type));
    check(ws_kv_store_new(plan->caches, plan->cache_count, type, &store));
    for (int i = 0; i < MOST; i++) check(ws_sequence_new(store, &sequences[i]));
    for (int64_t left = number(); left; left--) {
        ws_piece pieces[MOST];
        int64_t count = number();
        for (int i = 0; i < count; i++) {
            ws_sequence *sequence = sequences[number()];
            ws_memory tokens = blob();
            pieces[i] = (ws_piece){sequence, tokens.data, (int64_t)tokens.bytes / 4, (int64_t)tokens.bytes / 4};
        }
        ws_tensor logits;
        size_t bytes;
        tensors(&logits, &bytes, NULL);
        check(ws_step(executor, plan->entries, &packing, pieces, count, &logits));
        fwrite(logits.data, 1, bytes, stdout);
    }
    for (int i = 0; i < MOST; i++) ws_sequence_free(sequences[i]);
    ws_kv_store_free(store);
}

int main(int argc, char **argv) {
    if (argc != 4) abort();
    const ws_level *level;
    check(ws_level_named(argv[1], &level));
    ws_memory encoded = blob(), weights[MOST];
    size_t weight_count = (size_t)number();
    for (size_t i = 0; i < weight_count; i++) weights[i] = blob();
    ws_plan *plan;
    ws_executor *executor;
    check(ws_plan_load(encoded, weights, weight_count, level, &plan));
    check(ws_executor_new(plan, &(ws_executor_options){.threads = atoi(argv[2])}, &executor));
    if (!strcmp(argv[3], "call"))
        call(plan, executor);
    else if (strcmp(argv[3], "run"))
        steps(plan, executor, argv[3]);
    else
        run(plan, executor);
    ws_executor_free(executor);
    ws_plan_free(plan);
    return 0;
}
