/* Finds a table's separator, header and columns. Main thread. */
#include "client/cli/file/layout.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/numeral.h"

static bool is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

bool layout_is_missing(const char *text)
{
    static const char *const words[] = {"NA",  "N/A", "<NA>", "NaT", "null", "None",
                                        "nil", "-",   "--",   "?",   NULL};
    return is_one_of(text, words) || cells_is_error_value(text);
}

bool layout_is_ordinal(const struct cell *cell, uint64_t *value)
{
    if (!cell->length || cell->length > 18 || strspn(cell->text, "0123456789") != cell->length)
        return false;
    *value = strtoull(cell->text, NULL, 10);
    return true;
}

/* Full-width digits count: East Asian keyboards type them. */
static bool starts_with_digit(const char *text)
{
    return isdigit((unsigned char)*text) ||
           (strncmp(text, "\xef\xbc", 2) == 0 && (unsigned char)text[2] >= 0x90 &&
            (unsigned char)text[2] <= 0x99);
}

/* A name has a letter before any digit. So a mistyped number, "$5" or a date is never passed over as a
 * header. */
static bool is_name(const char *text)
{
    if (layout_is_missing(text))
        return false;
    for (; *text && !starts_with_digit(text); text++) {
        if (isalpha((unsigned char)*text))
            return true;
    }
    return !*text;
}

void layout_survey(struct cells *cells, struct layout_row *row)
{
    struct cell cell;
    struct number number;
    *row = (struct layout_row){.line = cells->place.line, .counts = true};
    do {
        uint64_t column = row->cells++, value = 0;
        cells_next(cells, &cell);
        if (!cell.length)
            continue;
        row->counts &= layout_is_ordinal(&cell, &value);
        if (!row->end) {
            row->begin = column;
            row->counts_from = value;
            row->first = cell;
        }
        row->counts &= value == row->counts_from + column - row->begin;
        bool is_number = numeral_parse(cell.text, &number) != NUMERAL_NOT_A_NUMBER;
        row->numbers += is_number;
        row->names += !is_number && is_name(cell.text);
        row->end = column + 1;
    } while (!cell.last);
}

/* The second row decides, since a header's names may hold any mark. */
static int find_separator(struct cells *cells, const struct table_options *options)
{
    int declared = cells_declared_separator(cells);
    if (options->separator || declared)
        return options->separator ? options->separator : declared;
    struct cells_place start = cells->place;
    int separator = 0;
    for (int row = 0; row < 2 && cells_next_row(cells); row++) {
        int guess = cells_guess_separator(cells, options->decimal_comma);
        bool mixed_blanks = row && guess == '\t' && separator == CELLS_BLANKS;
        separator = guess && !mixed_blanks ? guess : separator;
    }
    cells->place = start;
    return separator ? separator : CELLS_BLANKS;
}

/* Gives the next row without moving past it. False at the end of the text. */
static bool preview(struct cells *cells, struct layout_row *row, struct cells_place *after)
{
    if (!cells_next_row(cells))
        return false;
    struct cells_place start = cells->place;
    layout_survey(cells, row);
    *after = cells->place;
    cells->place = start;
    return true;
}

/* After a line of names: fails if more such lines come before the numbers, or if that one was a title. */
static int check_titles(struct cells *cells, const struct layout_row *first, struct error *error)
{
    struct cells_place start = cells->place, after;
    struct layout_row row;
    bool titles = false, found;
    while ((found = preview(cells, &row, &after)) && !row.numbers) {
        titles |= row.names || (first->end == 1 && row.cells > 1);
        cells->place = after;
    }
    cells->place = start;
    if (!titles || !found)
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64
                     ": titles or several header rows come before the numbers on line %" PRIu64
                     "; give --skip %" PRIu64 " to pass over them",
                     first->line, row.line, row.line - 1);
}

