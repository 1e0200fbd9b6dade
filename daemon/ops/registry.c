/* Holds the table of ops, and links it. Threads as in registry.h. */
#include "daemon/ops/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/file.h"
#include "daemon/base/loop.h"

static struct op *ops[WORKER_MAX_OPS];
static size_t op_count;
static uint64_t changes;
static int highest_id;

struct op *registry_draft(const char *name, struct error *error)
{
    /* An op and the one that replaces it are both on the card for a moment. */
    int id = 0;
    while (id < WORKER_MAX_OPS && ops[id])
        id++;
    if (id == WORKER_MAX_OPS ||
        (op_count >= builtin_count() + REGISTRY_MAX_LOADED && !registry_by_name(name))) {
        error_set(error, ERROR_LIMIT, "%d ops are loaded already; unload one first", REGISTRY_MAX_LOADED);
        return NULL;
    }
    struct op *op = calloc(1, sizeof *op);
    if (!op) {
        error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for op %s", name);
        return NULL;
    }
    snprintf(op->name, sizeof op->name, "%s", name);
    op->id = (uint8_t)id;
    op->references = 1;
    return op;
}

int op_compile(struct op *op, const struct stored_op *stored, int sm, const struct config *limits,
               struct error *error)
{
    op->is_public = stored->public;
    if (signature_parse(&op->signature, stored->file, stored->source, stored->source_bytes, error)) {
        memset(&op->signature, 0, sizeof op->signature);
        return -1;
    }
    /* The same at every start, for the cache's sake, and different for an op and its replacement. */
    uint64_t sums[] = {file_checksum(op->name, strlen(op->name)),
                       file_checksum(stored->source, stored->source_bytes + 1 + stored->header_bytes)};
    snprintf(op->symbol, sizeof op->symbol, "op_loaded_%016" PRIx64,
             file_checksum((const char *)sums, sizeof sums));
    struct compile_request request = {
        .signature = &op->signature,
        .symbol = op->symbol,
        .file = stored->file,
        .source = stored->source,
        .source_bytes = stored->source_bytes,
        .header_bytes = stored->header_bytes,
        .sees_working_folder = stored->sees_working_folder,
        .sm = sm,
        .timeout_ms = limits->compile_timeout_ms,
        .memory_mib = limits->compile_memory_mib,
        .cache_dir = limits->cache_dir,
    };
    return compile_op(&request, &op->code, error);
}

static struct code_unit unit_of(const struct op *op)
{
    if (!op->builtin)
        return (struct code_unit){op->id, op->symbol, {op->code.image, op->code.image_bytes}, NULL};
    struct builtin builtin = builtin_get(op->id);
    return (struct code_unit){op->id, builtin.symbol, builtin.image, *builtin.host_entry};
}

void *registry_link(const struct op *draft, struct error *error)
{
    struct code_unit units[WORKER_MAX_OPS];
    size_t count = 0;
    for (int id = 0; id < WORKER_MAX_OPS; id++)
        if (ops[id] && ops[id]->trouble.code == ERROR_NONE)
            units[count++] = unit_of(ops[id]);
    if (draft)
        units[count++] = unit_of(draft);
    return backend->link(units, count, error);
}

void registry_add(struct op *op)
{
    ops[op->id] = op;
    highest_id = MAX(highest_id, op->id);
    op_count++;
    changes++;
}

void registry_set_leaving(struct op *op, bool leaving)
{
    op->is_leaving = leaving;
    changes++;
}

uint64_t registry_changes(void)
{
    return changes;
}

void registry_remove(struct op *op)
{
    ops[op->id] = NULL;
    op_count--;
    changes++;
    /* Ended jobs may hold the op for long, but need only its signature. */
    free(op->code.image);
    op->code = (struct compile_result){0};
    op_release(op);
}

void op_release(struct op *op)
{
    if (--op->references)
        return;
    free(op->code.image);
    free(op);
}

static struct op *look_up(struct text name)
{
    /* From the top, so that a stored op keeps its name even if a built-in op now has it too. */
    for (int id = highest_id; id >= 0; id--)
        if (ops[id] && name.length && ops[id]->name[0] == name.bytes[0] && text_is(name, ops[id]->name) &&
            !ops[id]->is_internal)
            return ops[id];
    return NULL;
}

struct op *registry_find(struct text name, bool admin, struct error *error)
{
    struct op *op = look_up(name);
    if (!op || !(admin || op->is_public))
        error_set(error, ERROR_NOT_FOUND, "there is no op '%.*s'; op.list names them all", TEXT_SHOWN(name));
    else if (op->is_leaving)
        error_set(error, ERROR_BUSY, "op %s is being replaced or unloaded; try again in a moment", op->name);
    else if (op->trouble.code != ERROR_NONE)
        *error = op->trouble;
    else
        return op;
    return NULL;
}

struct op *registry_by_name(const char *name)
{
    return look_up((struct text){name, strlen(name)});
}

struct op *registry_by_id(int id)
{
    return id >= 0 && id < WORKER_MAX_OPS ? ops[id] : NULL;
}
