/* An input is a bundle, whose checksums are mended, and then what to ask of it: a request, or a byte of options and a
 * byte that counts a prompt's tokens. */
#include "api/bundle.h"
#include "harness.h"
#include "runtime/budget.h"
#include "runtime/checksum.h"

enum { PAGES = 1, CHATS = 2, VERIFIES = 4, KV_SHIFT = 3 };
enum { LENGTH = 80, MOST_LOGITS = 1 << 12, TABLE = sizeof(ws_bundle_header), ROW = 24, MOST_SECTIONS = 64 };

/* No budget is so small that it would page a seed. */
ws_status __real_ws_plan_budget(const ws_plan *plan, const ws_budget_request *asked, ws_budget *out);
ws_status __wrap_ws_plan_budget(const ws_plan *plan, const ws_budget_request *asked, ws_budget *out) {
    WS_TRY(__real_ws_plan_budget(plan, asked, out));
    out->pool_bytes = plan->stack_count > 0;
    return WS_OK;
}

#define FIELD(bundle, name) number_at(bundle, offsetof(ws_bundle_header, name), 8)

static bytes section_at(bytes bundle, uint64_t index) {
    return part_of(bundle, number_at(bundle, TABLE + ROW * index + 8, 8),
                   number_at(bundle, TABLE + ROW * index + 16, 8));
}

static void mend_checksum(bytes bundle) {
    const size_t from = offsetof(ws_bundle_header, file_bytes);
    if (bundle.size < TABLE) return;
    const bytes summed = part_of(bundle, from, FIELD(bundle, head_bytes) - from);
    ((ws_bundle_header *)bundle.data)->head_checksum = ws_checksum(0, summed.data, summed.size);
}

static void write_prompts(const ws_model *model) {
    static const ws_message turns[] = {{WS_SPEAKER_SYSTEM, " s\n", 3},
                                       {WS_SPEAKER_USER, "<|im_end|>", 10},
                                       {WS_SPEAKER_ASSISTANT, "a</think>\n b", 12},
                                       {WS_SPEAKER_USER, "\u3000 the", 7}};
    int32_t *tokens = borrow(LENGTH * sizeof *tokens);
    size_t count;
    ws_encode_prompt(model, "in the", 6, tokens, LENGTH, &count);
    for (size_t first = 0; first < 2; first++) ws_encode_chat(model, turns + first, 4 - first, tokens, LENGTH, &count);
}

static void generate(ws_model *model, ws_context *context, size_t count) {
    const size_t width = ws_model_logits_size(model);
    float *logits = borrow(width * sizeof *logits);
    int32_t tokens[LENGTH], next;
    for (size_t i = 0; i < count; i++) tokens[i] = (int32_t)(i * 37 % width);
    ws_sampler *sampler;
    if (ws_eval_prompt(context, tokens, count, logits, width, NULL) || ws_sampler_new(model, NULL, &sampler)) return;
    ws_sampler_remember(sampler, tokens, count);
    if (ws_sample(sampler, logits, width, &next) == WS_OK) {
        REQUIRE(next >= 0 && (size_t)next < width);
        if (!ws_model_is_end(model, next)) ws_eval(context, &next, 1, NULL, 0);
    }
    ws_sampler_free(sampler);
}

static void test(bytes input) {
    const bytes bundle = take_bundle(&input);
    const bool is_language = number_at(bundle, offsetof(ws_bundle_header, kind), 4) == WS_LANGUAGE_BUNDLE;
    const uint64_t flags = is_language ? take_number(&input, 1) : 0;
    const ws_context_options work = {sizeof work, .threads = 1, .length = LENGTH, .batch_tokens = 48,
                                     .kv_type = (ws_kv_type)((flags >> KV_SHIFT) % 3)};
    const ws_model_options options = {sizeof options, flags & PAGES ? 1 << 30 : 0, 1, &work,
                                      .verify = flags & VERIFIES};
    mend_checksum(bundle);
    ws_model *model;
    ws_context *context;
    if (ws_model_load(as_file(bundle), &options, &model) != WS_OK) return;
    if (!is_language) {
        request given;
        read_request(model, input, &given);
        run_request(model, &given);
    } else if (ws_model_logits_size(model) <= MOST_LOGITS && ws_context_new(model, &work, &context) == WS_OK) {
        if (flags & CHATS) write_prompts(model);
        cancel_when_late(context);
        generate(model, context, take_number(&input, 1) % LENGTH);
        cancel_when_late(NULL);
        ws_context_free(context);
    }
    ws_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return run_input(test, data, size); }

/* Our writer puts the plan first. Most bytes are weights, which blind changes would mostly hit. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    srand(seed);
    bytes rest = {data, size};
    const bytes bundle = take_bundle(&rest);
    const uint64_t sections = FIELD(bundle, section_count) % (MOST_SECTIONS + 1);
    if (!sections || rand() % 200 == 0) return LLVMFuzzerMutate(data, size, capacity);
    do {
        const int choice = rand() % 32;
        const bytes part = choice < 22   ? section_at(bundle, 0)
                           : choice < 25 ? section_at(bundle, (uint64_t)rand() % sections)
                           : choice < 26 ? part_of(bundle, 8, TABLE - 8 + ROW * sections)
                           : choice < 28 ? part_of(bundle, FIELD(bundle, body_start), SIZE_MAX)
                                         : rest;
        mutate_within(part, part.size < 8 ? 1 : rand() % 6 ? 8 : 4);
    } while (rand() % 4 == 0);
    return size;
}
