/* The table of jobs, which `jobs` and `top` share. Main thread. */
#ifndef CLIENT_CLI_VERBS_JOBS_H
#define CLIENT_CLI_VERBS_JOBS_H

#include <stdio.h>

#include "client/lib/gpucomm.h"

void jobs_print(FILE *stream, const gpucomm_value *jobs);

#endif
