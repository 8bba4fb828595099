/* Which of the four builds this is, and what every file needs. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VARIANT_MT, VARIANT_ST, VARIANT_DEBUG, VARIANT_PROFILE };
enum {
    SINGLE_THREADED = VARIANT == VARIANT_ST,
    DEBUGGING = VARIANT == VARIANT_DEBUG,
    PROFILING = VARIANT == VARIANT_PROFILE,
};

#define KB ((size_t)1 << 10)
#define MB ((size_t)1 << 20)

#define EXPORT __attribute__((visibility("default")))
/* Exports a function of the same file under another name, whatever arguments that name is declared with. */
#define ALSO(name, target) __asm__(".globl " #name "\n.type " #name ", %function\n.set " #name ", " #target)
/* Lets another file reach a variable without the global offset table. */
#define INTERNAL extern __attribute__((visibility("hidden")))
#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
/* One load, and no call that could allocate. dlopen has little room for such data, so there are 16 bytes in all. */
#define PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

/* For hints and counts, which order nothing. */
#define PEEK(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define POKE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t round_up(size_t value, size_t power_of_two) { return (value + power_of_two - 1) & -power_of_two; }
static inline bool is_power_of_two(size_t value) { return value && !(value & (value - 1)); }
static inline unsigned highest_bit(uint64_t bits) { return 63 - (unsigned)__builtin_clzll(bits); }
static inline unsigned lowest_bit(uint64_t bits) { return (unsigned)__builtin_ctzll(bits); }
