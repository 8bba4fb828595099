/* Threads that start, end and fork, on a mocked machine with several NUMA nodes. */
#include <dlfcn.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "check.h"

static const size_t sizes[] = {24, 700, 9000, 60 * KB, 200 * KB, 3 * MB};

/* The mock: the library's calls reach these two, as the program's definitions come first. */
static _Thread_local unsigned mocked_node;
static struct {
    uintptr_t start, end;
    unsigned long nodes;
} bindings[4096];
static atomic_size_t binding_count;

int getcpu(unsigned *cpu, unsigned *node) {
    *cpu = *node = mocked_node;
    return 0;
}

long syscall(long number, ...) {
    va_list list;
    long given[6];
    va_start(list, number);
    for (int at = 0; at < 6; at++) given[at] = va_arg(list, long);
    va_end(list);
    if (number == SYS_get_mempolicy) return *(int *)given[0] = 0;
    if (number == SYS_mbind) {
        size_t at = binding_count++;
        CHECK(at < COUNT(bindings));
        bindings[at].start = given[0], bindings[at].end = given[0] + given[1];
        bindings[at].nodes = *(unsigned long *)given[3];
        return 0;
    }
    static long (*_Atomic real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    return real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

static bool is_on_node(const void *block, unsigned node) {
    for (size_t at = binding_count; at--;)
        if (bindings[at].start <= (uintptr_t)block && (uintptr_t)block < bindings[at].end)
            return bindings[at].nodes == 1ul << node;
    return false;
}

enum { PER_SIZE = 200 };
static void *handed_over[PER_SIZE * COUNT(sizes)];

/* Frees the blocks of the node before, and takes new ones in between. */
static void *replace_blocks(void *node) {
    mocked_node = (unsigned)(uintptr_t)node;
    for (size_t at = 0; at < COUNT(handed_over); at++) {
        free(handed_over[at]);
        CHECK(is_on_node(handed_over[at] = malloc(sizes[at / PER_SIZE]), mocked_node));
    }
    void *giant = malloc(2 * GB);
    CHECK(is_on_node(giant, mocked_node));
    free(giant);
    return NULL;
}

static void thread_takes_from_its_own_node(void) {
    for (uintptr_t turn = 0; turn < 6; turn++) {
        join_thread(start_thread(replace_blocks, (void *)(turn % 2 ? 63ul : 1ul)));
        malloc_trim(0);
        CHECK(mallinfo2().uordblks < PER_SIZE * 3400 * KB); /* the other node's blocks did go home */
    }
}

static void thread_follows_a_migration(void) {
    for (mocked_node = 1; mocked_node < 4; mocked_node++) {
        void *block = NULL;
        for (int at = 0; at < 10000; at++) block = malloc(24);
        CHECK(is_on_node(block, mocked_node));
    }
    CHECK(is_on_node(malloc(3 * MB), mocked_node));
}

static atomic_bool is_done;

static void use_every_size(size_t count) {
    for (size_t size = 0; size < COUNT(sizes); size++) {
        void *blocks[300];
        size_t many = size < 3 ? count : 1 + count / 50;
        for (size_t at = 0; at < many; at++) CHECK((blocks[at] = malloc(sizes[size])));
        for (size_t at = 0; at < many; at++) free(blocks[at]);
    }
}

static void *allocate_until_done(void *unused) {
    while (!is_done) {
        use_every_size(300);
        usleep(20);
    }
    return unused;
}

/* Registered before the allocator's own handlers, so it runs while they hold every lock. */
static void allocate_in_fork_handler(void) { free(malloc(MB)); }
static void register_first(void) {
    pthread_atfork(allocate_in_fork_handler, allocate_in_fork_handler, allocate_in_fork_handler);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = register_first;

static void fork_while_others_allocate(size_t rounds) {
    pthread_t threads[4];
    for (size_t at = 0; at < COUNT(threads); at++) threads[at] = start_thread(allocate_until_done, NULL);
    for (size_t round = 0; round < rounds; round++) {
        void *inherited = malloc(sizes[round % COUNT(sizes)]);
        int status = 1;
        if (fork() == 0) {
            alarm(5);
            free(inherited);
            use_every_size(20);
            mallinfo2(); /* takes every heap's lock */
            _exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
        free(inherited);
    }
    is_done = true;
    for (size_t at = 0; at < COUNT(threads); at++) join_thread(threads[at]);
}

static void fork_often(void) { fork_while_others_allocate(200); }

static void fork_a_few_times(void) { fork_while_others_allocate(8); }

static void *read_a_line(void *stream) {
    char *line = NULL;
    size_t room = 0;
    CHECK(getline(&line, &room, stream) == (ssize_t)(3 * MB));
    return line;
}

static void *flush_every_stream(void *unused) {
    fflush(NULL);
    return unused;
}

static void *write_a_line_late(void *descriptor) {
    static char line[3 * MB];
    usleep(100000);
    CHECK(write(*(int *)descriptor, line, sizeof line) == (ssize_t)sizeof line && !close(*(int *)descriptor));
    return NULL;
}

/* fork waits for the list of streams, whose holder waits for a stream, whose holder is about to allocate. */
static void fork_while_a_stream_allocates(void) {
    int ends[2], status = 1;
    CHECK(!pipe(ends));
    alarm(20);
    pthread_t reader = start_thread(read_a_line, fdopen(ends[0], "r"));
    usleep(50000);
    pthread_t flusher = start_thread(flush_every_stream, NULL);
    usleep(50000);
    pthread_t writer = start_thread(write_a_line_late, &ends[1]);
    if (fork() == 0) _exit(fflush(NULL));
    CHECK(wait(&status) > 0 && status == 0);
    join_thread(reader), join_thread(flusher), join_thread(writer);
}

static pthread_key_t key;

/* It sets the key again, so it also runs after the allocator's own destructor. */
static void allocate_while_ending(void *block) {
    free(block);
    use_every_size(3);
    pthread_setspecific(key, malloc(0));
}

static void *live_briefly(void *unused) {
    pthread_setspecific(key, malloc(0));
    use_every_size(100);
    return unused;
}

static void ended_threads_leave_nothing(void) {
    free(malloc(1));
    CHECK(pthread_key_create(&key, allocate_while_ending) == 0);
    for (int round = 0; round < 300; round++) join_thread(start_thread(live_briefly, NULL));
    malloc_trim(0);
    CHECK(mallinfo2().uordblks < 64 * KB);
}

static void process_ends_with_its_last_thread(void) {
    free(malloc(100 * MB));
    pthread_exit(NULL);
}

MAIN(SCENARIO(thread_takes_from_its_own_node), SCENARIO(thread_follows_a_migration), SCENARIO(fork_often),
     SCENARIO(fork_a_few_times), SCENARIO(fork_while_a_stream_allocates), SCENARIO(ended_threads_leave_nothing),
     SCENARIO(process_ends_with_its_last_thread))
