#include "node.h"

#include "cache.h"
#include "debug.h"
#include "janitor.h"
#include "os.h"
#include "segments.h"

Node *_Atomic nodes[MAX_NODES];
static Lock nodes_lock;
static atomic_bool has_later_node;

static Node *add_node(unsigned number) {
    lock(&nodes_lock);
    if (!size_classes[1].bytes) classes_start();
    Node *node = nodes[number];
    /* A fork handler would pass a new node's locks without holding them. */
    if (!node && holds_all_locks) node = next_node(&(size_t){0});
    if (!node && (node = os_map(sizeof *node))) {
        os_use_huge_pages(node, sizeof *node, false);
        node->number = number;
        if (number) has_later_node = true;
        nodes[number] = node;
    }
    unlock(&nodes_lock);
    return node;
}

Node *node_here(void) {
    unsigned number = os_node() % MAX_NODES;
    Node *node = nodes[number];
    return node ? node : add_node(number);
}

bool node_has_company(void) { return has_later_node; }

/* In the order in which they nest. */
static void for_inner_locks(void (*on_byte)(ByteLock *), void (*on_word)(Lock *)) {
    Node *node;
    for (size_t number = 0; (node = next_node(&number));) {
        for (size_t at = 0; at < SHARED_CACHES; at++) on_byte(&node->shared_caches[at].lock);
        for (Kind kind = 0; kind < KINDS; kind++) on_word(&node->pools[kind].lock);
        for (size_t set = 0; set < LIST_SETS; set++)
            for (size_t class = 1; class < CLASSES; class++) on_byte(&node->lists[set][class].lock);
    }
    on_word(&windows_lock);
    if (DEBUGGING) on_word(&quarantine_lock);
}

static void before_fork(void) {
    lock(&nodes_lock);
    for_inner_locks(byte_lock, lock);
    holds_all_locks = true;
}

static void after_fork(void) {
    holds_all_locks = false;
    for_inner_locks(byte_unlock, unlock);
    unlock(&nodes_lock);
}

static void after_fork_in_child(void) {
    cache_forget_other_threads();
    janitor_forget();
    after_fork();
}

/* The first handler to be registered is the last to run before a fork. Ours should be, since another may wait for a
 * thread that is waiting for one of our locks. So the first allocation registers it, even before any constructor. */
__attribute__((constructor)) void node_guard_forks(void) {
    static atomic_bool is_guarded;
    if (!atomic_exchange(&is_guarded, true)) os_at_fork(before_fork, after_fork, after_fork_in_child);
}
