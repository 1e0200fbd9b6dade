/* The regions that a client opens for its reads and writes. Loop thread. */
#ifndef DAEMON_WORK_SHM_H
#define DAEMON_WORK_SHM_H

#include "daemon/card/region.h"
#include "daemon/net/method.h"

/* The region that the request's `shm` names on this connection; else NULL and an error. */
struct region *shm_find(const struct request *request, const struct params *params, struct error *error);

#endif
