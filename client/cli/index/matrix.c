/* Reads vectors, and checks their shape. Main thread. */
#include "client/cli/index/matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/file/numeral.h"
#include "client/cli/index/sources.h"
#include "client/cli/list.h"
#include "client/cli/meter.h"
#include "client/cli/terminal.h"
#include "client/lib/rows.h"

#define BLOCK_ELEMENTS 16384

static bool starts_like_list(const char *word)
{
    struct number number;
    word += strspn(word, " ");
    struct phrase first = phrase_format("%.*s", (int)strcspn(word, ",; "), word);
    return *word == '[' || numeral_parse(first.text, &number) != NUMERAL_NOT_A_NUMBER;
}

void matrix_init(struct matrix *matrix, const char *word)
{
    *matrix = (struct matrix){.word = word, .input.file = SPOOL_CLOSED};
    matrix->path = *word == '@' ? word + 1 : starts_like_list(word) && access(word, F_OK) ? NULL : word;
}

void matrix_leave_out(struct matrix *matrix, struct table_columns columns, bool named)
{
    matrix->column_count = columns.count;
    matrix->left_out[matrix->left_out_count++] = columns.first;
    matrix->has_header |= named;
}

const char *matrix_name(const struct matrix *matrix)
{
    return matrix->path ? transfer_name(matrix->path) : "the list";
}

static enum cli_status open_list(struct matrix *matrix)
{
    struct shape shape;
    struct error error;
    bool rounded;
    float *elements = calloc(strlen(matrix->word), sizeof *elements);
    if (!elements)
        return cli_fail(CLI_REFUSED, "out of memory");
    bool failed = list_parse(matrix->word, DTYPE_F32, elements, &shape, &rounded, &error) ||
                  input_hold(&matrix->input, DTYPE_F32, &shape, elements, &error);
    free(elements);
    if (failed)
        return cli_fail(CLI_USAGE, "the list: %s", error.text);
    return options_refuse(OPTION(SHAPE), "a list");
}

static bool is_left_out(const struct matrix *matrix, uint64_t column)
{
    bool found = column == 1 && option_given(OPTION_INDEX);
    for (int i = 0; i < matrix->left_out_count; i++)
        found |= matrix->left_out[i] == column;
    return found;
}

/* The vectors are the columns that remain, if those lie side by side. */
static enum cli_status choose_columns(const struct matrix *matrix, struct table_options *table)
{
    uint64_t first = 1, last = matrix->column_count;
    while (first <= last && is_left_out(matrix, first))
        first++;
    while (first <= last && is_left_out(matrix, last))
        last--;
    if (first > last)
        return cli_fail(CLI_USAGE, "%s: no column is left for the vectors", matrix_name(matrix));
    for (int i = 0; i < matrix->left_out_count; i++) {
        if (matrix->left_out[i] > first && matrix->left_out[i] < last)
            return cli_fail(CLI_USAGE,
                            "%s: there are columns on both sides of column %" PRIu64
                            "; say with --columns FIRST-LAST which are the vectors",
                            matrix_name(matrix), matrix->left_out[i]);
    }
    table->first_column = first;
    table->last_column = last;
    table->index = TABLE_NO;
    return CLI_OK;
}

static void advise_columns(const struct matrix *matrix)
{
    if (option_allowed(OPTION_ROW_IDS) && !matrix->left_out_count && !option_given(OPTION_ROW_IDS))
        cli_note("if its first column holds the ids, give --ids @:1");
}

static enum cli_status open_file(struct matrix *matrix, unsigned dtypes)
{
    struct input_options options = options_for_input(dtypes);
    struct error error;
    options.path = matrix->path;
    options.table.dtype_fixed = options.table.finite = true;
    if (matrix->has_header)
        options.table.header = TABLE_YES;
    if (matrix->left_out_count && !options.table.last_column && choose_columns(matrix, &options.table))
        return CLI_USAGE;
    if (options.raw && options.table.dtype_chosen && !(dtypes & 1u << options.table.dtype))
        return cli_fail(CLI_USAGE, "%s: raw %s cannot be read here; save it as f32, or as .npy",
                        matrix_name(matrix), dtype_name(options.table.dtype));
    enum cli_status status = sources_read(&matrix->input, &options, &error);
    if (!status)
        transfer_show_notes(&matrix->input, matrix->path);
    else if (strstr(error.text, "index column"))
        advise_columns(matrix);
    return status;
}

enum cli_status matrix_open(struct matrix *matrix, const struct form *form, unsigned dtypes)
{
    const struct input *input = &matrix->input;
    char text[SHAPE_TEXT_BYTES];
    enum cli_status status = matrix->path ? open_file(matrix, dtypes) : open_list(matrix);
    if (status)
        return status;
    int rank = input->shape.rank;
    matrix->rows = input->count / form->dims;
    matrix->is_vector = rank < 2 && input->count == form->dims;
    bool is_flat = rank == 1 && (form->dims == 1 || !input->count || option_given(OPTION_RAW));
    if (matrix->is_vector || (is_flat && input->count % form->dims == 0) ||
        (rank == 2 && input->shape.dims[1] == form->dims))
        return CLI_OK;
    cli_note("%s has shape %s, but the vectors of %s have %" PRIu64 " dims", matrix_name(matrix),
             shape_format(&input->shape, text), form->name, form->dims);
    if (input->columns.count > 1 && rank && input->shape.dims[rank - 1] > form->dims) {
        cli_note("--columns FIRST-LAST takes some of its columns");
        advise_columns(matrix);
    }
    return CLI_USAGE;
}

enum cli_status matrix_take(struct matrix *matrix, void *rows, size_t bytes)
{
    struct error error;
    return input_take(&matrix->input, rows, bytes, &error)
               ? cli_fail(CLI_USAGE, "%s: %s", matrix_name(matrix), error.text)
               : CLI_OK;
}

enum cli_status matrix_check_finite(struct matrix *matrix, enum dtype stored)
{
    struct input *input = &matrix->input;
    size_t size = dtype_size(input->dtype);
    float block[BLOCK_ELEMENTS];
    char text[NUMBER_TEXT_BYTES];
    meter_start_file(matrix_name(matrix), input->count * size);
    for (uint64_t at = 0; at < input->count; at += BLOCK_ELEMENTS) {
        size_t count = MIN(input->count - at, BLOCK_ELEMENTS);
        if (matrix_take(matrix, block, count * size))
            return CLI_USAGE;
        size_t finite = rows_count_finite(block, count, input->dtype, stored);
        if (finite < count)
            return cli_fail(
                CLI_USAGE, "%s: vector %" PRIu64 " of %" PRIu64 " holds %s, which is not finite in %s",
                matrix_name(matrix), (at + finite) / (input->count / matrix->rows) + 1, matrix->rows,
                numeral_format(input->dtype, (char *)block + finite * size, text), dtype_name(stored));
        meter_set(at * size);
    }
    meter_stop();
    input->next = 0;
    return CLI_OK;
}

void matrix_close(struct matrix *matrix)
{
    input_close(&matrix->input);
    sources_close();
}
