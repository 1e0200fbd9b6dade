/* `oplink SM CUBIN [IMAGE]` links the worker, the built-in ops and an image from opcompile as the daemon
 * does, so that the tests reach nvJitLink on a machine with no card. It prints "linked" or the error. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/file.h"
#include "daemon/ops/compile/compile.h"

#ifdef HAVE_CUDA
#include "daemon/device/cuda/parts.h"

static CUresult refuse_to_link(unsigned count, CUjit_option *options, void **values, CUlinkState *link)
{
    (void)count, (void)options, (void)values, (void)link;
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult describe(CUresult status, const char **text)
{
    *text = "not in this test";
    return status;
}

int main(int argc, char **argv)
{
    static struct code_unit units[WORKER_MAX_OPS];
    size_t count, size_bytes;
    struct error error;
    if (argc < 3)
        return 2;
    driver = (struct driver){.cuLinkCreate = refuse_to_link, .cuGetErrorString = describe};
    card.sm = (int)strtol(argv[1], NULL, 10);
    for (count = 0; count < builtin_count(); count++)
        units[count] =
            (struct code_unit){.symbol = builtin_get(count).symbol, .image = builtin_get(count).image};
    if (argc > 3) {
        struct code_unit *unit = &units[count++];
        unit->symbol = "op_under_test";
        unit->image.data = file_read_all(open(argv[3], O_RDONLY | O_CLOEXEC), COMPILE_MAX_IMAGE_BYTES,
                                         &unit->image.size_bytes);
        if (!unit->image.data)
            return 2;
    }
    char *cubin = cuda_link_units(units, count, &size_bytes, &error);
    if (!cubin) {
        printf("%s: %s", error_name(error.code), error.text);
        return 1;
    }
    fputs("linked", stdout);
    int failed =
        file_write_all(open(argv[2], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), cubin, size_bytes);
    free(cubin);
    return failed ? 2 : 0;
}
#endif
