/* Reads integers from the command line and from files, with no digit lost. Main thread. */
#include "client/cli/index/integers.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/file/numeral.h"
#include "client/cli/index/sources.h"
#include "client/cli/list.h"
#include "client/cli/terminal.h"

static bool parse_end(const char *text, size_t length, int64_t *end)
{
    struct phrase number = phrase_format("%.*s", (int)length, text);
    return !length || (length < sizeof number.text && number.text[0] != '.' &&
                       numeral_store(number.text, DTYPE_I64, end) == NUMERAL_OK);
}

enum cli_status integers_parse_range(const char *label, const char *text, int64_t *low, int64_t *high)
{
    const char *dots = strstr(text, ".."), *second = dots ? dots + 2 : text;
    *low = INT64_MIN;
    *high = INT64_MAX;
    if (!parse_end(text, dots ? (size_t)(dots - text) : strlen(text), low) ||
        !parse_end(second, strlen(second), high))
        return cli_fail(CLI_USAGE, "%s: '%s' is neither a 64-bit integer nor a range such as 2020..2024",
                        label, text);
    return *low > *high ? cli_fail(CLI_USAGE, "%s: the range %s runs backwards", label, text) : CLI_OK;
}

static enum cli_status read_range(struct integers *integers, const char *label, const char *text)
{
    int64_t last;
    if (integers_parse_range(label, text, &integers->first, &last))
        return CLI_USAGE;
    if (integers->first == INT64_MIN)
        return cli_fail(CLI_USAGE, "%s: the range %s needs a start", label, text);
    integers->step = 1;
    integers->count =
        text[strlen(text) - 1] == '.' ? INTEGERS_ENDLESS : (uint64_t)last - (uint64_t)integers->first + 1;
    return CLI_OK;
}

static enum cli_status read_list(struct integers *integers, const char *label, const char *text)
{
    struct shape shape;
    struct error error;
    bool rounded;
    if (!(integers->values = calloc(strlen(text) + 1, sizeof *integers->values)))
        return cli_fail(CLI_REFUSED, "out of memory");
    if (list_parse(text, DTYPE_I64, integers->values, &shape, &rounded, &error))
        return cli_fail(CLI_USAGE, "%s: %s", label, error.text);
    shape_count(&shape, &integers->count);
    return CLI_OK;
}

struct reference {
    char path[PATH_MAX];
    const char *column; /* NULL for the whole file */
};

/* A file whose own name has a colon comes first. With no path, the matrix's is meant. */
static void parse_reference(struct reference *reference, const char *text, const struct matrix *matrix)
{
    const char *colon = access(text, F_OK) ? strrchr(text, ':') : NULL;
    bool own = colon == text && matrix && matrix->path;
    reference->column = colon ? colon + 1 : NULL;
    snprintf(reference->path, sizeof reference->path, "%.*s", colon && !own ? (int)(colon - text) : INT_MAX,
             own ? matrix->path : text);
}

bool integers_are_within(const char *text, const struct matrix *matrix)
{
    struct reference reference;
    if (*text != '@' || !matrix->path)
        return false;
    parse_reference(&reference, text + 1, matrix);
    return reference.column && strcmp(reference.path, matrix->path) == 0;
}

static bool takes_options(const struct matrix *matrix)
{
    return !matrix || !(matrix->input.uses & INPUT_USES_TEXT);
}

static struct input_options choose_options(const struct reference *reference, const struct matrix *matrix)
{
    struct input_options options = options_for_input(1u << DTYPE_I64);
    struct table_options *table = &options.table;
    if (!takes_options(matrix))
        *table = (struct table_options){0};
    if (matrix) {
        options = (struct input_options){.dtypes = options.dtypes, .table = *table};
        table->first_column = table->last_column = 0;
    }
    if (matrix || reference->column)
        table->index = TABLE_NO;
    if (reference->column && options_parse_count(reference->column, &table->last_column))
        table->first_column = table->last_column;
    else
        table->column_name = reference->column;
    table->empty = NULL;
    table->dtype_chosen = false;
    table->dtype_fixed = table->exact = true;
    options.path = reference->path;
    return options;
}

