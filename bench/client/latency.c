/* The time and the rate of one client's small calls. One thread. */
#include <stdlib.h>
#include <string.h>

#include "bench/client/client.h"

#define PIPELINE_DEPTH 1024
#define OPENINGS 5
#define STREAMED_CALLS 1000

static int compare_medians(const void *left, const void *right)
{
    double a = ((const struct figure *)left)->p50, b = ((const struct figure *)right)->p50;
    return (a > b) - (a < b);
}

/* Words: the work. Where a lane's pages lie changes its time by some percent, so this is the middle one of
 * several. */
void run_calls(const struct command *command)
{
    struct work work = work_parse(command, 0);
    struct figure figures[OPENINGS];
    for (int i = 0; i < OPENINGS; i++) {
        struct caller caller;
        caller_open(&caller, &work);
        figures[i] = caller_time(&caller, command->seconds / OPENINGS);
        caller_close(&caller);
    }
    qsort(figures, OPENINGS, sizeof figures[0], compare_medians);
    measure_report("time", figures[OPENINGS / 2]);
}

/* Words: the least number of calls, then the work. All are on one lane, and the far tail is reported too. */
void run_series(const struct command *command)
{
    struct work work = work_parse(command, 1);
    struct caller caller;
    size_t least = command_number(command, 0);
    caller_open(&caller, &work);
    for (watch_open(command->seconds); watch_more() || watch_count() < least;)
        caller_call(&caller);
    caller_close(&caller);
    measure_report("time", watch_figure());
    measure_report_value("far-tail", watch_quantile(0.9999));
    measure_report_value("worst", watch_quantile(1));
}

static void stream_calls(gpucomm_lane *lane, size_t depth, size_t first)
{
    float *x = gpucomm_lane_input(lane, "x", NULL);
    const float *y = gpucomm_lane_output(lane, "y", NULL);
    for (size_t sent = first, received = first; received < first + STREAMED_CALLS; received++) {
        for (; sent < first + STREAMED_CALLS && sent - received < depth; sent++) {
            memcpy(x, data_small(sent), SMALL_COUNT * sizeof *x);
            CHECK(gpucomm_lane_send(lane));
        }
        CHECK(gpucomm_lane_receive(lane, CALL_TIMEOUT_MS));
        check_scaled(data_small(received), y, SMALL_COUNT);
    }
}

/* Words: the depth of a lane that is kept full. Reports the time for each call, with its copy and check. */
void run_deep(const struct command *command)
{
    size_t depth = command_number(command, 0), calls = 0;
    gpucomm_array x = {GPUCOMM_F32, 1, {SMALL_COUNT}, NULL};
    struct figure figures[OPENINGS];
    for (int i = 0; i < OPENINGS; i++) {
        gpucomm_lane *lane;
        CHECK(gpucomm_lane_open(client, "scale", GPUCOMM_ITEMS(gpucomm_float("a", SMALL_FACTOR)),
                                GPUCOMM_ITEMS(gpucomm_inline("x", &x)),
                                GPUCOMM_ITEMS(gpucomm_uint("depth", depth)), &lane));
        for (watch_open(command->seconds / OPENINGS); watch_more(); calls += STREAMED_CALLS) {
            watch_start();
            stream_calls(lane, depth, calls);
            watch_stop();
        }
        figures[i] = watch_figure();
        gpucomm_lane_close(lane);
    }
    qsort(figures, OPENINGS, sizeof figures[0], compare_medians);
    measure_report_each("time", figures[OPENINGS / 2], STREAMED_CALLS);
}

/* The socket and the loop alone, with no card. */
void run_pings(const struct command *command)
{
    for (watch_open(command->seconds); watch_more();) {
        watch_start();
        CHECK(gpucomm_call(client, "ping", NULL, 0, NULL));
        watch_stop();
    }
    measure_report("time", watch_figure());
}

static uint64_t send_scale(const float *input, size_t count)
{
    gpucomm_array x = {GPUCOMM_F32, 1, {count}, input};
    gpucomm_value args[] = {gpucomm_inline("x", &x), gpucomm_float("a", SMALL_FACTOR)};
    uint64_t id;
    CHECK(gpucomm_send(client, "run",
                       GPUCOMM_ITEMS(gpucomm_text("op", "scale"), gpucomm_map("args", args, 2)), &id));
    return id;
}

static void pipeline(size_t jobs, size_t count)
{
    uint64_t first = send_scale(data_small(0), count);
    for (size_t sent = 1, received = 0; received < jobs; received++) {
        for (; sent < jobs && sent - received < PIPELINE_DEPTH; sent++)
            if (send_scale(data_small(sent), count) != first + sent)
                measure_fail("request ids do not rise by one");
        gpucomm_reply reply;
        CHECK(gpucomm_receive(client, CALL_TIMEOUT_MS, &reply));
        CHECK(reply.code);
        const float *y = client_output(gpucomm_get(reply.result, "outputs"), "y", GPUCOMM_F32, count);
        check_scaled(data_small(reply.id - first), y, count);
    }
}

/* Words: jobs in a sample, elements in a job. Reports the time for each job, checks included. */
void run_pipelined(const struct command *command)
{
    size_t jobs = command_number(command, 0), count = command_number(command, 1);
    for (watch_open(command->seconds); watch_more();) {
        watch_start();
        pipeline(jobs, count);
        watch_stop();
    }
    measure_report_each("time", watch_figure(), jobs);
}

/* Words: idle connections, then the work. The call is timed on a connection that is opened after them. */
void run_connections(const struct command *command)
{
    size_t count = command_number(command, 0);
    struct work work = work_parse(command, 1);
    struct caller caller;
    caller_open(&caller, &work);
    measure_report("alone", caller_time(&caller, command->seconds));

    gpucomm **idle = measure_allocate(count * sizeof(gpucomm *));
    for (size_t i = 0; i < count; i++) {
        CHECK(gpucomm_call(client, "ping", NULL, 0, NULL));
        idle[i] = client;
        client = client_open();
    }
    measure_report("crowded", caller_time(&caller, command->seconds));
    caller_close(&caller);
    gpucomm_close(client);
    client = idle[0];
    for (size_t i = 1; i < count; i++)
        gpucomm_close(idle[i]);
    free(idle);
}
