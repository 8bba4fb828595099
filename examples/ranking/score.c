/* Scores the first three rows of rows.csv with the bundle of model.onnx:  score model.wsb */
#include <stdio.h>
#include <woodstar.h>

enum { ROWS = 3 };

int main(int count, char **arguments) {
    if (count != 2) return fputs("Give the bundle.\n", stderr), 2;
    int64_t item[ROWS] = {0, 0, 4}, viewed[] = {1, 2, 1, 2, 1, 2}, viewed_offsets[ROWS] = {0, 2, 4};
    float discount[ROWS] = {0, 0.25f, 0}, scores[ROWS];
    const ws_array inputs[] = {
        {"item", WS_DTYPE_INT64, 1, {ROWS}, item, sizeof item},
        {"discount", WS_DTYPE_FLOAT32, 1, {ROWS}, discount, sizeof discount},
        {"viewed", WS_DTYPE_INT64, 1, {6}, viewed, sizeof viewed},
        {"viewed_offsets", WS_DTYPE_INT64, 1, {ROWS}, viewed_offsets, sizeof viewed_offsets},
    };
    ws_array output = {.name = "score", .data = scores, .capacity = sizeof scores};

    ws_model *model = NULL;
    ws_context *context = NULL;
    bool failed = ws_model_load(arguments[1], NULL, &model) || ws_context_new(model, NULL, &context) ||
                  ws_run(context, NULL, inputs, 4, &output, 1);
    if (failed) fprintf(stderr, "%s\n", ws_last_error());
    for (int row = 0; row < ROWS && !failed; row++) printf("%.6f\n", scores[row]);
    ws_context_free(context);
    ws_model_free(model);
    return failed;
}
