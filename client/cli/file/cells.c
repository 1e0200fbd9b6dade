/* Cuts text into cells. Main thread. */
#include "client/cli/file/cells.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "client/cli/file/brackets.h"
#include "client/cli/file/token.h"

#define ANY_SEPARATOR ",;| \t\""
#define TOKEN_BYTES 64

static inline int peek(struct cells *cells, size_t ahead)
{
    return scan_peek(&cells->scan, ahead);
}

static bool is_padding(const struct cells *cells, int c)
{
    return c == ' ' || (c == '\t' && cells->separator != '\t');
}

static void skip_padding(struct cells *cells)
{
    while (is_padding(cells, peek(cells, 0)))
        cells->scan.place.offset++;
}

void cells_init(struct cells *cells, const struct spool *file, const struct table_options *options)
{
    *cells = (struct cells){.options = options, .separator = CELLS_BLANKS};
    scan_init(&cells->scan, file);
}

void cells_reset(struct cells *cells)
{
    *cells = (struct cells){.scan = cells->scan, .options = cells->options, .separator = CELLS_BLANKS};
}

bool cells_have_labels(const struct cells *cells)
{
    return cells->options->index == TABLE_YES || cells->options->first_column > 1;
}

/* How many cells a row must have, so that nothing before them can be a comment. */
static uint64_t cells_needed(const struct cells *cells)
{
    uint64_t asked = cells->options->index == TABLE_YES ? 2 : cells->options->last_column;
    return asked > cells->filled_width ? asked : cells->filled_width;
}

static bool line_has_number(struct cells *cells)
{
    struct scan_place start = cells->scan.place;
    char token[TOKEN_BYTES];
    bool found = false;
    while (!found && !scan_ends_line(peek(cells, 0))) {
        size_t length = scan_peek_text(&cells->scan, ANY_SEPARATOR "[{", token, sizeof token);
        found = token_is_number(token);
        cells->scan.place.offset += length ? length : 1;
    }
    cells->scan.place = start;
    return found;
}

/* For a # after a blank. `passed` cells of the row come before it, the last of them perhaps in part; and
 * `in_label` says that it stands where a label could. */
static bool at_comment(struct cells *cells, uint64_t passed, bool in_label)
{
    char token[TOKEN_BYTES];
    if (cells->options->comments == TABLE_NO || peek(cells, 1) == ',' || peek(cells, 1) == ';')
        return false;
    size_t length = scan_peek_text(&cells->scan, ANY_SEPARATOR, token, sizeof token);
    if (token_is_error_value(token))
        return false;
    if (cells->options->comments == TABLE_YES)
        return true;
    cells->saw_hash = true;
    if (passed < cells_needed(cells))
        return false;
    return cells->width || length == 1 || !(in_label || token_is_hashes(token) || line_has_number(cells));
}

int cells_declared_separator(struct cells *cells)
{
    char text[7];
    if (scan_peek_text(&cells->scan, "", text, sizeof text) != 5 || strncmp(text, "sep=", 4) != 0 ||
        !strchr(",;|\t", text[4]))
        return 0;
    scan_skip_line(&cells->scan);
    return text[4];
}

int cells_next_line(struct cells *cells)
{
    for (;; scan_skip_line(&cells->scan)) {
        struct scan_place start = cells->scan.place;
        skip_padding(cells);
        int c = peek(cells, 0);
        if (c != '\n' && c != '\r') {
            cells->scan.place = start;
            return c;
        }
    }
}

static inline void append(struct cells *cells, struct cell *cell, int c)
{
    if (cell->length + 1 < CELL_BYTES)
        cell->text[cell->length++] = (char)c;
    else
        cell->too_long = true;
    cells->scan.place.offset++;
}

