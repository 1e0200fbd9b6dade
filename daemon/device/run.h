/* A run is some rounds of one call, up to a limit that the loop may move. This finds it a place on the card,
 * shares the places among users, and follows it to its end. Loop thread. */
#ifndef DAEMON_DEVICE_RUN_H
#define DAEMON_DEVICE_RUN_H

#include "daemon/base/stats.h"
#include "daemon/base/user.h"
#include "daemon/device/ring.h"

/* The owner fills in the first members, and keeps the run and its memory until it is idle again. */
struct run {
    struct user *user;
    struct usage *usage; /* gets its time on the card; may be NULL */
    struct call *call;   /* with its inputs behind it; `round` is kept up to date */
    void *outputs;       /* of round call->round; may be where the inputs were */
    /* For OUTCOME_FAILED, `message` is the op's. */
    void (*ended)(struct run *run, enum outcome outcome, const char *message);

    enum { RUN_IDLE, RUN_WAITING, RUN_ACTIVE } state;
    bool urgent;
    struct job_slot *slot;
    TAILQ_ENTRY(run) link;
    struct order order;
};

/* A call with no area is run by an express team. Its `outputs` have room for a message too. */
static inline bool run_is_express(const struct run *run)
{
    return !run->call->area;
}

/* Lets the run go on up to round `limit`, and no further. That starts an idle run and withdraws a waiting one
 * as need be; an active one always finishes the round in hand. */
void run_set_limit(struct run *run, uint64_t limit);
/* Ends an active run between tiles. */
void run_cancel(struct run *run);
/* Brings an active run's round and outputs up to date, and returns the tiles finished beyond that round. */
uint64_t run_peek(struct run *run, uint64_t round_tiles);

/* Counts the time of the runs in slots up to now. */
void runs_count_usage(void);
void run_poll(void);
/* Whether any run is waiting or active. */
bool run_any(void);

#endif