/* A float's last integer that no other rounds to. */
static enum cli_status check_floats(const struct integers *integers, const char *path, enum dtype stored)
{
    int64_t bound = (INT64_C(1) << (stored == DTYPE_F16 ? 11 : stored == DTYPE_F32 ? 24 : 53)) - 1;
    for (uint64_t i = 0; dtype_is_float(stored) && i < integers->count; i++) {
        if (integers->values[i] > bound || integers->values[i] < -bound)
            return cli_fail(CLI_USAGE,
                            "%s: element %" PRIu64 ": %" PRId64
                            " may have been rounded to fit %s; save the integers as i64",
                            transfer_name(path), i, integers->values[i], dtype_name(stored));
    }
    return CLI_OK;
}

static enum cli_status take_input(struct integers *integers, struct input *input,
                                  const struct reference *reference)
{
    const char *path = reference->path;
    char text[SHAPE_TEXT_BYTES];
    struct error error;
    if (reference->column && !input->columns.count && strcmp(reference->column, "1") != 0)
        return cli_fail(CLI_USAGE, "%s: it has shape %s, so no column %s", transfer_name(path),
                        shape_format(&input->shape, text), reference->column);
    if (input->shape.rank > 1 && input->count != input->shape.dims[0])
        return cli_fail(CLI_USAGE,
                        "%s: it has shape %s, where one column is needed; choose one as @%s:COLUMN",
                        transfer_name(path), shape_format(&input->shape, text), path);
    integers->count = input->count;
    integers->uses = input->uses;
    if (!(integers->values = calloc(input->count + 1, sizeof *integers->values)))
        return cli_fail(CLI_REFUSED, "out of memory");
    if (input_take(input, integers->values, input->count * sizeof *integers->values, &error))
        return transfer_fail_reading(path, &error);
    return check_floats(integers, path, input->stored.dtype);
}

static enum cli_status read_file(struct integers *integers, const char *label, const char *text,
                                 struct matrix *matrix)
{
    struct reference reference;
    struct input input;
    struct error error;
    parse_reference(&reference, text + 1, matrix);
    struct input_options options = choose_options(&reference, matrix);
    if (!*reference.path)
        return cli_fail(CLI_USAGE, "%s: '%s' names no file", label, text);
    if (reference.column && !options.table.last_column && !(options.table.column_name && *reference.column))
        return cli_fail(CLI_USAGE, "%s: a column is a name, or a number from 1, not '%s'", label,
                        reference.column);
    enum cli_status status = sources_read(&input, &options, &error);
    if (status && matrix && strstr(error.text, "--")) {
        if (!reference.column)
            cli_note("for %s, one column is chosen as @%s:COLUMN", label, reference.path);
        if (!takes_options(matrix))
            cli_note("the reading options are for %s alone, since that is text too", matrix_name(matrix));
    }
    if (status)
        return status;
    if (matrix && integers_are_within(text, matrix))
        matrix_leave_out(matrix, input.columns, options.table.column_name);
    else
        transfer_show_notes(&input, reference.path);
    status = take_input(integers, &input, &reference);
    input_close(&input);
    if (matrix)
        integers->uses &= takes_options(matrix) ? INPUT_USES_FILE | INPUT_USES_TEXT | INPUT_USES_TABLE : 0;
    return status;
}

enum cli_status integers_read(struct integers *integers, const char *label, const char *text,
                              struct matrix *matrix)
{
    if (*text == '@')
        return read_file(integers, label, text, matrix);
    return strstr(text, "..") && !strchr(text, '/') ? read_range(integers, label, text)
                                                    : read_list(integers, label, text);
}

enum cli_status integers_check_count(const struct integers *integers, const char *label, uint64_t most)
{
    if (integers->count == INTEGERS_ENDLESS)
        return cli_fail(CLI_USAGE, "%s: the range needs an end", label);
    if (integers->count > most)
        return cli_fail(CLI_REFUSED, "LIMIT: %s: %" PRIu64 " ids are more than %" PRIu64, label,
                        integers->count, most);
    return CLI_OK;
}

void integers_copy(const struct integers *integers, uint64_t first, uint64_t count, int64_t *to,
                   size_t stride)
{
    for (uint64_t i = first; i < first + count; i++, to += stride)
        *to = integers->values ? integers->values[i] : integers->first + (int64_t)i * integers->step;
}

void integers_free(struct integers *integers)
{
    free(integers->values);
    *integers = (struct integers){0};
}
