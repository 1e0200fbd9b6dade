/* The ops that can be called. Loop thread. */
#ifndef DAEMON_OPS_REGISTRY_H
#define DAEMON_OPS_REGISTRY_H

#include "daemon/net/params.h"
#include "daemon/signature/signature.h"

struct op {
    char name[WIRE_MAX_NAME + 1];
    uint8_t id; /* its entry in the worker's table; those of built-in ops are below builtin_count() */
    bool builtin, is_public;
    size_t references; /* the registry's, and one for each job, ended or not, that needs its signature */
    size_t users;      /* jobs and lanes that have not ended */
    struct signature signature;
};

/* Puts the ops on the card, which the worker has not yet entered. Blocks. */
int registry_init(struct error *error);

/* The op that this client may call by that name; else NULL and an error. */
struct op *registry_find(struct text name, bool admin, struct error *error);
/* NULL if there is none. */
struct op *registry_by_id(int id);
void op_release(struct op *op);

#endif
