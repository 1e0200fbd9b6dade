/* Puts the worker and every op on the card, as one module. Threads as in backend.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/cuda/parts.h"

#define SYMBOL_BYTES 128

struct program {
    char symbols[WORKER_MAX_OPS][SYMBOL_BYTES]; /* by id; empty where there is no op */
    char *cubin;                                /* NULL if all the ops are built in */
};

static CUmodule installed;

void *cuda_link(const struct code_unit *units, size_t count, struct error *error)
{
    size_t cubin_bytes;
    struct program *program = calloc(1, sizeof *program);
    if (!program) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory to link the ops");
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        snprintf(program->symbols[units[i].id], SYMBOL_BYTES, "%s", units[i].symbol);
    cuda_enter();
    if (count == builtin_count() || (program->cubin = cuda_link_units(units, count, &cubin_bytes, error)))
        return program;
    free(program);
    return NULL;
}

/* Only the driver knows which machine code a card runs. If none of the build's, the PTX is linked here. */
static int load_module(struct program *program, CUmodule *module, struct error *error)
{
    if (!program->cubin) {
        if (driver.cuModuleLoadData(module, builtin_linked_image().data) == CUDA_SUCCESS)
            return 0;
        log_write(LOG_INFO, NULL, "this build has no machine code that runs on sm_%d, so it is made now",
                  card.sm);
        struct code_unit units[WORKER_MAX_OPS];
        size_t cubin_bytes;
        for (size_t i = 0; i < builtin_count(); i++)
            units[i] = (struct code_unit){.symbol = builtin_get(i).symbol, .image = builtin_get(i).image};
        if (!(program->cubin = cuda_link_units(units, builtin_count(), &cubin_bytes, error)))
            return -1;
    }
    return driver_check(driver.cuModuleLoadData(module, program->cubin), "cannot load the ops", error)
               ? cuda_name_versions(error)
               : 0;
}

static int find_variable(CUmodule module, const char *symbol, void **pointer, struct error *error)
{
    CUdeviceptr address = 0;
    int status = driver_check(driver.cuModuleGetGlobal(&address, NULL, module, symbol), symbol, error);
    *pointer = cuda_pointer(address);
    return status;
}

static int prepare(CUmodule module, const struct program *program, CUfunction *kernel, struct error *error)
{
    int threads = 0;
    if (driver_check(driver.cuModuleGetFunction(kernel, module, "worker_kernel"), "finding the worker",
                     error) ||
        driver_check(driver.cuFuncSetAttribute(*kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                               (int)(WORKER_BLOCK_BYTES + card.crew_bytes)),
                     "giving the worker its shared memory", error) ||
        driver_check(driver.cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, *kernel),
                     "sizing the worker", error))
        return -1;
    if (threads < OP_CARD_TEAMS * OP_CARD_WIDTH)
        return error_set(error, ERROR_COMPILE, "the op needs more than %d registers", OP_CARD_REGISTERS);

    /* With the worker off the card, copies within it run too, and need not be waited for one by one. */
    struct worker_setup *setup;
    if (find_variable(module, "worker_setup", (void **)&setup, error) ||
        cuda_check(cudaMemcpy(setup, &cuda_setup, sizeof cuda_setup, cudaMemcpyHostToDevice), "setting up",
                   error))
        return -1;
    for (int id = 0; id < WORKER_MAX_OPS; id++) {
        void *entry;
        if (program->symbols[id][0] &&
            (find_variable(module, program->symbols[id], &entry, error) ||
             cuda_check(cudaMemcpyAsync(&setup->entries[id], entry, sizeof(op_entry),
                                        cudaMemcpyDeviceToDevice, NULL),
                        "setting up", error)))
            return -1;
    }
    return cuda_check(cudaStreamSynchronize(NULL), "setting up", error);
}

int cuda_install(void *linked, struct error *error)
{
    struct program *program = linked;
    CUmodule module = NULL;
    CUfunction kernel = NULL;
    cuda_enter();
    int status = load_module(program, &module, error);
    if (status == 0)
        status = prepare(module, program, &kernel, error);
    CUmodule unused = status == 0 ? installed : module;
    if (unused)
        driver.cuModuleUnload(unused);
    if (status == 0) {
        installed = module;
        cuda_kernel = kernel;
    }
    free(program->cubin);
    free(program);
    return status;
}
