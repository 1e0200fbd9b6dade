/* Finds ops and their arguments. Main thread. */
#include "client/cli/signature.h"

#include <string.h>

enum cli_status signature_fetch(const char *op, gpucomm_value **signature)
{
    const gpucomm_value *ops = NULL;
    enum cli_status status = cli_call("op.list", NULL, 0, &ops);
    *signature = NULL;
    CLI_EACH (entry, ops) {
        if (cli_is_named(entry, op))
            return (*signature = gpucomm_copy(entry)) ? CLI_OK : cli_fail(CLI_REFUSED, "out of memory");
    }
    return status;
}

const gpucomm_value *signature_argument(const gpucomm_value *signature, const char *name)
{
    return cli_find(gpucomm_get(signature, "args"), "name", name);
}

bool signature_is_array(const gpucomm_value *argument)
{
    const char *kind = cli_text(argument, "kind");
    return argument && strcmp(kind, "param") != 0 && strcmp(kind, "steer") != 0;
}

bool signature_is_text(const gpucomm_value *argument)
{
    return argument && !signature_is_array(argument) && !cli_next(gpucomm_get(argument, "dtypes"), NULL);
}

size_t signature_name_length(const gpucomm_value *signature, const char *word)
{
    size_t longest = 0;
    CLI_EACH (argument, gpucomm_get(signature, "args")) {
        const char *name = cli_text(argument, "name");
        size_t length = strlen(name);
        if (length > longest && strncmp(word, name, length) == 0 && word[length] == '=')
            longest = length;
    }
    return longest;
}
