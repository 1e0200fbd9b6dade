/* Puts a progress map in words, with the job's rate and time left. Any thread. */
#ifndef CLIENT_CLI_PACE_H
#define CLIENT_CLI_PACE_H

#include "client/cli/terminal.h"

/* Starts as zeros. It keeps two past readings, so that rates follow the last few seconds. */
struct pace {
    struct pace_reading {
        double elapsed_s, round, fraction;
    } older, newer;
};

struct phrase pace_describe(struct pace *pace, const gpucomm_value *progress);
/* "12/100", or "12" for an endless job. */
struct phrase pace_rounds(const gpucomm_value *progress);
bool pace_has_ended(const gpucomm_value *progress);
bool pace_uses_buffer(const gpucomm_value *progress, const char *name);

#endif
