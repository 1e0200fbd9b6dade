/* Lists the scenarios, or runs the named one on a new connection. */
#include "tests/lib/scenario.h"

#include <stdio.h>
#include <unistd.h>

#define MAX_SCALE_COUNT 16384

void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: %s\nlatest error: %s\n", file, line, what, gpucomm_error());
    _exit(1);
}

void ask(const char *action)
{
    puts(action);
    fflush(stdout);
    CHECK(getchar() == '\n');
}

gpucomm_array vector(const float *data, uint64_t count)
{
    return (gpucomm_array){GPUCOMM_F32, 1, {count}, data};
}

const float *floats(const gpucomm_value *map, const char *name, uint64_t count)
{
    gpucomm_array array;
    CHECK(gpucomm_to_array(gpucomm_get(map, name), &array));
    CHECK(array.dtype == GPUCOMM_F32 && gpucomm_array_count(&array) == count && array.data);
    return array.data;
}

int send_scale(gpucomm *client, float seed, size_t count, uint64_t *id)
{
    float values[MAX_SCALE_COUNT];
    for (size_t i = 0; i < count; i++)
        values[i] = seed;
    gpucomm_array x = vector(values, count);
    gpucomm_value args[] = {gpucomm_inline("x", &x), gpucomm_int("a", 2)};
    return gpucomm_send(client, "run",
                        GPUCOMM_ITEMS(gpucomm_text("op", "scale"), gpucomm_map("args", args, 2)), id);
}

void check_doubled(const gpucomm_reply *reply, float seed, size_t count)
{
    OK(reply->code);
    const float *y = floats(gpucomm_get(reply->result, "outputs"), "y", count);
    for (size_t i = 0; i < count; i++)
        CHECK(y[i] == 2 * seed);
}

int scale(gpucomm *client, float seed)
{
    gpucomm_array x = vector(&seed, 1);
    const gpucomm_value *outputs;
    int code =
        gpucomm_run(client, "scale", GPUCOMM_ITEMS(gpucomm_inline("x", &x), gpucomm_int("a", 2)), &outputs);
    CHECK(code || floats(outputs, "y", 1)[0] == 2 * seed);
    return code;
}

uint64_t gated_job(gpucomm *client)
{
    gpucomm_array x = vector(&(float){1}, 1);
    uint64_t job;
    OK(gpucomm_submit(client, "scale", GPUCOMM_ITEMS(gpucomm_inline("x", &x)),
                      GPUCOMM_ITEMS(gpucomm_int("rounds", -1), gpucomm_bool("gated", true)), &job));
    return job;
}

int open_scale_lane(gpucomm *client, uint64_t count, const char *handoff, gpucomm_lane **lane)
{
    gpucomm_array x = vector(NULL, count);
    return gpucomm_lane_open(client, "scale", GPUCOMM_ITEMS(gpucomm_int("a", 2)),
                             GPUCOMM_ITEMS(gpucomm_inline("x", &x)),
                             GPUCOMM_ITEMS(gpucomm_text("handoff", handoff)), lane);
}

int64_t status_number(gpucomm *client, const char *group, const char *name)
{
    const gpucomm_value *status;
    OK(gpucomm_call(client, "status", NULL, 0, &status));
    int64_t number = gpucomm_to_int(gpucomm_get(gpucomm_get(status, group), name), -1);
    CHECK(number >= 0);
    return number;
}

void await_gauge(gpucomm *client, const char *name, int64_t value)
{
    while (status_number(client, "gauges", name) != value)
        usleep(1000);
}

int main(int argc, char **argv)
{
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        if (argc < 2) {
            puts(scenario->name);
        } else if (!strcmp(argv[1], scenario->name)) {
            gpucomm *client;
            CHECK(getenv("GPUCOMM_SOCKET"));
            OK(gpucomm_open(NULL, &client));
            scenario->run(client);
            gpucomm_close(client);
            return 0;
        }
    }
    return argc >= 2;
}
