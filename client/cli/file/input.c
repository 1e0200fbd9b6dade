/* Recognises a file, and converts its elements as they are read. Main thread. */
#include "client/cli/file/input.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/file/foreign.h"
#include "client/cli/file/numeral.h"
#include "client/cli/file/transpose.h"
#include "client/cli/file/vectors.h"
#include "client/cli/meter.h"

#define BLOCK_ELEMENTS 8192

enum dtype input_dtype(const struct input_options *options, enum dtype own)
{
    static const enum dtype for_floats[DTYPES] = {DTYPE_F32, DTYPE_F64, DTYPE_F16, DTYPE_I64,
                                                  DTYPE_I32, DTYPE_U64, DTYPE_U32, DTYPE_I16,
                                                  DTYPE_U16, DTYPE_U8,  DTYPE_I8};
    static const enum dtype for_integers[DTYPES] = {DTYPE_I64, DTYPE_I32, DTYPE_U64, DTYPE_U32,
                                                    DTYPE_F64, DTYPE_F32, DTYPE_F16, DTYPE_I16,
                                                    DTYPE_U16, DTYPE_U8,  DTYPE_I8};
    if (options->table.dtype_chosen && options->dtypes & 1u << options->table.dtype)
        return options->table.dtype;
    if (options->dtypes & 1u << dtype_widened(own))
        return dtype_widened(own);
    const enum dtype *order = dtype_is_float(own) ? for_floats : for_integers;
    for (int i = 0; i < DTYPES && !(options->dtypes & 1u << own); i++)
        own = order[i];
    return own;
}

static void describe_plain(struct input *input, enum dtype dtype, const struct shape *shape)
{
    input->dtype = dtype;
    input->stored = (struct npy_header){.dtype = dtype, .shape = *shape, .element_bytes = dtype_size(dtype)};
    input->stored.count = input->file.size_bytes / dtype_size(dtype);
}

static bool needs_conversion(const struct input *input)
{
    return input->dtype != input->stored.dtype || !npy_plain(&input->stored);
}

/* NumPy's default type to the card's, fast enough for large files. False leaves the block to the general way.
 */
static bool narrow_doubles(const double *from, char *to, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++) {
        float single = (float)from[i];
        finite &= !isinf(single);
        memcpy(to + i * sizeof single, &single, sizeof single);
    }
    return finite;
}

/* With `notes`, the first integer that is rounded adds one. */
static int convert_block(struct input *input, char *elements, size_t count, struct table_notes *notes,
                         struct error *error)
{
    const struct npy_header *stored = &input->stored;
    double block[BLOCK_ELEMENTS];
    if (spool_read(&input->file, stored->data_offset + input->next * stored->element_bytes, block,
                   count * stored->element_bytes, error))
        return -1;
    bool done = stored->dtype == DTYPE_F64 && input->dtype == DTYPE_F32 && npy_plain(stored) &&
                narrow_doubles(block, elements, count);
    for (size_t i = 0, size = dtype_size(input->dtype); i < count && !done; i++) {
        struct number number = npy_load(stored, (const char *)block + i * stored->element_bytes);
        enum numeral_result result = numeral_convert(number, input->dtype, elements + i * size);
        if (result == NUMERAL_OK || (result == NUMERAL_ROUNDED && (!notes || notes->count)))
            continue;
        char where[32], text[NUMBER_TEXT_BYTES];
        snprintf(where, sizeof where, "element %" PRIu64, input->next + i);
        if (result != NUMERAL_ROUNDED)
            return error_set(error, ERROR_BAD_ARGUMENT, "%s: %s does not fit %s%s", where,
                             number_format(number, text), dtype_name(input->dtype), input->dtype_advice);
        table_note_rounding(notes, where, number_format(number, text), input->dtype);
    }
    input->next += count;
    return 0;
}

static int check_conversion(struct input *input, bool dtype_chosen, struct error *error)
{
    char elements[BLOCK_ELEMENTS * sizeof(double)];
    while (input->next < input->stored.count) {
        uint64_t left = input->stored.count - input->next;
        if (convert_block(input, elements, left < BLOCK_ELEMENTS ? left : BLOCK_ELEMENTS,
                          dtype_chosen ? NULL : &input->notes, error))
            return -1;
        meter_set(input->next * input->stored.element_bytes);
    }
    input->next = 0;
    return 0;
}

static void replace_file(struct input *input, struct spool file)
{
    spool_close(&input->file);
    input->file = file;
}

