/* Shows a job's outputs. Main thread. */
#include "client/cli/results.h"

#include <inttypes.h>
#include <string.h>

#include "client/cli/file/foreign.h"
#include "client/cli/file/vectors.h"
#include "client/cli/json.h"
#include "client/cli/options.h"
#include "client/cli/plot.h"
#include "client/cli/signature.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"

static struct target {
    char name[WIRE_MAX_NAME + 1]; /* empty for the only output */
    const char *path;
    struct output output;
} targets[OPTIONS_MAX_OUTPUTS];
static int target_count;

enum output_format results_format(const char *path)
{
    if (option_given(OPTION_PLOT))
        return OUTPUT_PLOT;
    return option_given(OPTION_FORMAT) ? (enum output_format)option_number(OPTION_FORMAT, 0)
                                       : output_format_of(path);
}

enum cli_status results_check_suffix(const char *path)
{
    const char *suffix = path && !option_given(OPTION_FORMAT) ? strrchr(path, '.') : NULL;
    if (!suffix || !(vectors_has_suffix(suffix) || foreign_has_suffix(suffix)))
        return CLI_OK;
    return cli_fail(CLI_USAGE,
                    "%s: %s files are not written; name a .npy, .csv, .tsv or .raw file, or give --format",
                    path, suffix);
}

enum cli_status results_open(const gpucomm_value *signature)
{
    struct error error;
    for (const char *word; (word = option_each(OPTION_OUTPUT, target_count)); target_count++) {
        struct target *target = &targets[target_count];
        size_t length = signature_name_length(signature, word);
        length = length ? length : strcspn(word, "=/");
        bool named = word[length] == '=' && length <= WIRE_MAX_NAME;
        memcpy(target->name, word, named ? length : 0);
        target->path = named ? word + length + 1 : word;
        for (int i = 0; i < target_count; i++) {
            if (strcmp(targets[i].name, target->name) == 0 || strcmp(targets[i].path, target->path) == 0)
                return cli_fail(CLI_USAGE, "-o %s: give each output a file of its own, as -o NAME=FILE",
                                word);
        }
        if (results_check_suffix(target->path))
            return CLI_USAGE;
        if (output_open(&target->output, target->path, results_format(target->path), &error))
            return transfer_fail_writing(target->path, &error);
    }
    return CLI_OK;
}

void results_close(void)
{
    struct error error;
    while (target_count)
        output_close(&targets[--target_count].output, false, &error);
}

/* A scalar output is an array of rank 0. */
static gpucomm_array as_array(const gpucomm_value *value)
{
    gpucomm_array array;
    if (gpucomm_to_array(value, &array))
        return array;
    return (gpucomm_array){.dtype = value->type == GPUCOMM_FLOAT  ? GPUCOMM_F64
                                    : value->type == GPUCOMM_UINT ? GPUCOMM_U64
                                                                  : GPUCOMM_I64,
                           .data = &value->as};
}

static enum cli_status write_array(struct output *output, const char *path, const gpucomm_array *array)
{
    struct shape shape = cli_shape(array);
    struct error error;
    bool whole = output_begin(output, (enum dtype)array->dtype, &shape, &error) == 0 &&
                 output_write(output, array->data,
                              gpucomm_array_count(array) * gpucomm_dtype_size(array->dtype), &error) == 0;
    if (whole && output->plot)
        plot_draw(output->plot);
    return output_close(output, whole, &error) || !whole ? transfer_fail_writing(path, &error) : CLI_OK;
}

/* Among others, an output follows its name: on the same line, unless it is a matrix or a plot. */
static enum cli_status print_output(const gpucomm_value *value, bool alone)
{
    gpucomm_array array = as_array(value);
    enum output_format format = target_count || array.rank == 0 ? OUTPUT_TEXT : results_format(NULL);
    struct output output;
    struct error error;
    if (!target_count && option_given(OPTION_FORMAT))
        format = results_format(NULL);
    if (!alone && (format == OUTPUT_NPY || format == OUTPUT_RAW))
        return cli_fail(CLI_USAGE, "--format %s holds one array; give each output a file, as in -o %s=FILE",
                        option_text(OPTION_FORMAT), value->key);
    if (!alone) {
        bool same_line = array.rank < 2 && format != OUTPUT_PLOT && gpucomm_array_count(&array);
        terminal_put(stdout, value->key);
        fputs(same_line ? ": " : ":\n", stdout);
        if (same_line)
            array = (gpucomm_array){array.dtype, 2, {1, gpucomm_array_count(&array)}, array.data};
    }
    if (output_open(&output, NULL, format, &error))
        return transfer_fail_writing(NULL, &error);
    return write_array(&output, NULL, &array);
}

static struct target *target_of(const gpucomm_value *outputs, const gpucomm_value *value)
{
    for (int i = 0; i < target_count; i++) {
        if (*targets[i].name ? strcmp(targets[i].name, value->key) == 0 : outputs->count == 1)
            return &targets[i];
    }
    return NULL;
}

static enum cli_status refuse_target(const struct target *target, const gpucomm_value *outputs)
{
    struct phrase names = {""};
    CLI_EACH (value, outputs)
        phrase_append(&names, " %s", value->key);
    if (!*names.text)
        return cli_fail(CLI_USAGE,
                        "%s was not written: the job returned no outputs; read a buffer with `gpucomm get`",
                        target->path);
    return cli_fail(CLI_USAGE, "%s was not written: give -o NAME=FILE, where NAME is one of:%s", target->path,
                    names.text);
}

enum cli_status results_show(const gpucomm_value *result)
{
    const gpucomm_value *outputs = gpucomm_get(result, "outputs");
    enum cli_status status = CLI_OK;
    CLI_EACH (value, outputs) {
        struct target *target = target_of(outputs, value);
        gpucomm_array array = as_array(value);
        if (target && write_array(&target->output, target->path, &array))
            status = CLI_USAGE;
    }
    if (option_given(OPTION_JSON)) {
        json_print(result);
    } else {
        CLI_EACH (value, outputs) {
            if (!target_of(outputs, value) && print_output(value, outputs->count == 1))
                return CLI_USAGE;
        }
    }
    for (int i = 0; i < target_count; i++) {
        if (targets[i].output.stream)
            return refuse_target(&targets[i], outputs);
    }
    return status;
}

enum cli_status results_verdict(const gpucomm_value *progress)
{
    const char *state = cli_text(progress, "state"), *error = cli_text(progress, "error");
    if (strcmp(state, "cancelled") == 0)
        return cli_fail(CLI_REFUSED, "CANCELLED: job %" PRId64 " was cancelled", cli_int(progress, "job"));
    if (strcmp(state, "failed") != 0)
        return CLI_OK;
    return cli_fail(strncmp(error, "TIMEOUT:", strlen("TIMEOUT:")) == 0 ? CLI_TIMED_OUT : CLI_REFUSED,
                    "job %" PRId64 " failed: %s", cli_int(progress, "job"), error);
}
