/* The state folder: its lock, its format, and the numbers that must not repeat after a restart. Loop thread.
 */
#ifndef DAEMON_STATE_STATE_H
#define DAEMON_STATE_STATE_H

#include <stdint.h>

#include "proto/error.h"

/* Makes and locks the folder, and starts a new epoch. Blocks. */
int state_open(struct error *error);

uint64_t state_epoch(void);
/* Fails if no id is reserved on disk for another job. Otherwise state_take_job_id may be called once. */
int state_check_job_id(struct error *error);
uint64_t state_take_job_id(void);

#endif
