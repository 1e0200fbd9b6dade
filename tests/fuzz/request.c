/* Any bytes as a client's stream, served by the real engine on the cpu back end. Every request must get one
 * well-formed reply, and once the client has gone and its data is deleted nothing may be left. */
#undef NDEBUG
#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/app/engine.h"
#include "daemon/app/service.h"
#include "daemon/base/config.h"
#include "daemon/index/index.h"
#include "daemon/rpc/method.h"
#include "daemon/sched/job.h"
#include "daemon/store/state.h"
#include "tests/fuzz/folder.h"

#define PATIENCE_TURNS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A fuzzer cannot guess ids, so a 64-bit integer with one of these marks stands for the latest in a reply. */
static struct {
    const char *key, *mark;
    uint64_t latest;
} ids[] = {{"job", "\xcf@lastjob", 0}, {"shm", "\xcf@lastshm", 0}};
#define IDS (sizeof ids / sizeof ids[0])
#define MARK_BYTES 9

struct client {
    int fd;
    msgpack_unpacker replies;
    size_t owed;
    bool closed;
};

static void on_fault(const char *cause, const struct blame *blame)
{
    fprintf(stderr, "fault: %s\n", cause);
    for (int i = 0; i < blame->count; i++)
        fprintf(stderr, "op %d was at work\n", blame->ops[i]);
    abort();
}

/* Loading an op runs its code by design. The signature has a fuzzer of its own. */
static int refuse_to_load(struct request *request, const struct params *params, struct error *error)
{
    (void)request, (void)params;
    return error_set(error, ERROR_DENIED, "not while fuzzing");
}

static void start_engine(void)
{
    const char *folder = folder_make();
    const char *flags[] = {"fuzz",
                           "--config=/dev/null",
                           "--backend=cpu",
                           "--cpu-threads=1",
                           "--log-level=error",
                           "--user-device-mib=4",
                           "--user-pinned-mib=4",
                           "--user-jobs=8",
                           "--user-lanes=2",
                           "--ended-jobs=4",
                           "--tile-timeout-ms=never",
                           "--state-dir",
                           folder};
    struct error error;
    int status = config_init(sizeof flags / sizeof flags[0], (char **)flags);
    assert(status == -1);
    snprintf(config.socket, sizeof config.socket, "%s/sock", folder);
    int listener = service_listen(&error);
    if (listener < 0 || state_open(&error) || engine_start(on_fault, &error) || conn_listen(listener, &error))
        on_fault(error.text, &(struct blame){0});
    method_find((struct text){"op.load", strlen("op.load")})->serve = refuse_to_load;
}

static void check_reply(const msgpack_object *reply)
{
    assert(reply->type == MSGPACK_OBJECT_ARRAY && reply->via.array.size == 4);
    const msgpack_object *parts = reply->via.array.ptr, *result = &parts[3];
    assert(parts[0].via.u64 == WIRE_REPLY && parts[1].type == MSGPACK_OBJECT_POSITIVE_INTEGER);
    assert(parts[2].type == MSGPACK_OBJECT_NIL ||
           (parts[2].type == MSGPACK_OBJECT_STR && result->type == MSGPACK_OBJECT_NIL));
    for (uint32_t i = 0; result->type == MSGPACK_OBJECT_MAP && i < result->via.map.size; i++) {
        struct text key;
        for (size_t id = 0; id < IDS; id++)
            if (object_text(&result->via.map.ptr[i].key, &key) && text_is(key, ids[id].key))
                ids[id].latest = result->via.map.ptr[i].val.via.u64;
    }
}

/* Gives the daemon a turn, and takes the replies that have come. */
static void turn(struct client *client)
{
    uv_run(&loop, UV_RUN_NOWAIT);
    while (!client->closed) {
        bool has_room = msgpack_unpacker_reserve_buffer(&client->replies, 16384);
        assert(has_room);
        ssize_t got = recv(client->fd, msgpack_unpacker_buffer(&client->replies), 16384, 0);
        client->closed = got == 0 || (got < 0 && errno == ECONNRESET);
        if (got <= 0)
            return;
        msgpack_unpacker_buffer_consumed(&client->replies, (size_t)got);
        msgpack_unpacked reply;
        msgpack_unpack_return status;
        msgpack_unpacked_init(&reply);
        while ((status = msgpack_unpacker_next(&client->replies, &reply)) == MSGPACK_UNPACK_SUCCESS) {
            assert(client->owed > 0);
            client->owed--;
            check_reply(&reply.data);
        }
        assert(status == MSGPACK_UNPACK_CONTINUE);
        msgpack_unpacked_destroy(&reply);
    }
}

