/* index create, list, mv and rm. Main thread. */

#include "client/cli/list.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"

enum cli_status verb_index_create(char **words)
{
    gpucomm_value fields[OPTIONS_MAX_GIVEN];
    int count = 0;
    uint64_t dims;
    if (!options_parse_count(words[1], &dims))
        return cli_fail(CLI_USAGE, "DIMS is the length of a vector, such as 384, not '%s'", words[1]);
    for (const char *field; (field = option_each(OPTION_FIELD, count)); count++)
        fields[count] = gpucomm_text(NULL, field);
    return cli_show("index.create",
                    GPUCOMM_ITEMS(gpucomm_text("name", words[0]), gpucomm_uint("dims", dims),
                                  gpucomm_text("dtype", option_text(OPTION_DTYPE)),
                                  option_value("metric", OPTION_METRIC),
                                  gpucomm_list("fields", fields, (size_t)count),
                                  option_value("keep", OPTION_KEEP), option_value("shared", OPTION_SHARED)),
                    NULL);
}

static bool describe_index(const gpucomm_value *index, struct phrase cells[TERMINAL_MAX_COLUMNS])
{
    static const char *const keys[] = {"name", "rows", "dims", "dtype", "metric"};
    static const char *const marks[] = {"keep", "shared", "loading", NULL};
    for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++)
        cells[i] = phrase_value(gpucomm_get(index, keys[i]));
    cells[5] = (struct phrase){""};
    CLI_EACH (field, gpucomm_get(index, "fields"))
        phrase_append(&cells[5], "%s%s", *cells[5].text ? "," : "", gpucomm_to_text(field, ""));
    if (!*cells[5].text)
        cells[5] = phrase_value(NULL);
    cells[6] = phrase_bytes((double)cli_int(index, "bytes"));
    cells[7] = phrase_value(gpucomm_get(index, "owner"));
    cells[8] = phrase_flags(index, marks);
    if (*cli_text(index, "error"))
        phrase_append(&cells[8], " failed");
    return true;
}

enum cli_status verb_index_list(char **words)
{
    static const char *const headings[] = {"NAME",   "ROWS", "DIMS",  "DTYPE", "METRIC",
                                           "FIELDS", "SIZE", "OWNER", "FLAGS", NULL};
    const gpucomm_value *indexes;
    (void)words;
    enum cli_status status = cli_show("index.list", NULL, 0, &indexes);
    if (status || !indexes)
        return status;
    terminal_columns(stdout, headings, indexes, describe_index);
    CLI_EACH (index, indexes) {
        if (*cli_text(index, "error"))
            cli_note("%s", cli_text(index, "error"));
    }
    return CLI_OK;
}

enum cli_status verb_index_mv(char **words)
{
    return cli_show("index.rename",
                    GPUCOMM_ITEMS(gpucomm_text("name", words[0]), gpucomm_text("to", words[1]),
                                  option_value("replace", OPTION_REPLACE)),
                    NULL);
}

static enum cli_status delete_index(const char *name)
{
    return cli_show("index.delete", GPUCOMM_ITEMS(gpucomm_text("name", name)), NULL);
}

enum cli_status verb_index_rm(char **words)
{
    /* `index rm docs 7` is likely meant to remove a row. */
    for (char **word = words + 1; *word; word++) {
        if (**word == '@' || list_is_one(*word))
            return cli_fail(
                CLI_USAGE,
                "'%s' is no index's name, so nothing was deleted; `gpucomm index remove` removes rows",
                *word);
    }
    return cli_for_each(words, delete_index);
}
