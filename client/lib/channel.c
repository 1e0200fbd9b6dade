/* Moves bytes and descriptors over the Unix socket. The connection's thread. */
#include "client/lib/channel.h"

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/failure.h"
#include "proto/peek.h"

#define READ_BYTES (64u << 10)
#define KEEP_BYTES (4u << 20) /* of an emptied queue */

int channel_init(struct channel *channel, const char *path)
{
    *channel = (struct channel){.address.sun_family = AF_UNIX, .socket = -1};
    char *chosen = channel->address.sun_path;
    size_t room = sizeof channel->address.sun_path;
    if (!path || !*path)
        path = secure_getenv("GPUCOMM_SOCKET");
    if (!path || !*path) {
        const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
        if (runtime && *runtime && (size_t)snprintf(chosen, room, "%s/" WIRE_USER_SOCKET, runtime) < room &&
            access(chosen, F_OK) == 0)
            return GPUCOMM_OK;
        path = WIRE_SYSTEM_SOCKET;
    }
    if ((size_t)snprintf(chosen, room, "%s", path) >= room)
        return FAILURE(GPUCOMM_UNREACHABLE, "%s: a socket's path is at most %zu bytes", path, room - 1);
    return GPUCOMM_OK;
}

int channel_connect(struct channel *channel)
{
    channel->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (channel->socket >= 0 &&
        connect(channel->socket, (const struct sockaddr *)&channel->address, sizeof channel->address) == 0)
        return GPUCOMM_OK;
    int cause = errno;
    channel_close(channel, false);
    if (cause == EAGAIN)
        return GPUCOMM_AGAIN;
    const char *advice = cause == EACCES                            ? "; join the socket's group"
                         : cause == ENOENT || cause == ECONNREFUSED ? "; is gpucommd running?"
                                                                    : "";
    return FAILURE(GPUCOMM_UNREACHABLE, "cannot connect to %s: %s%s", channel->address.sun_path,
                   strerror(cause), advice);
}

int channel_take_descriptor(struct channel *channel)
{
    int descriptor = -1;
    if (bytes_size(&channel->descriptors)) {
        memcpy(&descriptor, channel->descriptors.data + channel->descriptors.start, sizeof descriptor);
        bytes_consume(&channel->descriptors, sizeof descriptor, KEEP_BYTES);
    }
    return descriptor;
}

static void drop_descriptors(struct channel *channel)
{
    while (bytes_size(&channel->descriptors)) {
        int descriptor = channel_take_descriptor(channel);
        if (descriptor >= 0)
            close(descriptor);
    }
}

void channel_close(struct channel *channel, bool hang_up)
{
    if (channel->socket >= 0 && hang_up) {
        peek_settle(channel->socket, &channel->seen_bytes);
        shutdown(channel->socket, SHUT_RDWR);
    }
    channel->seen_bytes = 0;
    if (channel->socket >= 0)
        close(channel->socket);
    channel->socket = -1;
    channel->frame = (struct frame){0};
    drop_descriptors(channel);
    bytes_free(&channel->descriptors);
    bytes_free(&channel->input);
}

static int transfer_failure(const struct channel *channel, int cause)
{
    if (cause == EAGAIN || cause == EINTR)
        return GPUCOMM_AGAIN;
    if (cause == EPIPE || cause == ECONNRESET)
        return FAILURE(GPUCOMM_DISCONNECTED, "the daemon at %s closed the connection",
                       channel->address.sun_path);
    return FAILURE(GPUCOMM_DISCONNECTED, "lost the connection to %s: %s", channel->address.sun_path,
                   strerror(cause));
}

int channel_write(struct channel *channel, struct bytes *source)
{
    ssize_t sent = send(channel->socket, source->data + source->start, bytes_size(source), MSG_NOSIGNAL);
    if (sent < 0)
        return transfer_failure(channel, errno);
    bytes_consume(source, (size_t)sent, KEEP_BYTES);
    return GPUCOMM_OK;
}

static int keep_descriptor(struct channel *channel, struct msghdr *message)
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int descriptor = -1;
    if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len >= CMSG_LEN(sizeof descriptor))
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    else if (!(message->msg_flags & MSG_CTRUNC))
        return GPUCOMM_OK;
    if (bytes_append(&channel->descriptors, &descriptor, sizeof descriptor))
        return GPUCOMM_OK;
    if (descriptor >= 0)
        close(descriptor);
    return FAILURE_NO_MEMORY();
}

int channel_read(struct channel *channel)
{
    struct bytes *input = &channel->input;
    peek_settle(channel->socket, &channel->seen_bytes);
    size_t known = channel->frame.size_bytes, have = bytes_size(input);
    if (!bytes_reserve(input, READ_BYTES + (known > have ? known - have : 0)))
        return FAILURE_NO_MEMORY();
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec room = {input->data + input->end, input->capacity - input->end};
    /* CMSG_LEN leaves room for exactly one descriptor; the kernel closes any others. */
    struct msghdr message = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t received = channel->expects_descriptors ? recvmsg(channel->socket, &message, MSG_CMSG_CLOEXEC)
                       : channel->peeks ? peek_receive(channel->socket, room.iov_base, &channel->seen_bytes)
                                        : recv(channel->socket, room.iov_base, room.iov_len, 0);
    if (received <= 0)
        return transfer_failure(channel, received ? errno : EPIPE);
    input->end += (size_t)received;
    return channel->expects_descriptors ? keep_descriptor(channel, &message) : GPUCOMM_OK;
}

int channel_peek(struct channel *channel, const char **message, size_t *size)
{
    if (!bytes_size(&channel->input))
        return GPUCOMM_AGAIN;
    *message = channel->input.data + channel->input.start;
    enum frame_result result = frame_scan(&channel->frame, *message, bytes_size(&channel->input));
    if (result == FRAME_PARTIAL)
        return GPUCOMM_AGAIN;
    if (result != FRAME_COMPLETE)
        return FAILURE(GPUCOMM_PROTOCOL, "%s sent a bad reply: %s", channel->address.sun_path,
                       frame_problem(result));
    *size = channel->frame.size_bytes;
    return GPUCOMM_OK;
}

bool channel_has_message(struct channel *channel)
{
    const struct bytes *input = &channel->input;
    return bytes_size(input) &&
           frame_scan(&channel->frame, input->data + input->start, bytes_size(input)) != FRAME_PARTIAL;
}

void channel_consume(struct channel *channel, size_t size)
{
    bytes_consume(&channel->input, size, KEEP_BYTES);
    if (channel->frame.values)
        channel->frame = (struct frame){0};
    /* A descriptor comes with its reply, so none that is left now has an owner. */
    if (!bytes_size(&channel->input))
        drop_descriptors(channel);
}
