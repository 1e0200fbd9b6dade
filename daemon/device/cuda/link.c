/* Links the worker with ops into one cubin for the card. Blocks; any thread, but one at a time.
 *
 * A linker takes no code from a toolkit newer than itself, and makes none for a card newer than itself. So
 * nvJitLink serves where the driver is older than the toolkit, and the driver where the card is newer. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/device/cuda/parts.h"
#include "daemon/device/toolkit.h"

#define BUILT_MAJOR (CUDART_VERSION / 1000)
#define BUILT_MINOR (CUDART_VERSION % 1000 / 10)
/* nvJitLink 12.0 crashes on the worker, and every driver of CUDA 12 can stand in for it. */
#define LEAST_MINOR (CUDART_VERSION < 12010 ? 1 : BUILT_MINOR)
#define LOG_BYTES 600

/* With the values of nvJitLinkInputType. */
enum image_kind { IMAGE_CUBIN = 1, IMAGE_PTX = 2, IMAGE_FATBIN = 4 };

/* Declared here so that building needs no nvJitLink. Each returns 0 on success. */
static struct {
    int minor;
    int (*create)(void **link, uint32_t option_count, const char **options);
    int (*add)(void *link, int kind, const void *data, size_t size_bytes, const char *name);
    int (*complete)(void *link);
    int (*cubin_size)(void *link, size_t *size_bytes), (*cubin)(void *link, void *bytes);
    int (*log_size)(void *link, size_t *size_bytes), (*log)(void *link, void *bytes);
    int (*destroy)(void **link);
} nvjitlink;

static enum image_kind kind_of(struct embedded image)
{
    if (image.size_bytes >= 4 && memcmp(image.data, "\177ELF", 4) == 0)
        return IMAGE_CUBIN;
    return image.size_bytes >= 4 && memcmp(image.data, "\x50\xed\x55\xba", 4) == 0 ? IMAGE_FATBIN : IMAGE_PTX;
}

/* The library has each call under the number of every minor version up to its own. */
static const char *versioned(const char *name, int minor)
{
    static char symbol[64];
    snprintf(symbol, sizeof symbol, "__nvJitLink%s_%d_%d", name, BUILT_MAJOR, minor);
    return symbol;
}

static int open_nvjitlink(struct error *error)
{
    if (nvjitlink.destroy)
        return 0;
    void *library = toolkit_open("nvJitLink", BUILT_MAJOR, versioned("Create", LEAST_MINOR));
    if (!library)
        return error_set(error, ERROR_COMPILE, "there is no libnvJitLink.so.%d " TOOLKIT_PLACES, BUILT_MAJOR);
    for (nvjitlink.minor = 0; dlsym(library, versioned("Create", nvjitlink.minor + 1));)
        nvjitlink.minor++;
#define FIND(member, name) (nvjitlink.member = dlsym(library, versioned(name, LEAST_MINOR)))
    if (FIND(create, "Create") && FIND(add, "AddData") && FIND(complete, "Complete") &&
        FIND(cubin_size, "GetLinkedCubinSize") && FIND(cubin, "GetLinkedCubin") &&
        FIND(log_size, "GetErrorLogSize") && FIND(log, "GetErrorLog") && FIND(destroy, "Destroy"))
        return 0;
    dlclose(library);
    return error_set(error, ERROR_COMPILE, "nvJitLink %d.%d is too old", BUILT_MAJOR, nvjitlink.minor);
}

/* With a NUL behind it. The caller frees it. */
static char *fetch(void *link, int (*size)(void *, size_t *), int (*get)(void *, void *), size_t *size_bytes)
{
    char *bytes = size(link, size_bytes) ? NULL : calloc(*size_bytes + 1, 1);
    if (bytes && get(link, bytes) == 0)
        return bytes;
    free(bytes);
    return NULL;
}

static char *link_with_nvjitlink(const struct code_unit *units, size_t count, size_t *size_bytes,
                                 struct error *error)
{
    char architecture[32], registers[32];
    snprintf(architecture, sizeof architecture, "-arch=sm_%d", card.sm);
    snprintf(registers, sizeof registers, "-maxrregcount=%d", OP_CARD_REGISTERS);
    void *link = NULL;
    if (open_nvjitlink(error))
        return NULL;
    int status = nvjitlink.create(&link, 2, (const char *[]){architecture, registers});
    for (size_t i = 0; i < count && !status; i++)
        status = nvjitlink.add(link, (int)kind_of(units[i].image), units[i].image.data,
                               units[i].image.size_bytes, units[i].symbol);
    if (!status)
        status = nvjitlink.complete(link);
    char *cubin = status ? NULL : fetch(link, nvjitlink.cubin_size, nvjitlink.cubin, size_bytes);
    if (!cubin) {
        char *log = link ? fetch(link, nvjitlink.log_size, nvjitlink.log, size_bytes) : NULL;
        const char *cause = log ? log : "";
        error_set(error, ERROR_COMPILE, "nvJitLink %d.%d failed with code %d%s%.*s", BUILT_MAJOR,
                  nvjitlink.minor, status, *cause ? ": " : "", (int)MIN(strcspn(cause, "\n"), LOG_BYTES),
                  cause);
        free(log);
    }
    if (link)
        nvjitlink.destroy(&link);
    return cubin;
}

