/* Cuts text into rows and cells. Main thread. */
#include "client/cli/file/cells.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/meter.h"

static void fail(struct cells *cells, uint64_t line, const char *cause)
{
    if (!cells->error.code)
        error_set(&cells->error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ": %s", line, cause);
    cells->window_bytes = 0;
}

static int peek_outside_window(struct cells *cells, size_t ahead)
{
    uint64_t left = cells->file->size_bytes - cells->place.offset;
    if (cells->error.code || ahead >= left)
        return EOF;
    size_t length = left < sizeof cells->window ? left : sizeof cells->window;
    cells->window_bytes = 0;
    if (spool_read(cells->file, cells->place.offset, cells->window, length, &cells->error))
        return EOF;
    if (memchr(cells->window, 0, length)) {
        error_set(
            &cells->error, ERROR_BAD_ARGUMENT,
            "it has NUL bytes, so it is UTF-16 or binary; save text as UTF-8, or give --raw and --dtype "
            "for bare binary numbers");
        return EOF;
    }
    cells->window_offset = cells->place.offset;
    cells->window_bytes = length;
    meter_set(cells->place.offset);
    return (unsigned char)cells->window[ahead];
}

static inline int peek(struct cells *cells, size_t ahead)
{
    uint64_t at = cells->place.offset - cells->window_offset;
    if (at < cells->window_bytes && at + ahead < cells->window_bytes)
        return (unsigned char)cells->window[at + ahead];
    return peek_outside_window(cells, ahead);
}

/* Fills `text` with what comes next, as a string. */
static void peek_text(struct cells *cells, char *text, size_t size)
{
    memset(text, 0, size);
    for (size_t i = 0; i + 1 < size && peek(cells, i) != EOF; i++)
        text[i] = (char)peek(cells, i);
}

static bool ends_line(int c)
{
    return c == '\n' || c == '\r' || c == EOF;
}

static bool is_padding(const struct cells *cells, int c)
{
    return c == ' ' || (c == '\t' && cells->separator != '\t');
}

static void skip_padding(struct cells *cells)
{
    while (is_padding(cells, peek(cells, 0)))
        cells->place.offset++;
}

