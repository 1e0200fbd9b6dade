/* Turns what a compiler printed into an error for the op's author. Any thread. */
#include "daemon/ops/compile/diagnose.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/ops/compile/helper.h"
#include "proto/include.h"

#define MAX_LINES 8

/* "file:line" for the first use of `word` outside a `//` comment, or else "file". */
static int blame_word(const struct compile_request *request, const char *word, const char *cause,
                      struct error *error)
{
    const char *end = request->source + request->source_bytes;
    int number = 1;
    for (const char *line = request->source; line < end && strcmp(word, "-") != 0; number++) {
        const char *line_end = source_line_end(line, end),
                   *comment = memmem(line, (size_t)(line_end - line), "//", 2);
        if (memmem(line, (size_t)((comment ? comment : line_end) - line), word, strlen(word)))
            return error_set(error, ERROR_COMPILE, "%s:%d: %s", request->file, number, cause);
        line = source_next_line(line_end, end);
    }
    return error_set(error, ERROR_COMPILE, "%s: %s", request->file, cause);
}

/* NVRTC writes "file(12): error", where editors expect "file:12: error". */
static void restyle_place(char *line)
{
    char *close = strstr(line, "): "), *digits = close;
    while (digits && digits > line && isdigit((unsigned char)digits[-1]))
        digits--;
    if (digits == close || digits == line || digits[-1] != '(')
        return;
    digits[-1] = ':';
    memmove(close, close + 1, strlen(close));
}

/* Errors, and what leads from an error inside op.h back to the user's line. Quoted source is left out,
 * because cc takes it from whatever file has that name in the daemon's folder. */
static bool is_worth_showing(const char *line)
{
    if (isspace((unsigned char)*line))
        return strstr(line, "instantiation of ") && strstr(line, " at line ");
    if (strncmp(line, "collect2:", 9) == 0 || strncmp(line, "cc1: some warnings", 18) == 0)
        return false;
    return strstr(line, "error: ") || strstr(line, "error #") || strstr(line, "error   :") ||
           strstr(line, "fatal") || strstr(line, "in expansion of macro") ||
           strstr(line, "expanded from macro") || strstr(line, "): here");
}

/* The last byte of the comment or literal that starts at `at`; or `at`. */
static const char *skip_inert(const char *at, const char *end)
{
    if (end - at > 1 && at[0] == '/' && at[1] == '/')
        return source_line_end(at, end) - 1;
    if (end - at > 1 && at[0] == '/' && at[1] == '*') {
        const char *close = memmem(at + 2, (size_t)(end - at - 2), "*/", 2);
        return close ? close + 1 : end - 1;
    }
    if (*at != '"' && *at != '\'')
        return at;
    for (const char *next = at + 1; next < end && *next != '\n';
         next += *next == '\\' && end - next > 1 ? 2 : 1)
        if (*next == *at)
            return next;
    return at;
}

/* The line of a brace that has no partner, or 0. Compilers would blame the code that is wrapped around the
 * file. */
static int find_lone_brace(const struct compile_request *request)
{
    const char *end = request->source + request->source_bytes, *outer = NULL;
    int depth = 0, number = 1;
    for (const char *at = request->source; at < end && depth >= 0; at = skip_inert(at, end) + 1) {
        if (depth == 0)
            outer = at;
        depth += (*at == '{') - (*at == '}');
    }
    if (depth == 0)
        return 0;
    for (const char *line = request->source; (line = source_line_end(line, end)) < outer; number++)
        line = source_next_line(line, end);
    return number;
}

/* The name of a header that the op includes and the compiler did not find, or no bytes. */
static struct text find_missing_header(const struct compile_request *request, const char *messages)
{
    static const char *const complaints[][2] = {{"open source file \"", "\""},
                                                {": ", ": No such file"},
                                                {"'", "' file not found"}}; /* NVRTC, gcc, clang */
    const char *end = request->source + request->source_bytes + 1 + request->header_bytes;
    struct text name;
    for (const char *text = request->source; text < end; text = strchr(text, 0) + 1) {
        for (name.bytes = text; (name.bytes = include_find(name.bytes, &name.length));) {
            for (size_t i = 0; i < sizeof complaints / sizeof *complaints; i++) {
                char complaint[ERROR_TEXT_BYTES];
                snprintf(complaint, sizeof complaint, "%s%.*s%s", complaints[i][0], (int)name.length,
                         name.bytes, complaints[i][1]);
                if (strstr(messages, complaint))
                    return name;
            }
        }
    }
    return (struct text){0};
}

static int explain_rejection(const struct compile_request *request, char *messages, struct error *error)
{
    static const char undefined[] = "undefined reference to `";
    char *name = strstr(messages, undefined);
    if (name) {
        char cause[256];
        name += strlen(undefined);
        name[strcspn(name, "'\n")] = 0;
        snprintf(cause, sizeof cause, "%s is used but not defined in this file", name);
        return blame_word(request, name, cause, error);
    }
    struct text header = find_missing_header(request, messages);
    error_set(error, ERROR_COMPILE, "%s: the compiler failed: %s", request->file, messages);
    size_t length = 0;
    int shown = 0;
    for (char *line; shown < MAX_LINES && (line = strsep(&messages, "\n"));) {
        if (!is_worth_showing(line))
            continue;
        restyle_place(line);
        line += strspn(line, " ");
        if (shown && length + strlen(line) + 2 > sizeof error->text)
            break;
        snprintf(error->text + length, sizeof error->text - length, "%s%s", shown++ ? "\n" : "", line);
        length = strlen(error->text);
    }
    if (header.bytes && *header.bytes != '/')
        snprintf(
            error->text + length, sizeof error->text - length,
            "\n%.*s did not come with the op; put it beside the op's file, and load that file by its path",
            TEXT_SHOWN(header));
    int brace_line = find_lone_brace(request);
    if (brace_line) {
        struct error rest = *error;
        return error_set(error, ERROR_COMPILE, "%s:%d: a brace on this line has no partner\n%s",
                         request->file, brace_line, rest.text);
    }
    if (!strstr(error->text, request->file))
        error_prefix(error, request->file);
    return -1;
}

static bool ran_out_of_memory(const char *messages)
{
    return strcasestr(messages, "out of memory") || strstr(messages, "memory exhausted") ||
           strstr(messages, "Cannot allocate memory") || strstr(messages, "failed to map segment") ||
           strstr(messages, "cannot map zero-fill");
}

int diagnose(const struct compile_request *request, int status, char *messages, struct error *error)
{
    if (status == HELPER_UNABLE)
        return error_set(error, ERROR_COMPILE, "%s", messages);
    if (status == HELPER_REFUSED) {
        const char *word = strsep(&messages, " ");
        return blame_word(request, word, messages ? messages : "refused", error);
    }
    if (status == HELPER_REJECTED && *messages && !ran_out_of_memory(messages))
        return explain_rejection(request, messages, error);
    return error_set(error, ERROR_COMPILE,
                     "%s: the compiler ran out of memory or crashed; compile_memory_mib is %" PRId64,
                     request->file, request->memory_mib);
}
