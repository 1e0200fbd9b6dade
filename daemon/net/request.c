/* Checks a message's envelope, hands it to its method, and starts its reply. Loop thread. */
#include "daemon/net/request.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/config.h"
#include "daemon/net/method.h"
#include "daemon/state/state.h"

#define ZONE_BYTES 16384
/* A reply up to this size is never refused for what else its user has left unread. */
#define SMALL_REPLY_BYTES 4096
/* What a kept request weighs apart from its data. */
#define KEPT_BYTES 512
/* Each new connection may make one request, so throttling alone bounds nothing. At this many times the user's
 * limit, requests are refused. */
#define BACKLOG_FACTOR 4

static enum error_code refusal_code;
static const char *refusal_text;
static LIST_HEAD(, request) kept_requests;

static int discard(void *context, const char *bytes, size_t length)
{
    (void)context, (void)bytes, (void)length;
    return 0;
}

void request_refuse_all(enum error_code code, const char *text)
{
    refusal_code = code;
    refusal_text = text;
}

/* Reads the start of a request as clients usually write it. Returns how many bytes that is, or 0. */
static size_t read_head(const char *bytes, size_t length, uint32_t *msgid)
{
    const uint8_t *at = (const uint8_t *)bytes;
    if (length < 3 || at[0] != 0x94 || at[1] != WIRE_REQUEST ||
        (at[2] >= 0x80 && (at[2] < 0xcc || at[2] > 0xce)))
        return 0;
    size_t head_bytes = at[2] < 0x80 ? 3 : 3 + ((size_t)1 << (at[2] - 0xcc));
    if (length < head_bytes)
        return 0;
    *msgid = at[2] < 0x80 ? at[2] : 0;
    for (size_t i = 3; i < head_bytes; i++)
        *msgid = *msgid << 8 | at[i];
    return head_bytes;
}

uint32_t request_peek_msgid(const char *bytes, size_t length)
{
    uint32_t msgid = WIRE_UNKNOWN_MSGID;
    read_head(bytes, length, &msgid);
    return msgid;
}

size_t request_serve_again(struct conn *conn, const char *bytes, size_t length)
{
    struct request request = {.conn = conn, .method = &methods[0], .arrived_ns = loop_now_ns};
    struct error error;
    int status = 0;
    size_t head_bytes = refusal_code ? 0 : read_head(bytes, length, &request.msgid);
    size_t body_bytes =
        head_bytes ? serve_run_again(&request, (struct text){bytes + head_bytes, length - head_bytes},
                                     &status, &error)
                   : 0;
    if (!body_bytes)
        return 0;
    stats.counters.requests++;
    if (status != 0)
        request_fail(&request, &error);
    return head_bytes + body_bytes;
}

int request_check_room(const struct request *request, uint64_t reply_bytes, struct error *error)
{
    if (reply_bytes <= SMALL_REPLY_BYTES ||
        request->conn->user->unread_bytes < MIB(config.user_unread_mib) + request->weight_bytes)
        return 0;
    stats.counters.refused_unread++;
    return error_set(error, ERROR_LIMIT,
                     "your connections have over %" PRId64 " MiB of replies unread; read them first",
                     config.user_unread_mib);
}

int request_check_backlog(const struct request *request, struct error *error)
{
    const struct user *user = request->conn->user;
    if (user->unread_bytes + user->pending * KEPT_BYTES < BACKLOG_FACTOR * MIB(config.user_unread_mib))
        return 0;
    stats.counters.refused_pending++;
    return error_set(error, ERROR_LIMIT,
                     "you have over %" PRId64 " MiB of requests and replies waiting; let them finish, or "
                     "cancel the job that they wait for",
                     BACKLOG_FACTOR * config.user_unread_mib);
}

void request_keep(struct request *kept, const struct request *request, uint64_t weight_bytes)
{
    *kept = *request;
    kept->kept = true;
    kept->weight_bytes = weight_bytes;
    kept->conn->references++;
    kept->conn->pending++;
    kept->conn->user->pending++;
    LIST_INSERT_HEAD(&kept_requests, kept, link);
    conn_charge(kept->conn, weight_bytes);
}

void request_keep_wait(struct request *kept, const struct request *request)
{
    *kept = *request;
    kept->kept = kept->is_wait = true;
    kept->conn->references++;
    kept->conn->waits++;
    kept->conn->user->waits++;
    LIST_INSERT_HEAD(&kept_requests, kept, link);
}

void request_release(struct request *request)
{
    struct conn *conn = request->conn;
    if (!request->kept || !conn)
        return;
    request->conn = NULL;
    LIST_REMOVE(request, link);
    --*(request->is_wait ? &conn->waits : &conn->pending);
    --*(request->is_wait ? &conn->user->waits : &conn->user->pending);
    conn_refund(conn, request->weight_bytes);
    conn_release(conn);
}

