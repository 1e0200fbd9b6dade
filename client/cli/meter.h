/* Says on standard error what a slow command is doing: on a terminal, a line that is redrawn and then erased;
 * elsewhere, one line on what it waits for. Main thread; the drawing has a thread and a connection of its
 * own. */
#ifndef CLIENT_CLI_METER_H
#define CLIENT_CLI_METER_H

#include "client/lib/gpucomm.h"

/* `socket` may be NULL. */
void meter_init(const char *socket);

/* Each start replaces the meter that is running. Strings must last until it stops. */
void meter_start_file(const char *path, uint64_t total_bytes);
void meter_start_transfer(const char *verb, const char *buffer, uint64_t total_bytes);
void meter_start_rows(const char *verb, const char *index, uint64_t total_bytes);
void meter_start_call(const char *method, const gpucomm_value *params);
void meter_stop(void);

/* These may be called with no meter running. */
void meter_set(uint64_t done_bytes);
/* Around the program's own work on a chunk of a transfer, which is no wait for the daemon. */
void meter_enter_chunk(void);
void meter_leave_chunk(uint64_t bytes);

#endif
