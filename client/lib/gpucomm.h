/* libgpucomm: the C client of gpucommd. See libgpucomm(3).
 *
 * Errors. A function that returns int gives GPUCOMM_OK or a gpucomm_code, and gpucomm_error() has the text.
 * The library never prints, exits or raises a signal.
 *
 * Memory. Whatever is passed in is copied before the function returns. A result belongs to its connection
 * and lasts until the next call on it that gives a result; it may be passed to that call.
 *
 * Threads. One thread at a time may use a connection (with its regions) or a lane. A lane is independent of
 * the connection that opened it.
 *
 * Fork. A child may go on with an inherited connection that no thread was using: it connects anew and leaves
 * the parent's requests to the parent. It may only close inherited regions and lanes.
 *
 * Restart. A lost connection is made again by the next request. Nothing is sent twice: unanswered requests
 * end as GPUCOMM_DISCONNECTED. After the daemon has restarted, requests are refused with GPUCOMM_STALE until
 * one such refusal has reached the caller. */
#ifndef GPUCOMM_H
#define GPUCOMM_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

enum gpucomm_code {
    GPUCOMM_OK,
    /* The protocol's codes. The library uses them too for what it refuses itself. */
    GPUCOMM_BAD_REQUEST,
    GPUCOMM_UNKNOWN_METHOD,
    GPUCOMM_BAD_ARGUMENT,
    GPUCOMM_NOT_FOUND,
    GPUCOMM_EXISTS,
    GPUCOMM_DENIED,
    GPUCOMM_BUSY,
    GPUCOMM_LIMIT,
    GPUCOMM_NO_MEMORY,
    GPUCOMM_COMPILE,
    GPUCOMM_IO,
    GPUCOMM_CANCELLED,
    GPUCOMM_TIMEOUT,
    GPUCOMM_DEVICE_FAULT,
    GPUCOMM_STALE,
    GPUCOMM_STOPPING,
    /* The library's own. */
    GPUCOMM_AGAIN = 100,  /* not yet; gpucomm_error() is unchanged */
    GPUCOMM_UNREACHABLE,  /* no daemon to connect to; the request was not sent */
    GPUCOMM_DISCONNECTED, /* the connection was lost; the request may or may not have been carried out */
    GPUCOMM_PROTOCOL,     /* the other side does not speak protocol 1 */
    GPUCOMM_INTERRUPTED,  /* by gpucomm_options.interrupt or by a chunk function */
    GPUCOMM_OTHER         /* a code of a newer daemon */
};

/* "CODE: what went wrong" for this thread's latest failure. It may quote names as others wrote them. */
const char *gpucomm_error(void);
/* "BUSY" for GPUCOMM_BUSY. */
const char *gpucomm_code_name(int code);
const char *gpucomm_version(void);

/* ---- Arrays and values ---- */

typedef enum gpucomm_dtype {
    GPUCOMM_U8,
    GPUCOMM_I32,
    GPUCOMM_U32,
    GPUCOMM_I64,
    GPUCOMM_U64,
    GPUCOMM_F16,
    GPUCOMM_F32,
    GPUCOMM_F64,
    GPUCOMM_I8,
    GPUCOMM_I16,
    GPUCOMM_U16
} gpucomm_dtype;

#define GPUCOMM_MAX_RANK 8

typedef struct gpucomm_array {
    gpucomm_dtype dtype;
    int rank; /* 0 is one element */
    uint64_t shape[GPUCOMM_MAX_RANK];
    const void *data; /* row-major; NULL where only dtype and shape are meant */
} gpucomm_array;

/* NULL and 0 for an unknown dtype. */
const char *gpucomm_dtype_name(gpucomm_dtype dtype);
size_t gpucomm_dtype_size(gpucomm_dtype dtype);
int gpucomm_dtype_parse(const char *name, gpucomm_dtype *dtype);
uint64_t gpucomm_array_count(const gpucomm_array *array);

typedef enum gpucomm_type {
    GPUCOMM_NIL,
    GPUCOMM_BOOL,  /* as.integer is 0 or 1 */
    GPUCOMM_INT,   /* as.integer */
    GPUCOMM_UINT,  /* as.natural; in a result, only above INT64_MAX */
    GPUCOMM_FLOAT, /* as.real */
    GPUCOMM_TEXT,  /* as.text: `count` bytes; in a result, a NUL follows them */
    GPUCOMM_BYTES, /* as.bytes: `count` bytes; in a result, aligned for any dtype */
    GPUCOMM_LIST,  /* as.items: `count` values */
    GPUCOMM_MAP,   /* as.items: `count` values, each with its key */
    GPUCOMM_ARRAY  /* as.array; only in requests. In a result an array is a map: see gpucomm_to_array */
} gpucomm_type;

