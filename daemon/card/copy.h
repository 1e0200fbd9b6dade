/* Copies between the host and the card, in pieces that take turns. Loop thread. */
#ifndef DAEMON_CARD_COPY_H
#define DAEMON_CARD_COPY_H

#include "daemon/loop.h"

/* The caller fills in the first six members, and keeps the copy and its memory until `done`. A copy cannot
 * fail, but for a fault, after which it is never done. */
struct copy {
    uint64_t address;
    char *host;
    uint64_t size_bytes;
    bool up;
    bool pinned; /* `host` needs no staging */
    void (*done)(struct copy *copy);

    TAILQ_ENTRY(copy) link;
    uint64_t started_bytes;
};

int copy_init(struct error *error);
void copy_start(struct copy *copy);
/* True if it has more to do at once. */
bool copy_poll(void);
bool copy_any(void);

#endif
