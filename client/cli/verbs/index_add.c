/* index add. All input is checked before the first part is sent. Main thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/index/numbering.h"
#include "client/cli/json.h"
#include "client/cli/meter.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"
#include "client/lib/rows.h"

struct addition {
    struct form form;
    struct matrix matrix;
    struct integers ids, fields[FORM_MAX_FIELDS];
    size_t vector_bytes;
    struct {
        uint64_t rows;
        void *vectors;
        int64_t *ids, *fields;
    } part;
};

/* Makes them one for each row. */
static enum cli_status fit_rows(struct integers *integers, const char *label, const struct matrix *matrix)
{
    if (integers->count == INTEGERS_ENDLESS) {
        if (matrix->rows && integers->first > INT64_MAX - (int64_t)(matrix->rows - 1))
            return cli_fail(CLI_USAGE, "%s: the range would run past %" PRId64, label, INT64_MAX);
        integers->count = matrix->rows;
    }
    if (integers->count == matrix->rows)
        return CLI_OK;
    return cli_fail(CLI_USAGE, "%s gives %" PRIu64 " number%s, but %s has %s", label, integers->count,
                    integers->count == 1 ? "" : "s", matrix_name(matrix), phrase_rows(matrix->rows).text);
}

/* One number that was typed serves for every row. */
static void repeat_lone_number(struct integers *field, const char *text, uint64_t rows)
{
    if (*text == '@' || !field->values || field->count != 1)
        return;
    int64_t value = field->values[0];
    integers_free(field);
    *field = (struct integers){.count = rows, .first = value};
}

/* Reads either those ids and fields that lie in the vectors' own file, or the others. */
static enum cli_status read_integers(struct addition *addition, const char *const *field_texts, bool within,
                                     unsigned *uses)
{
    struct matrix *matrix = &addition->matrix;
    enum cli_status status = CLI_OK;
    for (int i = -1; i < addition->form.field_count && !status; i++) {
        struct integers *integers = i < 0 ? &addition->ids : &addition->fields[i];
        const char *text = i < 0 ? option_text(OPTION_ROW_IDS) : field_texts[i];
        struct phrase label =
            i < 0 ? phrase_format("--ids") : phrase_format("--field %s", addition->form.fields[i]);
        if (text && integers_are_within(text, matrix) == within)
            status = integers_read(integers, label.text, text, matrix);
        if (!text || within || status)
            continue;
        if (i >= 0)
            repeat_lone_number(integers, text, matrix->rows);
        *uses |= integers->uses;
        status = fit_rows(integers, label.text, matrix);
    }
    return status;
}

static enum cli_status read_addition(struct addition *addition)
{
    const struct form *form = &addition->form;
    const char *texts[FORM_MAX_FIELDS];
    unsigned uses = 0;
    enum cli_status status = form_match_fields(form, OPTION_FIELD, texts);
    for (int i = 0; i < form->field_count && !status; i++) {
        if (!texts[i])
            status =
                cli_fail(CLI_USAGE, "%s has the field %s; give --field %s=NUMBER, or =@FILE or =@FILE:COLUMN",
                         form->name, form->fields[i], form->fields[i]);
    }
    if (status || (status = read_integers(addition, texts, true, &uses)) ||
        (status = matrix_open(&addition->matrix, form, 1u << DTYPE_F32 | 1u << DTYPE_F16)) ||
        (status = read_integers(addition, texts, false, &uses)))
        return status;
    return options_check_uses(uses | addition->matrix.input.uses);
}

static enum cli_status allocate_part(struct addition *addition)
{
    size_t field_bytes = (size_t)addition->form.field_count * sizeof(int64_t);
    addition->vector_bytes = addition->form.dims * dtype_size(addition->matrix.input.dtype);
    uint64_t rows = MATRIX_PART_BYTES / (addition->vector_bytes + sizeof(int64_t) + field_bytes);
    addition->part.rows = rows;
    addition->part.vectors = malloc(rows * addition->vector_bytes);
    addition->part.ids = malloc(rows * sizeof(int64_t));
    addition->part.fields = malloc(rows * field_bytes + 1);
    return addition->part.vectors && addition->part.ids && addition->part.fields
               ? CLI_OK
               : cli_fail(CLI_REFUSED, "out of memory");
}

