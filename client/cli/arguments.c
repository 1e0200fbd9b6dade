/* An op's arguments. What the signature does not explain is sent as it is, for the daemon to refuse.
 * Main thread. */
#include "client/cli/arguments.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/file/numeral.h"
#include "client/cli/list.h"
#include "client/cli/options.h"
#include "client/cli/signature.h"
#include "client/cli/terminal.h"
#include "client/cli/transfer.h"

#define DRAFT_FROM_BYTES (16u << 20) /* a larger input goes faster through a region */

char *arguments_split(char *word)
{
    char *value = strchr(word, '=');
    if (!value)
        return NULL;
    *value = '\0';
    return value + 1;
}

enum cli_status arguments_scalar(const char *name, const char *text, gpucomm_value *value)
{
    struct number number;
    enum numeral_result result = numeral_parse(text, &number);
    if (result == NUMERAL_DOES_NOT_FIT)
        return cli_fail(CLI_USAGE, "%s: %s does not fit any dtype", name, text);
    *value = result == NUMERAL_OK ? cli_number(name, number) : gpucomm_text(name, text);
    return CLI_OK;
}

static unsigned allowed_dtypes(const gpucomm_value *declaration)
{
    unsigned dtypes = 0;
    enum dtype dtype;
    CLI_EACH (name, gpucomm_get(declaration, "dtypes")) {
        if (name->type == GPUCOMM_TEXT && dtype_parse(name->as.text, name->count, &dtype))
            dtypes |= 1u << dtype;
    }
    return dtypes ? dtypes : INPUT_ANY_DTYPE;
}

/* Text cannot tell a vector from one row or one column, and a model's input is often one of those. */
static void fit_vector(const struct arguments *arguments, const gpucomm_value *declaration,
                       struct shape *shape)
{
    const char *wanted = cli_text(declaration, "shape"), *last = strrchr(wanted, ',');
    int rank = 1;
    for (const char *at = wanted; *at; at++)
        rank += *at == ',';
    if (!cli_int(arguments->op, "program") || shape->rank != 1 || !last || strpbrk(wanted, "*?") ||
        rank > WIRE_MAX_RANK)
        return;
    uint64_t count = shape->dims[0];
    for (shape->rank = 0; shape->rank < rank;)
        shape->dims[shape->rank++] = 1;
    shape->dims[strcmp(last, ", 1]") == 0 ? rank - 2 : rank - 1] = count;
}

static void *allocate(struct arguments *arguments, size_t bytes)
{
    return arguments->memory[arguments->count] = malloc(bytes + 1);
}

static enum cli_status add_inline(struct arguments *arguments, const char *name, enum dtype dtype,
                                  const struct shape *shape)
{
    size_t i = arguments->count;
    arguments->arrays[i] = cli_array(dtype, shape, arguments->memory[i]);
    arguments->values[i] = gpucomm_inline(name, &arguments->arrays[i]);
    return CLI_OK;
}

static enum cli_status add_list(struct arguments *arguments, const char *name, const char *text,
                                const gpucomm_value *declaration)
{
    struct input_options options = options_for_input(allowed_dtypes(declaration));
    enum dtype dtype = input_dtype(&options, DTYPE_F32);
    struct shape shape;
    struct error error;
    bool rounded;
    void *elements = allocate(arguments, strlen(text) * dtype_size(dtype));
    if (!elements)
        return cli_fail(CLI_REFUSED, "out of memory");
    if (list_parse(text, dtype, elements, &shape, &rounded, &error))
        return cli_fail(CLI_USAGE, "%s: %s", name, error.text);
    arguments->uses |= dtype == options.table.dtype ? INPUT_USES_DTYPE : 0;
    if (rounded && !options.table.dtype_chosen)
        cli_note("%s: note: an integer was rounded to fit %s", name, dtype_name(dtype));
    if (strcmp(cli_text(declaration, "shape"), "[]") == 0 && shape.rank == 1 && shape.dims[0] == 1)
        shape.rank = 0;
    fit_vector(arguments, declaration, &shape);
    return add_inline(arguments, name, dtype, &shape);
}

static enum cli_status add_draft(struct arguments *arguments, const char *name, const char *path,
                                 struct input *input)
{
    char *draft = allocate(arguments, WIRE_MAX_NAME);
    if (!draft)
        return cli_fail(CLI_REFUSED, "out of memory");
    snprintf(draft, WIRE_MAX_NAME, "#%zu", arguments->count + 1);
    arguments->values[arguments->count] = gpucomm_text(name, draft);
    return transfer_send_draft(input, path, draft, name, 0);
}

