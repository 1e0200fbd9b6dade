/* Packs the calls, errors and time of each op and program. Loop thread. */
#include "daemon/rpc/usage.h"

#include "daemon/program/program.h"

/* With no packer, each of these only counts what it would pack. */
static size_t pack_usage(msgpack_packer *packer, const char *name, const struct usage *usage)
{
    if (!usage->calls && !usage->card_ns)
        return 0;
    if (packer) {
        pack_text(packer, name);
        msgpack_pack_map(packer, 3);
        pack_key_uint(packer, "calls", usage->calls);
        pack_key_uint(packer, "errors", usage->errors);
        pack_key_uint(packer, "card_us", usage->card_ns / 1000);
    }
    return 1;
}

/* A program's name always has its owner, so that it is the same for every client, and is no op's. */
static size_t pack_all(msgpack_packer *packer, const struct peer *peer)
{
    char name[NAME_FULL_BYTES];
    size_t count = 0;
    for (int id = 0; id < WORKER_MAX_OPS; id++) {
        const struct op *op = registry_by_id(id);
        if (op && (peer->admin || op->is_public) && op == registry_by_name(op->name))
            count += pack_usage(packer, op->name, &op->usage);
    }
    for (struct program *program = program_next(NULL); program; program = program_next(program))
        if (program_is_visible(program, peer))
            count += pack_usage(packer, name_format(&program->name, NULL, name), &program->op->usage);
    return count;
}

void usage_pack(msgpack_packer *packer, const struct peer *peer)
{
    msgpack_pack_map(packer, pack_all(NULL, peer));
    pack_all(packer, peer);
}
