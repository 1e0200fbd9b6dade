/* Finds an index and its fields. Main thread. */
#include "client/cli/index/form.h"

#include <string.h>

#include "client/cli/cli.h"
#include "client/cli/terminal.h"

static enum cli_status take_entry(struct form *form, const gpucomm_value *entry)
{
    const gpucomm_value *fields = gpucomm_get(entry, "fields");
    const char *dtype = cli_text(entry, "dtype");
    if (*cli_text(entry, "error"))
        return cli_fail(CLI_REFUSED, "%s", cli_text(entry, "error"));
    form->dims = (uint64_t)cli_int(entry, "dims");
    form->rows = (uint64_t)cli_int(entry, "rows");
    if (!dtype_parse(dtype, strlen(dtype), &form->dtype) || !form->dims || form->dims > UINT16_MAX ||
        (fields && fields->count > FORM_MAX_FIELDS))
        return cli_fail(CLI_UNREACHABLE, "PROTOCOL: index %s needs a newer gpucomm", form->name);
    CLI_EACH (field, fields)
        snprintf(form->fields[form->field_count++], sizeof form->fields[0], "%s", gpucomm_to_text(field, ""));
    return CLI_OK;
}

enum cli_status form_fetch(struct form *form, const char *name)
{
    const gpucomm_value *indexes = NULL;
    enum cli_status status = cli_call("index.list", NULL, 0, &indexes);
    *form = (struct form){.name = name};
    CLI_EACH (entry, indexes) {
        if (cli_is_named(entry, name))
            return take_entry(form, entry);
    }
    return status ? status
                  : cli_fail(CLI_REFUSED,
                             "NOT_FOUND: no index is named '%s'; `gpucomm index list` lists them", name);
}

enum cli_status form_confirm(const struct form *form)
{
    const gpucomm_value *indexes = NULL;
    enum cli_status status = form->field_count ? cli_call("index.list", NULL, 0, &indexes) : CLI_OK;
    CLI_EACH (entry, indexes) {
        struct form now = {.name = form->name};
        if (cli_is_named(entry, form->name) && !(status = take_entry(&now, entry)) &&
            memcmp(now.fields, form->fields, sizeof now.fields) != 0)
            return cli_fail(CLI_REFUSED,
                            "%s was replaced by an index with other fields; run the command again",
                            form->name);
    }
    return status;
}

static int find_field(const struct form *form, const char *word, size_t length)
{
    struct phrase names = {""};
    for (int i = 0; i < form->field_count; i++) {
        if (strlen(form->fields[i]) == length && strncmp(form->fields[i], word, length) == 0)
            return i;
        phrase_append(&names, "%s%s", i ? ", " : "", form->fields[i]);
    }
    cli_note("%s has no field '%.*s'; it has %s", form->name, (int)length, word,
             *names.text ? names.text : "none");
    return -1;
}

enum cli_status form_match_fields(const struct form *form, enum option_id option,
                                  const char *values[FORM_MAX_FIELDS])
{
    const char *word;
    for (int i = 0; i < FORM_MAX_FIELDS; i++)
        values[i] = NULL;
    for (int i = 0; (word = option_each(option, i)); i++) {
        size_t length = strcspn(word, "=<>!");
        if (word[length] != '=' || !word[length + 1])
            return cli_fail(CLI_USAGE, "'%s' is not FIELD=VALUE, such as year=2020 or year=2020..2024", word);
        int field = find_field(form, word, length);
        if (field < 0)
            return CLI_USAGE;
        if (values[field])
            return cli_fail(CLI_USAGE, "the field %s is given twice", form->fields[field]);
        values[field] = word + length + 1;
    }
    return CLI_OK;
}
