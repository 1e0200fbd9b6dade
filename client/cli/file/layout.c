/* Finds a table's separator, header and columns. Main thread. */
#include "client/cli/file/layout.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/file/rows.h"
#include "client/cli/file/token.h"
#include "client/cli/file/words.h"

static uint64_t count_cells(struct cells *cells, struct scan_place start, int separator)
{
    struct scan_place before = cells->scan.place;
    struct row row;
    cells->scan.place = start;
    cells->separator = separator;
    cells->one_line = true;
    rows_survey(cells, &row);
    cells->one_line = false;
    cells->separator = CELLS_BLANKS;
    cells->scan.place = before;
    return row.cells;
}

static bool cuts_alike(struct cells *cells, const struct scan_place rows[2], int separator)
{
    return count_cells(cells, rows[0], separator) == count_cells(cells, rows[1], separator);
}

/* The second row decides, since a header's names may hold any mark; but so may a label, if only the first
 * row's separator cuts both alike. Lines that start with # count only if there are no others. */
static int guess_separator(struct cells *cells)
{
    int separator = 0, of_hashes = 0, row = 0;
    struct scan_place starts[2];
    for (int mark; row < 2 && (mark = cells_next_line(cells)) != EOF;) {
        if (mark == '#' && cells->options->comments != TABLE_NO) {
            struct scan_place start = cells->scan.place;
            bool spaced = scan_peek(&cells->scan, 1) == ' ';
            if (!spaced || !of_hashes)
                of_hashes = cells_guess_separator(cells);
            cells->scan.place = start;
            scan_skip_line(&cells->scan);
            continue;
        }
        starts[row] = cells->scan.place;
        int guess = cells_guess_separator(cells);
        if (row && guess && guess != separator && separator && separator != CELLS_BLANKS &&
            cuts_alike(cells, starts, separator) && !cuts_alike(cells, starts, guess))
            return separator;
        bool mixed_blanks = row++ && guess == '\t' && separator == CELLS_BLANKS;
        separator = guess && !mixed_blanks ? guess : separator;
    }
    return row ? separator : of_hashes;
}

static void find_dialect(struct cells *cells, struct table_options *options, struct layout *layout)
{
    int declared = cells_declared_separator(cells);
    if (!declared && words_detect(cells, &layout->declared_rows)) {
        options->index = options->last_column ? TABLE_NO : TABLE_YES;
        if (layout->declared_rows || options->header == TABLE_DETECT)
            options->header = TABLE_NO;
    } else {
        struct scan_place start = cells->scan.place;
        int separator = options->separator ? options->separator
                        : declared         ? declared
                                           : guess_separator(cells);
        cells->separator = separator ? separator : CELLS_BLANKS;
        cells->scan.place = start;
    }
    rows_measure(cells);
}

/* Gives the next row without moving past it. False at the end of the text. */
static bool preview(struct cells *cells, struct row *row, struct scan_place *after)
{
    if (!rows_next(cells))
        return false;
    struct scan_place start = cells->scan.place;
    rows_survey(cells, row);
    *after = cells->scan.place;
    cells->scan.place = start;
    return true;
}

/* After a line of names: fails if more such lines come before the numbers, or if that one was a title. */
static int check_titles(struct cells *cells, const struct row *first, struct error *error)
{
    struct scan_place start = cells->scan.place, after;
    struct row row;
    bool titles = false, found;
    while ((found = preview(cells, &row, &after)) && !row.numbers) {
        titles |= row.names || (first->end == 1 && row.cells > 1);
        cells->scan.place = after;
    }
    cells->scan.place = start;
    if (!titles || !found)
        return 0;
    return error_set(error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64
                     ": titles or several header rows come before the numbers on line %" PRIu64
                     "; give --skip %" PRIu64 " to pass over them",
                     first->line, row.line, row.line - 1);
}

