/* put: a file into a buffer, new or existing. Main thread. */
#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"
#include "client/cli/verbs/verbs.h"

static unsigned live_flag(void)
{
    return option_given(OPTION_LIVE) ? GPUCOMM_LIVE : 0;
}

/* A buffer's keep and shared are fixed when it is made, and the user must not think that they have changed.
 */
static enum cli_status check_flags(const char *name)
{
    const gpucomm_value *buffers;
    if (!option_given(OPTION_KEEP) && !option_given(OPTION_SHARED))
        return CLI_OK;
    enum cli_status status = cli_call("buffer.list", NULL, 0, &buffers);
    if (status)
        return status;
    const gpucomm_value *buffer = cli_find(buffers, "name", name);
    const char *missing = option_given(OPTION_KEEP) && !cli_int(buffer, "keep")       ? "keep"
                          : option_given(OPTION_SHARED) && !cli_int(buffer, "shared") ? "shared"
                                                                                      : NULL;
    if (!missing)
        return CLI_OK;
    return cli_fail(CLI_REFUSED,
                    "EXISTS: %s was made without --%s; to make it anew, first run `gpucomm rm %s`", name,
                    missing, name);
}

static enum cli_status check_existing(gpucomm *client, const char *name, const struct input *input)
{
    char text[2][SHAPE_TEXT_BYTES];
    gpucomm_array array;
    enum cli_status status = cli_check(gpucomm_describe(client, name, &array));
    if (status)
        return status;
    struct shape shape = cli_shape(&array);
    bool same_dtype = (enum dtype)array.dtype == input->dtype,
         same_shape = shape_equal(&shape, &input->shape);
    if (same_dtype && same_shape)
        return check_flags(name);
    struct phrase advice = {""};
    if (gpucomm_array_count(&array) == input->count) {
        phrase_append(&advice, "to write onto it, give");
        if (!same_dtype)
            phrase_append(&advice, " --dtype %s", gpucomm_dtype_name(array.dtype));
        if (!same_shape)
            phrase_append(&advice, " --shape '%s'", shape_format(&shape, text[0]));
        phrase_append(&advice, "; ");
    }
    return cli_fail(
        CLI_REFUSED,
        "EXISTS: %s is %s %s but the file gives %s %s; %sto replace it, first run `gpucomm rm %s`", name,
        gpucomm_dtype_name(array.dtype), shape_format(&shape, text[0]), dtype_name(input->dtype),
        shape_format(&input->shape, text[1]), advice.text, name);
}

/* On another connection, since an interruption ends every wait on the first. Closing that one first drops the
 * writes that it still has queued. */
static void take_back(const char *name)
{
    cli_fini();
    gpucomm *client = cli_connect_aside();
    if (client)
        gpucomm_delete(client, name);
    gpucomm_close(client);
}

static enum cli_status put_whole(const char *name, const char *path, struct input *input)
{
    gpucomm_array array = cli_array(input->dtype, &input->shape, NULL);
    unsigned flags =
        (option_given(OPTION_KEEP) ? GPUCOMM_KEEP : 0) | (option_given(OPTION_SHARED) ? GPUCOMM_SHARED : 0);
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    if (status)
        return status;
    int code = gpucomm_create(client, name, &array, flags);
    if (code == GPUCOMM_EXISTS) {
        status = check_existing(client, name, input);
        return status ? status : transfer_send(input, path, name, 0, live_flag());
    }
    status = code ? cli_check(code) : transfer_send(input, path, name, 0, 0);
    if (status && !code)
        take_back(name);
    return status;
}

/* The dtypes that a file may take: for a part of a buffer, only the buffer's. */
static enum cli_status find_dtypes(const char *name, unsigned *dtypes)
{
    gpucomm_array array;
    gpucomm *client;
    *dtypes = INPUT_ANY_DTYPE;
    if (!option_given(OPTION_OFFSET))
        return CLI_OK;
    enum cli_status status = cli_connect(&client);
    if (status || (status = cli_check(gpucomm_describe(client, name, &array))))
        return status;
    if (option_number(OPTION_DTYPE, array.dtype) != array.dtype)
        return cli_fail(CLI_REFUSED, "BAD_ARGUMENT: %s is %s, not %s", name, gpucomm_dtype_name(array.dtype),
                        option_text(OPTION_DTYPE));
    *dtypes = 1u << array.dtype;
    return check_flags(name);
}

enum cli_status verb_put(char **words)
{
    const char *name = words[0], *path = words[1];
    struct input input;
    unsigned dtypes;
    enum cli_status status = find_dtypes(name, &dtypes);
    if (status || (status = transfer_open(&input, path, dtypes)))
        return status;
    status = option_given(OPTION_OFFSET)
                 ? transfer_send(&input, path, name, option_number(OPTION_OFFSET, 0), live_flag())
                 : put_whole(name, path, &input);
    input_close(&input);
    if (!status && option_given(OPTION_JSON))
        json_print(NULL);
    return status;
}
