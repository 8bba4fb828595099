/* Sound models on hostile strings: tf.Examples, numerals, and texts to split, join or hash. The folder WS_FUZZ_MODELS
 * has the files 0, 1 and so on, each a bundle and a request. An input is a byte that picks one of those, a byte that
 * picks one of its request's strings, and what takes that string's place. */
#include "harness.h"

enum { MOST_MODELS = 32, LARGEST_FILE = 1 << 20 };

static struct {
    ws_model *model;
    bytes request;
} cases[MOST_MODELS];
static size_t case_count;

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    static uint8_t contents[MOST_MODELS][LARGEST_FILE];
    (void)count, (void)arguments;
    for (char path[4096]; case_count < MOST_MODELS; case_count++) {
        snprintf(path, sizeof path, "%s/%zu", getenv("WS_FUZZ_MODELS"), case_count);
        FILE *file = fopen(path, "rb");
        if (!file) break;
        bytes *rest = &cases[case_count].request;
        *rest = (bytes){contents[case_count], fread(contents[case_count], 1, LARGEST_FILE, file)};
        fclose(file);
        REQUIRE(ws_model_load(as_file(take_bundle(rest)), NULL, &cases[case_count].model) == WS_OK);
    }
    REQUIRE(case_count);
    return 0;
}

static void test(bytes input) {
    const size_t chosen = take_number(&input, 1) % case_count;
    size_t place = take_number(&input, 1);
    request given;
    read_request(cases[chosen].model, cases[chosen].request, &given);
    for (const ws_array *array = given.inputs; array < given.inputs + given.count; array++)
        for (size_t i = 0; array->dtype == WS_DTYPE_STRING && i < array->capacity / sizeof(ws_string_view); i++)
            if (!place--) ((ws_string_view *)array->data)[i] = (ws_string_view){(char *)input.data, input.size};
    run_request(cases[chosen].model, &given);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return run_input(test, data, size); }
