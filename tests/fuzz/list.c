/* Fuzzes what is typed on the command line: lists and shapes. A list's shape must cover exactly the elements
 * that it stored. */
#include <stdlib.h>
#include <string.h>

#include "client/cli/list.h"
#include "client/cli/options.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* No text gives a NaN with every bit set but by naming its payload. */
    const uint32_t unused = UINT32_MAX;
    char *text = strndup((const char *)data, size);
    uint32_t *elements = text ? malloc((strlen(text) + 1) * sizeof unused) : NULL;
    struct shape shape;
    struct error error;
    uint64_t count;
    bool rounded;
    if (!elements)
        abort();
    memset(elements, 0xff, (strlen(text) + 1) * sizeof unused);
    if (list_parse(text, DTYPE_F32, elements, &shape, &rounded, &error) == 0 && !strchr(text, '(')) {
        if (!shape_count(&shape, &count) || count > strlen(text) || elements[count] != unused ||
            (count && elements[count - 1] == unused))
            abort();
    }
    if (options_parse_shape(text, &shape) && !shape_count(&shape, &count))
        abort();
    free(elements);
    free(text);
    return 0;
}
