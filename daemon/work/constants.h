/* The arrays that a lane was given inline: copied to the card once, and read by every call. Loop thread. */
#ifndef DAEMON_WORK_CONSTANTS_H
#define DAEMON_WORK_CONSTANTS_H

#include "daemon/work/plan.h"

struct constants;

/* Copies them out of the plan and charges the user. Leaves `made` alone if the plan has none. */
int constants_make(struct constants **made, const struct plan *plan, struct user *user, struct error *error);
/* Puts them on the card and points the call at them. `done` is given NULL or the failure. */
void constants_upload(struct constants *constants, struct call *call,
                      void (*done)(void *context, const struct error *error), void *context);
/* Takes NULL too. No upload or call may be under way. */
void constants_release(struct constants *constants);

#endif
