/* Running a ranking model on named arrays. */
#include <string.h>

#include "api/model.h"

_Static_assert((int)WS_DTYPE_STRING == (int)WS_STRING && (int)WS_DTYPE_INT64 == (int)WS_I64,
               "The types are numbered alike.");

size_t ws_dtype_size(ws_dtype dtype) {
    return dtype == WS_DTYPE_STRING            ? sizeof(ws_string_view)
           : (unsigned)dtype < WS_DTYPE_STRING ? (size_t)ws_types[dtype].block_bytes
                                               : 0;
}

const char *ws_model_signature(const ws_model *model, size_t index) {
    return !model->language && index < (size_t)model->plan->entry_count ? model->plan->entries[index].name : NULL;
}

static ws_status find_signature(const ws_model *model, const char *name, const ws_entry **out) {
    if (model->language) return ws_fail(WS_INVALID, "This is a language model. Run it with ws_eval.");
    if (ws_plan_entry(model->plan, name ? name : "serving_default", out) == WS_OK) return WS_OK;
    *out = model->plan->entries;
    if (!name && model->plan->entry_count) return WS_OK;
    return ws_fail(WS_INVALID, "The model has no signature '%.200s'.", name ? name : "");
}

static bool describe(const ws_model *model, const char *signature, bool is_input, size_t index, ws_array *array) {
    const ws_entry *entry;
    if (find_signature(model, signature, &entry) != WS_OK) return false;
    if (index >= (size_t)(is_input ? entry->input_count : entry->output_count)) return false;
    const ws_port *port = (is_input ? entry->inputs : entry->outputs) + index;
    *array = (ws_array){.name = port->name, .dtype = (ws_dtype)port->operand.type, .rank = port->operand.rank};
    for (int axis = 0; axis < array->rank; axis++) {
        const ws_size *size = &entry->sizes[port->operand.sizes[axis]];
        array->shape[axis] = size->op == WS_NUMBER ? size->left : -1;
    }
    return true;
}

bool ws_model_input(const ws_model *model, const char *signature, size_t index, ws_array *input) {
    return describe(model, signature, true, index, input);
}

bool ws_model_output(const ws_model *model, const char *signature, size_t index, ws_array *output) {
    return describe(model, signature, false, index, output);
}

/* It looks at `likely` first, since a request may have hundreds of inputs, usually in order. */
static ws_status find_port(const ws_port *ports, int count, size_t likely, const char *name, int *index) {
    for (int i = 0; name && i < count; i++)
        if (!strcmp(ports[ *index = (int)((likely + (size_t)i) % (size_t)count)].name, name)) return WS_OK;
    return ws_fail(WS_INVALID, "The model has no input or output '%.200s'.", name ? name : "");
}

/* The tensor's data are the caller's, so for strings they are still views. */
static ws_status read_array(const ws_array *array, ws_tensor *tensor) {
    const size_t element = ws_dtype_size(array->dtype);
    size_t bytes;
    if (!element || array->rank < 0 || array->rank > WS_MAX_RANK)
        return ws_fail(WS_INVALID, "The input '%.200s' has an unknown type, or more than 8 axes.", array->name);
    *tensor = (ws_tensor){array->data, (ws_type)array->dtype, false, array->rank, {0}};
    memcpy(tensor->shape, array->shape, (size_t)array->rank * sizeof(int64_t));
    if (!ws_tensor_bytes(tensor, &bytes))
        return ws_fail(WS_INVALID, "A size of the input '%.200s' is negative or too large.", array->name);
    if ((size_t)ws_count(tensor) > (array->data ? array->capacity / element : 0))
        return ws_fail(WS_INVALID, "The input '%.200s' has %lld elements, but a capacity of %zu bytes.", array->name,
                       (long long)ws_count(tensor), array->data ? array->capacity : 0);
    if ((uintptr_t)array->data % (element < 8 ? element : 8))
        return ws_fail(WS_INVALID, "The input '%.200s' is not aligned to its elements.", array->name);
    return WS_OK;
}

/* A record is the entry, the input, the shape, and the data. Strings are their ends as words, and then their text. */
static ws_status find_default(const ws_model *model, const ws_entry *entry, int input, ws_tensor *tensor,
                              ws_memory *data) {
    const ws_operand *port = &entry->inputs[input].operand;
    for (ws_memory rest = ws_bundle_section(model->head, "defaults"); rest.bytes;) {
        uint64_t of_entry = ws_next_word(&rest), of_input = ws_next_word(&rest);
        const int64_t *shape = ws_next(&rest, sizeof tensor->shape);
        data->bytes = (size_t)ws_next_word(&rest);
        if (!(data->data = ws_next(&rest, data->bytes))) return ws_fail_section("defaults");
        if (of_entry != (uint64_t)(entry - model->plan->entries) || of_input != (uint64_t)input) continue;
        *tensor = (ws_tensor){(void *)data->data, port->type, false, port->rank, {0}};
        memcpy(tensor->shape, shape, port->rank * sizeof *shape);
        size_t bytes;
        return ws_tensor_bytes(tensor, &bytes) && bytes <= data->bytes ? WS_OK : ws_fail_section("defaults");
    }
    return ws_fail(WS_INVALID, "The request lacks the input '%.200s'.", entry->inputs[input].name);
}

