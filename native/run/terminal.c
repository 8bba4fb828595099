/* Text in and out. */
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef _WIN32
#include <fcntl.h>
#include <windows.h>
#endif

#include "run.h"

enum { MOST_INPUT_BYTES = 64000000 };

void *resize(void *memory, size_t bytes) {
    if (!(memory = realloc(memory, bytes + 1))) fail(FAILED, "There is not enough memory.");
    return memory;
}

void add_text(text *to, const char *data, size_t size) {
    if (!to->data || to->size + size > to->capacity) to->data = resize(to->data, to->capacity = 2 * (to->size + size));
    memcpy(to->data + to->size, data, size);
    to->data[to->size += size] = 0;
}

bool is_terminal(FILE *file) { return isatty(fileno(file)); }

static void write_safely(FILE *file, const char *data, size_t size, bool spells_controls) {
    for (const unsigned char *at = (const unsigned char *)data, *end = at + size; at < end; at++) {
        bool is_c1 = *at == 0xc2 && at + 1 < end && at[1] < 0xa0;
        if (!spells_controls || *at == '\n' || *at == '\t' || (*at >= ' ' && *at != 0x7f && !is_c1))
            putc(*at, file);
        else if (*at != '\r')
            fprintf(file, "\\x%02x", *(at += is_c1));
    }
}

void show(const char *data, size_t size) {
    static int spells_controls = -1;
    if (spells_controls < 0) spells_controls = is_terminal(stdout);
    write_safely(stdout, data, size, spells_controls);
    if (fflush(stdout)) fail(FAILED, "Standard output can't be written: %s.", strerror(errno));
}

static void write_line(const char *start, const char *format, va_list values) {
    char line[1024];
    vsnprintf(line, sizeof line, format, values);
    fputs(start, stderr);
    write_safely(stderr, line, strlen(line), true);
    putc('\n', stderr);
    fflush(stderr);
}

void note(const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_line("", format, values);
    va_end(values);
}

void fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_line("woodstar-run: ", format, values);
    va_end(values);
    exit(status);
}

void require(ws_status status) {
    if (status != WS_OK) fail(FAILED, "%s", ws_last_error());
}

void prepare_terminal(void) {
    static char buffer[2048];
    setvbuf(stderr, buffer, _IOFBF, sizeof buffer); /* so that no character is written in parts */
#ifdef _WIN32
    SetConsoleOutputCP(CP_UTF8);
    _setmode(0, _O_BINARY), _setmode(1, _O_BINARY);
#else
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on files is an error, like a full disk */
#endif
}

FILE *open_input(const char *path) {
    if (!strcmp(path, "-")) return stdin;
#ifdef _WIN32
    static wchar_t wide[32768];
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, 32768);
    FILE *file = _wfopen(wide, L"rb");
#else
    FILE *file = fopen(path, "rb");
#endif
    if (!file) fail(FAILED, "%s can't be read: %s.", path, strerror(errno));
    return file;
}

/* A Windows console gives other than ASCII only as UTF-16. */
static int next_byte(FILE *file) {
#ifdef _WIN32
    static wchar_t wide[4096];
    static char line[3 * 4096];
    static int size, at;
    HANDLE console = GetStdHandle(STD_INPUT_HANDLE);
    DWORD got;
    if (file == stdin && GetConsoleMode(console, &got)) {
        if (at == size) {
            if (!ReadConsoleW(console, wide, 4096, &got, NULL) || !got || wide[0] == 26) return EOF; /* Ctrl-Z */
            size = WideCharToMultiByte(CP_UTF8, 0, wide, (int)got, line, sizeof line, NULL, NULL), at = 0;
        }
        return (unsigned char)line[at++];
    }
#endif
    return getc(file);
}

bool read_text(FILE *file, const char *name, bool one_line, text *to) {
    static bool after_return;
    const size_t start = to->size;
    bool has_any = false;
    add_text(to, "", 0);
    for (int byte; (byte = next_byte(file)) != EOF;) {
        bool is_second_half = after_return && byte == '\n';
        after_return = byte == '\r';
        if (is_second_half) continue;
        if (!byte || byte >= 0xfe)
            fail(FAILED, "%s is not UTF-8 text: it has the byte 0x%02x. Save it as UTF-8.", name, byte);
        if (to->size >= MOST_INPUT_BYTES) fail(FAILED, "%s has over %d bytes, the limit.", name, MOST_INPUT_BYTES);
        has_any = true;
        add_text(to, &(char){(char)(after_return ? '\n' : byte)}, 1);
        if (one_line && to->data[to->size - 1] == '\n') break;
    }
    if (ferror(file)) fail(FAILED, "%s can't be read: %s.", name, strerror(errno));
    if (to->size > start && to->data[to->size - 1] == '\n') to->data[--to->size] = 0;
    if (!strncmp(to->data + start, "\xef\xbb\xbf", 3))
        memmove(to->data + start, to->data + start + 3, (to->size -= 3) - start + 1);
    return has_any;
}

double seconds(void) {
#ifdef _WIN32
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count), QueryPerformanceFrequency(&rate);
    return (double)count.QuadPart / (double)rate.QuadPart;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
}
