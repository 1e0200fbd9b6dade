/* Turns a table's cells into elements, and says why when it cannot. Main thread. */
#include "client/cli/file/table.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/layout.h"
#include "client/cli/file/numeral.h"

struct table {
    const struct table_options *options;
    struct table_notes *notes;
    struct error *error;
    struct spool *elements;
    struct layout layout;
    uint64_t rows, line;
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

static int refuse_empty(const struct table *table, uint64_t line, uint64_t column)
{
    return error_set(table->error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64 ", column %" PRIu64
                     ": the cell is empty; fill it, or give --empty nan or "
                     "--empty 0",
                     line, column + 1);
}

static int refuse_ragged(const struct table *table, uint64_t cells, uint64_t expected)
{
    bool maybe_decimal = table->cells.separator == ',' && table->integers_only;
    return error_set(table->error, ERROR_BAD_ARGUMENT,
                     "line %" PRIu64 " has %" PRIu64 " column%s but the table has %" PRIu64
                     "; rows must be of one length%s",
                     table->line, cells, cells == 1 ? "" : "s", expected,
                     maybe_decimal ? " (if the commas are decimal commas, give --decimal-comma)" : "");
}

static const char *advise(const struct table *table, const char *text)
{
    size_t length = strlen(text);
    if (table->options->decimal_comma && strchr(text, '.'))
        return "with --decimal-comma a point would group thousands; save plain numbers";
    if (strspn(text, "0123456789+-eE, ") == length && strchr(text, ',') && !table->options->decimal_comma)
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
    if (layout_is_missing(text))
        return "it marks a missing value; fill it, or give --empty nan or --empty 0";
    if (strpbrk(text, "[]{}"))
        return "brackets and JSON are not read; save a .npy or CSV file";
    if (strpbrk(text, "|;\t"))
        return "name the separator with --separator";
    if (table->rows == 0 && !table->layout.header)
        return "give --header if this line is a header, --skip N to pass over N lines of titles, or "
               "--columns to leave out a column of text";
    if (table->rows == 0)
        return "a cell must be a plain number, with no unit or other mark; --columns leaves out a column of "
               "text";
    return "a cell must be a plain number, with no unit or other mark";
}

static int refuse_cell(const struct table *table, const char *text, uint64_t column,
                       enum numeral_result result)
{
    char cause[256];
    if (result == NUMERAL_DOES_NOT_FIT)
        snprintf(cause, sizeof cause, "does not fit %s; choose another type with --dtype",
                 dtype_name(table->options->dtype));
    else
        snprintf(cause, sizeof cause, "is not a number: %s", advise(table, text));
    return error_set(table->error, ERROR_BAD_ARGUMENT, "line %" PRIu64 ", column %" PRIu64 ": '%.60s' %s",
                     table->line, column + 1, text, cause);
}

static enum numeral_result parse(const struct table *table, const char *text, void *element)
{
    char pointed[CELL_BYTES];
    if (!table->options->decimal_comma)
        return numeral_store(text, table->options->dtype, element);
    if (strchr(text, '.'))
        return NUMERAL_NOT_A_NUMBER;
    snprintf(pointed, sizeof pointed, "%s", text);
    char *comma = strchr(pointed, ',');
    if (comma)
        *comma = '.';
    return numeral_store(pointed, table->options->dtype, element);
}

static int flush(struct table *table)
{
    size_t length = table->block_bytes;
    table->block_bytes = 0;
    return spool_write(table->elements, table->elements->size_bytes, table->block, length, table->error);
}

static int store(struct table *table, const struct cell *cell, uint64_t column)
{
    const struct table_options *options = table->options;
    void *element = table->block + table->block_bytes;
    enum numeral_result result = parse(table, cell->text, element);
    if (result == NUMERAL_NOT_A_NUMBER && options->empty &&
        (!cell->length || layout_is_missing(cell->text))) {
        if (numeral_store(options->empty, options->dtype, element) > NUMERAL_ROUNDED)
            return refuse_cell(table, options->empty, column, NUMERAL_DOES_NOT_FIT);
    } else if (!cell->length) {
        return refuse_empty(table, table->line, column);
    } else if (result > NUMERAL_ROUNDED) {
        return refuse_cell(table, cell->text, column, result);
    } else if (result == NUMERAL_ROUNDED && !options->dtype_chosen && !table->rounded) {
        char where[32];
        snprintf(where, sizeof where, "line %" PRIu64, table->line);
        table_note_rounding(table->notes, where, cell->text, options->dtype);
        table->rounded = true;
    }
    table->block_bytes += dtype_size(options->dtype);
    return table->block_bytes == sizeof table->block ? flush(table) : 0;
}

static bool might_have_decimal_commas(const struct table *table)
{
    return table->cells.separator == ',' && !table->options->separator && !table->options->decimal_comma &&
           !table->layout.header && table->integers_only;
}

static int observe(struct table *table, const struct cell *cell, uint64_t column)
{
    uint64_t value;
    const char *digits = cell->text + (cell->text[0] == '-' && column == 0);
    if (table->first_column_counts && column == table->layout.begin)
        table->first_column_counts = layout_is_ordinal(cell, &value) && value == table->rows;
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
    struct cells_place start = table->cells.place;
    struct layout_row row;
    layout_survey(&table->cells, &row);
    if (row.end || row.cells == 1 || table->options->empty) {
        table->cells.place = start;
        return false;
    }
    table->empty_line = table->empty_line ? table->empty_line : row.line;
    return true;
}

static int read_row(struct table *table)
{
    const struct layout *layout = &table->layout;
    struct cells_place start = table->cells.place;
    struct cell cell;
    uint64_t column = 0, last_filled = 0;
    table->line = start.line;
    cells_next(&table->cells, &cell);
    if (!cell.length) {
        table->cells.place = start;
        if (skip_empty_row(table))
            return 0;
        cells_next(&table->cells, &cell);
    }
    if (table->empty_line)
        return refuse_empty(table, table->empty_line, layout->begin);
    for (;; cells_next(&table->cells, &cell), column++) {
        bool is_index = table->options->index == TABLE_YES && column + 1 == layout->begin;
        if (column >= layout->begin && column < layout->end) {
            if (observe(table, &cell, column) || store(table, &cell, column))
                return -1;
        } else if (cell.length && !is_index && !table->options->last_column) {
            if (column < layout->begin)
                return refuse_empty(table, layout->first_line, column);
            last_filled = column + 1;
        }
        if (cell.last)
            break;
    }
    if (table->options->last_column && column + 1 != layout->first_cells)
        return refuse_ragged(table, column + 1, layout->first_cells);
    if (last_filled && last_filled <= layout->first_cells)
        return refuse_empty(table, layout->first_line, layout->end);
    if (last_filled || column + 1 < layout->end)
        return refuse_ragged(table, last_filled ? last_filled : column + 1, layout->end);
    table->rows++;
    return 0;
}

/* What only the whole table shows. */
static int judge(struct table *table, uint64_t columns)
{
    const struct layout *layout = &table->layout;
    bool delimited = table->cells.separator != CELLS_BLANKS && columns > 1;
    if (layout->numbered_header && table->rows > 1 && (delimited || table->later_rows_decimal))
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64
                         " is %s, as in the header that pandas writes for unnamed columns; give "
                         "--header to pass over it, or --no-header to keep it",
                         layout->first_line, columns > 1 ? "0, 1, ..." : "0");
    if (table->options->index == TABLE_DETECT && !table->options->last_column && delimited &&
        table->first_column_counts && table->rows > (table->integers_only ? 2 : 1))
        return error_set(table->error, ERROR_BAD_ARGUMENT,
                         "line %" PRIu64
                         ": the first column counts 0, 1, ..., so it looks like an index column; "
                         "give --index to leave it out, or --no-index to keep it",
                         layout->first_line);
    if (columns == 2 && might_have_decimal_commas(table))
        note(table->notes,
             "line %" PRIu64
             ": read as two columns of integers; give --decimal-comma if it is one column with "
             "decimal commas, or --separator , if not",
             layout->first_line);
    if (layout->empty_line || table->empty_line)
        note(table->notes, "line %" PRIu64 ": left out rows of empty cells; --empty nan keeps them",
             layout->empty_line ? layout->empty_line : table->empty_line);
    if (!layout->header && !table->options->last_column &&
        layout->first_cells > columns + (table->options->index == TABLE_YES))
        note(table->notes, "line %" PRIu64 ": left out columns of empty cells; --empty nan keeps them",
             layout->first_line);
    return 0;
}