/* A node of a request or a result. */
typedef struct gpucomm_value {
    const char *key; /* its name in a map; otherwise NULL */
    gpucomm_type type;
    size_t count;
    union {
        int64_t integer;
        uint64_t natural;
        double real;
        const char *text;
        const void *bytes;
        const struct gpucomm_value *items;
        const gpucomm_array *array;
    } as;
} gpucomm_value;

/* These point to what they are given and copy nothing. A nil in a request is the same as an absent key. */
gpucomm_value gpucomm_nil(const char *key);
gpucomm_value gpucomm_bool(const char *key, bool truth);
gpucomm_value gpucomm_int(const char *key, int64_t integer);
gpucomm_value gpucomm_uint(const char *key, uint64_t natural);
gpucomm_value gpucomm_float(const char *key, double real);
gpucomm_value gpucomm_text(const char *key, const char *text); /* NULL gives nil */
gpucomm_value gpucomm_bytes(const char *key, const void *bytes, size_t count);
gpucomm_value gpucomm_list(const char *key, const gpucomm_value *items, size_t count);
gpucomm_value gpucomm_map(const char *key, const gpucomm_value *items, size_t count);
gpucomm_value gpucomm_inline(const char *key, const gpucomm_array *array);

/* In C, stands for the two arguments `items, count`:
 *     gpucomm_run(client, "scale", GPUCOMM_ITEMS(gpucomm_inline("x", &x), gpucomm_float("a", 2)), &outputs);
 */
#define GPUCOMM_ITEMS(...)                                                                                   \
    (const gpucomm_value[]){__VA_ARGS__}, sizeof((const gpucomm_value[]){__VA_ARGS__}) / sizeof(gpucomm_value)

/* NULL if `map` is NULL or no map, or the key is absent or nil, so calls can be nested. */
const gpucomm_value *gpucomm_get(const gpucomm_value *map, const char *key);
/* Each gives `fallback` if the value is NULL or cannot be had in that type. A boolean is 0 or 1. */
int64_t gpucomm_to_int(const gpucomm_value *value, int64_t fallback);
double gpucomm_to_float(const gpucomm_value *value, double fallback);
const char *gpucomm_to_text(const gpucomm_value *value, const char *fallback);
/* Reads a map with `dtype`, `shape` and perhaps `data`, whose size it checks. False for anything else. */
bool gpucomm_to_array(const gpucomm_value *value, gpucomm_array *array);
/* A copy of a result, or of a part of one, that lasts until it is passed to free(). NULL without memory. */
gpucomm_value *gpucomm_copy(const gpucomm_value *value);

/* ---- Connections ---- */

typedef struct gpucomm gpucomm;

#define GPUCOMM_FOREVER (-1) /* as a timeout */

/* Zero is the default of every member. Start from GPUCOMM_OPTIONS, which sets `size`. */
typedef struct gpucomm_options {
    size_t size;
    /* By default $GPUCOMM_SOCKET, then the user's socket if it exists, then the system's. */
    const char *socket;
    /* While this is not zero, every wait ends with GPUCOMM_INTERRUPTED. It must outlive the connection. */
    const volatile sig_atomic_t *interrupt;
    /* The longest that a blocking call waits for one reply; by default, for ever. */
    int timeout_ms;
    /* How long a wait polls before it sleeps: 100 by default, and not at all if negative. */
    int spin_us;
} gpucomm_options;

/* clang-format off */
#define GPUCOMM_OPTIONS {sizeof(gpucomm_options), NULL, NULL, 0, 0}
/* clang-format on */

/* `options` may be NULL. */
int gpucomm_open(const gpucomm_options *options, gpucomm **client);
/* Unsent requests are dropped. The daemon cancels unfinished `run`s and deletes temp buffers. NULL is
 * allowed. */
void gpucomm_close(gpucomm *client);
const char *gpucomm_socket(const gpucomm *client);

/* Calls any method with a map of `count` keyed values and waits for its result. `result` may be NULL. After a
 * timeout or an interruption the request goes on, and its reply is dropped. */
int gpucomm_call(gpucomm *client, const char *method, const gpucomm_value *params, size_t count,
                 const gpucomm_value **result);