static int check_header(const struct cells *cells, const struct table_options *options,
                        const struct row *header, const struct row *row, struct error *error)
{
    bool unnamed = header->begin > row->begin;
    if (options->index == TABLE_DETECT && row->end - row->begin > 1 &&
        (unnamed || token_is_index_name(header->first.text)))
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

static int no_numbers(const struct row *header, struct error *error)
{
    if (!header)
        return error_set(error, ERROR_BAD_ARGUMENT, "it has no numbers");
    return error_set(error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ": '%.40s' is not a number, and none follow",
                     header->line, header->first.text);
}

/* Turns the options' column name into a number. It does not move, and leaves the dialect to be found again: a
 * table is cut differently once some of its columns may hold anything. */
static int find_named_column(struct cells *cells, struct table_options *options, struct error *error)
{
    struct scan_place start = cells->scan.place, after;
    struct row header = {0}, row;
    struct cell cell = {0};
    uint64_t found = 0, matches = 0;
    find_dialect(cells, options, &(struct layout){0});
    while (preview(cells, &header, &after) && !header.end)
        cells->scan.place = after;
    for (uint64_t column = 1; !cell.last; column++) {
        cells_next(cells, &cell);
        if (strcasecmp(cell.text, options->column_name) == 0 && !matches++)
            found = column;
    }
    if (!header.end || !preview(cells, &row, &after))
        return no_numbers(header.end ? &header : NULL, error);
    if (matches != 1)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 " has %s column named '%.60s'; give its number%s", header.line,
                         matches ? "more than one" : "no", options->column_name,
                         matches ? "" : ", or --skip N to pass over N lines of titles");
    if (header.cells < row.end)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 " names %" PRIu64 " columns but line %" PRIu64 " has %" PRIu64
                         "; give the number of the column '%.60s'",
                         header.line, header.cells, row.line, row.end, options->column_name);
    options->first_column = options->last_column = found;
    options->header = TABLE_YES;
    options->index = TABLE_NO;
    cells->scan.place = start;
    cells_reset(cells);
    return 0;
}

int layout_find(struct cells *cells, struct table_options *options, struct layout *layout,
                struct error *error)
{
    struct row first, second = {0};
    struct scan_place after_first, after_second;
    *layout = (struct layout){0};
    if (options->column_name && find_named_column(cells, options, error))
        return -1;
    find_dialect(cells, options, layout);

    for (;; cells->scan.place = after_first) {
        if (!preview(cells, &first, &after_first))
            return no_numbers(NULL, error);
        if (first.end || first.cells == 1 || options->empty)
            break;
        layout->empty_line = layout->empty_line ? layout->empty_line : first.line;
    }
    if (options->header == TABLE_YES && options->comments == TABLE_DETECT && first.line > 1 &&
        cells->titles_line + 1 == first.line && first.numbers == first.end &&
        !(first.counts && !first.counts_from))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64
                         " could be the header or a comment; leave out --header to keep line %" PRIu64
                         ", or give --comments to pass over both",
                         cells->titles_line, first.line);
    struct scan_place start = cells->scan.place;
    cells->scan.place = after_first;
    bool more = preview(cells, &second, &after_second);

    layout->header = options->header == TABLE_DETECT ? first.names && first.names == first.end - first.begin
                                                     : options->header == TABLE_YES;
    /* A label before empty cells names no column. */
    uint64_t labels = options->last_column ? options->first_column - 1 : options->index == TABLE_YES;
    if (options->header == TABLE_DETECT && first.end <= labels && first.cells > labels &&
        (!more || second.numbers))
        layout->header = false;
    if (options->header == TABLE_DETECT && layout->header && check_titles(cells, &first, error))
        return -1;
    /* pandas writes ",0,1" over an index and columns that have no names. */
    if (options->header == TABLE_DETECT && more && first.end && first.counts && first.counts_from == 0) {
        layout->header = first.begin > second.begin && !options->empty;
        /* 0, 1, 2 over 3, 4, 5 is only counting. */
        bool goes_on = second.counts && second.counts_from == first.end - first.begin;
        layout->numbered_header = !layout->header && !goes_on;
    }
    const struct row *row = layout->header ? &second : &first;
    if (layout->header && !more)
        return no_numbers(&first, error);
    if (layout->header && !options->last_column && check_header(cells, options, &first, &second, error))
        return -1;
    if (!layout->header)
        cells->scan.place = start;

    layout->first_line = row->line;
    layout->first_cells = row->cells;
    layout->first_filled = first.end > row->end && first.end <= row->cells ? first.end : row->end;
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
    if (options->last_column > row->cells)
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 " has %" PRIu64 " column%s, too few for --columns", row->line,
                         row->cells, row->cells == 1 ? "" : "s");
    if (options->last_column) {
        layout->begin = options->first_column - 1;
        layout->end = options->last_column;
    }
    if (options->index == TABLE_YES && ++layout->begin == layout->end)
        return error_set(error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ": there is no column but the index",
                         row->line);
    return 0;
}
