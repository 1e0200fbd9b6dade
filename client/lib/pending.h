/* The requests of one connection whose replies have not been taken. The connection's thread. */
#ifndef CLIENT_LIB_PENDING_H
#define CLIENT_LIB_PENDING_H

#include <stdint.h>
#include <sys/queue.h>

#include "client/lib/bytes.h"

/* A request's msgid is the low bits of its id. The msgids above these are left for the library's own use. */
#define PENDING_MSGID_MASK 0x7fffffffu

struct request {
    uint64_t id;
    bool ended, forgotten, brings_descriptor;
    /* Once ended: a reply, or if `lost` the error that stands for one. */
    struct bytes held;
    bool lost;
    int descriptor; /* owned; or -1 */
    struct request *same_bucket;
    TAILQ_ENTRY(request) link;
};

TAILQ_HEAD(request_list, request);

struct pending {
    struct request_list flying, ended, spare; /* the first two oldest first */
    struct request **buckets;
    size_t bucket_count, count, forgotten_count, spare_count;
    uint64_t last_id;
};

void pending_init(struct pending *pending);
/* Drops every request. The table stays usable, and ids go on rising. */
void pending_clear(struct pending *pending);
/* Adds a flying request with the next id. */
int pending_add(struct pending *pending, struct request **request);
struct request *pending_find(const struct pending *pending, uint32_t msgid);
/* Keeps a copy of a flying request's outcome until it is taken. A forgotten request is removed instead. */
void pending_end(struct pending *pending, struct request *request, bool lost, const char *outcome,
                 size_t size);
void pending_forget(struct pending *pending, struct request *request);
void pending_remove(struct pending *pending, struct request *request);

#endif
