/* The convenient calls for jobs. The connection's thread. */
#include "client/lib/client.h"
#include "client/lib/value.h"

int gpucomm_run(gpucomm *client, const char *op, const gpucomm_value *args, size_t arg_count,
                const gpucomm_value **outputs)
{
    static const gpucomm_value none = {.type = GPUCOMM_MAP};
    int code = gpucomm_call(
        client, "run", GPUCOMM_ITEMS(gpucomm_text("op", op), gpucomm_map("args", args, arg_count)), outputs);
    if (!code && outputs) {
        const gpucomm_value *given = gpucomm_get(*outputs, "outputs");
        *outputs = given ? given : &none;
    }
    return code;
}

int gpucomm_submit(gpucomm *client, const char *op, const gpucomm_value *args, size_t arg_count,
                   const gpucomm_value *options, size_t option_count, uint64_t *job)
{
    struct codec_request message =
        *REQUEST("submit", gpucomm_text("op", op), gpucomm_map("args", args, arg_count));
    message.more = options;
    message.more_count = option_count;
    const gpucomm_value *result;
    int code = request_call(client, &message, &client->inner, &result, NULL);
    if (!code && job && !value_natural(result, "job", job))
        return FAILURE(GPUCOMM_PROTOCOL, "the reply to submit names no job");
    return code;
}

int gpucomm_progress(gpucomm *client, uint64_t job, const gpucomm_value **progress)
{
    return gpucomm_call(client, "progress", GPUCOMM_ITEMS(gpucomm_uint("job", job)), progress);
}

int gpucomm_wait(gpucomm *client, uint64_t job, uint64_t round, int timeout_ms,
                 const gpucomm_value **progress)
{
    /* On the wire 0 means no limit, so the shortest wait is 1 ms. */
    int limit_ms = timeout_ms < 0 ? 0 : timeout_ms ? timeout_ms : 1;
    return gpucomm_call(client, "wait",
                        GPUCOMM_ITEMS(gpucomm_uint("job", job), gpucomm_int("timeout_ms", limit_ms),
                                      round ? gpucomm_uint("round", round) : gpucomm_nil("round")),
                        progress);
}

int gpucomm_cancel(gpucomm *client, uint64_t job, const gpucomm_value **progress)
{
    return gpucomm_call(client, "cancel", GPUCOMM_ITEMS(gpucomm_uint("job", job)), progress);
}

int gpucomm_steer(gpucomm *client, uint64_t job, const gpucomm_value *flags, size_t flag_count,
                  const gpucomm_value *args, size_t arg_count)
{
    return gpucomm_call(client, "flag.set",
                        GPUCOMM_ITEMS(gpucomm_uint("job", job), gpucomm_map("flags", flags, flag_count),
                                      gpucomm_map("args", args, arg_count)),
                        NULL);
}
