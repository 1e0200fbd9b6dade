/* What the parts of the cuda back end share. Threads as in backend.h. */
#ifndef DAEMON_DEVICE_CUDA_PARTS_H
#define DAEMON_DEVICE_CUDA_PARTS_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "daemon/device/backend.h"

/* The driver calls that the runtime has no match for. They are looked up, so the daemon starts with no
 * driver. */
#define DRIVER_CALLS(X)                                                                                      \
    X(cuGetErrorString)                                                                                      \
    X(cuLinkCreate)                                                                                          \
    X(cuLinkAddData)                                                                                         \
    X(cuLinkComplete)                                                                                        \
    X(cuLinkDestroy)                                                                                         \
    X(cuModuleLoadData)                                                                                      \
    X(cuModuleUnload)                                                                                        \
    X(cuModuleGetFunction)                                                                                   \
    X(cuModuleGetGlobal)                                                                                     \
    X(cuFuncSetAttribute)                                                                                    \
    X(cuFuncGetAttribute)                                                                                    \
    X(cuOccupancyMaxActiveClusters)                                                                          \
    X(cuLaunchKernelEx)                                                                                      \
    X(cuMemGetAllocationGranularity)                                                                         \
    X(cuMemAddressReserve)                                                                                   \
    X(cuMemAddressFree)                                                                                      \
    X(cuMemCreate)                                                                                           \
    X(cuMemRelease)                                                                                          \
    X(cuMemMap)                                                                                              \
    X(cuMemUnmap)                                                                                            \
    X(cuMemSetAccess)
#define DRIVER_MEMBER(name) __typeof__(name) *(name);

struct driver {
    DRIVER_CALLS(DRIVER_MEMBER)
};

extern struct driver driver;
/* Its entries are cuda_install's to fill in. */
extern struct worker_setup cuda_setup;
extern cudaStream_t cuda_worker_stream;

/* Makes the card current on this thread. */
void cuda_enter(void);
void *cuda_pointer(uint64_t address);
/* Each returns 0 for success, and else fills `error` with "doing: cause". */
int cuda_check(cudaError_t status, const char *doing, struct error *error);
int driver_check(CUresult status, const char *doing, struct error *error);

/* code.c */
void *cuda_link(const struct code_unit *units, size_t count, struct error *error);
int cuda_install(void *linked, struct error *error);
int cuda_launch(uint32_t serial, struct error *error);

/* link.c. A cubin of the worker and `units`, which the caller frees. Of units with one symbol, the last
 * counts. */
char *cuda_link_units(const struct code_unit *units, size_t count, size_t *size_bytes, struct error *error);
/* Adds the build's and the driver's versions to the text, and returns -1. */
int cuda_name_versions(struct error *error);

/* memory.c */
int cuda_memory_open(struct error *error);
uint64_t cuda_allocate(uint64_t size_bytes, bool *zeroed);
void cuda_release(uint64_t address, uint64_t size_bytes);
int cuda_pin(void *host, uint64_t size_bytes, uint64_t *address, struct error *error);
void cuda_unpin(void *host);
int cuda_copy_start(enum channel channel, int ticket, uint64_t address, void *host, size_t size_bytes,
                    bool up, struct error *error);
int cuda_copy_is_done(enum channel channel, int ticket, struct error *error);

#endif
