/* Counts the library's allocations, and fails each in turn. The linker sends them here. */
#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/lib/scenario.h"

static long allocations, fail_at = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
#define WRAP(name, parameters, arguments)                                                                    \
    void *__real_##name parameters;                                                                          \
    void *__wrap_##name parameters;                                                                          \
    void *__wrap_##name parameters                                                                           \
    {                                                                                                        \
        return allocations++ == fail_at ? NULL : __real_##name arguments;                                    \
    }
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */

static void small_calls_allocate_nothing(gpucomm *client)
{
    gpucomm_array one = vector(NULL, 1);
    gpucomm_span span = {"b", GPUCOMM_F32, 0, 0, 1};
    gpucomm_lane *lane;
    OK(open_scale_lane(client, 256, NULL, &lane));
    OK(gpucomm_create(client, "b", &one, GPUCOMM_TEMP));
    for (int turn = 0; turn < 200; turn++) {
        gpucomm_reply reply;
        float value = (float)turn;
        if (turn == 2)
            allocations = 0;
        OK(scale(client, value));
        OK(send_scale(client, value, 256, NULL));
        OK(gpucomm_receive(client, GPUCOMM_FOREVER, &reply));
        check_doubled(&reply, value, 256);
        OK(gpucomm_write(client, &span, &value));
        OK(gpucomm_read(client, &span, &value, NULL));
        OK(gpucomm_lane_call(lane, GPUCOMM_FOREVER));
    }
    CHECK(allocations == 0);
    gpucomm_lane_close(lane);
}

static int use_everything(void)
{
    static float data[300000];
    gpucomm *client;
    gpucomm_lane *lane = NULL;
    gpucomm_reply reply;
    uint64_t id;
    int code = gpucomm_open(NULL, &client);
    if (!code)
        code = send_scale(client, 3, 16, &id);
    if (!code)
        code = gpucomm_write(client, &(gpucomm_span){"b", GPUCOMM_F32, 0, 0, 300000}, data);
    if (!code)
        code = gpucomm_await(client, id, GPUCOMM_FOREVER, &reply);
    if (!code && !(code = reply.code))
        check_doubled(&reply, 3, 16);
    if (!code)
        code = open_scale_lane(client, 4, NULL, &lane);
    if (!code)
        code = gpucomm_lane_call(lane, GPUCOMM_FOREVER);
    gpucomm_lane_close(lane);
    gpucomm_close(client);
    return code;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void each_failed_allocation_is_an_error_and_no_leak(gpucomm *client)
{
    gpucomm_array form = vector(NULL, 300000);
    int descriptors = count_descriptors(), failures = 0;
    OK(gpucomm_create(client, "b", &form, GPUCOMM_TEMP));
    do {
        allocations = 0;
        fail_at++;
        int code = use_everything();
        CHECK(!code || (code == GPUCOMM_NO_MEMORY && allocations > fail_at));
        CHECK(count_descriptors() == descriptors);
        failures += code != GPUCOMM_OK;
    } while (allocations > fail_at);
    fail_at = -1;
    CHECK(failures > 10);
}

static void a_descriptor_that_cannot_arrive_is_an_error(gpucomm *client)
{
    struct rlimit usual;
    gpucomm_region *region;
    CHECK(!getrlimit(RLIMIT_NOFILE, &usual) &&
          !setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}));
    FAILS(gpucomm_region_open(client, 4096, &region), GPUCOMM_IO, "too many open");
    CHECK(!setrlimit(RLIMIT_NOFILE, &usual));
    OK(gpucomm_region_open(client, 4096, &region));
    await_gauge(client, "regions", 1);
    gpucomm_region_close(region);
}

const struct scenario scenarios[] = {
    SCENARIO(small_calls_allocate_nothing),
    SCENARIO(each_failed_allocation_is_an_error_and_no_leak),
    SCENARIO(a_descriptor_that_cannot_arrive_is_an_error),
    {NULL, NULL},
};
