#include "kernels/levels.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/general.h"
#include "runtime/os.h"

extern const ws_level ws_level_portable, ws_level_avx2, ws_level_avx512, ws_level_neon, ws_level_dotprod;

static _Atomic bool lacks_only_vnni, may_widen, reads_plainly;

bool ws_may_widen(void) { return may_widen; }
bool ws_reads_plainly(void) { return reads_plainly; }

#if defined(__x86_64__) && !defined(WS_PORTABLE_ONLY)
#include <cpuid.h>

#define LEVEL_NAMES "portable, avx2 or avx512"
static const ws_level *const built[] = {&ws_level_portable, &ws_level_avx2, &ws_level_avx512};

static int count_present(void) {
    /* __builtin_cpu_supports also checks that the system saves the registers, but older ones don't know F16C. */
    unsigned eax, ebx, ecx, edx;
    bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c) return 1;
    enum { ZEN_5_FAMILY = 26 };
    reads_plainly = __builtin_cpu_is("amd") && (eax >> 8 & 15) + (eax >> 20 & 255) >= ZEN_5_FAMILY;
#ifdef WS_AVX512_OVER_SIMDE
    return 3;
#endif
    bool has_avx512 =
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    lacks_only_vnni = has_avx512 && !__builtin_cpu_supports("avx512vnni");
    return has_avx512 && !lacks_only_vnni ? 3 : 2;
}
#elif defined(__aarch64__) && !defined(WS_PORTABLE_ONLY)
#define LEVEL_NAMES "portable, neon or dotprod"
static const ws_level *const built[] = {&ws_level_portable, &ws_level_neon, &ws_level_dotprod};

static int count_present(void) { return ws_os_has_arm_dotprod() ? 3 : 2; }
#else
#define LEVEL_NAMES "portable"
static const ws_level *const built[] = {&ws_level_portable};

static int count_present(void) { return 1; }
#endif

ws_status ws_usable_levels(const ws_level *levels[WS_MAX_LEVELS], int *count) {
    /* Asking the CPU traps into a hypervisor, so it is asked once. */
    static _Atomic int present;
    if (!present) present = count_present();
    int allowed = (int)(sizeof built / sizeof *built);
    const char *cap = getenv("WOODSTAR_ISA");
    if (cap && *cap) {
        while (allowed && strcmp(built[allowed - 1]->name, cap)) allowed--;
        if (!allowed) return ws_fail(WS_INVALID, "WOODSTAR_ISA is '%s', but must be " LEVEL_NAMES " here.", cap);
    }
    may_widen = lacks_only_vnni && allowed > present;
    for (*count = 0; *count < allowed && *count < present; ++*count) levels[*count] = built[*count];
    return WS_OK;
}

ws_status ws_level_named(const char *name, const ws_level **level) {
    const ws_level *levels[WS_MAX_LEVELS];
    int count = 0;
    WS_TRY(ws_usable_levels(levels, &count));
    while (count--)
        if (!name || !strcmp(levels[count]->name, name)) return *level = levels[count], WS_OK;
    return ws_fail(WS_INVALID, "The kernel level %s is not usable here.", name);
}

static ws_kernel *find_kernel(const ws_named_kernel *kernel, const char *name) {
    while (kernel->name && strcmp(kernel->name, name)) kernel++;
    return kernel->run;
}

ws_kernel *ws_level_kernel(const ws_level *level, const char *name) {
#define ROW(kernel) {#kernel, ws_##kernel##_kernel},
    static const ws_named_kernel general[] = {WS_EACH_GENERAL_KERNEL(ROW){NULL, NULL}};
    ws_kernel *own = find_kernel(level->kernels, name);
    return own ? own : find_kernel(general, name);
}

bool ws_reads_any_address(const char *kernel) { return !strcmp(kernel, "take") || !strcmp(kernel, "bags"); }

bool ws_reads_pages(const char *kernel) {
    return !strcmp(kernel, "dot") || !strcmp(kernel, "gather") || !strcmp(kernel, "expect");
}
