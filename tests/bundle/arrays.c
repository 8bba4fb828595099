/* Runs a ranking model's bundle on the arrays from standard input, and writes all of its outputs.
 * An array is 64-bit words: its name, its type, its rank, its shape and its data, where a name, the data or each string
 * is its size and then its bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <woodstar.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

enum { MOST_ARRAYS = 1024 };

static void *take(size_t bytes) {
    static _Alignas(16) char memory[1 << 26];
    static size_t used;
    if ((used += bytes / 16 * 16 + 16) > sizeof memory) exit(3);
    return memory + used - (bytes / 16 * 16 + 16);
}

static int64_t get_word(void) {
    int64_t word;
    return fread(&word, 8, 1, stdin) ? word : 0;
}

static ws_string_view get_bytes(void) {
    size_t size = (size_t)get_word();
    char *data = take(size);
    return (ws_string_view){data, fread(data, 1, size, stdin)};
}

static void put_word(int64_t word) { fwrite(&word, 8, 1, stdout); }

static void put_bytes(const void *data, size_t size) { put_word((int64_t)size), fwrite(data, 1, size, stdout); }

static size_t count_of(const ws_array *array) {
    size_t count = 1;
    for (int axis = 0; axis < array->rank; axis++) count *= (size_t)array->shape[axis];
    return count;
}

static void get_array(ws_array *array) {
    array->name = get_bytes().data;
    array->dtype = (ws_dtype)get_word();
    array->rank = (int32_t)get_word();
    for (int axis = 0; axis < array->rank; axis++) array->shape[axis] = get_word();
    array->capacity = count_of(array) * ws_dtype_size(array->dtype);
    array->data = array->dtype == WS_DTYPE_STRING ? take(array->capacity) : (void *)get_bytes().data;
    for (size_t i = 0; array->dtype == WS_DTYPE_STRING && i < count_of(array); i++)
        ((ws_string_view *)array->data)[i] = get_bytes();
}

static void put_array(const ws_array *array) {
    const ws_string_view *strings = array->data;
    put_word(array->dtype), put_word(array->rank);
    for (int axis = 0; axis < array->rank; axis++) put_word(array->shape[axis]);
    if (array->dtype != WS_DTYPE_STRING) put_bytes(array->data, array->capacity);
    for (size_t i = 0; array->dtype == WS_DTYPE_STRING && i < count_of(array); i++)
        put_bytes(strings[i].data, strings[i].size);
}

int main(int count, char **arguments) {
#ifdef _WIN32
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#endif
    static ws_array inputs[MOST_ARRAYS], outputs[MOST_ARRAYS];
    const char *signature = count > 2 ? arguments[2] : NULL;
    size_t input_count = (size_t)get_word(), output_count = 0;
    for (size_t i = 0; i < input_count; i++) get_array(&inputs[i]);
    ws_model *model = NULL;
    ws_context *context = NULL;
    ws_status status = ws_model_load(arguments[1], NULL, &model);
    if (!status) status = ws_context_new(model, NULL, &context);
    while (!status && ws_model_output(model, signature, output_count, &outputs[output_count])) output_count++;
    /* The first run only finds the outputs' sizes. */
    if (!status) status = ws_run(context, signature, inputs, input_count, outputs, output_count);
    if (!status || status == WS_TOO_SMALL) {
        for (ws_array *each = outputs; each < outputs + output_count; each++)
            each->data = take(each->capacity = count_of(each) * ws_dtype_size(each->dtype));
        status = ws_run(context, signature, inputs, input_count, outputs, output_count);
    }
    if (status) fputs(ws_last_error(), stderr);
    for (size_t i = 0; i < output_count && !status; i++) put_array(&outputs[i]);
    ws_context_free(context);
    ws_model_free(model);
    return status != WS_OK;
}
