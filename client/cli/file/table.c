/* Turns a table's cells into elements, and says why when it cannot. Main thread. */
#include "client/cli/file/table.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/brackets.h"
#include "client/cli/file/layout.h"
#include "client/cli/file/numeral.h"
#include "client/cli/file/rows.h"
#include "client/cli/file/token.h"
#include "client/cli/file/words.h"

struct table {
    struct table_options options;
    struct table_notes *notes;
    struct error *error;
    struct spool *elements;
    struct layout layout;
    uint64_t rows, line, column;
    /* Of this row and of the first: how many elements it gives, and a digest of how many each cell does. */
    struct extent {
        uint64_t elements, digest;
    } extent, first_extent;
    bool in_brackets;
    uint64_t empty_line; /* where the rows of empty cells since the last numbers began, or 0 */
    bool rounded;
    /* True of everything read so far. These are the traces that pandas and decimal commas leave. */
    bool first_column_counts, integers_only, later_rows_decimal;
    size_t block_bytes;
    char block[1 << 16];
    struct cells cells;
};

__attribute__((format(printf, 2, 3))) static void note(struct table_notes *notes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (notes->count < TABLE_NOTES)
        vsnprintf(notes->text[notes->count++], sizeof notes->text[0], format, arguments);
    va_end(arguments);
}

void table_note_rounding(struct table_notes *notes, const char *where, const char *number, enum dtype dtype)
{
    note(notes, "%s: the integer %.40s was rounded to fit %s; --dtype chooses another type", where, number,
         dtype_name(dtype));
}

const char *table_advise_dtype(const struct table_options *options)
{
    return options->dtype_fixed ? "" : "; choose another type with --dtype";
}

static const char *advise_filling(const struct table_options *options)
{
    return options->exact    ? "fill it"
           : options->finite ? "fill it, or give --empty 0"
                             : "fill it, or give --empty nan or --empty 0";
}

static int refuse_empty(const struct table *table, uint64_t line, uint64_t column)
{
    return error_set(table->error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64 ", column %" PRIu64 ": the cell is empty; %s", line, column + 1,
                     advise_filling(&table->options));
}

static int refuse_ragged(const struct table *table, uint64_t cells, uint64_t expected)
{
    bool maybe_decimal = table->cells.separator == ',' && table->integers_only;
    return error_set(table->error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64 " has %" PRIu64 " column%s but the table has %" PRIu64
                     "; rows must be of one length%s%s",
                     table->line, cells, cells == 1 ? "" : "s", expected,
                     maybe_decimal ? " (if the commas are decimal commas, give --decimal-comma)" : "",
                     table->cells.saw_hash ? " (--comments or --no-comments says what a # means)" : "");
}

static const char *advise(const struct table *table, const char *text)
{
    size_t length = strlen(text);
    if (table->in_brackets)
        return "a list must hold plain numbers, with commas or blanks between them";
    if (table->options.decimal_comma && strchr(text, '.'))
        return "with --decimal-comma a point would group thousands; save plain numbers";
    if (strspn(text, "0123456789+-eE, ") == length && strchr(text, ',') && !table->options.decimal_comma)
        return "if that is a decimal comma, give --decimal-comma; if it groups thousands, save plain numbers";
    if (strspn(text, "0123456789+-.eE ") == length && strchr(text, ' '))
        return table->cells.separator == ','
                   ? "if the commas are decimal commas, give --decimal-comma; otherwise use one separator, "
                     "and do not group digits"
                   : "give --separator space if blanks part the cells; otherwise do not group digits";
    if (strspn(text, "0123456789+-., '\xc2\xa0\xe2\x80\xaf") == length && strpbrk(text, ", '\xa0\xaf"))
        return "its digits are grouped; save plain numbers";
    if (strncmp(text, "\xe2\x88\x92", 3) == 0)
        return "it has a typographic minus sign; use -";
    if (strchr(text, '#') && table->options.comments == TABLE_DETECT)
        return "give --comments if the # starts a comment, or --columns to leave out a column of text";
    if (strpbrk(text, "[]{}"))
        return "a list must be all of its cell, hold only numbers, and be in quotes if it spans lines";
    if (strpbrk(text, "|;\t") || strchr(text, ',') != strrchr(text, ','))
        return "name the separator with --separator";
    if (table->rows == 0 && !table->layout.header)
        return "give --header if this line is a header, --skip N to pass over N lines of titles, or "
               "--columns to leave out a column of text";
    if (table->rows == 0)
        return "a cell must be a plain number, with no unit or other mark; --columns leaves out a column of "
               "text";
    return "a cell must be a plain number, with no unit or other mark";
}

