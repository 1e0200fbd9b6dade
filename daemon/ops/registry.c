/* Holds the table of ops, and lists it. Loop thread. */
#include "daemon/ops/registry.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/card/backend.h"
#include "daemon/net/method.h"

static struct op *ops[WORKER_MAX_OPS];

int registry_init(struct error *error)
{
    struct code_unit units[WORKER_MAX_OPS];
    for (size_t id = 0; id < builtin_count(); id++) {
        struct builtin builtin = builtin_get(id);
        struct op *op = ops[id] = calloc(1, sizeof *op);
        if (!op)
            return error_set(error, ERROR_NO_MEMORY, "there is no memory for the ops");
        snprintf(op->name, sizeof op->name, "%s", builtin.name);
        op->id = (uint8_t)id;
        op->builtin = op->is_public = true;
        op->references = 1;
        if (signature_parse(&op->signature, builtin.name, builtin.source.data, builtin.source.size_bytes,
                            error))
            return -1;
        units[id] = (struct code_unit){op->id, builtin.symbol, builtin.image, *builtin.host_entry};
    }
    void *program = backend->link(units, builtin_count(), error);
    return program ? backend->install(program, error) : -1;
}

struct op *registry_find(struct text name, bool admin, struct error *error)
{
    for (int id = 0; id < WORKER_MAX_OPS; id++)
        if (ops[id] && text_is(name, ops[id]->name) && (admin || ops[id]->is_public))
            return ops[id];
    error_set(error, ERROR_NOT_FOUND, "there is no op '%.*s'; op.list names them all", TEXT_SHOWN(name));
    return NULL;
}

struct op *registry_by_id(int id)
{
    return id >= 0 && id < WORKER_MAX_OPS ? ops[id] : NULL;
}

void op_release(struct op *op)
{
    if (--op->references == 0)
        free(op);
}

int serve_op_list(struct request *request, const struct params *params, struct error *error)
{
    (void)params, (void)error;
    msgpack_packer *packer = request_answer(request);
    msgpack_pack_array(packer, builtin_count());
    for (size_t id = 0; id < builtin_count(); id++) {
        msgpack_pack_map(packer, 4 + SIGNATURE_PACKED_KEYS);
        pack_key_text(packer, "name", ops[id]->name);
        signature_pack(&ops[id]->signature, ops[id]->name, packer);
        pack_key_bool(packer, "builtin", ops[id]->builtin);
        pack_key_bool(packer, "public", ops[id]->is_public);
        pack_text(packer, "error");
        msgpack_pack_nil(packer);
    }
    return 0;
}