static char *link_with_driver(const struct code_unit *units, size_t count, size_t *size_bytes,
                              struct error *error)
{
    static const CUjitInputType types[] = {[IMAGE_CUBIN] = CU_JIT_INPUT_CUBIN,
                                           [IMAGE_PTX] = CU_JIT_INPUT_PTX,
                                           [IMAGE_FATBIN] = CU_JIT_INPUT_FATBINARY};
    char log[LOG_BYTES] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                              CU_JIT_MAX_REGISTERS};
    void *values[] = {log, cuda_pointer(sizeof log - 1), cuda_pointer(OP_CARD_REGISTERS)};
    CUlinkState link;
    if (driver_check(driver.cuLinkCreate(3, options, values, &link), "it did not start", error))
        return NULL;
    CUresult status = CUDA_SUCCESS;
    for (size_t i = 0; i < count && status == CUDA_SUCCESS; i++)
        status = driver.cuLinkAddData(link, types[kind_of(units[i].image)], (void *)units[i].image.data,
                                      units[i].image.size_bytes, units[i].symbol, 0, NULL, NULL);
    void *linked = NULL;
    if (status == CUDA_SUCCESS)
        status = driver.cuLinkComplete(link, &linked, size_bytes);
    char *cubin = status == CUDA_SUCCESS ? malloc(*size_bytes) : NULL;
    if (cubin)
        memcpy(cubin, linked, *size_bytes);
    else
        driver_check(status ? status : CUDA_ERROR_OUT_OF_MEMORY, *log ? log : "it failed", error);
    driver.cuLinkDestroy(link);
    return cubin;
}

int cuda_name_versions(struct error *error)
{
    struct error cause = *error;
    int version = 0;
    char found[48] = "there is no driver";
    cudaDriverGetVersion(&version);
    if (version)
        snprintf(found, sizeof found, "the driver has CUDA %d.%d", version / 1000, version % 1000 / 10);
    return error_set(error, cause.code, "%s; gpucommd was built with CUDA %d.%d, and %s", cause.text,
                     BUILT_MAJOR, BUILT_MINOR, found);
}

/* Recent compilers leave their version in the image. */
static void name_compiler(struct embedded image, struct error *error)
{
    static const char mark[] = "tools, release ";
    const char *found = memmem(image.data, image.size_bytes, mark, strlen(mark));
    if (!found)
        return;
    found += strlen(mark);
    struct error cause = *error;
    error_set(error, cause.code, "%s; the op was compiled with CUDA %.*s", cause.text,
              (int)strspn(found, "0123456789."), found);
}

static bool has_namesake(const struct code_unit *unit, const struct code_unit *end)
{
    for (const struct code_unit *later = unit + 1; later < end; later++)
        if (strcmp(later->symbol, unit->symbol) == 0)
            return true;
    return false;
}

char *cuda_link_units(const struct code_unit *units, size_t count, size_t *size_bytes, struct error *error)
{
    struct code_unit inputs[WORKER_MAX_OPS + 1] = {{.symbol = "worker", .image = builtin_worker_image()}};
    size_t input_count = 1;
    for (size_t i = 0; i < count; i++)
        if (!has_namesake(&units[i], units + count))
            inputs[input_count++] = units[i];
    struct error first, second;
    char *cubin = link_with_nvjitlink(inputs, input_count, size_bytes, &first);
    if (cubin || (cubin = link_with_driver(inputs, input_count, size_bytes, &second)))
        return cubin;
    if (second.code == ERROR_NO_MEMORY) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory to link the ops");
        return NULL;
    }
    error_set(
        error, ERROR_COMPILE,
        "cannot link the ops for sm_%d. That takes an nvJitLink or a driver that knows the card, and is "
        "no older than gpucommd's toolkit or NVRTC: %s; the driver's linker: %s",
        card.sm, first.text, second.text);
    if (count > builtin_count())
        name_compiler(units[count - 1].image, error);
    cuda_name_versions(error);
    return NULL;
}
