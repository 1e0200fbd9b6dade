/* The summary of the daemon, which `status` and `top` share. Main thread. */
#ifndef CLIENT_CLI_VERBS_STATUS_H
#define CLIENT_CLI_VERBS_STATUS_H

#include <stdio.h>

#include "client/lib/gpucomm.h"

void status_print(FILE *stream, const gpucomm_value *status);

#endif
