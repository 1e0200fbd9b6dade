/* A socket with its queues of bytes and descriptors. Nothing here waits. The connection's thread. */
#ifndef CLIENT_LIB_CHANNEL_H
#define CLIENT_LIB_CHANNEL_H

#include <sys/un.h>

#include "client/lib/bytes.h"
#include "proto/frame.h"

struct channel {
    struct sockaddr_un address;
    int socket; /* -1 while not connected */
    struct bytes output, input;
    struct bytes descriptors; /* ints that came with `input`; -1 for one that this process had no room for */
    bool expects_descriptors; /* otherwise the kernel closes any that come, and a read is cheaper */
    bool peeks;               /* reads leave their bytes on the socket until the next read */
    size_t seen_bytes;
    struct frame frame; /* of the first message in `input` */
};

/* Chooses the socket's path, which may be NULL. */
int channel_init(struct channel *channel, const char *path);
/* GPUCOMM_AGAIN while the daemon's backlog is full. */
int channel_connect(struct channel *channel);
/* Closes the socket and drops what was read; `output` stays. With `hang_up`, the connection also ends for
 * forked children that hold the socket. */
void channel_close(struct channel *channel, bool hang_up);

/* Each gives GPUCOMM_OK if bytes moved, or GPUCOMM_AGAIN, or the failure that ends the connection. */
int channel_write(struct channel *channel, struct bytes *source);
int channel_read(struct channel *channel);

/* The first whole message in `input`, or GPUCOMM_AGAIN. It lasts until channel_consume or channel_read. */
int channel_peek(struct channel *channel, const char **message, size_t *size);
/* Whether channel_peek would give anything but GPUCOMM_AGAIN. */
bool channel_has_message(struct channel *channel);
/* Drops the first message, which has `size` bytes. */
void channel_consume(struct channel *channel, size_t size);
/* The oldest descriptor, or -1. */
int channel_take_descriptor(struct channel *channel);

#endif