static ws_status add_default_strings(ws_text *text, ws_memory data, int64_t count, ws_string *into) {
    const uint64_t *ends = ws_next(&data, 8 * (uint64_t)count);
    for (uint64_t i = 0, start = 0; i < (uint64_t)count; start = ends[i++]) {
        if (ends[i] < start || ends[i] > data.bytes) return ws_fail_section("defaults");
        WS_TRY(ws_text_add(text, (const char *)data.data + start, (size_t)(ends[i] - start), &into[i]));
    }
    return WS_OK;
}

static ws_status add_strings(ws_text *text, const ws_string_view *views, int64_t count, ws_string *into) {
    for (int64_t i = 0; i < count; i++) {
        if (views[i].size && !views[i].data) return ws_fail(WS_INVALID, "A string is NULL, but its size is not 0.");
        WS_TRY(ws_text_add(text, views[i].data, views[i].size, &into[i]));
    }
    return WS_OK;
}

/* Leaves the tensors at the start of the context's `inputs`, in the entry's order. */
static ws_status gather_inputs(ws_context *self, const ws_entry *entry, const ws_array *given, size_t count,
                               ws_text *text) {
    const size_t ports = (size_t)entry->input_count;
    WS_TRY(ws_buffer_reserve(&self->inputs, ports * (sizeof(ws_tensor) + sizeof(ws_memory))));
    ws_tensor *tensors = self->inputs.data;
    ws_memory *defaults = memset(tensors + ports, 0, ports * sizeof(ws_memory));
    for (size_t i = 0; i < ports; i++) tensors[i].rank = -1;
    for (size_t i = 0; i < count; i++) {
        int index = 0;
        WS_TRY(find_port(entry->inputs, entry->input_count, i, given[i].name, &index));
        if (tensors[index].rank >= 0) return ws_fail(WS_INVALID, "The input '%.200s' is given twice.", given[i].name);
        WS_TRY(read_array(&given[i], &tensors[index]));
    }
    size_t strings = 0;
    for (int i = 0; i < entry->input_count; i++) {
        if (tensors[i].rank < 0) WS_TRY(find_default(self->model, entry, i, &tensors[i], &defaults[i]));
        if (tensors[i].type == WS_STRING) strings += (size_t)ws_count(&tensors[i]);
    }
    WS_TRY(ws_buffer_reserve(&self->strings, strings * sizeof(ws_string)));
    ws_string *next = self->strings.data;
    for (size_t i = 0; i < ports; i++) {
        if (tensors[i].type != WS_STRING) continue;
        int64_t elements = ws_count(&tensors[i]);
        WS_TRY(defaults[i].data ? add_default_strings(text, defaults[i], elements, next)
                                : add_strings(text, tensors[i].data, elements, next));
        tensors[i].data = next, next += elements;
    }
    return WS_OK;
}

static ws_status hand_over(ws_context *self, const ws_port *port, const ws_text *text, ws_array *array) {
    ws_tensor result;
    WS_TRY(ws_executor_result(self->executor, port, &result));
    if (result.type > WS_STRING) return ws_fail(WS_DAMAGED, "The plan gives an output in a type of weights.");
    array->dtype = (ws_dtype)result.type, array->rank = result.rank;
    memcpy(array->shape, result.shape, sizeof array->shape);
    const size_t count = (size_t)ws_count(&result), bytes = count * ws_dtype_size(array->dtype);
    if (bytes > (array->data ? array->capacity : 0))
        return ws_fail(WS_TOO_SMALL, "The output '%.200s' needs %zu bytes, and has %zu.", port->name, bytes,
                       array->data ? array->capacity : 0);
    if (result.type != WS_STRING && bytes) memcpy(array->data, result.data, bytes);
    for (size_t i = 0; result.type == WS_STRING && i < count; i++) {
        ws_span span = ws_text_read(text, ((const ws_string *)result.data)[i]);
        ((ws_string_view *)array->data)[i] = (ws_string_view){span.bytes, span.length};
    }
    return WS_OK;
}

ws_status ws_run(ws_context *self, const char *signature, const ws_array *inputs, size_t input_count, ws_array *outputs,
                 size_t output_count) {
    const ws_entry *entry;
    int index = 0;
    WS_TRY(find_signature(self->model, signature, &entry));
    if ((input_count && !inputs) || (output_count && !outputs)) return ws_fail(WS_INVALID, "A list of arrays is NULL.");
    for (size_t i = 0; i < output_count; i++)
        WS_TRY(find_port(entry->outputs, entry->output_count, i, outputs[i].name, &index));
    ws_executor_trim(self->executor); /* only now, since the last run's strings have been in use */
    ws_text *text = ws_executor_new_text(self->executor);
    WS_TRY(gather_inputs(self, entry, inputs, input_count, text));
    ws_request request = {entry, self->inputs.data, NULL, entry->input_count, entry->output_count, NULL, 0};
    WS_TRY(ws_context_enter(self));
    WS_TRY(ws_context_leave(self, ws_execute(self->executor, &request)));
    ws_status outcome = WS_OK;
    for (size_t i = 0; i < output_count; i++) {
        find_port(entry->outputs, entry->output_count, i, outputs[i].name, &index);
        ws_status status = hand_over(self, &entry->outputs[index], text, &outputs[i]);
        if (status != WS_OK) outcome = status;
    }
    return outcome;
}