static int check_header(const struct cells *cells, const struct table_options *options,
                        const struct layout_row *header, const struct layout_row *row, struct error *error)
{
    static const char *const index_names[] = {"index", "idx", "id", "row", "#", "Unnamed: 0", NULL};
    bool unnamed = header->begin > row->begin;
    if (options->index == TABLE_DETECT && row->end - row->begin > 1 &&
        (unnamed || is_one_of(header->first.text, index_names)))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 ": the first column %s%.40s, so it looks like an index column; give "
                         "--index to leave it out, or --no-index to keep it",
                         header->line, unnamed ? "has no name" : "is named ",
                         unnamed ? "" : header->first.text);
    if (options->header == TABLE_DETECT && options->index == TABLE_DETECT && header->end < row->end &&
        !row->names)
        return error_set(
            error, ERROR_BAD_ARGUMENT,
            "line %" PRIu64 " names %" PRIu64 " column%s but line %" PRIu64 " has %" PRIu64
            "; give --index if the first is an index column, %sor --header to pass over line %" PRIu64,
            header->line, header->end, header->end == 1 ? "" : "s", row->line, row->end,
            cells->separator == ',' ? "--decimal-comma if the commas are decimal commas, " : "",
            header->line);
    return 0;
}

static int no_numbers(const struct layout_row *header, struct error *error)
{
    if (!header)
        return error_set(error, ERROR_BAD_ARGUMENT, "it has no numbers");
    return error_set(error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ": '%.40s' is not a number, and none follow",
                     header->line, header->first.text);
}

int layout_find(struct cells *cells, const struct table_options *options, struct layout *layout,
                struct error *error)
{
    struct layout_row first, second = {0};
    struct cells_place after_first, after_second;
    *layout = (struct layout){0};
    while (cells->place.line <= options->skip_lines && cells->place.offset < cells->file->size_bytes &&
           !cells->error.code)
        cells_skip_line(cells);
    cells->separator = find_separator(cells, options);

    for (;; cells->place = after_first) {
        if (!preview(cells, &first, &after_first))
            return no_numbers(NULL, error);
        if (first.end || first.cells == 1 || options->empty)
            break;
        layout->empty_line = layout->empty_line ? layout->empty_line : first.line;
    }
    struct cells_place start = cells->place;
    cells->place = after_first;
    bool more = preview(cells, &second, &after_second);

    layout->header = options->header == TABLE_DETECT ? first.names && first.names == first.end - first.begin
                                                     : options->header == TABLE_YES;
    if (options->header == TABLE_DETECT && layout->header && check_titles(cells, &first, error))
        return -1;
    /* pandas writes ",0,1" over an index and columns that have no names. */
    if (options->header == TABLE_DETECT && more && first.end && first.counts && first.counts_from == 0) {
        layout->header = first.begin > second.begin && !options->empty;
        /* 0, 1, 2 over 3, 4, 5 is only counting. */
        bool goes_on = second.counts && second.counts_from == first.end - first.begin;
        layout->numbered_header = !layout->header && !goes_on;
    }
    const struct layout_row *row = layout->header ? &second : &first;
    if (layout->header && !more)
        return no_numbers(&first, error);
    if (layout->header && !options->last_column && check_header(cells, options, &first, &second, error))
        return -1;
    if (!layout->header)
        cells->place = start;

    layout->first_line = row->line;
    layout->first_cells = row->cells;
    layout->begin = row->begin;
    layout->end = row->end;
    if (layout->header && cells->separator != CELLS_BLANKS) { /* a named column is no margin */
        layout->begin = first.begin < row->begin ? first.begin : row->begin;
        if (first.end > row->end)
            layout->end = options->header == TABLE_YES && first.end > row->cells ? row->cells : first.end;
    }
    if (!row->end || (options->empty && !layout->header)) {
        layout->begin = 0;
        layout->end = row->cells;
    }
    if (options->last_column) {
        layout->begin = options->first_column - 1;
        layout->end = options->last_column;
    }
    if (options->index == TABLE_YES && ++layout->begin == layout->end)
        return error_set(error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ": there is no column but the index",
                         row->line);
    return 0;
}
