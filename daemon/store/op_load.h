/* Loads and unloads ops (op_load.c), and brings them back at a start (op_restore.c). Loop thread. */
#ifndef DAEMON_STORE_OP_LOAD_H
#define DAEMON_STORE_OP_LOAD_H

#include "daemon/base/peer.h"
#include "daemon/store/op_file.h"

/* What `waiter` is given, for the length of the call. */
struct op_outcome {
    const struct stored_op *stored;
    const struct signature *signature;
    bool is_callable;
};

/* Loads the op, and takes its source even on failure; with no source, unloads it. If `check_sm` is not 0, the
 * op is only compiled, for that card. */
int op_load(const struct stored_op *stored, int check_sm, const struct user *user, struct waiter *waiter,
            struct error *error);

/* Puts the built-in and the stored ops on the card, which the worker has not yet entered. Blocks. */
int op_restore_all(struct error *error);
/* Counts a fault against a loaded op, for the daemon's next start to see. Other ids are ignored. Blocks. */
void op_record_fault(int id);
void op_restore_faults(const char *name, struct op_faults faults);

#endif
