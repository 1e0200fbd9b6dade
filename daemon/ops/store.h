/* Loaded ops in the state folder, one file each. Blocks; any thread, but one at a time. */
#ifndef DAEMON_OPS_STORE_H
#define DAEMON_OPS_STORE_H

#include <stdbool.h>
#include <stddef.h>

#include "proto/error.h"
#include "proto/wire.h"

#define STORE_MAX_FILE_NAME 1023

struct stored_op {
    char name[WIRE_MAX_NAME + 1];
    char file[STORE_MAX_FILE_NAME + 1]; /* for errors; not empty, and with no line end in it */
    bool public, disabled;
    int faults;
    char *source; /* the holder frees it */
    size_t source_bytes;
};

/* Each of these fails with IO. A write is atomic. */
int store_write(const struct stored_op *op, struct error *error);
int store_remove(const char *name, struct error *error);
/* Fills in `op` from its name. */
int store_read(struct stored_op *op, struct error *error);
/* Visits the names in order, and clears away what a crash left half written. */
int store_each(void (*visit)(const char *name), struct error *error);

#endif