static int read_rows(struct table *table, struct shape *shape)
{
    if (layout_find(&table->cells, table->options, &table->layout, table->error))
        return -1;
    while (cells_next_row(&table->cells)) {
        if (read_row(table))
            return -1;
    }
    if (!table->rows)
        return refuse_empty(table, table->layout.first_line, 0);
    uint64_t columns = table->layout.end - table->layout.begin;
    *shape = table->rows == 1 || columns == 1 ? (struct shape){1, {table->rows * columns}}
                                              : (struct shape){2, {table->rows, columns}};
    return judge(table, columns) || flush(table) ? -1 : 0;
}

int table_read(const struct spool *file, const struct table_options *options, struct spool *elements,
               struct shape *shape, struct table_notes *notes, struct error *error)
{
    struct table *table = calloc(1, sizeof *table);
    if (!table)
        return error_set(error, ERROR_NO_MEMORY, "out of memory");
    table->options = options;
    table->notes = notes;
    table->error = error;
    table->elements = elements;
    table->first_column_counts = table->integers_only = table->later_rows_decimal = true;
    cells_init(&table->cells, file);
    int result = read_rows(table, shape);
    /* Text that could not be cut into cells seems to end early, and so explains any other error. */
    if (table->cells.error.code) {
        *error = table->cells.error;
        result = -1;
    }
    free(table);
    return result;
}
