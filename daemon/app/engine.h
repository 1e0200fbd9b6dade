/* Puts the parts that do the work together, and gives each its turn in every pass of the loop. Loop thread.
 */
#ifndef DAEMON_APP_ENGINE_H
#define DAEMON_APP_ENGINE_H

#include "daemon/device/residence.h"
#include "proto/error.h"

/* Makes the loop, opens the card, and returns once a job has run on it and given the right result. Blocks.
 * `fault_hook` is the `fault` of struct residence_hooks, for faults after that. */
int engine_start(void (*fault_hook)(const char *cause, const struct blame *blame), struct error *error);

#endif
