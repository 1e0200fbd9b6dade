/* Queues a connection's replies and sends them, once in each pass of the loop. Loop thread. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/base/descriptor.h"
#include "daemon/net/conn.h"

#define CHUNK_FIRST_BYTES 4096u
#define CHUNK_BYTES (64u << 10)
#define SEND_PARTS 16
/* With this many requests still under way, a client gains more from fewer system calls than from an early
 * reply. */
#define GATHER_PENDING 32u
#define GATHER_NS 40000u
/* A descriptor that waits to be sent counts as this much unread, which bounds their number. */
#define DESCRIPTOR_BYTES (256u << 10)

static LIST_HEAD(, conn) due;
/* Most replies fit one first chunk and are sent at once, so one such chunk serves them all. */
static struct chunk *spare;

struct chunk *chunk_make(size_t capacity)
{
    struct chunk *chunk = capacity == CHUNK_FIRST_BYTES && spare ? spare : malloc(sizeof *chunk + capacity);
    if (chunk == spare)
        spare = NULL;
    if (chunk)
        *chunk = (struct chunk){.capacity = capacity, .fd = -1};
    return chunk;
}

static void close_descriptor(struct conn *conn, struct chunk *chunk)
{
    if (chunk->fd < 0)
        return;
    close(chunk->fd);
    chunk->fd = -1;
    conn_refund(conn, DESCRIPTOR_BYTES);
}

static void chunk_free(struct conn *conn, struct chunk *chunk)
{
    close_descriptor(conn, chunk);
    if (chunk->capacity == CHUNK_FIRST_BYTES && !spare)
        spare = chunk;
    else
        free(chunk);
}

static void set_due(struct conn *conn, bool is_due)
{
    if (is_due && !conn->flush_due)
        LIST_INSERT_HEAD(&due, conn, flush_link);
    if (!is_due && conn->flush_due)
        LIST_REMOVE(conn, flush_link);
    conn->flush_due = is_due;
}

void output_attach(struct conn *conn, struct chunk *chunk)
{
    conn->tail = NULL;
    if (!chunk) {
        conn->output_failed = true;
        conn_changed(conn);
    } else if (conn->gone || conn->output_failed) {
        chunk_free(conn, chunk);
    } else {
        STAILQ_INSERT_TAIL(&conn->output, chunk, link);
        conn->tail = chunk;
        conn_charge(conn, chunk->size_bytes);
        set_due(conn, !conn->output_blocked);
    }
}

int output_append(void *context, const char *bytes, size_t length)
{
    struct conn *conn = context;
    if (!conn->tail || conn->tail->capacity - conn->tail->size_bytes < length) {
        if (conn->gone || conn->output_failed)
            return -1;
        output_attach(conn, chunk_make(MAX(length, conn->tail ? CHUNK_BYTES : CHUNK_FIRST_BYTES)));
        if (!conn->tail)
            return -1;
    }
    if (length)
        memcpy(conn->tail->bytes + conn->tail->size_bytes, bytes, length);
    conn->tail->size_bytes += length;
    conn->unread_bytes += length;
    conn->peer.user->unread_bytes += length;
    return 0;
}

void output_descriptor(struct conn *conn, int fd)
{
    struct chunk *chunk = chunk_make(CHUNK_FIRST_BYTES);
    if (chunk) {
        chunk->fd = descriptor_copy(fd);
        if (chunk->fd < 0) {
            free(chunk);
            chunk = NULL;
        } else {
            conn_charge(conn, DESCRIPTOR_BYTES);
        }
    }
    output_attach(conn, chunk);
}

static void consume(struct conn *conn, size_t sent_bytes)
{
    conn_refund(conn, sent_bytes);
    for (struct chunk *chunk; (chunk = STAILQ_FIRST(&conn->output));) {
        size_t taken = MIN(sent_bytes, chunk->size_bytes - chunk->sent_bytes);
        chunk->sent_bytes += taken;
        sent_bytes -= taken;
        if (chunk->sent_bytes < chunk->size_bytes)
            return;
        STAILQ_REMOVE_HEAD(&conn->output, link);
        if (chunk == conn->tail)
            conn->tail = NULL;
        chunk_free(conn, chunk);
    }
}

void output_drop(struct conn *conn)
{
    size_t left_bytes = 0;
    for (const struct chunk *chunk = STAILQ_FIRST(&conn->output); chunk; chunk = STAILQ_NEXT(chunk, link))
        left_bytes += chunk->size_bytes - chunk->sent_bytes;
    if (!STAILQ_EMPTY(&conn->output))
        consume(conn, left_bytes);
    conn->output_blocked = false;
    set_due(conn, false);
}

/* A descriptor starts a sendmsg, so that it arrives with the first byte of its reply. */
static ssize_t send_some(struct conn *conn, size_t *offered_bytes)
{
    struct iovec parts[SEND_PARTS];
    struct msghdr message = {.msg_iov = parts};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct chunk *first = STAILQ_FIRST(&conn->output);
    for (struct chunk *chunk = first;
         chunk && message.msg_iovlen < SEND_PARTS && (chunk == first || chunk->fd < 0);
         chunk = STAILQ_NEXT(chunk, link)) {
        parts[message.msg_iovlen++] =
            (struct iovec){chunk->bytes + chunk->sent_bytes, chunk->size_bytes - chunk->sent_bytes};
        *offered_bytes += chunk->size_bytes - chunk->sent_bytes;
    }
    if (first->fd >= 0) {
        memset(&control, 0, sizeof control);
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &first->fd, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    ssize_t sent = message.msg_iovlen == 1 && first->fd < 0
                       ? send(conn->fd, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                       : sendmsg(conn->fd, &message, MSG_NOSIGNAL);
    if (sent > 0)
        close_descriptor(conn, first);
    return sent;
}

void output_flush(struct conn *conn)
{
    bool blocked = false;
    conn->flushed_ns = loop_now_ns;
    conn->just_answered = true;
    loop_answered();
    set_due(conn, false);
    while (!blocked && !conn->gone && !STAILQ_EMPTY(&conn->output)) {
        size_t offered_bytes = 0;
        ssize_t sent = send_some(conn, &offered_bytes);
        if (sent >= 0) {
            consume(conn, (size_t)sent);
            blocked = (size_t)sent < offered_bytes;
        } else if (errno == EAGAIN) {
            blocked = true;
        } else if (errno != EINTR) {
            /* After any error but a hang-up the client is still there, and must be told by one. */
            conn->output_failed = errno != EPIPE && errno != ECONNRESET;
            conn->gone = true;
            conn_changed(conn);
        }
    }
    if (blocked != conn->output_blocked)
        conn_changed(conn);
    conn->output_blocked = blocked;
}

bool output_flush_all(void)
{
    for (struct conn *conn = LIST_FIRST(&due), *next; conn; conn = next) {
        next = LIST_NEXT(conn, flush_link);
        if (conn->pending < GATHER_PENDING || loop_now_ns - conn->flushed_ns >= GATHER_NS)
            output_flush(conn);
    }
    return !LIST_EMPTY(&due);
}
