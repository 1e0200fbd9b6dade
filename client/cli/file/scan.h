/* A place in a text file, with a window on what follows it. Main thread. */
#ifndef CLIENT_CLI_FILE_SCAN_H
#define CLIENT_CLI_FILE_SCAN_H

#include <stdio.h>

#include "client/cli/file/spool.h"

/* Saving and restoring this reads a part of the text again. */
struct scan_place {
    uint64_t offset, line;
    uint64_t column; /* cells passed on this row */
};

struct scan {
    const struct spool *file;
    struct error error; /* once its code is set, the text seems to end */
    struct scan_place place;
    uint64_t window_offset;
    size_t window_bytes;
    char window[1 << 16];
};

/* Of the byte-order mark that starts the text, or 0. */
size_t scan_mark_length(const char *text);

/* Starts after the mark. */
void scan_init(struct scan *scan, const struct spool *file);
/* Sets `error` to "line N" and the text, unless it is set already. Returns -1. */
int scan_fail(struct scan *scan, uint64_t line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

int scan_peek_outside_window(struct scan *scan, size_t ahead);

/* The byte that is `ahead` of the place, by less than a window; or EOF. */
static inline int scan_peek(struct scan *scan, size_t ahead)
{
    uint64_t at = scan->place.offset - scan->window_offset;
    if (at < scan->window_bytes && at + ahead < scan->window_bytes)
        return (unsigned char)scan->window[at + ahead];
    return scan_peek_outside_window(scan, ahead);
}

static inline bool scan_ends_line(int c)
{
    return c == '\n' || c == '\r' || c == EOF;
}

/* Fills `text` with what comes next, up to a line's end or one of `stops`, and returns its length. */
size_t scan_peek_text(struct scan *scan, const char *stops, char *text, size_t size);
void scan_skip_line(struct scan *scan);
/* Moves past blanks and line ends, and returns the byte after them. */
int scan_skip_space(struct scan *scan);

#endif
