/* Fills the table of ops at a start, and leaves word of faults for the next. A stored op that cannot be had
 * is listed with the reason, and stops nothing else. Loop thread, while it serves nobody. */
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/device/move.h"
#include "daemon/index/search.h"
#include "daemon/store/op_load.h"

static void report(const struct op *op)
{
    log_write(LOG_ERR, &(struct log_subject){.op = op->name, .code = error_name(op->trouble.code)}, "%s",
              op->trouble.text);
}

static void mark_broken(struct op *op, const struct error *cause)
{
    error_set(&op->trouble, cause->code, "op %s did not come back and must be loaded again: %s", op->name,
              cause->text);
    report(op);
}

static int add_builtin(struct builtin builtin, struct error *error)
{
    struct op *op = registry_draft(builtin.name, error);
    if (!op)
        return -1;
    op->builtin = op->is_public = true;
    op->is_internal = strcmp(op->name, "move") == 0;
    if (op->is_internal)
        move_init(op->id);
    registry_add(op);
    if (signature_parse(&op->signature, builtin.name, builtin.source.data, builtin.source.size_bytes, error))
        return -1;
    search_adopt_op(op);
    return 0;
}

static void add_stored(const char *name)
{
    struct error error;
    struct op *op = NULL;
    if (!text_is_name((struct text){name, strlen(name)}))
        error_set(&error, ERROR_BAD_ARGUMENT, "that is not a name");
    else
        op = registry_draft(name, &error);
    if (!op) {
        log_write(LOG_ERR, NULL, "leaving out the stored op %s: %s", name, error.text);
        return;
    }
    struct stored_op stored = {0};
    memcpy(stored.name, op->name, sizeof stored.name);
    if (op_file_read(&stored, &error) || op_compile(op, &stored, card.sm, &config, &error))
        mark_broken(op, &error);
    free(stored.source);
    registry_add(op);
    op_restore_faults(name, (struct op_faults){stored.faults, stored.disabled});
}

void op_restore_faults(const char *name, struct op_faults faults)
{
    struct op *op = registry_by_name(name);
    if (!op)
        return;
    op->faults = faults;
    if (!faults.disabled || op->trouble.code != ERROR_NONE)
        return;
    error_set(&op->trouble, ERROR_DENIED, "op %s is disabled after %d fault%s; correct it and load it again",
              name, faults.count, faults.count == 1 ? "" : "s");
    report(op);
}

static int install(struct error *error)
{
    void *program = registry_link(NULL, error);
    return program ? backend->install(program, error) : -1;
}

/* Finds the ops that spoil the link, by taking all out and putting them back one by one. */
static int install_apart(struct error *error)
{
    struct op *suspects[WORKER_MAX_OPS];
    size_t count = 0;
    for (int id = 0; id < WORKER_MAX_OPS; id++) {
        struct op *op = registry_by_id(id);
        if (op && !op->builtin && op->trouble.code == ERROR_NONE) {
            op->trouble.code = ERROR_COMPILE;
            suspects[count++] = op;
        }
    }
    if (!count || install(error))
        return -1;
    for (size_t i = 0; i < count; i++) {
        suspects[i]->trouble.code = ERROR_NONE;
        if (install(error))
            mark_broken(suspects[i], error);
    }
    return 0;
}

int op_restore_all(struct error *error)
{
    for (size_t index = 0; index < builtin_count(); index++)
        if (add_builtin(builtin_get(index), error))
            return -1;
    if (op_file_each(add_stored, error))
        log_write(LOG_ERR, NULL, "no loaded op came back: %s", error->text);
    return install(error) ? install_apart(error) : 0;
}

void op_record_fault(int id)
{
    struct op *op = registry_by_id(id);
    struct stored_op stored = {0};
    struct error error;
    if (!op || op->builtin || op->is_leaving)
        return;
    memcpy(stored.name, op->name, sizeof stored.name);
    int failed = op_file_read(&stored, &error);
    stored.faults = ++op->faults.count;
    stored.disabled = op->faults.disabled = stored.faults >= config.op_fault_limit;
    if (failed || op_file_write(&stored, &error))
        log_write(LOG_ERR, &(struct log_subject){.op = op->name},
                  "the fault is counted only until the daemon stops: %s", error.text);
    free(stored.source);
}
