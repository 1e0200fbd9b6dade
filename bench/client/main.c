/* bench-client: times the daemon as a process with no CUDA in it sees it, through libgpucomm. One thread. */
#include <stdlib.h>

#include "bench/client/client.h"

gpucomm *client;
static int usual_spin_us;

void client_check(int code, const char *call)
{
    if (code != GPUCOMM_OK)
        measure_fail("%s, from %.40s", gpucomm_error(), call);
}

gpucomm *client_open_spinning(int spin_us)
{
    gpucomm_options options = GPUCOMM_OPTIONS;
    gpucomm *connection;
    options.timeout_ms = CALL_TIMEOUT_MS;
    options.spin_us = spin_us;
    CHECK(gpucomm_open(&options, &connection));
    return connection;
}

gpucomm *client_open(void)
{
    return client_open_spinning(usual_spin_us);
}

const void *client_output(const gpucomm_value *outputs, const char *name, gpucomm_dtype dtype, size_t count)
{
    gpucomm_array array;
    if (!gpucomm_to_array(gpucomm_get(outputs, name), &array) || !array.data || array.dtype != dtype ||
        gpucomm_array_count(&array) != count)
        measure_fail("wrong result: %s is not %zu elements of %s", name, count, gpucomm_dtype_name(dtype));
    return array.data;
}

/* The one argument is how long a wait polls before it sleeps, in microseconds; 0 is the default. */
int main(int argc, char **argv)
{
    static const struct command_entry table[] = {{"calls", run_calls},
                                                 {"series", run_series},
                                                 {"deep", run_deep},
                                                 {"pings", run_pings},
                                                 {"pipelined", run_pipelined},
                                                 {"connections", run_connections},
                                                 {"crowd", run_crowd},
                                                 {"batch", run_batch},
                                                 {"stream", run_stream},
                                                 {"reduce", run_reduce},
                                                 {"heat", run_heat},
                                                 {"steps", run_steps},
                                                 {"transfer", run_transfer},
                                                 {"beside", run_beside},
                                                 {"cancel", run_cancel},
                                                 {"busy", run_busy},
                                                 {"idle", run_idle},
                                                 {"load", run_load},
                                                 {"loading", run_loading},
                                                 {"alternating", run_alternating},
                                                 {"replace", run_replace},
                                                 {"index-fill", run_index_fill},
                                                 {"index-delete", run_index_delete},
                                                 {"index-one", run_index_one},
                                                 {"index-scan", run_index_scan},
                                                 {"index-crowd", run_index_crowd},
                                                 {"recovery", run_recovery},
                                                 {NULL, NULL}};
    usual_spin_us = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
    client = client_open();
    command_serve(table);
    gpucomm_close(client);
    return 0;
}
