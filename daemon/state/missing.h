/* The buffers that should be there and are not, so that whoever names one learns why. Loop thread. */
#ifndef DAEMON_STATE_MISSING_H
#define DAEMON_STATE_MISSING_H

#include "daemon/user.h"
#include "proto/wire.h"

enum missing_cause { MISSING_LOST, MISSING_DAMAGED, MISSING_UNREADABLE, MISSING_NO_ROOM };

struct missing {
    struct user *owner;
    char name[WIRE_MAX_NAME + 1];
    bool shared;
    enum missing_cause cause;
    TAILQ_ENTRY(missing) link;
};

/* The first cause given for a name stands. Without memory, the buffer is merely not found. */
void missing_add(struct user *owner, const char *name, bool shared, enum missing_cause cause);
/* NULL if there is none. */
const struct missing *missing_find(struct user *owner, const char *name);
void missing_explain(const struct missing *missing, struct error *error);
void missing_forget(struct user *owner, const char *name);
/* In the order in which they were added. The others follow by `link`. */
const struct missing *missing_first(void);

#endif
