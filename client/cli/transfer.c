/* Moves a file into a buffer. Main thread. */
#include "client/cli/transfer.h"

#include <string.h>
#include <unistd.h>

#include "client/cli/meter.h"
#include "client/cli/options.h"

struct source {
    struct input *input;
    struct error error;
};

const char *transfer_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

enum cli_status transfer_fail_reading(const char *path, const struct error *error)
{
    return cli_fail(CLI_USAGE, "%s: %s", transfer_name(path), error->text);
}

enum cli_status transfer_fail_writing(const char *path, const struct error *error)
{
    return cli_fail(CLI_USAGE, "%s: %s", !path || strcmp(path, "-") == 0 ? "standard output" : path,
                    error->text);
}

enum cli_status transfer_open_file(struct spool *file, const char *path)
{
    struct error error;
    if (strcmp(path, "-") == 0 && isatty(STDIN_FILENO))
        cli_note("type the numbers, and end with Ctrl-D");
    if (!spool_open(file, path, &error))
        return CLI_OK;
    spool_close(file);
    return transfer_fail_reading(path, &error);
}

enum cli_status transfer_read(struct input *input, struct spool file, const struct input_options *options,
                              struct error *error)
{
    meter_start_file(transfer_name(options->path), file.size_bytes);
    if (input_open(input, file, options, error)) {
        input_close(input);
        return transfer_fail_reading(options->path, error);
    }
    meter_stop();
    return CLI_OK;
}

void transfer_show_notes(const struct input *input, const char *path)
{
    for (int i = 0; i < input->notes.count; i++)
        cli_note("%s: note: %s", transfer_name(path), input->notes.text[i]);
}

enum cli_status transfer_open(struct input *input, const char *path, unsigned dtypes)
{
    struct input_options options = options_for_input(dtypes);
    struct spool file;
    struct error error;
    options.path = path;
    if (transfer_open_file(&file, path) || transfer_read(input, file, &options, &error))
        return CLI_USAGE;
    transfer_show_notes(input, path);
    return CLI_OK;
}

static int fill_chunk(void *context, void *chunk, size_t bytes)
{
    struct source *source = context;
    meter_enter_chunk();
    int result = input_take(source->input, chunk, bytes, &source->error);
    meter_leave_chunk(bytes);
    return result;
}

static enum cli_status send(struct input *input, const char *path, const gpucomm_span *span,
                            const char *label)
{
    struct source source = {input, {ERROR_NONE, ""}};
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    if (status)
        return status;
    meter_start_transfer("put", label, input->count * dtype_size(input->dtype));
    int code = gpucomm_write_from(client, span, fill_chunk, &source);
    meter_stop();
    return source.error.code ? transfer_fail_reading(path, &source.error) : cli_check(code);
}

enum cli_status transfer_send(struct input *input, const char *path, const char *buffer, uint64_t offset,
                              unsigned flags)
{
    return send(input, path,
                &(gpucomm_span){buffer, (gpucomm_dtype)input->dtype, flags, offset, input->count}, buffer);
}

enum cli_status transfer_send_draft(struct input *input, const char *path, const char *draft,
                                    const char *label, unsigned flags)
{
    gpucomm_array form = cli_array(input->dtype, &input->shape, NULL);
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    if (status || (status = cli_check(gpucomm_create(client, draft, &form, flags))))
        return status;
    return send(input, path, &(gpucomm_span){draft, form.dtype, 0, 0, input->count}, label);
}
