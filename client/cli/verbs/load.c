/* load: an op from its source, a program from JSON, or a model through its importer. Main thread. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/definition.h"
#include "client/cli/headers.h"
#include "client/cli/importer.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"
#include "client/cli/verbs/verbs.h"

#define DEFINITION_MAX_KEYS 16

struct file {
    const char *path;
    struct phrase stem; /* empty for standard input */
    char *text;
    size_t length;
};

static enum cli_status choose_name(const char *fallback, const char **name)
{
    *name = option_given(OPTION_NAME) ? option_text(OPTION_NAME) : fallback;
    return **name ? CLI_OK : cli_fail(CLI_USAGE, "an op from standard input needs --name");
}

static void print_name(const char *name)
{
    terminal_put(stdout, name);
    putchar('\n');
}

static enum cli_status load_source(const struct file *file)
{
    const gpucomm_value *result = NULL;
    const char *name;
    if (options_refuse(OPTIONS_PROGRAM | OPTIONS_MODEL, "an op's source") ||
        choose_name(file->stem.text, &name))
        return CLI_USAGE;
    struct headers headers = {0};
    bool has_path = strcmp(file->path, "-") != 0;
    enum cli_status status = has_path ? headers_read(&headers, file->path, file->text) : CLI_OK;
    if (!status)
        status = cli_show(
            "op.load",
            GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_bytes("source", file->text, file->length),
                          gpucomm_text("file", has_path ? file->path : NULL),
                          headers.count ? gpucomm_map("headers", headers.items, headers.count)
                                        : gpucomm_nil("headers"),
                          option_value("public", OPTION_PUBLIC), option_value("check", OPTION_CHECK)),
            &result);
    headers_free(&headers);
    CLI_EACH (warning, gpucomm_get(result, "warnings"))
        cli_note("warning: %s", gpucomm_to_text(warning, ""));
    CLI_EACH (op, gpucomm_get(result, "ops"))
        print_name(gpucomm_to_text(op, ""));
    return status;
}

/* The options come before the file's own keys. */
static enum cli_status define(const struct file *file, const gpucomm_value *definition)
{
    gpucomm_value params[DEFINITION_MAX_KEYS + 4];
    const gpucomm_value chosen[] = {option_value("keep", OPTION_KEEP), option_value("shared", OPTION_SHARED),
                                    option_value("replace", OPTION_REPLACE)};
    const char *name;
    if (choose_name(gpucomm_to_text(gpucomm_get(definition, "name"), file->stem.text), &name))
        return CLI_USAGE;
    if (definition->count > DEFINITION_MAX_KEYS || !gpucomm_get(definition, "nodes"))
        return cli_fail(CLI_USAGE, "%s: it is no program: one has nodes, outputs and few other keys",
                        file->path);
    size_t count = 0;
    params[count++] = gpucomm_text("name", name);
    for (size_t i = 0; i < sizeof chosen / sizeof *chosen; i++) {
        if (chosen[i].type != GPUCOMM_NIL)
            params[count++] = chosen[i];
    }
    gpucomm_value given = gpucomm_map(NULL, params, count);
    CLI_EACH (key, definition) {
        if (!gpucomm_get(&given, key->key))
            params[count++] = *key;
    }
    enum cli_status status = cli_show("program.define", params, count, NULL);
    if (!status && !option_given(OPTION_JSON))
        print_name(name);
    return status;
}

static enum cli_status load_program(const struct file *file)
{
    gpucomm_value *definition;
    struct error error;
    if (options_refuse(OPTION(PUBLIC), "a program; give --shared") ||
        options_refuse(OPTIONS_MODEL | OPTION(CHECK), "a program"))
        return CLI_USAGE;
    if (definition_parse(file->text, file->length, &definition, &error))
        return transfer_fail_reading(file->path, &error);
    enum cli_status status = define(file, definition);
    free(definition);
    return status;
}

enum cli_status verb_load(char **words)
{
    const char *base = strcmp(words[0], "-") == 0 ? "" : basename(words[0]), *dot = strrchr(base, '.');
    const char *suffix = dot ? dot : strchr(base, '\0');
    struct file file = {.path = words[0], .stem = phrase_format("%.*s", (int)(suffix - base), base)};
    struct error error;
    if (strcasecmp(suffix, ".onnx") == 0) {
        if (options_refuse(OPTION(PUBLIC), "a model; give --shared") ||
            options_refuse(OPTION(TIMEOUT) | OPTION(CHECK), "a model"))
            return CLI_USAGE;
        return importer_exec(file.path);
    }
    enum cli_status status;
    if (spool_read_text(file.path, &file.text, &file.length, &error))
        status = transfer_fail_reading(file.path, &error);
    else if (strcasecmp(suffix, ".json") == 0 || definition_is_one(file.text))
        status = load_program(&file);
    else
        status = load_source(&file);
    free(file.text);
    return status;
}
