/* misuse MISTAKE BYTES: makes one mistake with a block of that size. */
#include "check.h"

static size_t bytes;
static char *block;

static void nothing(void) { free(block); }

static void double_free(void) {
    free(block);
    free(malloc(bytes));
    free(block);
}

static void realloc_after_free(void) {
    free(block);
    block = realloc(block, 1);
}

static void free_inside(void) { free(block + 16); }

static void free_of_stack(void) {
    char local[64];
    block = local;
    free(block);
}

static void overrun_by_one(void) {
    block[bytes] = 0;
    free(block);
}

static void overrun_then_realloc(void) {
    block[bytes + 7] = 0;
    block = realloc(block, 2 * bytes);
}

static void overrun_far(void) {
    memset(block, 1, bytes + bytes / 4 + 64);
    free(block);
}

static void write_after_free(void) {
    free(block);
    block[bytes / 2] = 0;
}

/* The block leaves the quarantine, and there is no check at exit. */
static void write_after_free_then_go_on(void) {
    write_after_free();
    for (int at = 0; at < 20000; at++) free(malloc(8));
    _exit(0);
}

static void write_after_realloc(void) {
    CHECK(realloc(block, bytes + 1));
    block[0] = 0;
}

static void *allocate(void *unused) { return malloc(bytes) ? unused : NULL; }

static void *free_block(void *unused) {
    free(block);
    return unused;
}

static void second_thread_allocates(void) { join_thread(start_thread(allocate, NULL)); }

static void second_thread_frees(void) { join_thread(start_thread(free_block, NULL)); }

int main(int count, char **arguments) {
    static const Scenario mistakes[] = {
        SCENARIO(nothing),
        SCENARIO(double_free),
        SCENARIO(realloc_after_free),
        SCENARIO(free_inside),
        SCENARIO(free_of_stack),
        SCENARIO(overrun_by_one),
        SCENARIO(overrun_then_realloc),
        SCENARIO(overrun_far),
        SCENARIO(write_after_free),
        SCENARIO(write_after_free_then_go_on),
        SCENARIO(write_after_realloc),
        SCENARIO(second_thread_allocates),
        SCENARIO(second_thread_frees),
    };
    CHECK(count == 3);
    block = filled(bytes = strtoul(arguments[2], NULL, 10), 1);
    return run_scenario(mistakes, COUNT(mistakes), arguments[1]);
}
