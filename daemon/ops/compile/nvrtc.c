/* Compiles an op for a card, with an NVRTC that is loaded on demand. Runs in the compile helper. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef HAVE_CUDA
#include <cuda_runtime_api.h>
#endif

#include "daemon/base/file.h"
#include "daemon/device/toolkit.h"
#include "daemon/ops/compile/card_headers.h"
#include "daemon/ops/compile/helper.h"
#include "kernels/tile.h"

#define MAX_ARCHITECTURES 128

/* The few calls that are needed, declared here so that building needs no NVRTC. Each returns 0 on success. */
typedef int version_call(int *major, int *minor);
typedef int list_call(int *numbers);
typedef int create_call(void **program, const char *source, const char *name, int header_count,
                        const char *const *texts, const char *const *names);
typedef int compile_call(void *program, int option_count, const char *const *options);
typedef int size_call(void *program, size_t *size_bytes);
typedef int fetch_call(void *program, char *bytes);

static void *library;
static int major, minor;

static void *find(const char *name)
{
    void *function = dlsym(library, name);
    if (!function) {
        printf("this NVRTC is too old: it has no %s", name);
        fflush(stdout);
        _exit(HELPER_UNABLE);
    }
    return function;
}

static const char *open_nvrtc(void)
{
#ifdef HAVE_CUDA
    /* Only code of the runtime's own major version is sure to link with the worker. */
    const int newest = CUDART_VERSION / 1000, oldest = newest;
#else
    const int newest = 13, oldest = 12;
#endif
    for (int wanted = newest; !library && wanted >= oldest; wanted--)
        library = toolkit_open("nvrtc", wanted, "nvrtcVersion");
    Dl_info place;
    if (!library || !dladdr(find("nvrtcVersion"), &place)) {
        printf("compiling for a card needs NVRTC, and there is no libnvrtc.so.%d " TOOLKIT_PLACES, newest);
        return NULL;
    }
    ((version_call *)find("nvrtcVersion"))(&major, &minor);
    /* NVRTC 13.0 opens its builtins by name alone, which finds them off the library path only if they are
     * open.
     */
    char builtins[PATH_MAX];
    snprintf(builtins, sizeof builtins, "%.*slibnvrtc-builtins.so.%d.%d",
             (int)(basename(place.dli_fname) - place.dli_fname), place.dli_fname, major, minor);
    dlopen(builtins, RTLD_LAZY);
    return place.dli_fname;
}

/* The newest architecture up to `sm` that this NVRTC knows, or 0. */
static int nearest_known(int sm)
{
    int known[MAX_ARCHITECTURES], count = 0, nearest = 0;
    if (((list_call *)find("nvrtcGetNumSupportedArchs"))(&count) || count > MAX_ARCHITECTURES ||
        ((list_call *)find("nvrtcGetSupportedArchs"))(known))
        return sm;
    for (int i = 0; i < count; i++)
        if (known[i] <= sm && known[i] > nearest)
            nearest = known[i];
    return nearest;
}

/* The result has a NUL behind it, and lasts as long as the helper. */
static char *fetch(void *program, const char *size_name, const char *name, size_t *size_bytes)
{
    char *bytes = NULL;
    if (((size_call *)find(size_name))(program, size_bytes) || !(bytes = calloc(*size_bytes + 1, 1)) ||
        ((fetch_call *)find(name))(program, bytes))
        _exit(HELPER_CRASHED);
    return bytes;
}

static enum helper_status compile_with_nvrtc(const char *unit, const char *unit_path, int sm,
                                             int64_t memory_mib)
{
    char architecture[32], registers[32], *text;
    int target = nearest_known(sm);
    if (!target) {
        printf("NVRTC %d.%d cannot compile for sm_%d", major, minor, sm);
        return HELPER_UNABLE;
    }
    snprintf(architecture, sizeof architecture, "-arch=sm_%d", target);
    snprintf(registers, sizeof registers, "-maxrregcount=%d", OP_CARD_REGISTERS);
    const char *options[] = {architecture,         registers,   "-rdc=true", "-std=c++17", "-default-device",
                             "--ptxas-options=-v", "--no-cache"};
    /* From 12.9 on NVRTC keeps a cache too, which starts the driver and loses the report of ptxas. */
    int option_count = (int)(sizeof options / sizeof *options) - (major * 100 + minor < 1209);

    void *program;
    size_t size_bytes;
    helper_limit(memory_mib);
    if (asprintf(&text, "%s%s", preamble, unit) < 0 ||
        ((create_call *)find("nvrtcCreateProgram"))(&program, text, unit_path,
                                                    sizeof header_names / sizeof *header_names, header_texts,
                                                    header_names))
        return HELPER_CRASHED;
    int failed = ((compile_call *)find("nvrtcCompileProgram"))(program, option_count, options);
    char *log = fetch(program, "nvrtcGetProgramLogSize", "nvrtcGetProgramLog", &size_bytes);
    if (failed) {
        fputs(log, stdout);
        free(log);
        return HELPER_REJECTED;
    }
    char *ptx = fetch(program, "nvrtcGetPTXSize", "nvrtcGetPTX", &size_bytes);
    /* A card that NVRTC does not know gets PTX. The older card's machine code only shows the stack's size. */
    char *image = target == sm ? fetch(program, "nvrtcGetCUBINSize", "nvrtcGetCUBIN", &size_bytes)
                               : fetch(program, "nvrtcGetPTXSize", "nvrtcGetPTX", &size_bytes);
    enum helper_status status = HELPER_REFUSED;
    if (inspect_device_code(ptx, log))
        status = file_write_all(HELPER_IMAGE_FD, image, size_bytes) ? HELPER_CRASHED : HELPER_COMPILED;
    free(image);
    free(ptx);
    free(log);
    return status;
}

const struct compiler compiler_nvrtc = {open_nvrtc, compile_with_nvrtc};
