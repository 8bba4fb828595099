/* The scalar functions of apply.c, each over a block of values. compiler/ir/functions.py has their meanings. */
#pragma once

#include "kernels/activations.h"
#include "kernels/general.h"

/* As runtime/plan.py's FUNCTIONS. */
// clang-format off
typedef enum {
    LITERAL, CAST, SELECT, EQUAL, NOT_EQUAL, LESS, LESS_EQUAL,
    ADD, SUB, MUL, DIV, MIN, MAX, NEG, ABS, SIGN, POW, FLOOR_DIV, TRUNC_DIV, MOD, FMOD,
    AND, OR, XOR, NOT, SHIFT_LEFT, SHIFT_RIGHT,
    SQRT, FLOOR, CEIL, TRUNC, ROUND, ATAN2, SIGMOID, SILU, EXP, EXPM1, LOG, LOG1P, ERF, ERFC, LGAMMA,
    SIN, COS, TAN, SINH, COSH, TANH, ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH, FUNCTION_COUNT
} function;
// clang-format on

typedef enum { NO_FAULT, DIVIDED_BY_ZERO, NO_SUCH_FUNCTION } fault;

/* In a function with the blocks `x`, `y` and `out`. The result is written over `a` and `b`, their elements. */
#define EACH(RESULT_TYPE, result)                        \
    for (int i = 0; i < count; i++) {                    \
        __auto_type a = x[i];                            \
        __auto_type b = y[i];                            \
        (void)b;                                         \
        ((RESULT_TYPE *)out)[i] = (RESULT_TYPE)(result); \
    }                                                    \
    return NO_FAULT

#define COMPARISONS                        \
    case EQUAL: EACH(uint8_t, a == b);     \
    case NOT_EQUAL: EACH(uint8_t, a != b); \
    case LESS: EACH(uint8_t, a < b);       \
    case LESS_EQUAL: EACH(uint8_t, a <= b)

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
#ifdef _WIN32
static double log_gamma(double x) { return lgamma(x); }
#else
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); } /* lgamma writes the sign to a global */
#endif