static enum cli_status check_ids(const struct integers *ids)
{
    struct error error;
    if (!rows_check_ids(ids->values ? ids->values : &ids->first, ids->values ? ids->count : 1, &error))
        return CLI_OK;
    return cli_fail(error.code == ERROR_NO_MEMORY ? CLI_REFUSED : CLI_USAGE, "--ids: %s", error.text);
}

/* Of the first `count` rows; empty unless they are a range. */
static struct phrase describe_ids(const struct integers *ids, uint64_t count)
{
    if (ids->values || !count)
        return (struct phrase){""};
    if (count == 1)
        return phrase_format(", with id %" PRId64, ids->first);
    return phrase_format(", with ids %" PRId64 "..%" PRId64, ids->first, ids->first + (int64_t)(count - 1));
}

static void account_for_added(const struct addition *addition, uint64_t added, uint64_t doubtful)
{
    uint64_t total = addition->matrix.rows;
    if (added)
        cli_account("added the first %" PRIu64 " of %s%s", added, phrase_rows(total).text,
                    describe_ids(&addition->ids, added).text);
    if (doubtful)
        cli_account("the %s %s may have been added too, all or none", added ? "next" : "first",
                    phrase_rows(doubtful).text);
    if (!added && !doubtful)
        cli_account("no row was added");
    else if (!option_given(OPTION_ROW_IDS))
        cli_account("unless rows have been added since, the same command with --ids %" PRId64
                    ".. finishes it",
                    addition->ids.first);
}

static enum cli_status send_rows(struct addition *addition)
{
    const struct form *form = &addition->form;
    struct matrix *matrix = &addition->matrix;
    gpucomm_rows part = {form->name,         (gpucomm_dtype)matrix->input.dtype,
                         form->dims,         (uint64_t)form->field_count,
                         addition->part.ids, 0};
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    meter_start_rows("index add", form->name, matrix->rows * addition->vector_bytes);
    for (uint64_t at = 0; at < matrix->rows && !status; at += part.count) {
        part.count = MIN(matrix->rows - at, addition->part.rows);
        meter_enter_chunk();
        integers_copy(&addition->ids, at, part.count, addition->part.ids, 1);
        for (int i = 0; i < form->field_count; i++)
            integers_copy(&addition->fields[i], at, part.count, addition->part.fields + i, part.field_count);
        status = matrix_take(matrix, addition->part.vectors, part.count * addition->vector_bytes);
        meter_leave_chunk(0);
        if (!status)
            status = form_confirm(form);
        int code =
            status ? GPUCOMM_OK
                   : gpucomm_index_upsert(client, &part, addition->part.vectors, addition->part.fields, NULL);
        if (status || (status = cli_check(code)))
            account_for_added(addition, at, cli_is_in_doubt(code) ? part.count : 0);
        meter_set((at + part.count) * addition->vector_bytes);
    }
    meter_stop();
    return status ? status : form_confirm(form); /* the last part may have come just after a replacement */
}

static enum cli_status add(struct addition *addition, const char *name)
{
    const struct integers *ids = &addition->ids;
    enum cli_status status = form_fetch(&addition->form, name);
    if (status || (status = read_addition(addition)) || (status = check_ids(ids)) ||
        (status = allocate_part(addition)) ||
        (status = matrix_check_finite(&addition->matrix, addition->form.dtype)))
        return status;
    uint64_t rows = addition->matrix.rows;
    if ((!option_given(OPTION_ROW_IDS) && (status = numbering_choose(&addition->ids, name, rows))) ||
        (status = send_rows(addition)))
        return status;
    gpucomm_value result[] = {gpucomm_uint("added", rows),
                              ids->values ? gpucomm_nil("first_id") : gpucomm_int("first_id", ids->first)};
    if (option_given(OPTION_JSON))
        json_print(&(gpucomm_value){.type = GPUCOMM_MAP, .count = 2, .as.items = result});
    else
        printf("added %s%s\n", phrase_rows(rows).text, describe_ids(ids, rows).text);
    return CLI_OK;
}

enum cli_status verb_index_add(char **words)
{
    struct addition addition = {0};
    matrix_init(&addition.matrix, words[1]);
    enum cli_status status = add(&addition, words[0]);
    matrix_close(&addition.matrix);
    integers_free(&addition.ids);
    for (int i = 0; i < FORM_MAX_FIELDS; i++)
        integers_free(&addition.fields[i]);
    free(addition.part.vectors);
    free(addition.part.ids);
    free(addition.part.fields);
    return status;
}