static int refuse_cell(const struct table *table, const char *text, enum numeral_result result)
{
    char cause[256], where[32] = "";
    if (table->layout.end)
        snprintf(where, sizeof where, ", column %" PRIu64, table->column + 1);
    if (result == NUMERAL_DOES_NOT_FIT)
        snprintf(cause, sizeof cause, "does not fit %s%s", dtype_name(table->options.dtype),
                 table_advise_dtype(&table->options));
    else if (result == NUMERAL_ROUNDED)
        snprintf(cause, sizeof cause, "may have been rounded; save it as an integer, with every digit");
    else if (token_is_missing(text))
        snprintf(cause, sizeof cause, "is not a number: it marks a missing value; %s",
                 advise_filling(&table->options));
    else
        snprintf(cause, sizeof cause, "is not a number: %s", advise(table, text));
    return error_set(table->error, ERROR_BAD_ARGUMENT, "line %" PRIu64 "%s: '%.60s' %s", table->line, where,
                     text, cause);
}

static enum numeral_result parse_pointed(const struct table *table, const char *text, void *element)
{
    enum numeral_result result = numeral_store(text, table->options.dtype, element);
    return !result && table->options.exact && numeral_may_be_rounded(text) ? NUMERAL_ROUNDED : result;
}

static enum numeral_result parse(const struct table *table, const char *text, void *element)
{
    char pointed[CELL_BYTES];
    if (!table->options.decimal_comma || table->in_brackets)
        return parse_pointed(table, text, element);
    if (strchr(text, '.'))
        return NUMERAL_NOT_A_NUMBER;
    snprintf(pointed, sizeof pointed, "%s", text);
    char *comma = strchr(pointed, ',');
    if (comma)
        *comma = '.';
    return parse_pointed(table, pointed, element);
}

static int flush(struct table *table)
{
    size_t length = table->block_bytes;
    table->block_bytes = 0;
    return spool_write(table->elements, table->elements->size_bytes, table->block, length, table->error);
}

static int store(struct table *table, const char *text)
{
    const struct table_options *options = &table->options;
    void *element = table->block + table->block_bytes;
    enum numeral_result result = parse(table, text, element);
    if (result == NUMERAL_NOT_A_NUMBER && options->empty && (!*text || token_is_missing(text))) {
        if (numeral_store(options->empty, options->dtype, element) > NUMERAL_ROUNDED)
            return refuse_cell(table, options->empty, NUMERAL_DOES_NOT_FIT);
    } else if (!*text) {
        return refuse_empty(table, table->line, table->column);
    } else if (result > NUMERAL_ROUNDED || (result == NUMERAL_ROUNDED && options->exact)) {
        return refuse_cell(table, text, result);
    } else if (result == NUMERAL_ROUNDED && !options->dtype_chosen && !table->rounded) {
        char where[32];
        snprintf(where, sizeof where, "line %" PRIu64, table->line);
        table_note_rounding(table->notes, where, text, options->dtype);
        table->rounded = true;
    }
    table->block_bytes += dtype_size(options->dtype);
    return table->block_bytes == sizeof table->block ? flush(table) : 0;
}

static int store_listed(void *context, const char *text)
{
    struct table *table = context;
    table->line = table->cells.scan.place.line;
    return store(table, text);
}

static int read_brackets(struct table *table, struct shape *shape)
{
    table->in_brackets = true;
    int result = brackets_read(&table->cells.scan, store_listed, table, shape);
    table->in_brackets = false;
    return result;
}

static int store_list(struct table *table, const struct cell *cell, uint64_t *count)
{
    struct scan *scan = &table->cells.scan;
    struct scan_place after = scan->place;
    struct shape shape;
    if (table->options.decimal_comma)
        return scan_fail(scan, table->line,
                         ": a list's numbers cannot have decimal commas; leave out --decimal-comma");
    scan->place = cell->list_place;
    if (read_brackets(table, &shape))
        return -1;
    if (cell->quoted && scan_skip_space(scan) != '"')
        return refuse_cell(table, cell->text, NUMERAL_NOT_A_NUMBER);
    scan->place = after;
    shape_count(&shape, count);
    return 0;
}

static int store_cell(struct table *table, const struct cell *cell)
{
    uint64_t count = 1;
    if (cell->too_long && !cell->list)
        return scan_fail(&table->cells.scan, table->line,
                         ": a cell is longer than 511 bytes; give --separator if that is an unusual one, or "
                         "--columns to leave out a column of text");
    if (cell->list ? store_list(table, cell, &count) : store(table, cell->text))
        return -1;
    table->extent.elements += count;
    table->extent.digest = table->extent.digest * 1000003 + count;
    return 0;
}

