/* Launched kernels and copies that are bound by memory or by the bus. One thread. */
#include <cub/block/block_reduce.cuh>
#include <cub/device/device_reduce.cuh>
#include <string.h>

#include "bench/cuda/baseline.h"

#define TUNING_SECONDS 0.01
#define READ_THREADS 512
#define READ_BATCH 8
#define NEIGHBOUR_BATCH 20
/* A stream holds about a thousand launches before the caller has to wait. */
#define LOAD_MAX_PASSES 900

/* x is followed by y. Each is a whole number of the largest block's share. */
static struct {
    float *x, *y;
    size_t count, passes;
    unsigned long long *total;
} arrays;

template <int QUADS>
static __global__ void axpy(float a, const float4 *__restrict__ x, float4 *__restrict__ y)
{
    size_t first = (size_t)blockIdx.x * blockDim.x * QUADS + threadIdx.x;
    float4 u[QUADS], v[QUADS];
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
        u[i] = x[first + i * blockDim.x];
        v[i] = y[first + i * blockDim.x];
    }
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        y[first + i * blockDim.x] =
            make_float4(v[i].x + a * u[i].x, v[i].y + a * u[i].y, v[i].z + a * u[i].z, v[i].w + a * u[i].w);
}

static __global__ void count_wrong(const float *y, float passes, unsigned long long *wrong)
{
    uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (y[i] != data_float(AXPY_Y_START + i) + passes * data_float(i))
        atomicAdd(wrong, 1);
}

/* Adds every element to `total`, in units of 1 / DATA_UNIT. */
template <int QUADS>
static __global__ void __launch_bounds__(READ_THREADS)
    read_all(const float4 *__restrict__ x, size_t quads, unsigned long long *total)
{
    using Reduce = cub::BlockReduce<long long, READ_THREADS>;
    __shared__ typename Reduce::TempStorage storage;
    const size_t share = READ_THREADS * QUADS;
    float sum = 0;
    for (size_t first = blockIdx.x * share + threadIdx.x; first < quads; first += gridDim.x * share) {
        float4 v[QUADS];
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            v[i] = x[first + i * READ_THREADS];
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
    }
    long long block_sum = Reduce(storage).Sum((long long)(sum * DATA_UNIT));
    if (threadIdx.x == 0)
        atomicAdd(total, (unsigned long long)block_sum);
}

static void reset(size_t count)
{
    if (count == 0 || count % (1 << 16))
        measure_fail("the number of elements must be a multiple of 65536");
    if (arrays.count != count) {
        CHECK(cudaFree(arrays.x));
        CHECK(cudaMalloc(&arrays.x, 2 * count * sizeof(float)));
        arrays.y = arrays.x + count;
        arrays.count = count;
    }
    if (!arrays.total)
        CHECK(cudaMalloc(&arrays.total, sizeof *arrays.total));
    arrays.passes = 0;
    baseline_fill(arrays.x, 0, count);
    baseline_fill(arrays.y, AXPY_Y_START, count);
    CHECK(cudaMemsetAsync(arrays.total, 0, sizeof *arrays.total, stream));
    baseline_finish(stream);
}

static long long fetch_total(void)
{
    long long total;
    CHECK(cudaMemcpyAsync(&total, arrays.total, sizeof total, cudaMemcpyDeviceToHost, stream));
    baseline_finish(stream);
    return total;
}

template <int QUADS> static void enqueue_axpy(unsigned threads)
{
    unsigned blocks = (unsigned)(arrays.count / 4 / QUADS / threads);
    axpy<QUADS><<<blocks, threads, 0, stream>>>(1, (const float4 *)arrays.x, (float4 *)arrays.y);
    arrays.passes++;
}

static void check_passes(void)
{
    count_wrong<<<(unsigned)(arrays.count / 256), 256, 0, stream>>>(arrays.y, (float)arrays.passes,
                                                                    arrays.total);
    if (long long wrong = fetch_total())
        measure_fail("wrong result: %lld elements after %zu passes", wrong, arrays.passes);
}

/* One way to launch a kernel: `size` is its threads or its blocks. */
struct variant {
    void (*enqueue)(unsigned size);
    unsigned size;
};

static variant tune(std::initializer_list<void (*)(unsigned)> kernels, std::initializer_list<unsigned> sizes)
{
    variant best = {};
    double best_us = 0;
    for (auto enqueue : kernels) {
        for (unsigned size : sizes) {
            double time_us = baseline_time(TUNING_SECONDS, [&] { enqueue(size); }).p50;
            if (!best.enqueue || time_us < best_us) {
                best = {enqueue, size};
                best_us = time_us;
            }
        }
    }
    return best;
}

