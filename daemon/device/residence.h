/* The one owner of the worker's launches: parks it, wakes it, has it step off the card for the calls that
 * would wait for it for ever, and notices when it has died. Loop thread. */
#ifndef DAEMON_DEVICE_RESIDENCE_H
#define DAEMON_DEVICE_RESIDENCE_H

#include "daemon/base/loop.h"
#include "kernels/layout.h"

/* `work` runs on a thread of its own while the worker is off the card; `done` then runs on the loop's. */
struct off_card_call {
    STAILQ_ENTRY(off_card_call) link;
    void (*work)(struct off_card_call *off_card_call), (*done)(struct off_card_call *off_card_call);
};

/* The ids of the ops that may have caused a fault. A card does not say which team faulted. */
struct blame {
    int count, ops[WORKER_MAX_OPS];
};

/* What the owner needs to know of the work above it. */
struct residence_hooks {
    /* Whether any work is under way, or has been done since the last call without residence_need. */
    bool (*is_active)(void);
    /* Tells the lanes' clients that they must wake the worker, or no longer. */
    void (*set_parked)(bool parked);
    /* After the worker has left: whether a client called without having been told. */
    bool (*was_called)(void);
    /* The worker is parked and off the card, and nothing waits for it. */
    void (*rest)(void);
    /* Called once; the card is not touched again. */
    void (*fault)(const char *cause, const struct blame *blame);
};

void residence_init(const struct residence_hooks *given);
void residence_reload(void);
/* Brings the worker onto the card, now or as soon as the off-card calls allow. */
void residence_need(void);
void residence_call(struct off_card_call *off_card_call, void (*work)(struct off_card_call *),
                    void (*done)(struct off_card_call *));
/* Call before the worker is given memory that was mapped while it may have been resident. */
void residence_memory_mapped(void);
/* Takes the worker off the card for good. */
void residence_end(void);
void residence_poll(void);

/* Whether the worker is leaving, or off the card for an off-card call. */
bool residence_is_moving(void);
bool residence_is_parked(void);
/* False from a fault on, and while the worker is overdue with an answer. */
bool residence_is_healthy(void);
bool residence_has_faulted(void);
/* Reports a fault that somebody else has met. */
void residence_fault(const struct error *error);

#endif
