/* Work on large buffers, and what goes on beside it. One thread. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bench/client/client.h"

#define IDLE_LANES 64
#define CANCEL_DELAY_SECONDS 0.002

/* The buffers x and y have `count` elements. The region holds the sequence, AXPY_Y_START elements longer. */
static struct {
    gpucomm_region *region;
    size_t count;
} bulk;

static gpucomm_span whole(const char *name, size_t count)
{
    return (gpucomm_span){name, GPUCOMM_F32, 0, 0, count};
}

/* Makes x on first use, and gives y its starting values. The command's first word is the element count. */
static void reset(const struct command *command)
{
    size_t count = command_number(command, 0);
    gpucomm_span x = whole("x", count), y = whole("y", count);
    if (!bulk.region) {
        gpucomm_array array = {GPUCOMM_F32, 1, {count}, NULL};
        CHECK(gpucomm_region_open(client, (count + AXPY_Y_START) * sizeof(float), &bulk.region));
        data_fill(gpucomm_region_data(bulk.region), 0, count + AXPY_Y_START);
        CHECK(gpucomm_create(client, "x", &array, GPUCOMM_TEMP));
        CHECK(gpucomm_create(client, "y", &array, GPUCOMM_TEMP));
        CHECK(gpucomm_region_write(bulk.region, 0, &x));
        bulk.count = count;
    }
    if (count != bulk.count)
        measure_fail("the buffers already have %zu elements", bulk.count);
    CHECK(gpucomm_region_write(bulk.region, AXPY_Y_START * sizeof(float), &y));
}

struct expectation {
    size_t checked, passes;
    int own;
};

static int check_chunk(void *context, void *chunk, size_t bytes)
{
    struct expectation *expected = context;
    check_axpy(chunk, expected->checked, bytes / sizeof(float), expected->own, expected->passes);
    expected->checked += bytes / sizeof(float);
    return 0;
}

static void check_y(int own, size_t passes)
{
    struct expectation expected = {0, passes, own};
    gpucomm_span y = whole("y", bulk.count);
    CHECK(gpucomm_read_into(client, &y, check_chunk, &expected, NULL));
    if (expected.checked != bulk.count)
        measure_fail("wrong result: %zu of %zu elements came back", expected.checked, bulk.count);
}

/* Words: elements, op, and `scale` or `axpy` for what the op does. */
void run_stream(const struct command *command)
{
    reset(command);
    const char *op = command_word(command, 1);
    bool adds = strcmp(command_word(command, 2), "axpy") == 0;
    gpucomm_value args[] = {gpucomm_text("x", "x"), gpucomm_text("y", "y"), gpucomm_float("a", adds ? 1 : 2)};
    size_t passes = 0;
    for (watch_open(command->seconds); watch_more(); passes++) {
        watch_start();
        CHECK(gpucomm_run(client, op, args, 3, NULL));
        watch_stop();
    }
    check_y(adds, adds ? passes : 2);
    measure_report("time", watch_figure());
}

/* Words: elements. */
void run_reduce(const struct command *command)
{
    reset(command);
    double expected = data_sum(bulk.count);
    for (watch_open(command->seconds); watch_more();) {
        const gpucomm_value *outputs;
        watch_start();
        CHECK(gpucomm_run(client, "reduce", GPUCOMM_ITEMS(gpucomm_text("x", "x")), &outputs));
        watch_stop();
        check_sum(gpucomm_to_float(gpucomm_get(outputs, "sum"), NAN), expected, bulk.count);
        check_range(gpucomm_to_float(gpucomm_get(outputs, "min"), NAN),
                    gpucomm_to_float(gpucomm_get(outputs, "max"), NAN));
    }
    measure_report("time", watch_figure());
}

/* Words: cells, iterations. */
void run_heat(const struct command *command)
{
    size_t count = command_number(command, 0), iterations = command_number(command, 1);
    float *cells = measure_allocate(count * sizeof *cells);
    gpucomm_span rod = whole("rod", count);
    gpucomm_value args[] = {gpucomm_text("t", rod.name), gpucomm_float("alpha", HEAT_ALPHA),
                            gpucomm_uint("iterations", iterations)};
    data_fill(cells, 0, count);
    CHECK(gpucomm_create(client, rod.name, &(gpucomm_array){GPUCOMM_F32, 1, {count}, NULL}, GPUCOMM_TEMP));
    for (watch_open(command->seconds); watch_more();) {
        CHECK(gpucomm_write(client, &rod, cells));
        watch_start();
        CHECK(gpucomm_run(client, "heat", args, 3, NULL));
        watch_stop();
    }
    CHECK(gpucomm_read(client, &rod, cells, NULL));
    check_heat(cells, count, iterations);
    measure_report("time", watch_figure());
    CHECK(gpucomm_delete(client, rod.name));
    free(cells);
}

/* Words: elements. The download restores the region, which is cleared before it. */
void run_transfer(const struct command *command)
{
    reset(command);
    struct caller lanes[IDLE_LANES];
    for (int i = 0; i < IDLE_LANES; i++) {
        caller_open(&lanes[i], &(struct work){.route = "lane", .op = "scale"});
        caller_call(&lanes[i]);
    }
    gpucomm_span y = whole("y", bulk.count);
    for (watch_open(command->seconds); watch_more();) {
        watch_start();
        CHECK(gpucomm_region_write(bulk.region, 0, &y));
        watch_stop();
    }
    measure_report("up", watch_figure());
    memset(gpucomm_region_data(bulk.region), 0, bulk.count * sizeof(float));
    for (watch_open(command->seconds); watch_more();) {
        watch_start();
        CHECK(gpucomm_region_read(bulk.region, 0, &y, NULL));
        watch_stop();
    }
    measure_report("down", watch_figure());
    check_axpy(gpucomm_region_data(bulk.region), 0, bulk.count, 0, 1);
    for (int i = 0; i < IDLE_LANES; i++) {
        caller_call(&lanes[i]);
        caller_close(&lanes[i]);
    }
}