static msgpack_packer *start_reply(struct request *request)
{
    static msgpack_packer nowhere = {NULL, discard};
    if (request->silent || !request->conn)
        return &nowhere;
    request->silent = true;
    /* The loop's clock stands still within a turn, so a request answered in the turn of its arrival reads it.
     */
    if (request->method)
        histogram_add(&request->method->latency,
                      (loop_now_ns == request->arrived_ns ? uv_hrtime() : loop_now_ns) - request->arrived_ns);
    uint32_t id = request->msgid;
    const uint8_t start[] = {0x94, WIRE_REPLY, 0xce, id >> 24, id >> 16 & 255, id >> 8 & 255, id & 255};
    output_append(request->conn, (const char *)start, sizeof start);
    return &request->conn->packer;
}

msgpack_packer *request_answer(struct request *request)
{
    msgpack_packer *packer = start_reply(request);
    msgpack_pack_nil(packer);
    return packer;
}

void request_succeed(struct request *request)
{
    msgpack_pack_nil(request_answer(request));
    request_release(request);
}

void request_fail(struct request *request, const struct error *error)
{
    stats.errors[error->code] += request->conn != NULL;
    msgpack_packer *packer = start_reply(request);
    pack_error(packer, error->code, error->text);
    msgpack_pack_nil(packer);
    request_release(request);
}

void request_fail_all(const struct error *error)
{
    while (!LIST_EMPTY(&kept_requests))
        request_fail(LIST_FIRST(&kept_requests), error);
}

static int dispatch(struct request *request, struct text bytes, const msgpack_object *message,
                    struct error *error)
{
    const msgpack_object *parts = message->via.array.ptr;
    uint32_t count = message->type == MSGPACK_OBJECT_ARRAY ? message->via.array.size : 0;
    uint64_t kind = WIRE_REPLY, msgid;
    if (count)
        object_uint(&parts[0], &kind);
    if (count > 1 && kind == WIRE_REQUEST && object_uint(&parts[1], &msgid) && msgid <= UINT32_MAX)
        request->msgid = (uint32_t)msgid;
    else if (count == 3 && kind == WIRE_NOTIFICATION)
        request->silent = true;
    else
        count = 0;
    struct text name;
    if (count != (request->silent ? 3 : 4) || !object_text(&parts[count - 2], &name))
        return error_set(
            error, ERROR_BAD_REQUEST,
            "a request is [0, msgid, method, params], with a msgid below 2^32 and a method's name");
    request->method = method_find(name);
    if (!request->method)
        return error_set(error, ERROR_UNKNOWN_METHOD, "there is no method '%.*s'", TEXT_SHOWN(name));

    const msgpack_object *list = &parts[count - 1];
    const msgpack_object *map =
        list->type == MSGPACK_OBJECT_ARRAY && list->via.array.size ? list->via.array.ptr : NULL;
    if (list->type != MSGPACK_OBJECT_ARRAY || list->via.array.size > 1 ||
        !object_map(map, &(msgpack_object_map){0}))
        return error_set(error, ERROR_BAD_REQUEST, "params is [], [nil] or a list of one map");
    if (refusal_code)
        return error_set(error, refusal_code, "%s", refusal_text);

    struct params params;
    uint64_t epoch = state_epoch();
    if (params_read(&params, map, request->method->required, request->method->optional | KEY(EPOCH), error) ||
        param_uint(&params, KEY_EPOCH, 0, UINT64_MAX, &epoch, error))
        return error_prefix(error, request->method->name);
    if (epoch != state_epoch())
        return error_set(error, ERROR_STALE,
                         "the daemon has restarted since epoch %" PRIu64
                         "; check your buffers and jobs, then use the epoch that status gives",
                         epoch);
    size_t head_bytes = read_head(bytes.bytes, bytes.length, &request->msgid);
    if (head_bytes)
        params.body = (struct text){bytes.bytes + head_bytes, bytes.length - head_bytes};
    return request->method->serve(request, &params, error);
}

void request_serve(struct conn *conn, const char *bytes, size_t length)
{
    static msgpack_zone *zone;
    struct request request = {.conn = conn, .msgid = WIRE_UNKNOWN_MSGID, .arrived_ns = loop_now_ns};
    struct error error;
    msgpack_object message;
    stats.counters.requests++;
    if (!zone)
        zone = msgpack_zone_new(ZONE_BYTES);
    if (!zone || msgpack_unpack(bytes, length, NULL, zone, &message) != MSGPACK_UNPACK_SUCCESS) {
        request.msgid = request_peek_msgid(bytes, length);
        error_set(&error, ERROR_NO_MEMORY, "the daemon has no memory for this message");
        request_fail(&request, &error);
    } else if (dispatch(&request, (struct text){bytes, length}, &message, &error) != 0) {
        request_fail(&request, &error);
    }
    if (zone)
        msgpack_zone_clear(zone);
}
