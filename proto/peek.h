/* Reading a socket in two halves: look at the bytes now, and take them off it later.
 *
 * Taking them frees the kernel's buffer, which the sender's core made, and that is some 0.6 us of cache
 * misses. Either side of a small call can put it off until it has to wait anyway. The socket's one reader. */
#ifndef PROTO_PEEK_H
#define PROTO_PEEK_H

#include <errno.h>
#include <sys/socket.h>

/* More than this would cost more to copy twice than it saves. */
#define PEEK_MAX_BYTES 4096u

/* As recv. `*seen_bytes` must be 0, and peek_settle must come before the socket is read or slept on again. */
static inline ssize_t peek_receive(int fd, void *to, size_t *seen_bytes)
{
    ssize_t got = recv(fd, to, PEEK_MAX_BYTES, MSG_PEEK | MSG_DONTWAIT);
    *seen_bytes = got > 0 ? (size_t)got : 0;
    return got;
}

/* Takes off the socket what has been seen. */
static inline void peek_settle(int fd, size_t *seen_bytes)
{
    while (*seen_bytes) {
        char seen[PEEK_MAX_BYTES];
        ssize_t got = recv(fd, seen, *seen_bytes, MSG_DONTWAIT);
        if (got > 0)
            *seen_bytes -= (size_t)got;
        else if (got == 0 || errno != EINTR)
            *seen_bytes = 0;
    }
}

#endif
