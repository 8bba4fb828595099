/* For Windows 8 or later. It uses the CPUs of one processor group, so at most 64. */
#define _WIN32_WINNT 0x0602
#define PSAPI_VERSION 2
#include "runtime/os.h"

#include <windows.h> /* before psapi.h */

#include <locale.h>
#include <psapi.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MOST_AT_ONCE = 1 << 30 /* bytes in a read or a write */, STACK_BYTES = 1 << 20, MOST_PROCESSOR_FACTS = 512 };

static const char *last_problem(void) {
    switch (GetLastError()) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND: return "No such file or directory";
    case ERROR_ACCESS_DENIED: return "Access is denied, or it is a folder";
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION: return "Another program is using it";
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return "No space left on device";
    case ERROR_WRITE_PROTECT: return "The disk is read-only";
    case ERROR_HANDLE_EOF: return "It is cut short";
    case ERROR_INVALID_NAME:
    case ERROR_FILENAME_EXCED_RANGE:
    case ERROR_NO_UNICODE_TRANSLATION: return "Its name is not valid";
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_NO_SYSTEM_RESOURCES:
    case ERROR_WORKING_SET_QUOTA: return "There is not enough memory";
    default: return "The system reports a fault";
    }
}

void *ws_os_map(size_t bytes) {
    return VirtualAlloc(NULL, bytes ? bytes : 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void ws_os_unmap(void *memory, size_t bytes) {
    MEMORY_BASIC_INFORMATION facts;
    (void)bytes;
    if (!memory || !VirtualQuery(memory, &facts, sizeof facts)) return;
    if (facts.Type == MEM_MAPPED)
        UnmapViewOfFile(memory);
    else
        VirtualFree(memory, 0, MEM_RELEASE);
}

void ws_os_use_small_pages(void *memory, size_t bytes) { (void)memory, (void)bytes; }

/* Only Python installs generated code, or maps pages early. */
void *ws_os_map_code(const void *code, size_t bytes) { return (void)code, (void)bytes, NULL; }

void ws_os_map_resident_pages(const void *memory, size_t bytes) { (void)memory, (void)bytes; }

/* A process may lock no more than its least working set. */
const char *ws_os_pin(const void *memory, size_t bytes) {
    SIZE_T least, most;
    if (GetProcessWorkingSetSize(GetCurrentProcess(), &least, &most))
        SetProcessWorkingSetSize(GetCurrentProcess(), least + bytes + (1 << 20), most + bytes + (1 << 20));
    return VirtualLock((void *)memory, bytes) ? NULL : last_problem();
}

uint64_t ws_os_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters = {0};
    GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return counters.WorkingSetSize;
}

uint64_t ws_os_available_bytes(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    return GlobalMemoryStatusEx(&status) ? status.ullAvailPhys : UINT64_MAX;
}

/* NULL, with the last error set, if it is not UTF-8. */
static wchar_t *widen(const char *path) {
    int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0);
    wchar_t *wide = count ? malloc((size_t)count * sizeof *wide) : NULL;
    if (wide) MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, count);
    return wide;
}

static const char *open_as(const char *path, DWORD access, DWORD creation, DWORD flags, ws_file *file) {
    const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE; /* so that another file can be renamed over it */
    wchar_t *wide = widen(path);
    HANDLE opened = wide ? CreateFileW(wide, access, sharing, NULL, creation, flags, NULL) : INVALID_HANDLE_VALUE;
    const char *problem = opened == INVALID_HANDLE_VALUE ? last_problem() : NULL;
    free(wide);
    *file = (ws_file)opened;
    return problem;
}

bool ws_os_exists(const char *path) {
    wchar_t *wide = widen(path);
    bool exists = wide && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
    free(wide);
    return exists;
}

/* Without FILE_FLAG_OVERLAPPED, the reads of one handle would wait for each other. */
const char *ws_os_open(const char *path, bool direct, ws_file *file) {
    const char *problem =
        open_as(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OVERLAPPED | (direct ? FILE_FLAG_NO_BUFFERING : 0), file);
    if (problem || GetFileType((HANDLE)*file) == FILE_TYPE_DISK) return problem;
    return ws_os_close(*file), "It is not an ordinary file";
}

const char *ws_os_state(ws_file file, ws_file_state *state) {
    BY_HANDLE_FILE_INFORMATION facts;
    if (!GetFileInformationByHandle((HANDLE)file, &facts)) return last_problem();
    state->bytes = (uint64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
    state->written = (uint64_t)facts.ftLastWriteTime.dwHighDateTime << 32 | facts.ftLastWriteTime.dwLowDateTime;
    state->number = (uint64_t)facts.nFileIndexHigh << 32 | facts.nFileIndexLow;
    return NULL;
}

const char *ws_os_read(ws_file file, uint64_t offset, void *into, size_t bytes, size_t needed) {
    HANDLE event = CreateEventW(NULL, TRUE, FALSE, NULL);
    const char *problem = event ? NULL : last_problem();
    for (size_t done = 0; done < needed && !problem;) {
        OVERLAPPED place = {
            .Offset = (DWORD)(offset + done), .OffsetHigh = (DWORD)((offset + done) >> 32), .hEvent = event};
        DWORD wanted = (DWORD)(bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE), got = 0;
        bool has_begun =
            ReadFile((HANDLE)file, (char *)into + done, wanted, NULL, &place) || GetLastError() == ERROR_IO_PENDING;
        if (!has_begun || !GetOverlappedResult((HANDLE)file, &place, &got, TRUE))
            problem = last_problem();
        else if (!got)
            problem = "It is cut short";
        done += got;
    }
    if (event) CloseHandle(event);
    return problem;
}

const char *ws_os_map_file(ws_file file, size_t bytes, void **memory) {
    HANDLE section = CreateFileMappingW((HANDLE)file, NULL, PAGE_READONLY, 0, 0, NULL);
    void *view = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, bytes) : NULL;
    const char *problem = view ? NULL : last_problem();
    if (section) CloseHandle(section);
    if (view) *memory = view;
    return problem;
}

