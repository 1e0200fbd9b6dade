/* The table of methods, and the function that serves each. Loop thread. */
#ifndef DAEMON_RPC_METHOD_H
#define DAEMON_RPC_METHOD_H

#include "daemon/base/stats.h"
#include "daemon/rpc/params.h"
#include "daemon/rpc/request.h"

/* Answers the request, keeps it, or leaves it to get nil; or else changes nothing and returns -1. */
typedef int method_function(struct request *request, const struct params *params, struct error *error);

struct method {
    const char *name;
    uint64_t required, optional; /* sets of keys */
    method_function *serve;
    struct histogram latency;
};

/* Ends with a method that has no name. */
extern struct method methods[];

struct method *method_find(struct text name);

/* If `body` starts with a `run` in the connection's cache, with at most other data in its arrays: serves it,
 * sets
 * `*status` as serve_run would return it, and returns its length. Otherwise returns 0. */
size_t serve_run_again(struct request *request, struct text body, int *status, struct error *error);
void run_cache_drop(struct conn *conn);
/* Lets go of the programs in every cache, and so of their device memory. */
void run_cache_drop_programs(void);

method_function serve_status;
method_function serve_submit, serve_run, serve_progress, serve_wait, serve_flag_set, serve_cancel,
    serve_job_list;
method_function serve_buffer_create, serve_buffer_write, serve_buffer_read, serve_buffer_delete,
    serve_buffer_list, serve_buffer_stat, serve_buffer_rename, serve_buffer_save;
method_function serve_op_list, serve_op_load, serve_op_unload, serve_program_define, serve_program_delete;
method_function serve_index_create, serve_index_upsert, serve_index_remove, serve_index_read,
    serve_index_list, serve_index_rename, serve_index_delete;
method_function serve_shm_open, serve_shm_close, serve_lane_open, serve_lane_wake;

#endif
