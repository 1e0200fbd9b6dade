/* The users that have connected, and what each holds. A user is never freed. Loop thread. */
#ifndef DAEMON_BASE_USER_H
#define DAEMON_BASE_USER_H

#include <sys/types.h>

#include "daemon/base/loop.h"
#include "daemon/base/sorted.h"

#define USER_NAME_BYTES 40
#define USER_COPY_QUEUES 3

/* A user's runs that wait for one kind of place on the card; see card/run.c. */
struct run_queue {
    TAILQ_ENTRY(run_queue) link;
    TAILQ_HEAD(, run) urgent, ordinary;
    uint32_t waiting, active;
};

/* A user's copies that wait for one channel; see card/copy.c. */
struct copy_queue {
    TAILQ_ENTRY(copy_queue) link;
    TAILQ_HEAD(, copy) copies;
};

struct user {
    struct user *next;
    uid_t uid;
    char name[USER_NAME_BYTES]; /* the login name if it is plain, else the uid */
    uint64_t device_bytes, pinned_bytes, unpinning_bytes;
    bool limit_waived; /* of device memory, for a moment: one that has been lowered takes no data away */
    uint64_t connections, buffers, regions, unpinning_regions, jobs, lanes;
    uint64_t programs, program_bytes, filing_look;
    uint64_t indexes, index_tasks;   /* the second are running; see index/task.c */
    struct index_task *index_naming; /* that runs alone, or is next to */
    uint64_t pending, waits;         /* of all connections, closed ones too */
    /* Their share of the loop; see net/turn.c. */
    uint64_t turn, turn_ns, served_ns;
    struct sorted waiting_conns;
    struct sorted_node waiting;
    uint64_t unread_bytes; /* replies not yet taken, and the data of requests under way */
    uint64_t receiving_bytes;
    uint64_t inline_bytes;        /* of host memory, for the large inline arrays of unfinished jobs */
    TAILQ_HEAD(, conn) receivers; /* with a long message on its way in, oldest first */
    TAILQ_HEAD(, job) ended;
    uint64_t ended_jobs, ended_bytes;
    struct user *next_to_trim;
    bool to_trim;
    struct run_queue queues[2];
    struct copy_queue copy_queues[USER_COPY_QUEUES];
};

/* For a zeroed account that belongs to no client. */
void user_init(struct user *user);
/* NULL if out of memory. */
struct user *user_get(uid_t uid);
/* By name or uid, among the users known so far; NULL if none. */
struct user *user_find(const char *name, size_t length);

/* Whether the peer of a socket is root, the daemon's own user, or in the configured group. */
bool user_is_admin(const struct user *user, int fd);

uint64_t user_device_limit(void);
/* Counts device memory against the user and the card, or fails with LIMIT or NO_MEMORY. */
int user_charge_device(struct user *user, uint64_t size_bytes, struct error *error);
void user_refund_device(struct user *user, uint64_t size_bytes);

#endif