/* From inside a quote to just past its end. False if it has none. */
static bool take_quoted(struct cells *cells, struct cell *cell)
{
    for (int c; (c = peek(cells, 0)) != EOF; append(cells, cell, c)) {
        if (scan_ends_line(c) && cells->one_line)
            return false;
        cells->scan.place.line += c == '\n' || (c == '\r' && !scan_ends_line(peek(cells, 1)));
        if (c == '"') {
            cells->scan.place.offset++;
            if (peek(cells, 0) != '"')
                return true;
        }
    }
    return false;
}

/* Whether the text from `start` to here has a row's worth of separators, and a number between two. */
static bool holds_rows(struct cells *cells, struct scan_place start)
{
    struct scan_place end = cells->scan.place;
    char token[TOKEN_BYTES], stops[] = {(char)cells->separator, '\0'};
    uint64_t separators = 0;
    bool number = false;
    for (cells->scan.place = start; cells->scan.place.offset < end.offset && peek(cells, 0) != EOF;) {
        size_t length = scan_peek_text(&cells->scan, stops, token, sizeof token);
        number |= token_is_like_number(token + strspn(token, " "));
        separators += peek(cells, length) == cells->separator;
        cells->scan.place.offset += length + 1;
    }
    cells->scan.place = end;
    return number && separators && separators + 1 >= cells_needed(cells);
}

/* A quote that would swallow rows is a letter of a label between blanks, and a doubt anywhere else. */
static void try_quoted(struct cells *cells, struct cell *cell)
{
    struct scan_place start = cells->scan.place;
    cells->scan.place.offset++;
    skip_padding(cells);
    cell->list_place = cells->scan.place;
    cell->list = brackets_at_numbers(&cells->scan);
    bool closed = take_quoted(cells, cell), detect = cells->options->quotes == TABLE_DETECT;
    cell->list &= closed;
    cell->quoted = closed;
    if (closed &&
        (cell->list || !detect || cells->scan.place.line == start.line || !holds_rows(cells, start)))
        return;
    if (cells->one_line || (detect && cells->separator == CELLS_BLANKS && cells_needed(cells) > 1)) {
        cells->scan.place = start;
        cell->length = 0;
        cell->too_long = false;
    } else if (closed) {
        scan_fail(&cells->scan, start.line,
                  ": a quote runs on to line %" PRIu64 " over what could be rows; give --no-quotes if it is "
                  "part of a word, or --quotes if the lines are one cell",
                  cells->scan.place.line);
    } else {
        scan_fail(&cells->scan, start.line,
                  ": a quote is not closed; give --no-quotes if it is part of a word");
    }
}

/* Where a list of numbers that starts here ends, if it does so on this line; or 0. */
static uint64_t list_end(struct cells *cells)
{
    struct scan_place start = cells->scan.place;
    uint64_t end =
        brackets_at_numbers(&cells->scan) && brackets_skip(&cells->scan, true) ? cells->scan.place.offset : 0;
    cells->scan.place = start;
    return end;
}

static void try_list(struct cells *cells, struct cell *cell)
{
    uint64_t end = list_end(cells);
    cell->list = end;
    cell->list_place = cells->scan.place;
    while (cells->scan.place.offset < end)
        append(cells, cell, peek(cells, 0));
}

static bool ends_cell(struct cells *cells, struct cell *cell)
{
    cell->text[cell->length] = '\0';
    size_t digits = strspn(cell->text, "0123456789+-.,eE \t");
    return at_comment(cells, cells->scan.place.column + (cell->length != 0),
                      !cell->length || digits < cell->length);
}

