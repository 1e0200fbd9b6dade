/* Maps the memory that the daemon hands over. Any thread. */
#ifndef CLIENT_LIB_MAPPING_H
#define CLIENT_LIB_MAPPING_H

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/failure.h"

/* Leaves the memfd open. Its size is checked because touching a page beyond it would raise SIGBUS. */
static inline int mapping_open(int memfd, size_t bytes, char **memory)
{
    struct stat status;
    if (memfd < 0)
        return FAILURE(GPUCOMM_IO,
                       "the reply's descriptor did not arrive; this process may have too many open");
    if (fstat(memfd, &status) || (uint64_t)status.st_size < bytes)
        return FAILURE(GPUCOMM_PROTOCOL, "the daemon's shared memory is smaller than it said");
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memfd, 0);
    if (mapped == MAP_FAILED)
        return FAILURE(GPUCOMM_NO_MEMORY, "cannot map %zu shared bytes: %s", bytes, strerror(errno));
    *memory = mapped;
    return GPUCOMM_OK;
}

#endif
