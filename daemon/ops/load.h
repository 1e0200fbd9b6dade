/* op.load and op.unload. Loop thread. */
#ifndef DAEMON_OPS_LOAD_H
#define DAEMON_OPS_LOAD_H

#include "proto/error.h"

/* For a daemon that is about to be replaced: answers every load and unload with this error, and ends any
 * compile. */
void load_abandon_all(const struct error *error);

#endif
