/* What the test programs share. Each is a table of named scenarios, and runs the one named by its first argument. */
#pragma once

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)
#define GB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

static inline void fail(const char *file, int line, const char *condition) {
    dprintf(STDERR_FILENO, "%s:%d: %s\n", file, line, condition);
    _exit(1);
}

static inline uint32_t next_random(uint64_t *state) {
    return (uint32_t)((*state = *state * 6364136223846793005u + 1442695040888963407u) >> 32);
}

static inline void *filled(size_t bytes, int value) {
    void *block = malloc(bytes);
    CHECK(block);
    return memset(block, value, bytes);
}

static inline bool holds_only(const void *block, size_t bytes, int value) {
    const unsigned char *start = block;
    return !bytes || (*start == value && !memcmp(start, start + 1, bytes - 1));
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

static inline void *join_thread(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

/* A number from /proc/self/status. */
static inline size_t status_field(const char *name) {
    char text[4096] = "";
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file && fread(text, 1, sizeof text - 1, file) && strstr(text, name));
    fclose(file);
    return strtoul(strstr(text, name) + strlen(name), NULL, 10);
}

static inline size_t resident_bytes(void) { return status_field("VmRSS:") * KB; }

typedef struct {
    const char *name;
    void (*run)(void);
} Scenario;
#define SCENARIO(function) {#function, function}

static inline int run_scenario(const Scenario *scenarios, size_t count, const char *name) {
    for (size_t at = 0; at < count; at++) {
        if (!name) puts(scenarios[at].name);
        if (!name || strcmp(name, scenarios[at].name)) continue;
        scenarios[at].run();
        return 0;
    }
    return name ? 2 : 0;
}

#define MAIN(...)                                                                          \
    int main(int count, char **arguments) {                                                \
        static const Scenario scenarios[] = {__VA_ARGS__};                                 \
        return run_scenario(scenarios, COUNT(scenarios), count > 1 ? arguments[1] : NULL); \
    }