/* ---- Pipelining ---- */

typedef struct gpucomm_reply {
    uint64_t id;                 /* as gpucomm_send gave it: 1 for the first request, and rising */
    int code;                    /* of the request; unless GPUCOMM_OK, gpucomm_error() has the text */
    int descriptor;              /* sent with the reply, and the caller's to close; or -1 */
    const gpucomm_value *result; /* NULL unless the code is GPUCOMM_OK */
} gpucomm_reply;

/* Queues a request; exactly one reply will come for it. Requests are written in batches: when enough have
 * gathered, or when a function below has to wait. While the daemon is not reading, this waits too, and keeps
 * the replies that come meanwhile. `id` may be NULL. */
int gpucomm_send(gpucomm *client, const char *method, const gpucomm_value *params, size_t count,
                 uint64_t *id);
/* Waits until no request is queued. If the connection is lost, their replies say so. */
int gpucomm_flush(gpucomm *client, int timeout_ms);
/* Takes the next reply, or that to one request. GPUCOMM_OK says that `reply` is filled: see reply->code.
 * GPUCOMM_TIMEOUT and GPUCOMM_INTERRUPTED leave the request pending; GPUCOMM_NOT_FOUND says that none is. */
int gpucomm_receive(gpucomm *client, int timeout_ms, gpucomm_reply *reply);
int gpucomm_await(gpucomm *client, uint64_t id, int timeout_ms, gpucomm_reply *reply);
/* Drops the reply to this request, now or when it comes. */
void gpucomm_forget(gpucomm *client, uint64_t id);
/* Requests whose replies have yet to be taken. */
size_t gpucomm_pending(const gpucomm *client);

/* ---- Another program's event loop ---- */

/* A descriptor that is readable when gpucomm_step has work. It stays the same across reconnections, and is
 * the connection's to close. From now on gpucomm_send does not wait: with a full queue it gives
 * GPUCOMM_AGAIN. */
int gpucomm_descriptor(gpucomm *client, int *descriptor);
/* Writes and reads what it can without waiting, and takes a reply. Call it until it gives GPUCOMM_AGAIN,
 * whenever the descriptor is readable. */
int gpucomm_step(gpucomm *client, gpucomm_reply *reply);

/* ---- Jobs ---- */

/* `outputs` (may be NULL) is a map from name to array or number. */
int gpucomm_run(gpucomm *client, const char *op, const gpucomm_value *args, size_t arg_count,
                const gpucomm_value **outputs);
/* `options` are the method's other keys: rounds, gated, priority, timeout_ms. */
int gpucomm_submit(gpucomm *client, const char *op, const gpucomm_value *args, size_t arg_count,
                   const gpucomm_value *options, size_t option_count, uint64_t *job);
/* These give a progress map; `progress` may be NULL. A `round` of 0 waits for the job's end. */
int gpucomm_progress(gpucomm *client, uint64_t job, const gpucomm_value **progress);
int gpucomm_wait(gpucomm *client, uint64_t job, uint64_t round, int timeout_ms,
                 const gpucomm_value **progress);
int gpucomm_cancel(gpucomm *client, uint64_t job, const gpucomm_value **progress);
/* Sets flags (data_ready, pause, stop, reset) and steerable scalars as one. */
int gpucomm_steer(gpucomm *client, uint64_t job, const gpucomm_value *flags, size_t flag_count,
                  const gpucomm_value *args, size_t arg_count);
/* Gives all of `job.list`, however long, to be passed to free(). */
int gpucomm_jobs(gpucomm *client, bool unfinished, gpucomm_value **list);

/* ---- Buffers ---- */

enum { GPUCOMM_KEEP = 1, GPUCOMM_TEMP = 2, GPUCOMM_SHARED = 4, GPUCOMM_LIVE = 8, GPUCOMM_REPLACE = 16 };

/* Makes a buffer of the array's dtype and shape, with its data unless that is NULL. It gets its name only
 * once it is whole. With GPUCOMM_REPLACE it takes the place of any buffer of that name, as in gpucomm_rename,
 * and is kept and shared if that was. */
int gpucomm_create(gpucomm *client, const char *name, const gpucomm_array *array, unsigned flags);
/* `names` are gpucomm_text(FROM, TO), all taken in one step. With GPUCOMM_REPLACE a TO may exist, and the
 * jobs and lanes that use it go on with the new data from their next round. */
