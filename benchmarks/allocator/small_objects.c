/* Loads of small objects. Each does a fixed amount of work, and writes to every block that it gets. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 256, LIVE = 20000, BURST = 2000, PARCEL = 1000, MAILBOXES = 64 };

static long operations; /* of each thread */

static uint32_t next_random(uint64_t *state) { return (uint32_t)((*state = *state * 6364136223846793005u + 1) >> 32); }

/* 8 to 1,024 bytes, and mostly few. */
static void *new_object(uint64_t *state) {
    uint32_t random = next_random(state);
    long *object = malloc(8 + (random >> 8) % 1017 / (1u << random % 5));
    *object = random;
    return object;
}

/* For counting instructions. A neighbour stays, or some allocators would retire the block's page every time. */
static void *pairs(void *unused) {
    void *neighbour = malloc(64);
    for (long done = 0; done < operations; done++) {
        void *volatile block = malloc(64);
        free(block);
    }
    free(neighbour);
    return unused;
}

/* A thread replaces its own objects at random. */
static void *churn(void *seed) {
    uint64_t state = (uintptr_t)seed;
    void **objects = calloc(LIVE, sizeof *objects);
    for (long done = 0; done < operations; done++) {
        void **object = &objects[next_random(&state) % LIVE];
        free(*object);
        *object = new_object(&state);
    }
    for (size_t at = 0; at < LIVE; at++) free(objects[at]);
    free(objects);
    return NULL;
}

/* As for a request: it makes many objects, and then frees them all. */
static void *bursts(void *seed) {
    uint64_t state = (uintptr_t)seed;
    void *objects[BURST];
    for (long done = 0; done < operations; done += BURST) {
        for (size_t at = 0; at < BURST; at++) objects[at] = new_object(&state);
        for (size_t at = 0; at < BURST; at++) free(objects[at]);
    }
    return NULL;
}

/* It leaves a parcel of objects in a mailbox, and frees the parcel that some thread left there before. */
static void *handover(void *seed) {
    static void **_Atomic mailboxes[MAILBOXES];
    uint64_t state = (uintptr_t)seed;
    for (long done = 0; done < operations; done += PARCEL) {
        void **parcel = malloc(PARCEL * sizeof *parcel);
        for (size_t at = 0; at < PARCEL; at++) parcel[at] = new_object(&state);
        parcel = atomic_exchange(&mailboxes[next_random(&state) % MAILBOXES], parcel);
        for (size_t at = 0; parcel && at < PARCEL; at++) free(parcel[at]);
        free(parcel);
    }
    return NULL;
}

/* It frees all of its objects but one in a thousand, waits, and prints what the process still holds. */
static void *idle(void *seed) {
    uint64_t state = (uintptr_t)seed;
    void **objects = malloc(operations * sizeof *objects);
    for (long at = 0; at < operations; at++) objects[at] = new_object(&state);
    for (long at = 0; at < operations; at++)
        if (at % 1000) free(objects[at]);
    free(objects);
    sleep(2);
    long pages;
    FILE *status = fopen("/proc/self/statm", "r");
    if (!status || fscanf(status, "%*d %ld", &pages) != 1) exit(1);
    printf("{\"held_mb\": %f}\n", pages * getpagesize() / 1e6);
    fclose(status);
    return NULL;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void *(*run)(void *);
    } loads[] = {{"pairs", pairs}, {"churn", churn}, {"bursts", bursts}, {"handover", handover}, {"idle", idle}};
    long thread_count = count == 4 ? atol(arguments[2]) : 0;
    for (size_t load = 0; thread_count > 0 && thread_count <= MAX_THREADS && load < sizeof loads / sizeof *loads;
         load++) {
        if (strcmp(arguments[1], loads[load].name)) continue;
        operations = atol(arguments[3]) / thread_count;
        pthread_t threads[MAX_THREADS];
        for (long at = 0; at < thread_count; at++)
            if (pthread_create(&threads[at], NULL, loads[load].run, (void *)(at + 1))) return 1;
        for (long at = 0; at < thread_count; at++) pthread_join(threads[at], NULL);
        return 0;
    }
    fputs("usage: small_objects pairs|churn|bursts|handover|idle THREADS OPERATIONS\n", stderr);
    return 2;
}
