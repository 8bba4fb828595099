#include "api/model.h"

#include <stdlib.h>

#include "api/options.h"

/* For what a caller adds beside the model: code, stacks, a prompt and its tokens. Logits and a sampler come on top. */
enum { CALLERS_BYTES = 6 << 20, BYTES_PER_OUTPUT = 40 };

typedef struct {
    uint64_t offset, bytes; /* within the body */
} extent;

typedef struct {
    ws_model *model;
    const char *path;
    ws_file file;
    const extent *extents;
    size_t weight_count;
    ws_memory *weights;
    ws_place *places;
} loader;

static ws_status read_language(ws_model *model) {
    ws_memory rest = ws_bundle_section(model->head, "language"), image = ws_bundle_section(model->head, "vocab");
    const ws_language *facts = model->language = ws_next(&rest, sizeof *facts);
    if (!facts || facts->length < 1 || facts->length > WS_MAX_POSITIONS || facts->outputs > INT32_MAX ||
        facts->choices < 1 || facts->choices > facts->outputs || (uint64_t)facts->end_count > rest.bytes / 4)
        return ws_fail_section("language");
    model->end_tokens = rest.data;
    if (!image.data) return WS_OK;
    return ws_vocab_open_memory(image.data, image.bytes, model->vocab_storage, WS_VOCAB_STORAGE, &model->vocab);
}

static ws_status read_extents(loader *in) {
    const ws_bundle_header *head = in->model->head;
    ws_memory section = ws_bundle_section(head, "weights");
    if (!section.data) return ws_fail_section("weights");
    if (!ws_bundle_section(head, "plan").data) return ws_fail_section("plan");
    in->extents = section.data, in->weight_count = section.bytes / sizeof(extent);
    const uint64_t body_bytes = head->file_bytes - head->body_start;
    for (const extent *each = in->extents; each < in->extents + in->weight_count; each++) {
        uint64_t end = each->offset < head->resident_bytes ? head->resident_bytes : body_bytes;
        if (each->offset > end || each->bytes > end - each->offset) return ws_fail_section("weights");
    }
    in->weights = calloc(in->weight_count + 1, sizeof(ws_memory));
    in->places = calloc(in->weight_count + 1, sizeof(ws_place));
    return in->weights && in->places ? WS_OK : ws_fail(WS_NO_MEMORY, "There is not enough memory.");
}

/* With `pages`, the weights that can be paged are left out of the mapping, so that no fault brings them in. */
static ws_status load_plan(loader *in, bool pages) {
    ws_model *model = in->model;
    const ws_bundle_header *head = model->head;
    ws_plan_free(model->plan), ws_unmap_file(model->mapping, model->mapped_bytes);
    model->plan = NULL, model->mapping = NULL;
    model->mapped_bytes = (size_t)(pages ? head->body_start + head->resident_bytes : head->file_bytes);
    const char *problem = ws_map_file(in->path, in->file, model->mapped_bytes, &model->mapping);
    if (problem) return ws_fail(WS_NO_MEMORY, "It cannot be mapped: %s.", problem);
    for (size_t i = 0, paged = 0; i < in->weight_count; i++) {
        uint64_t offset = head->body_start + in->extents[i].offset;
        bool is_paged = pages && in->extents[i].offset >= head->resident_bytes && in->extents[i].bytes;
        const char *start = (char *)model->mapping + (in->extents[i].bytes && !is_paged ? offset : 0);
        in->weights[i] = (ws_memory){is_paged ? NULL : start, (size_t)in->extents[i].bytes};
        if (is_paged) in->places[paged++] = (ws_place){0, offset, true};
    }
    const ws_level *level;
    WS_TRY(ws_level_named(NULL, &level));
    ws_status status =
        ws_plan_load(ws_bundle_section(head, "plan"), in->weights, in->weight_count, level, &model->plan);
    if (status != WS_STALE) return status;
    return ws_fail(WS_STALE, "It was compiled by another release. Migrate it with `woodstar compile OLD -o NEW`.");
}

static ws_status start_pool(loader *in, uint64_t available, bool pin) {
    ws_model *model = in->model;
    ws_plan *plan = model->plan;
    ws_pager_options options = {&in->path,
                                1,
                                in->places,
                                model->budget.pool_bytes,
                                ws_should_read_directly(model->head->file_bytes, model->budget.pool_bytes, available),
                                true,
                                pin};
    WS_TRY(ws_pager_new(plan->stacks, plan->stack_count, &options, &plan->pager));
    WS_TRY(ws_check_same_file(in->path, in->file)); /* the pool has opened it again */
    ws_memory shares = ws_bundle_section(model->head, "routing");
    return shares.data ? ws_pager_warm(plan->pager, shares.data, shares.bytes / sizeof(float), &(ws_team){0}) : WS_OK;
}