static uint64_t round_of(const gpucomm_value *progress)
{
    return (uint64_t)gpucomm_to_int(gpucomm_get(progress, "round"), 0);
}

static void check_state(const gpucomm_value *progress, const char *expected)
{
    const char *state = gpucomm_to_text(gpucomm_get(progress, "state"), "missing");
    if (strcmp(state, expected) != 0)
        measure_fail("wrong result: the job's state is %s, not %s", state, expected);
}

/* An endless axpy that has finished its first round. */
static uint64_t endless_begin(void)
{
    uint64_t job;
    CHECK(gpucomm_submit(client, "axpy", GPUCOMM_ITEMS(gpucomm_text("x", "x"), gpucomm_text("y", "y")),
                         GPUCOMM_ITEMS(gpucomm_int("rounds", -1)), &job));
    CHECK(gpucomm_wait(client, job, 1, CALL_TIMEOUT_MS, NULL));
    return job;
}

static void endless_end(uint64_t job)
{
    const gpucomm_value *progress;
    CHECK(gpucomm_steer(client, job, GPUCOMM_ITEMS(gpucomm_int("stop", 1)), NULL, 0));
    CHECK(gpucomm_wait(client, job, 0, CALL_TIMEOUT_MS, &progress));
    check_state(progress, "done");
    check_y(1, round_of(progress));
}

struct mark {
    uint64_t round;
    double time_us;
};

/* The moment at which the job next finishes a round. */
static struct mark mark_round(uint64_t job)
{
    const gpucomm_value *progress;
    CHECK(gpucomm_progress(client, job, &progress));
    CHECK(gpucomm_wait(client, job, round_of(progress) + 1, CALL_TIMEOUT_MS, &progress));
    check_state(progress, "running");
    return (struct mark){round_of(progress), measure_now_us()};
}

static void report_pace(const char *name, struct mark from, struct mark to)
{
    measure_report_value(name, (to.time_us - from.time_us) / (double)(to.round - from.round));
}

/* Words: elements, then the work. Also reports the time for a round of the load, alone and beside the calls.
 */
void run_beside(const struct command *command)
{
    reset(command);
    struct work work = work_parse(command, 1);
    uint64_t job = endless_begin();
    struct mark start = mark_round(job);
    measure_sleep(command->seconds / 2);
    report_pace("load-alone", start, mark_round(job));

    struct caller caller;
    caller_open(&caller, &work);
    start = mark_round(job);
    for (watch_open(command->seconds); watch_more();)
        caller_call(&caller);
    report_pace("load-beside", start, mark_round(job));
    measure_report("time", watch_figure());
    caller_close(&caller);
    endless_end(job);
}

/* Words: elements. The delay varies, so that the cancel falls at all points of a round. */
void run_cancel(const struct command *command)
{
    reset(command);
    uint32_t sample = 0;
    for (watch_open(command->seconds); watch_more();) {
        const gpucomm_value *progress;
        uint64_t job = endless_begin();
        measure_sleep(CANCEL_DELAY_SECONDS * (1 + data_float(sample++) / 2));
        watch_start();
        CHECK(gpucomm_cancel(client, job, &progress));
        watch_stop();
        check_state(progress, "cancelled");
    }
    measure_report("time", watch_figure());
}

/* The CPU time of all the daemon's threads. */
static double daemon_cpu_us(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        measure_fail("cannot read the CPU time of process %d", (int)pid);
    return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

static const gpucomm_value *status_of(const char *key)
{
    const gpucomm_value *status;
    CHECK(gpucomm_call(client, "status", NULL, 0, &status));
    return gpucomm_get(status, key);
}

/* The percentage of a core that the daemon uses while this client waits for an endless job, or for nothing.
 */
static void report_cpu_share(double seconds, const uint64_t *job)
{
    pid_t pid = (pid_t)gpucomm_to_int(status_of("pid"), -1);
    double used_us = daemon_cpu_us(pid), start_us = measure_now_us();
    if (!job)
        measure_sleep(seconds);
    else if (gpucomm_wait(client, *job, 0, 1 + (int)(seconds * 1000), NULL) != GPUCOMM_TIMEOUT)
        measure_fail("wrong result: a wait for an endless job did not time out");
    measure_report_value("share", 100 * (daemon_cpu_us(pid) - used_us) / (measure_now_us() - start_us));
}

/* Words: elements. */
void run_busy(const struct command *command)
{
    reset(command);
    uint64_t job = endless_begin();
    report_cpu_share(command->seconds, &job);
    endless_end(job);
}

/* Runs one job, and measures once the worker has parked. */
void run_idle(const struct command *command)
{
    struct caller caller;
    caller_open(&caller, &(struct work){.route = "socket", .op = "scale"});
    caller_call(&caller);
    double deadline_us = measure_now_us() + 5e6;
    do {
        measure_sleep(0.2);
        if (measure_now_us() > deadline_us)
            measure_fail("the worker did not park");
    } while (strcmp(gpucomm_to_text(status_of("worker"), ""), "parked") != 0);
    report_cpu_share(command->seconds, NULL);
}