static enum cli_status add_input(struct arguments *arguments, const char *name, const char *path,
                                 struct input *input, bool may_use_draft)
{
    uint64_t bytes = input->count * dtype_size(input->dtype);
    struct error error;
    bool fits = arguments->inline_bytes + bytes <= WIRE_MAX_DATA_BYTES;
    if (may_use_draft && (bytes > DRAFT_FROM_BYTES || !fits))
        return add_draft(arguments, name, path, input);
    if (!fits)
        return cli_fail(CLI_REFUSED,
                        "LIMIT: %s: %s cannot travel with a job; run `gpucomm put NAME %s` and give %s=NAME",
                        name, phrase_bytes((double)bytes).text, path, name);
    arguments->inline_bytes += bytes;
    void *elements = allocate(arguments, bytes);
    if (!elements)
        return cli_fail(CLI_REFUSED, "out of memory");
    if (input_take(input, elements, bytes, &error))
        return transfer_fail_reading(path, &error);
    return add_inline(arguments, name, input->dtype, &input->shape);
}

static enum cli_status add_argument(struct arguments *arguments, const char *name, const char *text,
                                    bool may_use_draft)
{
    const gpucomm_value *declaration = signature_argument(arguments->op, name);
    gpucomm_value *value = &arguments->values[arguments->count];
    *value = gpucomm_text(name, text);
    if (signature_is_text(declaration))
        return CLI_OK;
    if (!signature_is_array(declaration))
        return arguments_scalar(name, text, value);
    if (*text == '@') {
        struct input input;
        enum cli_status status = transfer_open(&input, text + 1, allowed_dtypes(declaration));
        if (status)
            return status;
        arguments->uses |= input.uses;
        if (input.uses & INPUT_USES_TABLE)
            fit_vector(arguments, declaration, &input.shape);
        /* An array that the op writes must come back in the reply. */
        status = add_input(arguments, name, text + 1, &input,
                           may_use_draft && strcmp(cli_text(declaration, "kind"), "in") == 0);
        input_close(&input);
        return status;
    }
    return list_is_one(text) ? add_list(arguments, name, text, declaration) : CLI_OK;
}

static enum cli_status check_words(char **words)
{
    for (size_t i = 0; words[i]; i++) {
        size_t length = strcspn(words[i], "=");
        if (!length || !words[i][length] || !words[i][length + 1])
            return cli_fail(CLI_USAGE, "'%s' is not NAME=VALUE; see `gpucomm help run`", words[i]);
        if (i == ARGUMENTS_MAX)
            return cli_fail(CLI_USAGE, "more than %d arguments", ARGUMENTS_MAX);
        length = (size_t)(strrchr(words[i], '=') - words[i]); /* a program's names may hold one too */
        for (size_t j = 0; j < i; j++) {
            if (strncmp(words[i], words[j], length + 1) == 0 && !strchr(words[j] + length + 1, '='))
                return cli_fail(CLI_USAGE, "%.*s is given twice", (int)length, words[i]);
        }
    }
    return CLI_OK;
}

enum cli_status arguments_parse(struct arguments *arguments, const char *op, char **words, bool may_use_draft)
{
    enum cli_status status = check_words(words);
    if (!status)
        status = signature_fetch(op, &arguments->op);
    for (; *words && !status; words++, arguments->count++) {
        const char *text = arguments_split(*words + signature_name_length(arguments->op, *words));
        status = add_argument(arguments, *words, text, may_use_draft);
    }
    return status || !arguments->op ? status : options_check_uses(arguments->uses);
}

void arguments_advise(const struct arguments *arguments, int code)
{
    gpucomm *client;
    if (code == GPUCOMM_NOT_FOUND && !arguments->op)
        cli_note("`gpucomm ops` lists the ops");
    if ((code != GPUCOMM_BAD_ARGUMENT && code != GPUCOMM_NOT_FOUND) || !arguments->op || cli_connect(&client))
        return;
    for (const gpucomm_value *value = arguments->values; value < arguments->values + arguments->count;
         value++) {
        const gpucomm_value *declaration = signature_argument(arguments->op, value->key);
        struct input_options options = {.dtypes = allowed_dtypes(declaration)};
        gpucomm_array array;
        if (value->type != GPUCOMM_TEXT || !signature_is_array(declaration))
            continue;
        if (gpucomm_describe(client, value->as.text, &array)) {
            if (access(value->as.text, R_OK) == 0) {
                cli_note("for the file of that name, give %s=@%s", value->key, value->as.text);
                return;
            }
        } else if (!(options.dtypes & 1u << array.dtype)) {
            cli_note("to convert %s, put its file again with --replace --dtype %s", value->as.text,
                     dtype_name(input_dtype(&options, (enum dtype)array.dtype)));
            return;
        }
    }
    if (code == GPUCOMM_BAD_ARGUMENT)
        cli_note("usage: %s", cli_text(arguments->op, "usage"));
}

void arguments_free(struct arguments *arguments)
{
    for (size_t i = 0; i < ARGUMENTS_MAX; i++)
        free(arguments->memory[i]);
    free(arguments->op);
}