static ws_status load_language(loader *in, const ws_model_options *options) {
    ws_model *model = in->model;
    const ws_bundle_header *head = model->head;
    const uint64_t available = ws_os_available_bytes(), resident = ws_os_resident_bytes();
    ws_budget_request request = {.memory = options->memory, .most_length = model->language->length};
    if (!request.memory) request.memory = ws_default_budget(head->file_bytes, resident, available);
    if (!request.memory) return load_plan(in, false);

    if (options->contexts > 1 << 16) return ws_fail(WS_INVALID, "A budget can be for at most 65,536 contexts.");
    request.contexts = model->most_contexts = options->contexts ? (int)options->contexts : 1;
    request.taken = resident + head->body_start + head->resident_bytes + CALLERS_BYTES +
                    (uint64_t)request.contexts * BYTES_PER_OUTPUT * (uint64_t)model->language->outputs;
    WS_TRY(ws_read_context_options(options->context, &(ws_context_options){0}, &request.work));
    if (!request.work.batch_tokens) request.work.batch_tokens = WS_USUAL_BATCH;
    WS_TRY(load_plan(in, true));
    ws_status status = ws_plan_budget(model->plan, &request, &model->budget);
    if (status != WS_OK && options->memory) return status;
    /* If even the least budget is more than is free, the system's own paging is all that is left. */
    model->has_budget = status == WS_OK, model->is_bounded = options->memory != 0;
    if (!model->has_budget || !model->budget.pool_bytes) return load_plan(in, false);
    return start_pool(in, available, options->pin_memory);
}

static ws_status load_parts(loader *in, const ws_model_options *options) {
    ws_model *model = in->model;
    WS_TRY(read_extents(in));
    if (model->head->kind == WS_LANGUAGE_BUNDLE) {
        WS_TRY(read_language(model));
        WS_TRY(load_language(in, options));
    } else {
        if (options->memory) return ws_fail(WS_INVALID, "A memory budget is for language models.");
        WS_TRY(load_plan(in, false));
    }
    const char *problem = options->pin_memory ? ws_os_pin(model->mapping, model->mapped_bytes) : NULL;
    return problem ? ws_fail(WS_NO_MEMORY, "Its %zu bytes cannot be pinned: %s.", model->mapped_bytes, problem) : WS_OK;
}

ws_status ws_model_load(const char *bundle, const ws_model_options *given, ws_model **out) {
    *out = NULL;
    ws_model_options options;
    WS_TRY(ws_read_options(given, &options, sizeof options));
    if (!bundle) return ws_fail(WS_INVALID, "The bundle's path is NULL.");
    loader in = {.model = calloc(1, sizeof(ws_model)), .path = bundle};
    if (!in.model) return ws_fail(WS_NO_MEMORY, "There is not enough memory.");
    ws_status status = ws_bundle_open(bundle, &in.file, &in.model->head);
    if (status != WS_OK) return free(in.model), status;
    if (options.verify) status = ws_bundle_verify(bundle, in.file, in.model->head);
    if (status == WS_OK && (status = load_parts(&in, &options)) != WS_OK) ws_fail_in(bundle, status);
    ws_os_close(in.file);
    free(in.weights), free(in.places);
    if (status != WS_OK) return ws_model_free(in.model), status;
    *out = in.model;
    return WS_OK;
}

void ws_model_free(ws_model *model) {
    if (!model) return;
    ws_plan_free(model->plan);
    ws_unmap_file(model->mapping, model->mapped_bytes);
    ws_unmap_file((void *)model->head, (size_t)model->head->head_bytes);
    free(model);
}

size_t ws_model_logits_size(const ws_model *model) { return model->language ? (size_t)model->language->outputs : 0; }

const ws_vocab *ws_model_vocab(const ws_model *model) { return model->vocab; }

bool ws_model_is_end(const ws_model *model, int32_t token) {
    for (int64_t i = 0; model->language && i < model->language->end_count; i++)
        if (model->end_tokens[i] == token) return true;
    return false;
}

const char *ws_model_kernel_level(const ws_model *model) { return model->plan->level->name; }

ws_status ws_model_pool(const ws_model *model, ws_pool_counts *counts) {
    ws_pool_counts found = {0};
    if (model->plan->pager) ws_pager_counts(model->plan->pager, &found);
    return ws_write_result(counts, &found, sizeof found);
}
