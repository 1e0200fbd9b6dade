/* Replaces a daemon whose card has faulted. Loop thread. */
#ifndef DAEMON_APP_RECOVERY_H
#define DAEMON_APP_RECOVERY_H

#include "daemon/device/residence.h"

/* `argv` must last. */
void recovery_init(char **argv);

/* As struct residence_hooks wants it. Once the present request or completion is through, answers everyone and
 * executes the daemon anew; during a clean stop, exits instead. */
void recovery_begin(const char *cause, const struct blame *blame);

#endif