/* Words: elements. */
void run_axpy(const command *command)
{
    reset(command_number(command, 0));
    variant best = tune({enqueue_axpy<1>, enqueue_axpy<2>, enqueue_axpy<4>}, {128, 256, 512, 1024});
    measure_report("time", baseline_time(command->seconds, [&] { best.enqueue(best.size); }));
    check_passes();
}

/* Words: elements. A sample is long enough to span several of the card's time slices. */
void run_neighbour(const command *command)
{
    reset(command_number(command, 0));
    figure batch = baseline_time(command->seconds, [] {
        for (int i = 0; i < NEIGHBOUR_BATCH; i++)
            enqueue_axpy<1>(256);
    });
    check_passes();
    measure_report_each("time", batch, NEIGHBOUR_BATCH);
}

void load_begin(size_t count, double seconds)
{
    reset(count);
    double pass_us = baseline_time(0, [] { enqueue_axpy<1>(256); }).p50;
    double passes = (seconds + 0.05) * 1.2e6 / pass_us;
    for (int pass = 0; pass < passes && pass < LOAD_MAX_PASSES; pass++)
        enqueue_axpy<1>(256);
}

void load_end(void)
{
    cudaError_t state = cudaStreamQuery(stream);
    if (state != cudaErrorNotReady) {
        CHECK(state);
        measure_fail("the load ended before the timing did");
    }
    (void)cudaGetLastError();
    check_passes();
}

/* Words: elements. CUB finds the f32 sum alone, and writes it straight to the host. */
void run_reduce(const command *command)
{
    reset(command_number(command, 0));
    int count = (int)arrays.count;
    float *sum;
    void *scratch = NULL;
    size_t scratch_bytes = 0;
    CHECK(cudaHostAlloc(&sum, sizeof *sum, cudaHostAllocMapped));
    CHECK(cub::DeviceReduce::Sum(scratch, scratch_bytes, arrays.x, sum, count, stream));
    CHECK(cudaMalloc(&scratch, scratch_bytes));
    double expected = data_sum(arrays.count);
    for (watch_open(command->seconds); watch_more();) {
        *sum = NAN;
        watch_start();
        CHECK(cub::DeviceReduce::Sum(scratch, scratch_bytes, arrays.x, sum, count, stream));
        baseline_finish(stream);
        watch_stop();
        check_sum(*sum, expected, arrays.count);
    }
    measure_report("time", watch_figure());
    CHECK(cudaFree(scratch));
    CHECK(cudaFreeHost(sum));
}

template <int QUADS> static void enqueue_read(unsigned blocks)
{
    read_all<QUADS>
        <<<blocks, READ_THREADS, 0, stream>>>((const float4 *)arrays.x, arrays.count / 2, arrays.total);
    arrays.passes++;
}

/* Words: elements. Reports the time to read twice that many, with launches queued so that their cost is
 * hidden. */
void run_read(const command *command)
{
    reset(command_number(command, 0));
    baseline_fill(arrays.y, arrays.count, arrays.count);
    unsigned each = (unsigned)multiprocessors;
    variant best =
        tune({enqueue_read<2>, enqueue_read<4>, enqueue_read<8>}, {2 * each, 4 * each, 16 * each, 64 * each});
    figure batch = baseline_time(command->seconds, [&] {
        for (int i = 0; i < READ_BATCH; i++)
            best.enqueue(best.size);
    });
    check_sum((double)fetch_total() / DATA_UNIT / (double)arrays.passes, data_sum(2 * arrays.count), 1);
    measure_report_each("time", batch, READ_BATCH);
}

/* Words: elements. */
void run_copy(const command *command)
{
    reset(command_number(command, 0));
    size_t bytes = arrays.count * sizeof(float);
    float *pinned;
    CHECK(cudaMallocHost(&pinned, bytes));
    measure_report("down", baseline_time(command->seconds, [&] {
                       CHECK(cudaMemcpyAsync(pinned, arrays.y, bytes, cudaMemcpyDeviceToHost, stream));
                   }));
    baseline_fill(arrays.y, 0, arrays.count);
    measure_report("up", baseline_time(command->seconds, [&] {
                       CHECK(cudaMemcpyAsync(arrays.y, pinned, bytes, cudaMemcpyHostToDevice, stream));
                   }));
    check_passes();
    CHECK(cudaFreeHost(pinned));
}