/* With the divisor's sign. */
static double modulo(double a, double b) {
    double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static double (*const of_one[FUNCTION_COUNT])(double) = {
    [SIGMOID] = sigmoid, [SILU] = silu,   [EXP] = exp,    [EXPM1] = expm1,      [LOG] = log,   [LOG1P] = log1p,
    [ERF] = erf,         [ERFC] = erfc,   [SIN] = sin,    [LGAMMA] = log_gamma, [COS] = cos,   [TAN] = tan,
    [SINH] = sinh,       [COSH] = cosh,   [TANH] = tanh,  [ASIN] = asin,        [ACOS] = acos, [ATAN] = atan,
    [ASINH] = asinh,     [ACOSH] = acosh, [ATANH] = atanh};
static double (*const of_two[FUNCTION_COUNT])(double,
                                              double) = {[POW] = pow, [MOD] = modulo, [FMOD] = fmod, [ATAN2] = atan2};

/* `f` ends the names of libm's functions for this type. */
#define APPLY_TO_FLOATS(T, f)                                                                          \
    static fault apply_to_##T(function which, const T *x, const T *y, int count, void *restrict out) { \
        switch (which) {                                                                               \
            COMPARISONS;                                                                               \
        case ADD: EACH(T, a + b);                                                                      \
        case SUB: EACH(T, a - b);                                                                      \
        case MUL: EACH(T, a * b);                                                                      \
        case DIV: EACH(T, a / b);                                                                      \
        case MIN: EACH(T, ((a < b) | (a != a)) ? a : b);                                               \
        case MAX: EACH(T, ((a > b) | (a != a)) ? a : b);                                               \
        case NEG: EACH(T, -a);                                                                         \
        case ABS: EACH(T, fabs##f(a));                                                                 \
        case SIGN: EACH(T, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a);                                   \
        case SQRT: EACH(T, sqrt##f(a));                                                                \
        case FLOOR: EACH(T, floor##f(a));                                                              \
        case CEIL: EACH(T, ceil##f(a));                                                                \
        case TRUNC: EACH(T, trunc##f(a));                                                              \
        case ROUND: EACH(T, rint##f(a));                                                               \
        default:                                                                                       \
            if (!of_one[which] && !of_two[which]) return NO_SUCH_FUNCTION;                             \
            EACH(T, of_one[which] ? of_one[which](a) : of_two[which](a, b));                           \
        }                                                                                              \
    }
APPLY_TO_FLOATS(float, f)
APPLY_TO_FLOATS(double, )

/* False for a function that is no activation. */
static bool apply_in_vectors(function which, const float *x, int count, float *out) {
    if (which != EXP && which != SIGMOID && which != SILU && which != TANH) return false;
    activate(which == EXP ? BY_EXP : which == SIGMOID ? BY_SIGMOID : which == SILU ? BY_SILU : BY_TANH, x, count, out);
    return true;
}

static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

static bool divides_by_zero(function which, const uint64_t *divisors, int count) {
    bool has_zero = false;
    for (int i = 0; i < count && which >= FLOOR_DIV && which <= FMOD; i++) has_zero |= !divisors[i];
    return has_zero;
}

static fault apply_to_unsigned(function which, const uint64_t *x, const uint64_t *y, int count, void *restrict out) {
    if (divides_by_zero(which, y, count)) return DIVIDED_BY_ZERO;
    switch (which) {
        COMPARISONS;
    case ADD: EACH(uint64_t, a + b);
    case SUB: EACH(uint64_t, a - b);
    case MUL: EACH(uint64_t, a *b);
    case MIN: EACH(uint64_t, a < b ? a : b);
    case MAX: EACH(uint64_t, a > b ? a : b);
    case NEG: EACH(uint64_t, -a);
    case ABS: EACH(uint64_t, a);
    case SIGN: EACH(uint64_t, a != 0);
    case POW: EACH(uint64_t, power(a, b));
    case FLOOR_DIV:
    case TRUNC_DIV: EACH(uint64_t, b ? a / b : 0);
    case MOD:
    case FMOD: EACH(uint64_t, b ? a % b : 0);
    case AND: EACH(uint64_t, a &b);
    case OR: EACH(uint64_t, a | b);
    case XOR: EACH(uint64_t, a ^ b);
    case NOT: EACH(uint64_t, ~a);
    case SHIFT_LEFT: EACH(uint64_t, b < 64 ? a << b : 0);
    case SHIFT_RIGHT: EACH(uint64_t, b < 64 ? a >> b : 0);
    default: return NO_SUCH_FUNCTION;
    }
}

/* The CPU would trap on the lowest integer divided by -1. */
INLINE int64_t quotient(int64_t a, int64_t b) { return b == -1 || !b ? (int64_t)-(uint64_t)a : a / b; }
INLINE int64_t remainder_of(int64_t a, int64_t b) { return b == -1 || !b ? 0 : a % b; }
INLINE bool rounds_down(int64_t a, int64_t b) { return remainder_of(a, b) && (a < 0) != (b < 0); }

/* Also for the unsigned types that fit. What gives the same bits for any sign is left to those. */
static fault apply_to_signed(function which, const int64_t *x, const int64_t *y, int count, void *restrict out) {
    if (divides_by_zero(which, (const uint64_t *)y, count)) return DIVIDED_BY_ZERO;
    switch (which) {
    case LESS: EACH(uint8_t, a < b);
    case LESS_EQUAL: EACH(uint8_t, a <= b);
    case MIN: EACH(int64_t, a < b ? a : b);
    case MAX: EACH(int64_t, a > b ? a : b);
    case ABS: EACH(int64_t, a < 0 ? -(uint64_t)a : (uint64_t)a);
    case SIGN: EACH(int64_t, (a > 0) - (a < 0));
    case POW: EACH(int64_t, b >= 0 || a == 1 || a == -1 ? power((uint64_t)a, (uint64_t)b) : 0);
    case FLOOR_DIV: EACH(int64_t, quotient(a, b) - rounds_down(a, b));
    case TRUNC_DIV: EACH(int64_t, quotient(a, b));
    case MOD: EACH(int64_t, remainder_of(a, b) + (rounds_down(a, b) ? b : 0));
    case FMOD: EACH(int64_t, remainder_of(a, b));
    case SHIFT_RIGHT: EACH(int64_t, a >> ((uint64_t)b < 64 ? b : 63));
    default: return apply_to_unsigned(which, (const uint64_t *)x, (const uint64_t *)y, count, out);
    }
}

static fault apply_to_bools(function which, const uint8_t *x, const uint8_t *y, int count, void *restrict out) {
    switch (which) {
    case EQUAL: EACH(uint8_t, !a == !b);
    case NOT_EQUAL:
    case XOR: EACH(uint8_t, !a != !b);
    case LESS: EACH(uint8_t, !a > !b);
    case LESS_EQUAL: EACH(uint8_t, !a >= !b);
    case MIN:
    case AND: EACH(uint8_t, (a != 0) & (b != 0));
    case MAX:
    case OR: EACH(uint8_t, (a | b) != 0);
    case NOT: EACH(uint8_t, !a);
    default: return NO_SUCH_FUNCTION;
    }
}

static fault apply_to_strings(function which, const ws_text *text, const ws_string *x, const ws_string *y, int count,
                              void *restrict out) {
    if (which != EQUAL && which != NOT_EQUAL) return NO_SUCH_FUNCTION;
    EACH(uint8_t, (a.length == b.length && !ws_text_compare(text, a, b)) == (which == EQUAL));
}

#define CHOOSE_AS(T)                                        \
    for (int i = 0; i < count && width == sizeof(T); i++) { \
        T a = ((const T *)yes)[i], b = ((const T *)no)[i];  \
        ((T *)out)[i] = conditions[i] ? a : b;              \
    }

static void choose(int64_t width, const uint8_t *conditions, const void *yes, const void *no, int count,
                   void *restrict out) {
    CHOOSE_AS(uint8_t)
    CHOOSE_AS(uint32_t)
    CHOOSE_AS(uint64_t)
}

/* Towards zero, and held to the type's range. NaN gives 0. */
static int64_t saturate(double x, ws_type to) {
    bool is_signed = to <= WS_I64;
    uint64_t highest = UINT64_MAX >> (64 - 8 * ws_types[to].block_bytes + is_signed);
    int64_t lowest = is_signed ? -(int64_t)highest - 1 : 0;
    if (x >= (double)highest) return (int64_t)highest;
    if (x > (double)lowest) return is_signed ? (int64_t)x : (int64_t)(uint64_t)x;
    return x == x ? lowest : 0;
}

#define CONVERT_FROM(T, as_integer)                                                               \
    static fault convert_##T(ws_type to, const T *x, const T *y, int count, void *restrict out) { \
        switch (to) {                                                                             \
        case WS_F32: EACH(float, a);                                                              \
        case WS_F64: EACH(double, a);                                                             \
        case WS_BOOL: EACH(uint8_t, a != 0);                                                      \
        default: EACH(int64_t, as_integer);                                                       \
        }                                                                                         \
    }
CONVERT_FROM(float, saturate(a, to))
CONVERT_FROM(double, saturate(a, to))
CONVERT_FROM(uint8_t, a)
CONVERT_FROM(int64_t, a)
CONVERT_FROM(uint64_t, a)

static fault convert(ws_type from, ws_type to, const void *x, int count, void *out) {
    switch (from) {
    case WS_F32: return convert_float(to, x, x, count, out);
    case WS_F64: return convert_double(to, x, x, count, out);
    case WS_BOOL: return convert_uint8_t(to, x, x, count, out);
    case WS_U64: return convert_uint64_t(to, x, x, count, out);
    default: return convert_int64_t(to, x, x, count, out);
    }
}
