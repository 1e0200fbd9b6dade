/* Fuzzes the readers of a compiler's output: its messages, its PTX and the report of ptxas. The input is that
 * output and, after a NUL, the op's source. */
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/ops/compile/diagnose.h"
#include "daemon/ops/compile/helper.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerInitialize(void);

int LLVMFuzzerInitialize(void)
{
    if (!freopen("/dev/null", "w", stdout)) /* where a refusal is printed */
        abort();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    size_t output_bytes = strnlen(text, size), skipped = output_bytes + (output_bytes < size);
    char *source = strndup(text + skipped, size - skipped);
    struct compile_request request = {.file = "a.cu", .source = source, .source_bytes = strlen(source)};
    for (int status = HELPER_REJECTED; status <= HELPER_CRASHED; status++) {
        char *messages = strndup(text, size);
        struct error error;
        int result = diagnose(&request, status, messages, &error);
        assert(result == -1 && error.code == ERROR_COMPILE);
        assert(status == HELPER_UNABLE || strstr(error.text, "a.cu"));
        free(messages);
    }
    char *ptx = strndup(text, size), *report = strndup(text, size);
    inspect_device_code(ptx, report);
    free(report);
    free(ptx);
    free(source);
    return 0;
}
