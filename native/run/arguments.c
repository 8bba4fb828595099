#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

// clang-format off
#define EACH_OPTION(X) \
    X(PROMPT = 'p', "prompt", "TEXT", "The prompt. Without it or --prompt-file, that is standard input") \
    X(MAX_TOKENS = 'n', "max-tokens", "N", "The most new tokens in an answer") \
    X(THREADS = 't', "threads", "N", "By default, one for each physical core") \
    X(HELP = 'h', "help", "", "Show this") \
    X(PROMPT_FILE = 256, "prompt-file", "FILE", "A UTF-8 file with the prompt, or - for standard input. It follows -p") \
    X(RAW, "raw", "", "Continue the prompt as it is, with no chat format") \
    X(CHAT, "chat", "", "Hold a conversation: each line of standard input is a message") \
    X(SYSTEM, "system", "TEXT", "The system message") \
    X(TEMPERATURE, "temperature", "T", "0 always takes the likeliest token") \
    X(TOP_K, "top-k", "K", "Draw from the K likeliest tokens; 0 is all") \
    X(TOP_P, "top-p", "P", "Draw from the likeliest tokens that add up to P") \
    X(MIN_P, "min-p", "P", "Draw from tokens at least P times as likely as the best") \
    X(PENALTY, "repetition-penalty", "X", "Above 1, discourages tokens that have already appeared") \
    X(SEED, "seed", "N", "Makes sampling repeatable") \
    X(STOP, "stop", "TEXT", "End an answer at this text. May be repeated") \
    X(IGNORE_EOS, "ignore-eos", "", "Go on past the model's end tokens") \
    X(IDS, "ids", "", "Print the answer's token ids, not its text") \
    X(CONTEXT, "context", "N", "The most tokens in a prompt and its answer") \
    X(KV_TYPE, "kv-type", "TYPE", "The KV cache's type: f16, f32 or q8_0") \
    X(BATCH_TOKENS, "batch-tokens", "N", "The most tokens in one step") \
    X(AFFINITY, "affinity", "CPUS", "Keep the threads on these CPUs: a list (0,2-3) or a mask (0x5)") \
    X(PIN_MEMORY, "pin-memory", "", "Lock the weights in RAM") \
    X(MEMORY, "memory", "SIZE", "A bound on the process's memory, such as 600M, 1.5GB or 4GiB") \
    X(PROMPT_CACHE, "prompt-cache", "FILE", "Save the prompt's state there, and reuse what matches of the last one") \
    X(PROFILE, "profile", "", "Show each stage's time, and the pool's hits and reads") \
    X(VERIFY, "verify", "", "Check the weights against their checksum. With no prompt, do only that")
// clang-format on

#define AS_CONSTANT(id, name, value, help) id,
enum option_id { EACH_OPTION(AS_CONSTANT) };

#define AS_ROW(id, name, value, help) {name, value, help},
static const struct {
    const char *name, *value, *help;
} table[] = {EACH_OPTION(AS_ROW)};
enum { OPTIONS = sizeof table / sizeof *table };
static const char LETTERS[] = "pnth"; /* of the first options */

static _Noreturn void show_help(void) {
    puts("Usage: woodstar-run BUNDLE [OPTIONS]\n\nAnswers a prompt, or chats, from a bundle that `woodstar compile` "
         "wrote.\n");
    for (size_t i = 0; i < OPTIONS; i++) {
        int width = i < strlen(LETTERS) ? printf("  -%c, ", LETTERS[i]) : printf("      ");
        width += printf("--%s %s", table[i].name, table[i].value);
        printf("%*s%s\n", 31 - width, "", table[i].help);
    }
    exit(0);
}

static _Noreturn void refuse(const char *option, const char *value, const char *expected) {
    fail(MISUSED, "--%s is '%s'; it must be %s.", option, value, expected);
}

static uint64_t whole(const char *option, const char *value, uint64_t least, uint64_t most) {
    char *end, expected[80];
    errno = 0;
    unsigned long long number = strtoull(value, &end, 10);
    if (isdigit((unsigned char)*value) && !*end && !errno && number >= least && number <= most) return number;
    snprintf(expected, sizeof expected, "a whole number from %llu to %llu", (unsigned long long)least,
             (unsigned long long)most);
    refuse(option, value, expected);
}

static double real(const char *option, const char *value, double least, double most) {
    char *end, expected[80];
    double number = strtod(value, &end);
    if (*value && !*end && number >= least && number <= most) return number;
    snprintf(expected, sizeof expected, "a number from %g to %g", least, most);
    refuse(option, value, expected);
}

/* 600M and 1.5GB are decimal, 4 GiB is binary, and a plain number is bytes. */
static uint64_t size_in_bytes(const char *value) {
    static const char prefixes[] = "KMGT";
    char *end;
    double size = strtod(value, &end);
    bool is_plain = end > value && strspn(value, "0123456789.") == (size_t)(end - value);
    end += strspn(end, " ");
    const char *prefix = *end ? strchr(prefixes, toupper((unsigned char)*end)) : NULL;
    bool is_binary = prefix && tolower((unsigned char)*++end) == 'i';
    end += is_binary;
    end += toupper((unsigned char)*end) == 'B';
    for (int power = prefix ? (int)(prefix - prefixes) + 1 : 0; power; power--) size *= is_binary ? 1024 : 1000;
    if (!is_plain || *end || size < 1 || size > 1e18) refuse("memory", value, "a size such as 600M, 1.5GB or 4GiB");
    return (uint64_t)(size + 0.5);
}