static void transmit(struct client *client, const char *bytes, size_t length)
{
    while (length && !client->closed) {
        ssize_t sent = send(client->fd, bytes, length, MSG_NOSIGNAL);
        bytes += MAX(sent, 0);
        length -= (size_t)MAX(sent, 0);
        turn(client);
    }
}

static bool is_notification(const char *bytes, size_t length)
{
    msgpack_unpacked message;
    uint64_t kind;
    msgpack_unpacked_init(&message);
    bool silent = msgpack_unpack_next(&message, bytes, length, NULL) == MSGPACK_UNPACK_SUCCESS &&
                  message.data.type == MSGPACK_OBJECT_ARRAY && message.data.via.array.size == 3 &&
                  object_uint(message.data.via.array.ptr, &kind) && kind == WIRE_NOTIFICATION;
    msgpack_unpacked_destroy(&message);
    return silent;
}

static void fill_in_ids(char *bytes, size_t length)
{
    for (size_t id = 0; id < IDS; id++) {
        uint64_t wire = htobe64(ids[id].latest);
        for (char *at; (at = memmem(bytes, length, ids[id].mark, MARK_BYTES));)
            memcpy(at + 1, &wire, sizeof wire);
    }
}

/* Sends each message in two parts. False if the stream ends in bytes that are no message. */
static bool send_stream(struct client *client, char *bytes, size_t length)
{
    while (length) {
        struct frame frame = {0};
        if (frame_scan(&frame, bytes, length) == FRAME_COMPLETE)
            fill_in_ids(bytes, frame.size_bytes);
        frame = (struct frame){0};
        bool whole = frame_scan(&frame, bytes, length) == FRAME_COMPLETE;
        size_t size_bytes = whole ? frame.size_bytes : length, cut = length % size_bytes;
        client->owed += !whole || !is_notification(bytes, size_bytes);
        transmit(client, bytes, cut);
        transmit(client, bytes + cut, size_bytes - cut);
        if (!whole)
            return false;
        for (int i = 0; i < PATIENCE_TURNS && client->owed; i++) {
            sched_yield();
            turn(client);
        }
        bytes += size_bytes;
        length -= size_bytes;
    }
    return true;
}

static void open_client(struct client *client)
{
    int ends[2];
    *client = (struct client){0};
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0 &&
                msgpack_unpacker_init(&client->replies, 65536);
    assert(made);
    client->fd = ends[0];
    conn_adopt(ends[1]);
}

static void cancel_jobs(void)
{
    for (struct job *job = job_first(); job; job = TAILQ_NEXT(job, link))
        job_end_early(job, JOB_CANCELLED, ERROR_CANCELLED, "the input has ended");
    sched_yield();
}

/* A lost reply or an undying job shows as libFuzzer's timeout. */
static void close_client(struct client *client, bool may_be_dropped)
{
    shutdown(client->fd, SHUT_WR);
    while (client->owed && !client->closed) {
        cancel_jobs();
        turn(client);
    }
    assert(!client->owed || may_be_dropped);
    close(client->fd);
    msgpack_unpacker_destroy(&client->replies);
    while (stats.gauges.connections || stats.gauges.jobs || !queues_are_empty() || index_is_busy() ||
           offload_count()) {
        cancel_jobs();
        uv_run(&loop, UV_RUN_NOWAIT);
    }
}

static void call_by_name(struct client *client, const char *method, const char *name)
{
    char message[128];
    int length = snprintf(message, sizeof message, "\x94%c\x01\xd9%c%s\x91\x81\xa4name\xd9%c%s", WIRE_REQUEST,
                          (int)strlen(method), method, (int)strlen(name), name);
    client->owed++;
    transmit(client, message, (size_t)length);
    while (client->owed)
        turn(client);
}

static void delete_data(void)
{
    struct client client;
    open_client(&client);
    while (buffer_after(0))
        call_by_name(&client, "buffer.delete", buffer_after(0)->name.text);
    while (index_first())
        call_by_name(&client, "index.delete", index_first()->name.text);
    close_client(&client, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!stats.started_ns)
        start_engine();
    char *bytes = malloc(size + 1);
    assert(bytes);
    memcpy(bytes, data, size);
    struct client client;
    open_client(&client);
    close_client(&client, !send_stream(&client, bytes, size));
    free(bytes);
    if (buffer_after(0) || index_first())
        delete_data();

    while (stats.gauges.device_bytes || stats.gauges.pinned_bytes)
        uv_run(&loop, UV_RUN_NOWAIT);
    assert(!stats.gauges.buffers && !stats.gauges.indexes && !stats.gauges.lanes && !stats.gauges.regions);
    assert(stats.counters.jobs_accepted ==
           stats.counters.jobs_done + stats.counters.jobs_cancelled + stats.counters.jobs_failed);
    return 0;
}
