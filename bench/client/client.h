/* What the files of bench-client share. One thread in each process. */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <sys/types.h>

#include "bench/common/cases.h"
#include "bench/common/data.h"
#include "bench/common/measure.h"
#include "client/lib/gpucomm.h"

#define CHECK(call) client_check((call), #call)
#define CALL_TIMEOUT_MS 30000
#define NAME_BYTES 64

/* This process's connection, to the daemon at $GPUCOMM_SOCKET. */
extern gpucomm *client;

void client_check(int code, const char *call);
gpucomm *client_open(void);
gpucomm *client_open_spinning(int spin_us);
/* The data of an output, which must have this dtype and size. */
const void *client_output(const gpucomm_value *outputs, const char *name, gpucomm_dtype dtype, size_t count);

/* One small call, made again and again with other inputs. */
enum work_kind { WORK_SCALE, WORK_AXPY, WORK_CHAIN, WORK_SEARCH };
struct work {
    const char *route; /* "socket", "lane" (with the daemon's choice of hand-off) or "fenced" */
    const char *op;
    enum work_kind kind;
    const struct search *search;
    const struct cases *cases; /* a model's, which has no kind */
    char matrix[NAME_BYTES];
};

struct caller {
    struct work work;
    gpucomm_lane *lane;
    float *lane_inputs[2];
    const void *outputs[2];
    size_t calls, steps; /* the second counts those of a model with state */
};

/* From the words at `first`: route, op, and then `scale`, `axpy`, `chain`, `model` with its cases, or `knn`
 * with rows, columns and dtype. It puts a missing matrix on the card. */
struct work work_parse(const struct command *command, int first);
void caller_open(struct caller *caller, const struct work *work);
void caller_close(struct caller *caller);
/* Makes one call and checks it. Only the call itself is timed. */
void caller_call(struct caller *caller);
struct figure caller_time(struct caller *caller, double seconds);
/* caller_open and caller_call for a model. */
void model_open(struct caller *caller);
void model_call(struct caller *caller);

/* Processes that each make calls without a pause, on a connection of their own. */
#define CROWD_MAX 16
struct crowd {
    int size;
    bool stop;
    struct crowd_member {
        _Alignas(128) size_t calls;
        double longest_us; /* after the first call; valid once the crowd has been stopped */
        pid_t pid;
    } members[CROWD_MAX];
};

struct crowd *crowd_open(void);
/* A member's life: it connects, and counts its answers in `calls` until `stop`. */
typedef void crowd_function(struct crowd *crowd, struct crowd_member *member, void *context);
/* These return once the new member has had an answer. */
void crowd_start(struct crowd *crowd, crowd_function *serve, void *context);
void crowd_add(struct crowd *crowd, const struct work *work);
void crowd_stop(struct crowd *crowd);
void crowd_close(struct crowd *crowd);

void run_calls(const struct command *command);
void run_series(const struct command *command);
void run_deep(const struct command *command);
void run_pings(const struct command *command);
void run_pipelined(const struct command *command);
void run_connections(const struct command *command);
void run_crowd(const struct command *command);
void run_batch(const struct command *command);
void run_stream(const struct command *command);
void run_reduce(const struct command *command);
void run_heat(const struct command *command);
void run_steps(const struct command *command);
void run_transfer(const struct command *command);
void run_beside(const struct command *command);
void run_cancel(const struct command *command);
void run_busy(const struct command *command);
void run_idle(const struct command *command);
void run_load(const struct command *command);
void run_loading(const struct command *command);
void run_alternating(const struct command *command);
void run_replace(const struct command *command);
void run_index_fill(const struct command *command);
void run_index_delete(const struct command *command);
void run_index_one(const struct command *command);
void run_index_scan(const struct command *command);
void run_index_crowd(const struct command *command);
void run_recovery(const struct command *command);

#endif
