/* The cuda back end: opens the card, and sizes the worker from it. Threads as in backend.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/config.h"
#include "daemon/base/loop.h"
#include "daemon/device/cuda/parts.h"
#include "daemon/device/share.h"

/* One SM in sixteen is held back for small work. On an H100 the other 124 still saturate its memory. */
#define EXPRESS_SHARE 16
/* Shared memory comes out of an SM's cache, which holds a crew's weights. The driver adds 1 KiB. */
#define MOST_BLOCK_BYTES (131u << 10)
/* The version of the calls in struct driver. */
#define DRIVER_VERSION 12000
/* cudaDevAttrMpsEnabled, which toolkits before 12.3 do not name. A driver that lacks it reports no MPS. */
#define ATTRIBUTE_MPS_ENABLED 133

struct driver driver;
struct worker_setup cuda_setup;
cudaStream_t cuda_worker_stream;

void cuda_enter(void)
{
    cudaSetDevice((int)config.device);
}

void *cuda_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): only the card follows it */
}

int cuda_check(cudaError_t status, const char *doing, struct error *error)
{
    if (status == cudaSuccess)
        return 0;
    return error_set(error, status == cudaErrorMemoryAllocation ? ERROR_NO_MEMORY : ERROR_DEVICE_FAULT,
                     "%s: %s", doing, cudaGetErrorString(status));
}

int driver_check(CUresult status, const char *doing, struct error *error)
{
    const char *cause = NULL;
    if (status == CUDA_SUCCESS)
        return 0;
    driver.cuGetErrorString(status, &cause);
    return error_set(error, status == CUDA_ERROR_OUT_OF_MEMORY ? ERROR_NO_MEMORY : ERROR_DEVICE_FAULT,
                     "%s: %s", doing, cause ? cause : "an unknown error");
}

static int find_call(const char *name, void *pointer, struct error *error)
{
    enum cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 12050
    cudaError_t status =
        cudaGetDriverEntryPointByVersion(name, pointer, DRIVER_VERSION, cudaEnableDefault, &found);
#else
    cudaError_t status = cudaGetDriverEntryPoint(name, pointer, cudaEnableDefault, &found);
#endif
    if (status == cudaSuccess && found != cudaDriverEntryPointSuccess)
        status = cudaErrorInsufficientDriver;
    return cuda_check(status, name, error);
}

static int find_calls(struct error *error)
{
#define DRIVER_FIND(name) find_call(#name, &driver.name, error) ||
    return DRIVER_CALLS(DRIVER_FIND) 0 ? -1 : 0;
}

static int open_device(struct card *opened, struct error *error)
{
    struct cudaDeviceProp device;
    int has_watchdog = 0, is_under_mps = 0, most_urgent = 0;
    if (cuda_check(cudaSetDevice((int)config.device), "opening it", error) ||
        cuda_check(cudaFree(NULL), "making a context", error) || find_calls(error) ||
        cuda_check(cudaGetDeviceProperties(&device, (int)config.device), "asking what it is", error))
        return -1;
    cudaDeviceGetAttribute(&has_watchdog, cudaDevAttrKernelExecTimeout, (int)config.device);
    cudaDeviceGetAttribute(&is_under_mps, ATTRIBUTE_MPS_ENABLED, (int)config.device);
    /* Under MPS the worker must not queue for its SMs behind other programs' blocks. */
    cudaDeviceGetStreamPriorityRange(NULL, &most_urgent);
    uint32_t blocks = MIN((uint32_t)share_sms(config.worker_sms, device.multiProcessorCount, is_under_mps),
                          WORKER_MAX_TEAMS / OP_CARD_TEAMS);
    uint32_t express_teams = OP_CARD_TEAMS * MAX(blocks / EXPRESS_SHARE, 1);
    *opened = (struct card){
        .sm = device.major * 10 + device.minor,
        .sms = (uint32_t)device.multiProcessorCount,
        .worker_sms = blocks,
        .teams = blocks * OP_CARD_TEAMS,
        .express_teams = blocks == 1 ? 1 : MIN(express_teams, WORKER_MAX_EXPRESS),
        .crew_teams = CREW_MAX_MEMBERS,
        .crew_bytes = (uint32_t)(MIN(device.sharedMemPerBlockOptin, MOST_BLOCK_BYTES) - WORKER_BLOCK_BYTES),
        .tagged = config.handoff == CONFIG_HANDOFF_TAGGED,
        .has_watchdog = has_watchdog,
        .is_under_mps = is_under_mps,
        .is_shared = is_under_mps || blocks < (uint32_t)device.multiProcessorCount,
        .total_bytes = device.totalGlobalMem,
    };
#ifdef __x86_64__
    opened->tagged = config.handoff != CONFIG_HANDOFF_FENCED;
#endif
    snprintf(opened->device, sizeof opened->device, "%s", device.name);
    if (opened->sm < 75)
        return error_set(error, ERROR_IO, "%s is sm_%d, and gpucommd needs sm_75 or newer", device.name,
                         opened->sm);

    void *mapped = NULL, *mapped_address = NULL, *state = NULL;
    if (cuda_check(cudaHostAlloc(&mapped, sizeof *opened->mapped, cudaHostAllocMapped), "mapping memory",
                   error) ||
        cuda_check(cudaHostGetDevicePointer(&mapped_address, mapped, 0), "mapping memory", error) ||
        cuda_check(cudaMalloc(&state, sizeof *cuda_setup.state), "allocating", error) ||
        cuda_check(cudaMemset(state, 0, sizeof *cuda_setup.state), "clearing memory", error) ||
        cuda_check(cudaDeviceSynchronize(), "clearing memory", error) ||
        cuda_check(cudaStreamCreateWithPriority(&cuda_worker_stream, cudaStreamNonBlocking, most_urgent),
                   "making a stream", error))
        return -1;
    opened->mapped = memset(mapped, 0, sizeof *opened->mapped);
    cuda_setup = (struct worker_setup){.state = state,
                                       .mapped = mapped_address,
                                       .teams = opened->teams,
                                       .express_teams = opened->express_teams,
                                       .tagged = opened->tagged};
    return cuda_memory_open(error);
}

static int cuda_open(struct card *opened, struct error *error)
{
    /* With too few hardware queues a copy can land behind the worker and never start. With lazy loading the
     * driver may load code at a time of its choosing, and loading waits for the worker to end. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    unsetenv("CUDA_LAUNCH_BLOCKING");
    if (open_device(opened, error) == 0)
        return 0;
    if (cudaFree(NULL) == cudaErrorInsufficientDriver)
        cuda_name_versions(error);
    char context[48];
    snprintf(context, sizeof context, "cannot use NVIDIA device %d", (int)config.device);
    return error_prefix(error, context);
}

static int cuda_has_left(int *team, struct error *error)
{
    cudaError_t status = cudaStreamQuery(cuda_worker_stream);
    *team = -1;
    return status == cudaErrorNotReady ? 0 : cuda_check(status, "the card faulted", error) ? -1 : 1;
}

static void cuda_ordered(void)
{
}

const struct backend backend_cuda = {
    .name = "cuda",
    .copies_run_apart = true,
    .page_bytes = MIB(2),
    .open = cuda_open,
    .link = cuda_link,
    .install = cuda_install,
    .launch = cuda_launch,
    .has_left = cuda_has_left,
    .ordered = cuda_ordered,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .copy_start = cuda_copy_start,
    .copy_is_done = cuda_copy_is_done,
};