void ws_os_close(ws_file file) { CloseHandle((HANDLE)file); }

/* Windows refuses to shorten a file that is mapped. */
void ws_os_catch_file_faults(const char *(*explain)(const void *address)) { (void)explain; }

const char *ws_os_create(const char *path, ws_file *file) {
    return open_as(path, GENERIC_WRITE, CREATE_ALWAYS, FILE_ATTRIBUTE_NORMAL, file);
}

const char *ws_os_write(ws_file file, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        DWORD wanted = (DWORD)(bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE), written;
        if (!WriteFile((HANDLE)file, (const char *)data + done, wanted, &written, NULL)) return last_problem();
        done += written;
    }
    return NULL;
}

const char *ws_os_sync(ws_file file) { return FlushFileBuffers((HANDLE)file) ? NULL : last_problem(); }

const char *ws_os_rename(const char *from, const char *to) {
    wchar_t *old = widen(from), *new = widen(to);
    const char *problem = old && new && MoveFileExW(old, new, MOVEFILE_REPLACE_EXISTING) ? NULL : last_problem();
    free(old), free(new);
    return problem;
}

void ws_os_remove(const char *path) {
    wchar_t *wide = widen(path);
    if (wide) DeleteFileW(wide);
    free(wide);
}

typedef struct {
    void *(*main)(void *);
    void *argument;
} launch;

static DWORD WINAPI begin_thread(void *argument) {
    launch own = *(launch *)argument;
    free(argument);
    own.main(own.argument);
    return 0;
}

bool ws_os_start_thread(ws_thread *thread, void *(*main)(void *), void *argument) {
    launch *given = malloc(sizeof *given);
    if (!given) return false;
    *given = (launch){main, argument};
    DWORD id;
    HANDLE started = CreateThread(NULL, STACK_BYTES, begin_thread, given, STACK_SIZE_PARAM_IS_A_RESERVATION, &id);
    if (!started) return free(given), false;
    CloseHandle(started);
    *thread = id;
    return true;
}

ws_thread ws_os_this_thread(void) { return GetCurrentThreadId(); }

bool ws_os_get_cpus(ws_thread thread, ws_cpu_set *cpus) {
    HANDLE handle = OpenThread(THREAD_QUERY_INFORMATION, FALSE, (DWORD)thread);
    GROUP_AFFINITY affinity = {0};
    bool found = handle && GetThreadGroupAffinity(handle, &affinity);
    if (handle) CloseHandle(handle);
    *cpus = (ws_cpu_set){{affinity.Mask}};
    return found;
}

bool ws_os_set_cpus(ws_thread thread, const ws_cpu_set *cpus) {
    HANDLE handle = OpenThread(THREAD_QUERY_INFORMATION | THREAD_SET_INFORMATION, FALSE, (DWORD)thread);
    bool is_set = handle && SetThreadAffinityMask(handle, cpus->bits[0]);
    if (handle) CloseHandle(handle);
    return is_set;
}

void ws_os_yield(void) { SwitchToThread(); }

void ws_os_sleep_on(_Atomic uint32_t *word, uint32_t value) { WaitOnAddress(word, &value, sizeof value, INFINITE); }

void ws_os_wake(_Atomic uint32_t *word) { WakeByAddressSingle((void *)word); }

void ws_os_call_in_forked_child(void (*handler)(void)) { (void)handler; }

uint32_t ws_os_process_id(void) { return GetCurrentProcessId(); }

double ws_os_seconds(void) {
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count), QueryPerformanceFrequency(&rate);
    return (double)count.QuadPart / (double)rate.QuadPart;
}

size_t ws_os_format_now(char *text, size_t capacity, const char *format) {
    struct tm local;
    return localtime_s(&local, &(time_t){time(NULL)}) ? 0 : strftime(text, capacity, format, &local);
}

/* msvcrt.dll has one locale for the whole process, so another than C can only be refused. */
bool ws_os_in_c_locale(void (*run)(void *), void *argument) {
    if (strcmp(localeconv()->decimal_point, ".")) return false;
    run(argument);
    return true;
}

static size_t processor_facts(SYSTEM_LOGICAL_PROCESSOR_INFORMATION *facts) {
    DWORD bytes = MOST_PROCESSOR_FACTS * sizeof *facts;
    return GetLogicalProcessorInformation(facts, &bytes) ? bytes / sizeof *facts : 0;
}

int ws_os_count_cores(const ws_cpu_set *cpus) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION facts[MOST_PROCESSOR_FACTS];
    int cores = 0;
    for (size_t i = 0, count = processor_facts(facts); i < count; i++)
        cores += facts[i].Relationship == RelationProcessorCore && facts[i].ProcessorMask & cpus->bits[0];
    return cores ? cores : 1;
}

bool ws_os_has_arm_dotprod(void) { return false; }

size_t ws_os_l2_bytes(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION facts[MOST_PROCESSOR_FACTS];
    for (size_t i = 0, count = processor_facts(facts); i < count; i++)
        if (facts[i].Relationship == RelationCache && facts[i].Cache.Level == 2) return facts[i].Cache.Size;
    return 0;
}
