/* create, save, rm and buffers. Main thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/signature.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"

enum cli_status verb_create(char **words)
{
    enum dtype dtype = (enum dtype)option_number(OPTION_DTYPE, DTYPE_F32);
    const char *shape_text = option_text(OPTION_SHAPE);
    bool has_dtype = option_given(OPTION_DTYPE);
    gpucomm_value dims[WIRE_MAX_RANK];
    struct shape shape;
    if (cli_check_name(words[0]))
        return CLI_REFUSED;
    for (char **word = words + 1; *word; word++) {
        if (!has_dtype && (has_dtype = dtype_parse(*word, strlen(*word), &dtype)))
            continue;
        if (shape_text || !options_parse_shape(*word, &shape))
            return cli_fail(CLI_USAGE,
                            "create takes one dtype (" DTYPE_NAMES ") and one shape, "
                            "such as `f32 3,4`, not '%s'",
                            *word);
        shape_text = *word;
    }
    if (!shape_text || !options_parse_shape(shape_text, &shape))
        return cli_fail(CLI_USAGE, "create needs a shape, such as 100 or 3,4");
    for (int i = 0; i < shape.rank; i++)
        dims[i] = gpucomm_uint(NULL, shape.dims[i]);
    return cli_show("buffer.create",
                    GPUCOMM_ITEMS(gpucomm_text("name", words[0]), gpucomm_text("dtype", dtype_name(dtype)),
                                  gpucomm_list("shape", dims, (size_t)shape.rank),
                                  option_value("keep", OPTION_KEEP), option_value("shared", OPTION_SHARED)),
                    NULL);
}

enum cli_status verb_save(char **words)
{
    const gpucomm_value *result;
    enum cli_status status =
        cli_show("buffer.save",
                 GPUCOMM_ITEMS(gpucomm_text("name", words[0]), option_value("live", OPTION_LIVE)), &result);
    if (gpucomm_get(result, "round"))
        printf("saved after round %" PRId64 "\n", cli_int(result, "round"));
    return status;
}

enum cli_status verb_mv(char **words)
{
    size_t count = 0;
    for (char **pair = words; *pair; pair += 2, count++) {
        if (!pair[1])
            return cli_fail(CLI_USAGE, "mv takes pairs of names, and '%s' has no new one", *pair);
        if (cli_check_name(pair[1]))
            return CLI_REFUSED;
    }
    gpucomm_value *names = calloc(count + 1, sizeof *names);
    if (!names)
        return cli_fail(CLI_REFUSED, "out of memory");
    for (size_t i = 0; i < count; i++)
        names[i] = gpucomm_text(words[2 * i], words[2 * i + 1]);
    enum cli_status status = cli_show(
        "buffer.rename",
        GPUCOMM_ITEMS(gpucomm_map("names", names, count), option_value("replace", OPTION_REPLACE)), NULL);
    free(names);
    return status;
}

static void advise_unload(const char *name)
{
    gpucomm_value *signature;
    if (!signature_fetch(name, &signature) && cli_int(signature, "program"))
        cli_note("for the program of that name, run `gpucomm unload %s`", name);
    free(signature);
}

static enum cli_status delete_buffer(const char *name)
{
    enum cli_status status = cli_show("buffer.delete", GPUCOMM_ITEMS(gpucomm_text("name", name)), NULL);
    if (status == CLI_REFUSED)
        advise_unload(name);
    return status;
}

enum cli_status verb_rm(char **words)
{
    return cli_for_each(words, delete_buffer);
}

static bool describe_buffer(const gpucomm_value *buffer, struct phrase cells[TERMINAL_MAX_COLUMNS])
{
    static const char *const marks[] = {"keep", "unsaved", "rolled_back", "shared", "temp", NULL};
    char text[SHAPE_TEXT_BYTES];
    gpucomm_array array = {0};
    gpucomm_to_array(buffer, &array);
    struct shape shape = cli_shape(&array);
    cells[0] = phrase_value(gpucomm_get(buffer, "name"));
    cells[1] = phrase_value(gpucomm_get(buffer, "dtype"));
    cells[2] = phrase_format("%s", shape_format(&shape, text));
    cells[3] = phrase_bytes((double)cli_int(buffer, "bytes"));
    cells[4] = phrase_value(gpucomm_get(buffer, "owner"));
    cells[5] = phrase_flags(buffer, marks);
    return true;
}

enum cli_status verb_buffers(char **words)
{
    static const char *const headings[] = {"NAME", "DTYPE", "SHAPE", "SIZE", "OWNER", "FLAGS", NULL};
    gpucomm_value *buffers;
    (void)words;
    enum cli_status status = cli_check(cli_buffers(&buffers));
    if (!status && option_given(OPTION_JSON))
        json_print(buffers);
    else if (!status)
        terminal_columns(stdout, headings, buffers, describe_buffer);
    free(buffers);
    return status;
}
