/* ops, load and unload. Main thread. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"
#include "client/cli/verbs/verbs.h"

static void print_op(const gpucomm_value *op)
{
    terminal_put(stdout, gpucomm_to_text(gpucomm_get(op, "usage"), cli_text(op, "name")));
    fputs("\n    ", stdout);
    terminal_put(stdout, cli_text(op, "summary"));
    if (!cli_int(op, "builtin"))
        fputs(cli_int(op, "public") ? " (loaded, public)" : " (loaded)", stdout);
    struct phrase steerable = {""};
    CLI_EACH (argument, gpucomm_get(op, "args")) {
        if (strcmp(cli_text(argument, "kind"), "steer") == 0)
            phrase_append(&steerable, " %s", cli_text(argument, "name"));
    }
    if (*steerable.text) {
        fputs("\n    `flag` can change:", stdout);
        terminal_put(stdout, steerable.text);
    }
    if (gpucomm_get(op, "error")) {
        fputs("\n    cannot be called: ", stdout);
        terminal_put_lines(stdout, cli_text(op, "error"));
    }
    putchar('\n');
}

enum cli_status verb_ops(char **words)
{
    const gpucomm_value *ops = NULL;
    enum cli_status status = cli_call("op.list", NULL, 0, &ops);
    if (status)
        return status;
    const gpucomm_value *op = words[0] ? cli_find(ops, "name", words[0]) : NULL;
    if (words[0] && !op)
        return cli_fail(CLI_REFUSED, "NOT_FOUND: no op is named %s; `gpucomm ops` lists them", words[0]);
    if (option_given(OPTION_JSON)) {
        json_print(op ? op : ops);
        return CLI_OK;
    }
    CLI_EACH (each, ops) {
        if (!op || each == op)
            print_op(each);
    }
    return CLI_OK;
}

/* The caller frees `*source`, even after a failure. */
static int read_source(const char *path, char **source, size_t *length, struct error *error)
{
    struct spool file;
    int result = spool_open(&file, path, error);
    *length = file.size_bytes;
    if (!result && *length > WIRE_MAX_DATA_BYTES)
        result = error_set(error, ERROR_LIMIT, "it is too large to be an op's source");
    if (!result && !(*source = malloc(*length + 1)))
        result = error_set(error, ERROR_NO_MEMORY, "out of memory");
    if (!result)
        result = spool_read(&file, 0, *source, *length, error);
    spool_close(&file);
    return result;
}

enum cli_status verb_load(char **words)
{
    const char *path = words[0], *file = basename(path), *suffix = strrchr(file, '.');
    struct phrase stem = phrase_format("%.*s", (int)(suffix ? (size_t)(suffix - file) : strlen(file)), file);
    const char *name = option_given(OPTION_NAME) ? option_text(OPTION_NAME) : stem.text;
    const gpucomm_value *result = NULL;
    struct error error;
    char *source = NULL;
    size_t length;
    if (strcmp(path, "-") == 0 && !option_given(OPTION_NAME))
        return cli_fail(CLI_USAGE, "an op from standard input needs --name");
    enum cli_status status =
        read_source(path, &source, &length, &error)
            ? transfer_fail_reading(path, &error)
            : cli_show("op.load",
                       GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_bytes("source", source, length),
                                     gpucomm_text("file", strcmp(path, "-") == 0 ? NULL : path),
                                     option_value("public", OPTION_PUBLIC)),
                       &result);
    free(source);
    CLI_EACH (op, gpucomm_get(result, "ops")) {
        terminal_put(stdout, gpucomm_to_text(op, ""));
        putchar('\n');
    }
    return status;
}

enum cli_status verb_unload(char **words)
{
    return cli_show("op.unload", GPUCOMM_ITEMS(gpucomm_text("name", words[0])), NULL);
}