static bool read_mask(const char *digits, bool *chosen) {
    size_t count = strlen(digits);
    if (count > MOST_CPUS / 4 || strspn(digits, "0123456789abcdefABCDEF") != count) return false;
    for (size_t cpu = 0; cpu < 4 * count; cpu++)
        chosen[cpu] = strtol((char[]){digits[count - 1 - cpu / 4], 0}, NULL, 16) >> cpu % 4 & 1;
    return true;
}

static bool read_list(const char *list, bool *chosen) {
    for (char *end;; list = end + 1) {
        if (!isdigit((unsigned char)*list)) return false;
        unsigned long first = strtoul(list, &end, 10), last = first;
        if (*end == '-' && isdigit((unsigned char)end[1])) last = strtoul(end + 1, &end, 10);
        if (first > last || last >= MOST_CPUS) return false;
        while (first <= last) chosen[first++] = true;
        if (*end != ',') return !*end;
    }
}

static void read_affinity(const char *value, arguments *out) {
    bool chosen[MOST_CPUS] = {0}, is_mask = value[0] == '0' && tolower((unsigned char)value[1]) == 'x';
    bool is_valid = is_mask ? read_mask(value + 2, chosen) : read_list(value, chosen);
    out->context.cpus = out->cpus, out->context.cpu_count = 0;
    for (int cpu = 0; cpu < MOST_CPUS; cpu++)
        if (chosen[cpu]) out->cpus[out->context.cpu_count++] = cpu;
    if (!is_valid || !out->context.cpu_count) refuse("affinity", value, "a list such as 0,2-3, or a mask such as 0x5");
}

static ws_kv_type kv_type_named(const char *value) {
    static const char *const names[] = {[WS_KV_F16] = "f16", [WS_KV_F32] = "f32", [WS_KV_Q8_0] = "q8_0"};
    for (int type = 0; type < 3; type++)
        if (!strcmp(value, names[type])) return (ws_kv_type)type;
    refuse("kv-type", value, "f16, f32 or q8_0");
}

static void take(enum option_id id, const char *name, const char *value, arguments *out) {
    switch (id) {
    case HELP: show_help();
    case PROMPT: out->prompt = value; break;
    case PROMPT_FILE: out->prompt_file = value; break;
    case SYSTEM: out->system = value; break;
    case PROMPT_CACHE: out->prompt_cache = value; break;
    case RAW: out->raw = true; break;
    case CHAT: out->chat = true; break;
    case IGNORE_EOS: out->ignore_eos = true; break;
    case IDS: out->ids = true; break;
    case PROFILE: out->profile = true; break;
    case PIN_MEMORY: out->model.pin_memory = true; break;
    case VERIFY: out->model.verify = true; break;
    case MEMORY: out->model.memory = size_in_bytes(value); break;
    case MAX_TOKENS: out->max_tokens = (size_t)whole(name, value, 0, INT32_MAX); break;
    case THREADS: out->context.threads = (size_t)whole(name, value, 1, 512); break;
    case CONTEXT: out->context.length = (size_t)whole(name, value, 1, 1 << 24); break;
    case BATCH_TOKENS: out->context.batch_tokens = (size_t)whole(name, value, 1, 1 << 24); break;
    case KV_TYPE: out->context.kv_type = kv_type_named(value); break;
    case AFFINITY: read_affinity(value, out); break;
    case TEMPERATURE: out->temperature = real(name, value, 0, 1e6); break;
    case TOP_K: out->top_k = (double)whole(name, value, 0, INT32_MAX); break;
    case TOP_P: out->top_p = real(name, value, 0, 1); break;
    case MIN_P: out->min_p = real(name, value, 0, 1); break;
    case PENALTY: out->repetition_penalty = real(name, value, 1e-6, 1e6); break;
    case SEED: out->seed = whole(name, value, 0, UINT64_MAX), out->has_seed = true; break;
    case STOP:
        if (!*value || out->stop_count == MOST_STOPS) refuse(name, value, "a text, and one of at most 32");
        out->stops[out->stop_count++] = (ws_string_view){value, strlen(value)};
    }
}

void parse_arguments(int count, char **words, arguments *out) {
    *out = (arguments){
        .max_tokens = SIZE_MAX, .temperature = -1, .top_k = -1, .top_p = -1, .min_p = -1, .repetition_penalty = -1};
    out->model = (ws_model_options){.size = sizeof out->model, .context = &out->context};
    out->context.size = sizeof out->context;
    const int letters = (int)strlen(LETTERS);
    struct option known[OPTIONS + 1] = {0};
    for (int i = 0; i < OPTIONS; i++)
        known[i] = (struct option){table[i].name, *table[i].value != 0, NULL,
                                   i < letters ? LETTERS[i] : PROMPT_FILE + i - letters};
    /* The dash has getopt hand over the bundle's name in its turn, as 1, since musl's reorders nothing. */
    for (int id; (id = getopt_long(count, words, "-p:n:t:h", known, NULL)) != -1;) {
        int row = 0;
        while (row < OPTIONS && known[row].val != id) row++;
        if (row < OPTIONS)
            take((enum option_id)id, table[row].name, optarg, out);
        else if (id != 1)
            fail(MISUSED, "--help lists the options.");
        else if (out->bundle)
            fail(MISUSED, "'%s' is one argument too many. A prompt goes after -p.", optarg);
        else
            out->bundle = optarg;
    }
    if (!out->bundle || optind < count) fail(MISUSED, "Name one bundle. --help lists the options.");
    if (out->raw && (out->chat || out->system)) fail(MISUSED, "--raw goes with neither --chat nor --system.");
    if (out->chat && (out->prompt || out->prompt_file)) fail(MISUSED, "--chat reads its messages from standard input.");
}