int gpucomm_rename(gpucomm *client, const gpucomm_value *names, size_t count, unsigned flags);
int gpucomm_delete(gpucomm *client, const char *name);
/* Gives a buffer's dtype and shape. */
int gpucomm_describe(gpucomm *client, const char *name, gpucomm_array *array);
/* Gives all of `buffer.list`, however long, to be passed to free(). */
int gpucomm_buffers(gpucomm *client, gpucomm_value **list);

/* A run of a buffer's elements. */
typedef struct gpucomm_span {
    const char *name;
    gpucomm_dtype dtype; /* must be the buffer's */
    unsigned flags;      /* GPUCOMM_LIVE or 0 */
    uint64_t offset, count;
} gpucomm_span;

/* A transfer is one step, whatever its size. Large data goes in parts, through a region and a draft on the
 * card; without room for the draft, other work may come between two parts. A live transfer is one request,
 * and takes a region of its whole size. Drafts' names of 15 digits are the library's. `round` (may be NULL)
 * is that of a live read, or -1. */
int gpucomm_write(gpucomm *client, const gpucomm_span *span, const void *data);
int gpucomm_read(gpucomm *client, const gpucomm_span *span, void *data, int64_t *round);

/* Fills or takes the next `bytes`, a whole number of elements. It must not use the connection. Anything but 0
 * ends the transfer with GPUCOMM_INTERRUPTED. */
typedef int gpucomm_chunk_function(void *context, void *chunk, size_t bytes);
/* The same, for data that is not in memory: `function` is called in order, for at most 8 MiB at a time. */
int gpucomm_write_from(gpucomm *client, const gpucomm_span *span, gpucomm_chunk_function *function,
                       void *context);
int gpucomm_read_into(gpucomm *client, const gpucomm_span *span, gpucomm_chunk_function *function,
                      void *context, int64_t *round);

/* ---- Programs: ops made of other ops ---- */

/* `definition` is the other keys of `program.define`: nodes, outputs, and perhaps inputs, state and summary.
 * `flags` are GPUCOMM_KEEP, GPUCOMM_SHARED and GPUCOMM_REPLACE. */
int gpucomm_define(gpucomm *client, const char *name, const gpucomm_value *definition, size_t count,
                   unsigned flags);
/* The buffers that it names stay. */
int gpucomm_undefine(gpucomm *client, const char *name);

/* ---- Indexes: vectors with ids and integer fields, searched exactly ---- */

/* `options` are the other keys of `index.create`: dtype, metric, fields. `flags` are GPUCOMM_KEEP and
 * GPUCOMM_SHARED. */
int gpucomm_index_create(gpucomm *client, const char *name, uint64_t dims, const gpucomm_value *options,
                         size_t option_count, unsigned flags);
/* With GPUCOMM_REPLACE `to` may exist, and its lanes go on with the renamed index. */
int gpucomm_index_rename(gpucomm *client, const char *name, const char *to, unsigned flags);
int gpucomm_index_delete(gpucomm *client, const char *name);
/* Gives `index.list`, to be passed to free(). */
int gpucomm_indexes(gpucomm *client, gpucomm_value **list);

/* Some rows of an index. In memory their vectors are [count, dims], and their fields [count, field_count]. */
typedef struct gpucomm_rows {
    const char *name;
    gpucomm_dtype dtype;        /* of the vectors in memory: F32 or F16, and for a read the index's */
    uint64_t dims, field_count; /* must be the index's */
    const int64_t *ids;
    uint64_t count;
} gpucomm_rows;

/* Each is one step if it fits a message: 64 MiB less 8 KiB of ids, vectors and fields. More goes in parts, in
 * order, and others may see or change the index between two. An upsert checks all its rows first, so bad ones
 * change nothing; any other failure leaves the parts before it done. `written` and `removed` count the rows
 * of the parts that were answered. Any output may be NULL. */
int gpucomm_index_upsert(gpucomm *client, const gpucomm_rows *rows, const void *vectors,
                         const int64_t *fields, uint64_t *written);
int gpucomm_index_remove(gpucomm *client, const char *name, const int64_t *ids, uint64_t count,
                         uint64_t *removed);
/* A row that is not there has 0 in `found`, and zeros in the others. */
int gpucomm_index_read(gpucomm *client, const gpucomm_rows *rows, uint8_t *found, void *vectors,
                       int64_t *fields);

