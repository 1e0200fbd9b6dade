/* The ops that can be called. Loop thread, unless a function says otherwise. */
#ifndef DAEMON_OPS_REGISTRY_H
#define DAEMON_OPS_REGISTRY_H

#include "daemon/base/config.h"
#include "daemon/base/stats.h"
#include "daemon/base/text.h"
#include "daemon/device/backend.h"
#include "daemon/ops/compile/compile.h"

#define REGISTRY_MAX_LOADED 200

#define OP_MAX_FILE_NAME 1023

struct stored_op {
    char name[WIRE_MAX_NAME + 1];
    char file[OP_MAX_FILE_NAME + 1]; /* for errors; not empty, and with no line end in it */
    bool public, disabled;
    int faults;
    char *source; /* the holder frees it; this and the next three are as in compile_request */
    size_t source_bytes, header_bytes;
    bool sees_working_folder; /* as it did for the release that stored it */
};

struct op_faults {
    int count;
    bool disabled;
};

struct op {
    char name[WIRE_MAX_NAME + 1];
    uint8_t id; /* its entry in the worker's table; those of built-in ops are below builtin_count() */
    bool builtin, is_public;
    bool is_internal;  /* the daemon's own, which has no name for clients */
    bool is_search;    /* index.search, whose jobs the loop serves */
    bool is_leaving;   /* the state folder is being told that it is unloaded or replaced */
    size_t references; /* the registry's, and one for each job, ended or not, that needs its signature */
    size_t users;      /* jobs and lanes that have not ended */
    struct op_faults faults;
    struct usage usage;
    char symbol[32];
    struct compile_result code; /* of a loaded op */
    struct error trouble;       /* why it cannot be called, unless the code is ERROR_NONE */
    struct signature signature;
    /* A program is called as an op, but is not in this table. Ended jobs may hold its op when it is gone. */
    struct program *program;
    struct user *owner;
};

/* The op that this client may call by that name; else NULL and an error. */
struct op *registry_find(struct text name, bool admin, struct error *error);
/* These give any op, callable or not; NULL if there is none. */
struct op *registry_by_id(int id);
struct op *registry_by_name(const char *name);
void op_release(struct op *op);

/* While this stays the same, a name that was found still means the same op, which can still be called. */
uint64_t registry_changes(void);

/* The rest is for the store, which makes one change at a time. */

/* An op with a free id, not yet in the table. Fails with LIMIT or NO_MEMORY. */
struct op *registry_draft(const char *name, struct error *error);
/* Gives a draft its signature, and code for `sm`. `limits` is a copy of the configuration. Blocks; any
 * thread. */
int op_compile(struct op *op, const struct stored_op *stored, int sm, const struct config *limits,
               struct error *error);
/* A program of all sound ops and `draft`, if that is not NULL. Blocks; any thread, while the table is still.
 */
void *registry_link(const struct op *draft, struct error *error);
/* Each takes the caller's or the table's reference. A removed op's code stays on the card until the next
 * link. */
void registry_add(struct op *op);
void registry_remove(struct op *op);
void registry_set_leaving(struct op *op, bool leaving);

#endif