static int open_npy(struct input *input, const void *start, size_t length,
                    const struct input_options *options, struct error *error)
{
    struct npy_header *stored = &input->stored;
    if (options->raw)
        return error_set(error, ERROR_BAD_ARGUMENT, "it is a .npy file; leave out --raw");
    if (npy_parse_header(start, length, stored, error) ||
        npy_check_size(stored, input->file.size_bytes, error))
        return -1;
    if (stored->column_major) {
        struct spool rows;
        bool failed = spool_create(&rows, error) || transpose_file(&input->file, stored, &rows, error);
        replace_file(input, rows);
        if (failed)
            return -1;
        stored->column_major = false;
        stored->data_offset = 0;
    }
    input->dtype = input_dtype(options, stored->dtype);
    return 0;
}

/* Copies `count` columns of a matrix, from column `first`, and reads the copy from now on. */
static int keep_columns(struct input *input, uint64_t first, uint64_t count, struct error *error)
{
    struct npy_header *stored = &input->stored;
    uint64_t size = stored->element_bytes, row_bytes = stored->shape.dims[1] * size;
    uint64_t begin = first * size, end = begin + count * size, total_bytes = stored->count * size;
    char block[1 << 16];
    struct spool kept;
    int result = spool_create(&kept, error);
    for (uint64_t done = 0; !result && done < total_bytes; done += sizeof block) {
        size_t length = total_bytes - done < sizeof block ? total_bytes - done : sizeof block, filled = 0;
        result = spool_read(&input->file, stored->data_offset + done, block, length, error);
        for (size_t at = 0, run; !result && at < length; at += run) {
            uint64_t place = (done + at) % row_bytes;
            uint64_t edge = place < begin ? begin : place < end ? end : row_bytes;
            run = edge - place < length - at ? edge - place : length - at;
            if (place >= begin && place < end) {
                memmove(block + filled, block + at, run);
                filled += run;
            }
        }
        result = result ? result : spool_write(&kept, kept.size_bytes, block, filled, error);
        meter_set(done);
    }
    replace_file(input, kept);
    stored->data_offset = 0;
    stored->shape.dims[1] = count;
    stored->count = stored->shape.dims[0] * count;
    return result;
}

static bool chooses_columns(const struct table_options *table)
{
    return table->last_column || table->index == TABLE_YES;
}

/* --columns and --index for a matrix that was not a table. Its first `hidden` columns are not the user's. */
static int choose_columns(struct input *input, const struct table_options *table, uint64_t hidden,
                          struct error *error)
{
    struct shape *shape = &input->stored.shape;
    if (table->column_name)
        return error_set(error, ERROR_BAD_ARGUMENT, "its columns have no names; give the number of '%.60s'",
                         table->column_name);
    if (shape->rank != 2)
        return 0;
    input->uses |= INPUT_USES_COLUMNS;
    uint64_t columns = shape->dims[1] - hidden, end = table->last_column ? table->last_column : columns;
    uint64_t first = table->last_column ? table->first_column - 1 : table->index == TABLE_YES;
    if (chooses_columns(table) && (end > columns || first >= end))
        return error_set(error, ERROR_BAD_ARGUMENT, "it has %" PRIu64 " column%s, too few for %s", columns,
                         columns == 1 ? "" : "s", table->last_column ? "--columns" : "--index");
    input->columns = (struct table_columns){columns, first + 1};
    if (end - first < shape->dims[1] && keep_columns(input, hidden + first, end - first, error))
        return -1;
    if (chooses_columns(table) && end - first == 1)
        shape->rank = 1;
    return 0;
}

static int open_vectors(struct input *input, const char *suffix, const struct input_options *options,
                        uint64_t *length_columns, struct error *error)
{
    if (vectors_describe(&input->file, suffix, &input->stored, length_columns, error))
        return -1;
    input->dtype = input_dtype(options, input->stored.dtype);
    return 0;
}

static int open_raw(struct input *input, const char *suffix, const struct input_options *options,
                    struct error *error)
{
    enum dtype dtype = input_dtype(options, DTYPE_F32);
    uint64_t ignored;
    if (vectors_has_suffix(suffix) &&
        !vectors_describe(&input->file, suffix, &input->stored, &ignored, &(struct error){0}))
        return error_set(error, ERROR_BAD_ARGUMENT, "it is a %s file; leave out --raw", suffix);
    if (!options->table.dtype_chosen && options->dtypes != 1u << dtype)
        return error_set(error, ERROR_BAD_ARGUMENT, "raw bytes do not say their type; give --dtype");
    if (input->file.size_bytes % dtype_size(dtype))
        return error_set(error, ERROR_BAD_ARGUMENT,
                         "its %" PRIu64 " bytes are not a whole number of %s elements",
                         input->file.size_bytes, dtype_name(dtype));
    describe_plain(input, dtype, &(struct shape){1, {input->file.size_bytes / dtype_size(dtype)}});
    return 0;
}