/* Rows of as many cells may still differ in their lists. */
static int check_extent(struct table *table)
{
    if (!table->rows)
        table->first_extent = table->extent;
    if (table->extent.elements == table->first_extent.elements &&
        table->extent.digest == table->first_extent.digest)
        return 0;
    return error_set(table->error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64 " gives %" PRIu64 " numbers and line %" PRIu64 " gives %" PRIu64
                     "; the lists of a column must be of one length",
                     table->line, table->extent.elements, table->layout.first_line,
                     table->first_extent.elements);
}

static bool might_have_decimal_commas(const struct table *table)
{
    return table->cells.separator == ',' && !table->options.separator && !table->options.decimal_comma &&
           !table->layout.header && table->integers_only;
}

static int observe(struct table *table, const struct cell *cell, uint64_t column)
{
    uint64_t value;
    const char *digits = cell->text + (cell->text[0] == '-' && column == 0);
    if (table->first_column_counts && column == table->layout.begin)
        table->first_column_counts = token_is_ordinal(cell->text, &value) && value == table->rows;
    if (table->integers_only)
        table->integers_only = cell->length && !digits[strspn(digits, "0123456789")];
    if (table->later_rows_decimal && table->rows)
        table->later_rows_decimal = strpbrk(cell->text, ".,eE") != NULL;
    if (column && cell->length > 1 && cell->text[0] == '0' && might_have_decimal_commas(table))
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 ": the comma before '%.40s' looks like a decimal comma or groups "
                         "thousands; give --decimal-comma, or --separator , if it parts two numbers",
                         table->line, cell->text);
    return 0;
}

/* A spreadsheet saves such rows below a table. Between two rows of numbers they are missing values. */
static bool skip_empty_row(struct table *table)
{
    struct scan_place start = table->cells.scan.place;
    struct row row;
    rows_survey(&table->cells, &row);
    if (row.end || row.cells == 1 || table->options.empty) {
        table->cells.scan.place = start;
        return false;
    }
    table->empty_line = table->empty_line ? table->empty_line : row.line;
    return true;
}

static int read_row(struct table *table)
{
    const struct layout *layout = &table->layout;
    struct scan_place start = table->cells.scan.place;
    struct cell cell;
    uint64_t column = 0, last_filled = 0;
    table->line = start.line;
    table->extent = (struct extent){0};
    cells_next(&table->cells, &cell);
    if (!cell.length) {
        table->cells.scan.place = start;
        if (skip_empty_row(table))
            return 0;
        cells_next(&table->cells, &cell);
    }
    if (table->empty_line)
        return refuse_empty(table, table->empty_line, layout->begin);
    if (table->cells.words && !cell.last)
        words_skip_rest(&table->cells);
    for (;; cells_next(&table->cells, &cell), column++) {
        table->column = column;
        bool is_index = table->options.index == TABLE_YES && column + 1 == layout->begin;
        if (column >= layout->begin && column < layout->end) {
            if (observe(table, &cell, column) || store_cell(table, &cell))
                return -1;
        } else if (cell.length && !is_index && !table->options.last_column) {
            if (column < layout->begin)
                return refuse_empty(table, layout->first_line, column);
            last_filled = column + 1;
        }
        if (cell.last)
            break;
    }
    if (table->options.last_column && column + 1 != layout->first_cells)
        return refuse_ragged(table, column + 1, layout->first_cells);
    if (last_filled && last_filled <= layout->first_cells)
        return refuse_empty(table, layout->first_line, layout->end);
    if (last_filled || column + 1 < layout->end)
        return refuse_ragged(table, last_filled ? last_filled : column + 1, layout->end);
    if (check_extent(table))
        return -1;
    table->rows++;
    return 0;
}

