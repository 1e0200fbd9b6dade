/* The resident kernel: one block on each of its SMs, in teams. */
#include "kernels/worker.h"

static_assert(WORKER_BLOCK_BYTES <= 65536, "sm_75 gives a block 64 KiB of shared memory");

extern "C" __global__ void __launch_bounds__(OP_CARD_TEAMS *OP_CARD_WIDTH, 1) worker_kernel(uint32_t serial)
{
    uint32_t index = threadIdx.x / OP_CARD_WIDTH;
    if (!threadIdx.x)
        crew_self()->members = 0;
    __syncthreads();
    worker_main((char *)block_memory + index * OP_TEAM_BYTES, blockIdx.x * OP_CARD_TEAMS + index, serial);
}