bool cells_is_error_value(const char *text)
{
    /* The English names, and by their form the translated ones: #DIV/0!, #NAME?, #WERT!. */
    if (*text != '#')
        return false;
    size_t length = strspn(text + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0_");
    return (length > 2 && (text[1 + length] == '!' || text[1 + length] == '?')) ||
           (length == 3 && strncmp(text, "#N/", 3) == 0) || (length == 2 && strncmp(text, "#NV", 3) == 0);
}

/* The caller has seen a blank or a line's start before this place. A lone # names a column of row numbers. */
static bool at_comment(struct cells *cells)
{
    char text[24];
    if (peek(cells, 0) != '#')
        return false;
    peek_text(cells, text, sizeof text);
    return text[1] != ',' && text[1] != ';' && !cells_is_error_value(text);
}

void cells_init(struct cells *cells, const struct spool *file)
{
    char start[4];
    cells->file = file;
    cells->error.code = ERROR_NONE;
    cells->separator = CELLS_BLANKS;
    cells->place = (struct cells_place){.line = 1};
    cells->window_offset = cells->window_bytes = 0;
    peek_text(cells, start, sizeof start);
    if (strcmp(start, "\xef\xbb\xbf") == 0)
        cells->place.offset = 3;
}

void cells_skip_line(struct cells *cells)
{
    while (!ends_line(peek(cells, 0)))
        cells->place.offset++;
    /* Python's csv module on Windows is known to end lines with CR CR LF. */
    if (peek(cells, 0) == '\r' && peek(cells, 1) == '\r' && peek(cells, 2) == '\n')
        cells->place.offset++;
    if (peek(cells, 0) == '\r' && peek(cells, 1) == '\n')
        cells->place.offset++;
    cells->place.offset += peek(cells, 0) != EOF;
    cells->place.line++;
}

int cells_declared_separator(struct cells *cells)
{
    char text[7];
    peek_text(cells, text, sizeof text);
    if (strncmp(text, "sep=", 4) != 0 || !text[4] || !strchr(",;|\t", text[4]) || !strchr("\r\n", text[5]))
        return 0;
    cells_skip_line(cells);
    return text[4];
}

bool cells_next_row(struct cells *cells)
{
    for (;; cells_skip_line(cells)) {
        struct cells_place start = cells->place;
        skip_padding(cells);
        if (peek(cells, 0) == EOF)
            return false;
        if (!ends_line(peek(cells, 0)) && !at_comment(cells)) {
            cells->place = start;
            return true;
        }
    }
}

static void append(struct cells *cells, struct cell *cell, int c)
{
    if (cell->length + 1 < CELL_BYTES)
        cell->text[cell->length++] = (char)c;
    else
        fail(cells, cells->place.line, "a cell is longer than 511 bytes; is the separator an unusual one?");
    cells->place.offset++;
}

static void take_quoted(struct cells *cells, struct cell *cell)
{
    uint64_t line = cells->place.line;
    cells->place.offset++;
    skip_padding(cells);
    for (int c; (c = peek(cells, 0)) != EOF && cell->length + 1 < CELL_BYTES; append(cells, cell, c)) {
        cells->place.line += c == '\n';
        if (c == '"') {
            cells->place.offset++;
            if (peek(cells, 0) != '"')
                return;
        }
    }
    fail(cells, line, "a quote is not closed within 511 bytes");
}

void cells_next(struct cells *cells, struct cell *cell)
{
    uint64_t start = cells->place.offset;
    int c;
    cell->length = 0;
    skip_padding(cells);
    bool after_blank = cells->place.offset > start || cells->separator == '\t';
    if (peek(cells, 0) == '"')
        take_quoted(cells, cell);
    while (!ends_line(c = peek(cells, 0)) && c != cells->separator && !(after_blank && at_comment(cells))) {
        after_blank = is_padding(cells, c);
        if (after_blank && cells->separator == CELLS_BLANKS)
            break;
        append(cells, cell, c);
    }
    while (cell->length && isspace((unsigned char)cell->text[cell->length - 1]))
        cell->length--;
    cell->text[cell->length] = '\0';

    if (cells->separator == CELLS_BLANKS) {
        skip_padding(cells);
        cell->last = ends_line(peek(cells, 0)) || at_comment(cells);
    } else {
        cell->last = c != cells->separator;
        cells->place.offset += !cell->last;
    }
    if (cell->last)
        cells_skip_line(cells);
}

int cells_guess_separator(struct cells *cells, bool decimal_comma)
{
    bool semicolon = false, comma = false, sure_comma = false, tab = false, inner_tab = false, words = false;
    bool quoted = false;
    int previous = '\n', c;
    for (int gap = 0, last_mark = 0; (c = peek(cells, 0)) != EOF; previous = c, cells->place.offset++) {
        if (!quoted && (ends_line(c) || (isspace(previous) && at_comment(cells))))
            break;
        quoted ^= c == '"';
        if (quoted && c != '"')
            continue;
        tab |= c == '\t';
        if (isblank(c)) {
            gap = gap == '\t' ? gap : c;
            sure_comma |= previous == ',';
            continue;
        }
        semicolon |= c == ';';
        comma |= c == ',';
        sure_comma |= (c == ',' && previous == '"') || (c == '"' && previous == ',');
        words |= gap && last_mark;
        inner_tab |= gap == '\t' && last_mark;
        gap = 0;
        last_mark = c;
    }
    cells_skip_line(cells);
    /* Beside a semicolon or a tab, a comma between digits is part of a number. */
    if (semicolon)
        return ';';
    if (sure_comma || (comma && !inner_tab && !decimal_comma))
        return ',';
    if (inner_tab || (tab && !words))
        return '\t';
    return words ? CELLS_BLANKS : 0;
}