void cells_next(struct cells *cells, struct cell *cell)
{
    struct scan_place *place = &cells->scan.place;
    uint64_t start = place->offset;
    cell->length = 0;
    cell->too_long = cell->quoted = cell->list = false;
    skip_padding(cells);
    bool after_blank = place->column && (place->offset > start || cells->separator == '\t');
    int c = peek(cells, 0);
    if (c == '"' && !cells->words && cells->options->quotes != TABLE_NO)
        try_quoted(cells, cell);
    else if ((c == '[' || c == '{') && !cells->words)
        try_list(cells, cell);
    after_blank &= !cell->length;
    while (!scan_ends_line(c = peek(cells, 0)) && c != cells->separator &&
           !(c == '#' && after_blank && ends_cell(cells, cell))) {
        after_blank = is_padding(cells, c);
        if (after_blank && cells->separator == CELLS_BLANKS)
            break;
        cell->list &= after_blank;
        append(cells, cell, c);
    }
    while (cell->length && isspace((unsigned char)cell->text[cell->length - 1]))
        cell->length--;
    cell->text[cell->length] = '\0';

    place->column++;
    if (cells->separator == CELLS_BLANKS) {
        skip_padding(cells);
        c = peek(cells, 0);
        cell->last =
            scan_ends_line(c) || (c == '#' && at_comment(cells, place->column, cells->options->last_column));
    } else {
        cell->last = c != cells->separator;
        place->offset += !cell->last;
    }
    if (cell->last)
        scan_skip_line(&cells->scan);
}

/* With no cells to count yet, a # is a comment unless numbers follow a label that it could be part of. */
static bool at_likely_comment(struct cells *cells, int last_mark)
{
    enum table_choice choice = cells->options->comments;
    char token[TOKEN_BYTES];
    size_t length = scan_peek_text(&cells->scan, ANY_SEPARATOR, token, sizeof token);
    if (choice == TABLE_NO || token_is_missing(token) || peek(cells, 1) == ',' || peek(cells, 1) == ';')
        return false;
    return choice == TABLE_YES || (length == 1 && isdigit(last_mark)) || !line_has_number(cells);
}

/* Moves to the last byte of the quoted cell or the list that starts here, if one does. */
static void skip_enclosed(struct cells *cells, int c)
{
    struct scan_place start = cells->scan.place;
    struct cell cell = {0};
    uint64_t end = c == '[' || c == '{' ? list_end(cells) : 0;
    if (c == '"' && cells->options->quotes != TABLE_NO) {
        cells->scan.place.offset++;
        cells->one_line = cells->options->quotes == TABLE_DETECT && line_has_number(cells) &&
                          !brackets_at_numbers(&cells->scan);
        end = take_quoted(cells, &cell) ? cells->scan.place.offset : 0;
        cells->one_line = false;
    }
    cells->scan.place.offset = end ? end - 1 : start.offset;
}

int cells_guess_separator(struct cells *cells)
{
    bool semicolon = false, comma = false, sure_comma = false, tab = false, inner_tab = false,
         bare_tab = false, words = false;
    int previous = '\n', c;
    for (int gap = 0, last_mark = 0; !scan_ends_line(c = peek(cells, 0));
         previous = c, cells->scan.place.offset++) {
        if (c == '#' && last_mark && isspace(previous) && at_likely_comment(cells, last_mark))
            break;
        tab |= c == '\t';
        if (isblank(c)) {
            gap = gap == '\t' ? gap : c;
            sure_comma |= previous == ',';
            continue;
        }
        if (!last_mark || strchr(ANY_SEPARATOR, previous))
            skip_enclosed(cells, c);
        semicolon |= c == ';';
        comma |= c == ',';
        sure_comma |= (c == ',' && previous == '"') || (c == '"' && previous == ',');
        words |= gap && last_mark;
        inner_tab |= gap == '\t' && last_mark;
        bare_tab |= gap == '\t' && last_mark && !strchr(",;", last_mark) && !strchr(",;", c);
        gap = 0;
        last_mark = c;
    }
    scan_skip_line(&cells->scan);
    /* A tab that follows no other separator is one itself. Beside it or a semicolon, a comma is part of a
     * number or of a label. */
    if (bare_tab)
        return '\t';
    if (semicolon)
        return ';';
    if (sure_comma || (comma && !inner_tab && !cells->options->decimal_comma))
        return ',';
    if (inner_tab || (tab && !words))
        return '\t';
    return words ? CELLS_BLANKS : 0;
}
