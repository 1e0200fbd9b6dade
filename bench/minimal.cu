/* bench-minimal: the least that a CUDA program does to double three numbers and print them. One thread. */
#include <stdio.h>
#include <unistd.h>

static __global__ void scale(float *x, float a)
{
    x[threadIdx.x] *= a;
}

int main(void)
{
    float *x;
    cudaError_t error = cudaHostAlloc(&x, 3 * sizeof *x, cudaHostAllocMapped);
    if (error == cudaSuccess) {
        x[0] = 1, x[1] = 2, x[2] = 3;
        scale<<<1, 3>>>(x, 2);
        error = cudaGetLastError();
    }
    if (error == cudaSuccess)
        error = cudaDeviceSynchronize();
    if (error != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    printf("%g %g %g\n", x[0], x[1], x[2]);
    fflush(stdout);
    /* The runtime's own teardown is skipped, which is quicker. */
    _exit(0);
}
