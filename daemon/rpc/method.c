/* Declares each method, once. Loop thread. */
#include "daemon/rpc/method.h"

#include "daemon/rpc/program.h"

#define JOB_KEYS (KEY(ARGS) | KEY(ROUNDS) | KEY(GATED) | KEY(PRIORITY) | KEY(TIMEOUT_MS))
#define LANE_KEYS (KEY(ARGS) | KEY(INPUTS) | KEY(PRIORITY) | KEY(HANDOFF) | KEY(DEPTH) | KEY(ROUNDS))
#define TRANSFER_KEYS (KEY(OFFSET) | KEY(COUNT) | KEY(LIVE) | KEY(SHM) | KEY(SHM_OFFSET))
#define METHOD(text, required_keys, optional_keys, function)                                                 \
    {                                                                                                        \
        .name = (text), .required = (required_keys), .optional = (optional_keys), .serve = (function)        \
    }

static int serve_ping(struct request *request, const struct params *params, struct error *error)
{
    (void)params, (void)error;
    pack_text(request_answer(request), "pong");
    return 0;
}

/* The busiest come first, and dispatch_again counts on `run` being the very first. */
struct method methods[] = {
    METHOD("run", KEY(OP), JOB_KEYS | KEY(LIVE), serve_run),
    METHOD("submit", KEY(OP), JOB_KEYS, serve_submit),
    METHOD("wait", KEY(JOB), KEY(ROUND) | KEY(TIMEOUT_MS), serve_wait),
    METHOD("flag.set", KEY(JOB), KEY(FLAGS) | KEY(ARGS), serve_flag_set),
    METHOD("buffer.write", KEY(NAME), TRANSFER_KEYS | KEY(DATA) | KEY(FROM) | KEY(MORE), serve_buffer_write),
    METHOD("buffer.read", KEY(NAME), TRANSFER_KEYS | KEY(INTO), serve_buffer_read),
    METHOD("progress", KEY(JOB), 0, serve_progress),
    METHOD("ping", 0, 0, serve_ping),
    METHOD("status", 0, 0, serve_status),
    METHOD("cancel", KEY(JOB), 0, serve_cancel),
    METHOD("job.list", 0, KEY(UNFINISHED) | KEY(AFTER) | KEY(LIMIT), serve_job_list),
    METHOD("buffer.create", KEY(NAME) | KEY(DTYPE) | KEY(SHAPE), KEY(KEEP) | KEY(TEMP) | KEY(SHARED),
           serve_buffer_create),
    METHOD("buffer.save", KEY(NAME), KEY(LIVE), serve_buffer_save),
    METHOD("buffer.delete", KEY(NAME), 0, serve_buffer_delete),
    METHOD("buffer.rename", KEY(NAMES), KEY(REPLACE), serve_buffer_rename),
    METHOD("buffer.stat", KEY(NAME), 0, serve_buffer_stat),
    METHOD("buffer.list", 0, KEY(AFTER) | KEY(LIMIT), serve_buffer_list),
    METHOD("op.list", 0, 0, serve_op_list),
    METHOD("op.load", KEY(NAME) | KEY(SOURCE), KEY(PUBLIC) | KEY(FILE) | KEY(HEADERS) | KEY(CHECK),
           serve_op_load),
    METHOD("op.unload", KEY(NAME), 0, serve_op_unload),
    METHOD("program.define", PROGRAM_REQUIRED_KEYS, PROGRAM_KEYS, serve_program_define),
    METHOD("program.delete", KEY(NAME), 0, serve_program_delete),
    METHOD("index.create", KEY(NAME) | KEY(DIMS),
           KEY(DTYPE) | KEY(METRIC) | KEY(FIELDS) | KEY(KEEP) | KEY(SHARED), serve_index_create),
    METHOD("index.upsert", KEY(NAME) | KEY(IDS) | KEY(VECTORS), KEY(FIELDS), serve_index_upsert),
    METHOD("index.remove", KEY(NAME) | KEY(IDS), 0, serve_index_remove),
    METHOD("index.read", KEY(NAME) | KEY(IDS), 0, serve_index_read),
    METHOD("index.list", 0, 0, serve_index_list),
    METHOD("index.rename", KEY(NAME) | KEY(TO), KEY(REPLACE), serve_index_rename),
    METHOD("index.delete", KEY(NAME), 0, serve_index_delete),
    METHOD("shm.open", KEY(BYTES), 0, serve_shm_open),
    METHOD("shm.close", KEY(SHM), 0, serve_shm_close),
    METHOD("lane.open", KEY(OP), LANE_KEYS, serve_lane_open),
    METHOD("lane.wake", KEY(JOB), 0, serve_lane_wake),
    {0},
};

struct method *method_find(struct text name)
{
    struct method *method = methods;
    while (method->name && !text_is(name, method->name))
        method++;
    return method->name ? method : NULL;
}