static int open_text(struct input *input, const struct input_options *options, struct error *error)
{
    struct table_options table = options->table;
    struct spool elements;
    struct shape shape = {0};
    table.dtype = input_dtype(options, DTYPE_F32);
    bool failed = spool_create(&elements, error) ||
                  table_read(&input->file, &table, &elements, &shape, &input->columns, &input->notes, error);
    replace_file(input, elements);
    describe_plain(input, table.dtype, &shape);
    input->uses |= INPUT_USES_TEXT | (input->columns.first ? INPUT_USES_TABLE | INPUT_USES_COLUMNS : 0);
    return failed ? -1 : 0;
}

static int open_format(struct input *input, const struct input_options *options, uint64_t *hidden_columns,
                       struct error *error)
{
    char start[NPY_MAX_HEADER_BYTES];
    size_t length = input->file.size_bytes < sizeof start ? input->file.size_bytes : sizeof start;
    const char *dot = options->path ? strrchr(options->path, '.') : NULL, *suffix = dot ? dot : "";
    if (spool_read(&input->file, 0, start, length, error))
        return -1;
    if (npy_has_magic(start, length))
        return open_npy(input, start, length, options, error);
    if (foreign_refuse(start, length, suffix, options->raw || vectors_has_suffix(suffix), error))
        return -1;
    if (options->raw)
        return open_raw(input, suffix, options, error);
    return vectors_has_suffix(suffix) ? open_vectors(input, suffix, options, hidden_columns, error)
                                      : open_text(input, options, error);
}

static int reshape(struct npy_header *stored, const struct shape *shape, struct error *error)
{
    char text[SHAPE_TEXT_BYTES];
    uint64_t count;
    if (!shape_count(shape, &count) || count != stored->count)
        return error_set(error, ERROR_BAD_ARGUMENT, "its %" PRIu64 " elements do not make shape %s",
                         stored->count, shape_format(shape, text));
    stored->shape = *shape;
    return 0;
}

int input_open(struct input *input, struct spool file, const struct input_options *options,
               struct error *error)
{
    struct npy_header *stored = &input->stored;
    uint64_t hidden_columns = 0;
    *input = (struct input){
        .file = file, .uses = INPUT_USES_FILE, .dtype_advice = table_advise_dtype(&options->table)};
    /* Raw bytes have columns only once they have a shape. Any other file takes its new shape last. */
    if (open_format(input, options, &hidden_columns, error) ||
        (options->shape && options->raw && reshape(stored, options->shape, error)) ||
        (!(input->uses & INPUT_USES_COLUMNS) &&
         choose_columns(input, &options->table, hidden_columns, error)) ||
        (options->shape && !options->raw && reshape(stored, options->shape, error)))
        return -1;
    input->shape = stored->shape;
    input->count = stored->count;
    input->uses |= input->dtype == options->table.dtype ? INPUT_USES_DTYPE : 0;
    bool is_exact = input->dtype == stored->dtype || input->dtype == dtype_widened(stored->dtype);
    return is_exact ? 0 : check_conversion(input, options->table.dtype_chosen, error);
}

int input_hold(struct input *input, enum dtype dtype, const struct shape *shape, const void *elements,
               struct error *error)
{
    *input = (struct input){.shape = *shape};
    shape_count(shape, &input->count);
    bool failed = spool_create(&input->file, error) ||
                  spool_write(&input->file, 0, elements, input->count * dtype_size(dtype), error);
    describe_plain(input, dtype, shape);
    return failed ? -1 : 0;
}

void input_keep_narrow(struct input *input, enum dtype wanted)
{
    if (wanted == input->stored.dtype && input->dtype == dtype_widened(wanted))
        input->dtype = wanted;
}

int input_take(struct input *input, void *elements, size_t length_bytes, struct error *error)
{
    size_t size = dtype_size(input->dtype), count = length_bytes / size;
    if (!needs_conversion(input)) {
        uint64_t offset = input->stored.data_offset + input->next * size;
        input->next += count;
        return spool_read(&input->file, offset, elements, length_bytes, error);
    }
    for (size_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        size_t part = count - done < BLOCK_ELEMENTS ? count - done : BLOCK_ELEMENTS;
        if (convert_block(input, (char *)elements + done * size, part, NULL, error))
            return -1;
    }
    return 0;
}

void input_close(struct input *input)
{
    spool_close(&input->file);
}
