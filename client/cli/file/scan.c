/* Reads text through a window. Main thread. */
#include "client/cli/file/scan.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "client/cli/meter.h"

size_t scan_mark_length(const char *text)
{
    return strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

void scan_init(struct scan *scan, const struct spool *file)
{
    char start[4];
    scan->file = file;
    scan->error.code = ERROR_NONE;
    scan->place = (struct scan_place){.line = 1};
    scan->window_offset = scan->window_bytes = 0;
    scan_peek_text(scan, "", start, sizeof start);
    scan->place.offset = scan_mark_length(start);
}

int scan_fail(struct scan *scan, uint64_t line, const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (!scan->error.code)
        error_set(&scan->error, ERROR_BAD_ARGUMENT, "line %" PRIu64 "%s", line, cause);
    scan->window_bytes = 0;
    return -1;
}

int scan_peek_outside_window(struct scan *scan, size_t ahead)
{
    uint64_t left = scan->file->size_bytes - scan->place.offset;
    if (scan->error.code || ahead >= left)
        return EOF;
    size_t length = left < sizeof scan->window ? left : sizeof scan->window;
    scan->window_bytes = 0;
    if (spool_read(scan->file, scan->place.offset, scan->window, length, &scan->error))
        return EOF;
    if (memchr(scan->window, 0, length)) {
        error_set(&scan->error, ERROR_BAD_ARGUMENT,
                  "it has NUL bytes, so it is UTF-16 or binary; save text as UTF-8, give a .fvecs or .fbin "
                  "file its suffix, or give --raw and --dtype if it is bare numbers with no header");
        return EOF;
    }
    scan->window_offset = scan->place.offset;
    scan->window_bytes = length;
    meter_set(scan->place.offset);
    return (unsigned char)scan->window[ahead];
}

size_t scan_peek_text(struct scan *scan, const char *stops, char *text, size_t size)
{
    size_t length = 0;
    for (int c; length + 1 < size && !scan_ends_line(c = scan_peek(scan, length)) && !strchr(stops, c);)
        text[length++] = (char)c;
    text[length] = '\0';
    return length;
}

void scan_skip_line(struct scan *scan)
{
    while (!scan_ends_line(scan_peek(scan, 0)))
        scan->place.offset++;
    /* Python's csv module on Windows is known to end lines with CR CR LF. */
    if (scan_peek(scan, 0) == '\r' && scan_peek(scan, 1) == '\r' && scan_peek(scan, 2) == '\n')
        scan->place.offset++;
    if (scan_peek(scan, 0) == '\r' && scan_peek(scan, 1) == '\n')
        scan->place.offset++;
    scan->place.offset += scan_peek(scan, 0) != EOF;
    scan->place.line++;
    scan->place.column = 0;
}

int scan_skip_space(struct scan *scan)
{
    for (;;) {
        int c = scan_peek(scan, 0);
        if (c == ' ' || c == '\t')
            scan->place.offset++;
        else if (c == '\n' || c == '\r')
            scan_skip_line(scan);
        else
            return c;
    }
}
