/* A host with its own mapping and handler. Arguments: a bundle, a vocabulary, a file of its own, which of them to cut
 * short, and whether to call ws_report_file_faults. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <woodstar.h>

enum { BROKEN = 2, HOSTS_ADDRESS = 3, OTHER_ADDRESS = 4 };
static volatile char *own;

static void hosts_handler(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    _exit(info->si_addr == own ? HOSTS_ADDRESS : OTHER_ADDRESS);
}

int main(int count, char **arguments) {
    ws_model *model;
    ws_context *context;
    ws_vocab *vocab;
    if (count != 6) return BROKEN;
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = hosts_handler, .sa_flags = SA_SIGINFO}, NULL);
    for (int i = 0; i < 2 && atoi(arguments[5]); i++) ws_report_file_faults();
    if (ws_model_load(arguments[1], NULL, &model)) return BROKEN;
    ws_model_free(model); /* whose addresses the next mappings are likely to get */
    own = mmap(NULL, 1, PROT_READ, MAP_SHARED, open(arguments[3], O_RDONLY), 0);
    if (ws_vocab_open(arguments[2], NULL, &vocab) || ws_model_load(arguments[1], NULL, &model)) return BROKEN;
    if (ws_context_new(model, NULL, &context) || truncate(arguments[atoi(arguments[4])], 0)) return BROKEN;
    ws_eval(context, (int32_t[]){1, 2}, 2, NULL, 0);
    return ws_vocab_find(vocab, "a", 1) + *own;
}
