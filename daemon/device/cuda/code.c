/* Puts the worker and every op on the card, as one module, and launches it. Threads as in backend.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/cuda/parts.h"

#define SYMBOL_BYTES 128
#define CLUSTER_MOST_SMS 16u

struct program {
    char symbols[WORKER_MAX_OPS][SYMBOL_BYTES]; /* by id; empty where there is no op */
    char *cubin;                                /* NULL if all the ops are built in */
};

static CUmodule installed;
static CUfunction worker;
static CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                    .value.clusterDim = {1, 1, 1}};
static CUlaunchConfig shape = {.gridDimY = 1,
                               .gridDimZ = 1,
                               .blockDimX = OP_CARD_TEAMS * OP_CARD_WIDTH,
                               .blockDimY = 1,
                               .blockDimZ = 1,
                               .attrs = &cluster};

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

static bool has_room_for_cluster(void)
{
    int count = 0;
    driver.cuFuncSetAttribute(worker, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    return driver.cuOccupancyMaxActiveClusters(&count, worker, &shape) == CUDA_SUCCESS && count > 0;
}

/* A small worker is one cluster if the card has room for that. Its SMs then share their way to memory with
 * each other, and not with other programs. On an H100 that takes a third off a model's call beside their
 * streaming. */
static void choose_shape(void)
{
    cluster.value.clusterDim.x = shape.gridDimX = card.worker_sms;
    shape.sharedMemBytes = WORKER_BLOCK_BYTES + card.crew_bytes;
    shape.numAttrs = 1;
    if (card.sm < 90 || card.worker_sms > CLUSTER_MOST_SMS || !has_room_for_cluster())
        shape.numAttrs = 0;
    log_write(LOG_DEBUG, NULL, "the worker is %s", shape.numAttrs ? "one cluster" : "not a cluster");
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
        worker = kernel;
        choose_shape();
    }
    free(program->cubin);
    free(program);
    return status;
}

int cuda_launch(uint32_t serial, struct error *error)
{
    CUlaunchConfig launch = shape;
    launch.hStream = cuda_worker_stream;
    return driver_check(driver.cuLaunchKernelEx(&launch, worker, (void *[]){&serial}, NULL),
                        "the worker could not be launched", error);
}