/* Arrays of I64; NULL sets no condition. A row passes if each field lies from `low` to `high`, ends included,
 * and its id is in `among`. The bounds are [field_count], or [q, field_count] for each query's own. */
typedef struct gpucomm_filter {
    const gpucomm_array *low, *high, *among;
} gpucomm_filter;

/* `query` is F32 [dims] or [q, dims]. `ids` and `scores` get k for each query, best first, with -1 and NaN
 * where too few rows pass. They and `filter` may be NULL. A search is one message each way. For a lane, a
 * priority or pipelining, call the op `index.search`. */
int gpucomm_index_search(gpucomm *client, const char *name, const gpucomm_array *query, uint64_t k,
                         const gpucomm_filter *filter, int64_t *ids, float *scores);

/* ---- Regions: memory that the card copies to and from directly ---- */

typedef struct gpucomm_region gpucomm_region;

int gpucomm_region_open(gpucomm *client, size_t bytes, gpucomm_region **region);
/* Before its connection is closed. NULL is allowed. */
void gpucomm_region_close(gpucomm_region *region);
void *gpucomm_region_data(const gpucomm_region *region);
/* The `shm` key for gpucomm_send. */
uint64_t gpucomm_region_id(const gpucomm_region *region);
/* Region to buffer, and buffer to region, each in one request. GPUCOMM_NOT_FOUND once the region's connection
 * has been lost; its memory can still be read. */
int gpucomm_region_write(gpucomm_region *region, size_t offset_bytes, const gpucomm_span *span);
int gpucomm_region_read(gpucomm_region *region, size_t offset_bytes, const gpucomm_span *span,
                        int64_t *round);

/* ---- Lanes: a prepared call that the worker polls for itself ---- */

typedef struct gpucomm_lane gpucomm_lane;

/* `inputs` are gpucomm_inline arrays, of which dtype and shape count. `options` are the method's other keys:
 * priority, handoff, depth, rounds. The lane has a socket of its own, so its buffers must exist by now. */
int gpucomm_lane_open(gpucomm *client, const char *op, const gpucomm_value *args, size_t arg_count,
                      const gpucomm_value *inputs, size_t input_count, const gpucomm_value *options,
                      size_t option_count, gpucomm_lane **lane);
/* Returns once the daemon has released the lane, its op and its buffers, or has not answered for 5 s. NULL is
 * allowed. */
void gpucomm_lane_close(gpucomm_lane *lane);
uint64_t gpucomm_lane_job(const gpucomm_lane *lane);
const gpucomm_value *gpucomm_lane_layout(const gpucomm_lane *lane);

/* Where to put an input before a call, and where an output lies after one that succeeded. The places are
 * private memory and fixed for the lane's life; an input keeps its value. NULL for an unknown name. `array`
 * (may be NULL) gets the dtype and shape. */
void *gpucomm_lane_input(gpucomm_lane *lane, const char *name, gpucomm_array *array);
const void *gpucomm_lane_output(const gpucomm_lane *lane, const char *name, gpucomm_array *array);

/* Makes one call, with no system call unless it takes long or the worker is parked. After GPUCOMM_TIMEOUT the
 * call still runs: gpucomm_lane_poll can take its result, or else the next call waits for it and drops it. */
int gpucomm_lane_call(gpucomm_lane *lane, int timeout_ms);
/* The same in two halves, neither of which waits. Begin gives GPUCOMM_AGAIN while an earlier call runs, and
 * drops an earlier result that was not taken. Poll gives GPUCOMM_AGAIN until the call has ended. */
int gpucomm_lane_begin(gpucomm_lane *lane);
int gpucomm_lane_poll(gpucomm_lane *lane);

/* Streams: up to `depth` calls in flight, whose results are all kept. Send makes a call with the inputs as
 * they are, and never waits. It gives GPUCOMM_BUSY while `depth` are pending, as call and begin do while any
 * is. After a call that was begun, it acts as begin does. */
int gpucomm_lane_send(gpucomm_lane *lane);
/* Takes the result of the oldest call that was sent. GPUCOMM_BAD_ARGUMENT is the op's failure of that one
 * call. GPUCOMM_TIMEOUT and GPUCOMM_INTERRUPTED leave it pending; GPUCOMM_NOT_FOUND says that none is. */
int gpucomm_lane_receive(gpucomm_lane *lane, int timeout_ms);
size_t gpucomm_lane_pending(const gpucomm_lane *lane);

#ifdef __cplusplus
}
#endif

#endif