/* What only the whole table shows. */
static int judge(struct table *table, uint64_t columns)
{
    const struct layout *layout = &table->layout;
    bool delimited = table->cells.separator != CELLS_BLANKS && columns > 1;
    if (layout->declared_rows && layout->declared_rows != table->rows)
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64 " declares %" PRIu64 " words but %" PRIu64
                         " follow; give --skip %" PRIu64 " to read those that are there",
                         layout->first_line - 1, layout->declared_rows, table->rows, layout->first_line - 1);
    if (layout->numbered_header && table->rows > 1 && (delimited || table->later_rows_decimal))
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64
                         " is %s, as in the header that pandas writes for unnamed columns; give "
                         "--header to pass over it, or --no-header to keep it",
                         layout->first_line, columns > 1 ? "0, 1, ..." : "0");
    if (table->options.index == TABLE_DETECT && !table->options.last_column && delimited &&
        table->first_column_counts && table->rows > (table->integers_only ? 2 : 1))
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64
                         ": the first column counts 0, 1, ..., so it looks like an index column; "
                         "give --index to leave it out, or --no-index to keep it",
                         layout->first_line);
    if (columns == 2 && layout->first_cells == 2 && might_have_decimal_commas(table))
        note(table->notes,
             "line %" PRIu64
             ": read as two columns of integers; give --decimal-comma if it is one column with "
             "decimal commas, or --separator , if not",
             layout->first_line);
    if (layout->empty_line || table->empty_line)
        note(table->notes, "line %" PRIu64 ": left out rows of empty cells; --empty nan keeps them",
             layout->empty_line ? layout->empty_line : table->empty_line);
    if (!layout->header && !table->options.last_column &&
        layout->first_cells > columns + (table->options.index == TABLE_YES))
        note(table->notes, "line %" PRIu64 ": left out columns of empty cells; --empty nan keeps them",
             layout->first_line);
    return 0;
}

static int read_rows(struct table *table, struct shape *shape)
{
    if (layout_find(&table->cells, &table->options, &table->layout, table->error))
        return -1;
    while (rows_next(&table->cells)) {
        if (read_row(table))
            return -1;
    }
    if (!table->rows)
        return refuse_empty(table, table->layout.first_line, 0);
    uint64_t columns = table->first_extent.elements;
    bool is_record = table->options.exact && table->layout.header;
    *shape = (table->rows == 1 && !is_record) || columns == 1 ? (struct shape){1, {table->rows * columns}}
                                                              : (struct shape){2, {table->rows, columns}};
    return judge(table, table->layout.end - table->layout.begin);
}

static bool next_line_starts_with_word(struct scan *scan)
{
    char word[64];
    scan_skip_line(scan);
    return scan_peek_text(scan, " \t,", word, sizeof word) && isalpha((unsigned char)*word) &&
           token_is_name(word);
}

/* Moves to the opening bracket if the text is one array, whole or cut short. Several are a table's cells, and
 * word vectors may start with a bracket of their own. */
static bool at_array(struct scan *scan)
{
    struct scan_place start = scan->place;
    while (scan_skip_space(scan) == '#' && scan_peek(scan, 1) == ' ')
        scan_skip_line(scan);
    bool is_array = scan_peek(scan, 0) == '[';
    struct scan_place opening = scan->place;
    if (is_array && brackets_skip(scan, false)) {
        is_array = scan_skip_space(scan) == EOF;
    } else if (is_array) {
        scan->place = opening;
        is_array = !next_line_starts_with_word(scan);
    }
    scan->place = is_array ? opening : start;
    return is_array;
}

static void refuse_json_object(struct cells *cells)
{
    struct scan *scan = &cells->scan;
    struct scan_place start = scan->place;
    if (!cells_have_labels(cells) && scan_skip_space(scan) == '{') {
        scan->place.offset++;
        if (scan_skip_space(scan) == '"')
            scan_fail(scan, start.line,
                      ": JSON objects are not read; pick out the numbers, as in `jq -c .KEY FILE | gpucomm "
                      "put NAME -`");
    }
    scan->place = start;
}

int table_read(const struct spool *file, const struct table_options *options, struct spool *elements,
               struct shape *shape, struct table_columns *columns, struct table_notes *notes,
               struct error *error)
{
    struct table *table = calloc(1, sizeof *table);
    if (!table)
        return error_set(error, ERROR_NO_MEMORY, "out of memory");
    table->options = *options;
    table->notes = notes;
    table->error = error;
    table->elements = elements;
    table->first_column_counts = table->integers_only = table->later_rows_decimal = true;
    cells_init(&table->cells, file, &table->options);
    struct scan *scan = &table->cells.scan;
    while (scan->place.line <= options->skip_lines && scan_peek(scan, 0) != EOF)
        scan_skip_line(scan);
    refuse_json_object(&table->cells);
    bool is_array = at_array(scan);
    int result = (is_array ? read_brackets(table, shape) : read_rows(table, shape)) ? -1 : flush(table);
    if (!is_array)
        *columns = (struct table_columns){table->layout.first_filled, table->layout.begin + 1};
    /* Text that could not be cut into cells seems to end early, and so explains any other error. */
    if (table->cells.scan.error.code) {
        *error = table->cells.scan.error;
        result = -1;
    }
    free(table);
    return result;
}
