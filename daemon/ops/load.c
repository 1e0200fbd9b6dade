/* Serves op.load and op.unload, one at a time and in order. Loop thread, but for the functions that say
 * otherwise.
 *
 * A load is compiled, linked beside the op that it replaces, put on the card, saved, and only then entered in
 * the table. So the old op serves until the last moment, and a failure at any stage has nothing to undo. An
 * unload has only the last two stages, and leaves the card alone. */
#include "daemon/ops/load.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/card/residence.h"
#include "daemon/log.h"
#include "daemon/net/method.h"
#include "daemon/ops/registry.h"
#include "daemon/work/job.h"

struct change {
    STAILQ_ENTRY(change) link;
    struct request request;
    const struct user *user;
    struct stored_op stored; /* with no source for an unload */
    struct op *old, *new;
    struct chore chore;
    struct errand errand;
    void *program;
    struct error error; /* its code is ERROR_NONE while all is well */
};

static void begin(struct later *later);

static STAILQ_HEAD(, change) changes = STAILQ_HEAD_INITIALIZER(changes);
static struct later beginning = {.run = begin};
/* For the change in hand, since a reload may rewrite `config` while it compiles. */
static struct config limits;

static void finish(struct change *change)
{
    if (change->error.code != ERROR_NONE) {
        request_fail(&change->request, &change->error);
    } else if (change->stored.source) {
        msgpack_packer *packer = request_answer(&change->request);
        msgpack_pack_map(packer, 1);
        pack_text(packer, "ops");
        msgpack_pack_array(packer, 1);
        pack_text(packer, change->stored.name);
        request_release(&change->request);
    } else {
        request_succeed(&change->request);
    }
    STAILQ_REMOVE_HEAD(&changes, link);
    if (change->new)
        op_release(change->new);
    free(change->stored.source);
    free(change);
    if (!STAILQ_EMPTY(&changes))
        later_schedule(&beginning);
}

/* Whether the change may go on to its next stage. If not, it is finished. */
static bool goes_on(struct change *change)
{
    if (change->error.code == ERROR_NONE && compile_check_running(&change->error) == 0 && change->old &&
        change->old->users) {
        const struct job *job = job_first();
        while (job->ended || job->op != change->old)
            job = TAILQ_NEXT(job, link);
        error_set(&change->error, ERROR_BUSY, "op %s is in use by %s %" PRIu64 "; let it end, or cancel it",
                  change->old->name, job->lane ? "the lane that is job" : "job", job->id);
    }
    if (change->error.code == ERROR_NONE)
        return true;
    finish(change);
    return false;
}

/* Pool thread. */
static void save(struct chore *chore)
{
    struct change *change = CONTAINER(chore, struct change, chore);
    if (change->new)
        store_write(&change->stored, &change->error);
    else
        store_remove(change->stored.name, &change->error);
}

static void on_saved(struct chore *chore)
{
    struct change *change = CONTAINER(chore, struct change, chore);
    if (change->old)
        change->old->is_leaving = false;
    if (change->error.code == ERROR_NONE) {
        log_write(LOG_INFO, &(struct log_subject){.op = change->stored.name, .user = change->user->name},
                  "%s op %s",
                  !change->new  ? "unloaded"
                  : change->old ? "replaced"
                                : "loaded",
                  change->stored.name);
        if (change->old)
            registry_remove(change->old);
        if (change->new)
            registry_add(change->new);
        change->new = NULL;
    }
    finish(change);
}

static void start_saving(struct change *change)
{
    if (change->old)
        change->old->is_leaving = true;
    chore_start(&change->chore, save, on_saved);
}

/* The errand's thread, with the worker off the card. */
static void install(struct errand *errand)
{
    struct change *change = CONTAINER(errand, struct change, errand);
    backend->install(change->program, &change->error);
}

static void on_installed(struct errand *errand)
{
    struct change *change = CONTAINER(errand, struct change, errand);
    if (goes_on(change))
        start_saving(change);
}

/* Pool thread. */
static void build(struct chore *chore)
{
    struct change *change = CONTAINER(chore, struct change, chore);
    if (op_compile(change->new, &change->stored, &limits, &change->error) == 0)
        change->program = registry_link(change->new, &change->error);
}

static void on_built(struct chore *chore)
{
    struct change *change = CONTAINER(chore, struct change, chore);
    if (change->program)
        residence_errand(&change->errand, install, on_installed);
    else
        finish(change);
}

static void begin(struct later *later)
{
    (void)later;
    struct change *change = STAILQ_FIRST(&changes);
    const char *name = change->stored.name;
    change->old = registry_by_name(name);
    if (change->stored.source)
        change->new = registry_draft(name, &change->error);
    else if (!change->old)
        error_set(&change->error, ERROR_NOT_FOUND, "there is no op '%s'; op.list names them all", name);
    if (!goes_on(change))
        return;
    if (change->new) {
        limits = config;
        chore_start(&change->chore, build, on_built);
    } else {
        start_saving(change);
    }
}

/* `source` is NULL for an unload. */
static int enqueue(struct request *request, const struct stored_op *stored, const struct text *source,
                   struct error *error)
{
    struct change *change = calloc(1, sizeof *change);
    char *copy = source ? malloc(source->length + 1) : NULL;
    if (!change || (source && !copy)) {
        free(change);
        free(copy);
        return error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for op %s", stored->name);
    }
    change->stored = *stored;
    change->user = request->conn->user;
    if (source) {
        change->stored.source = source->length ? memcpy(copy, source->bytes, source->length) : copy;
        change->stored.source_bytes = source->length;
    }
    request_keep(&change->request, request, sizeof *change + change->stored.source_bytes);
    STAILQ_INSERT_TAIL(&changes, change, link);
    if (STAILQ_FIRST(&changes) == change)
        begin(NULL);
    return 0;
}

static int read_name(const struct request *request, const struct params *params, struct stored_op *stored,
                     struct error *error)
{
    if (!request->conn->admin)
        return error_set(error, ERROR_DENIED, "only administrators may load and unload ops");
    return param_name(params, KEY_NAME, stored->name, error);
}

static bool is_builtin(const char *name)
{
    const struct op *op = registry_by_name(name);
    return op && op->builtin;
}

static int read_file_name(const struct params *params, struct stored_op *stored, struct error *error)
{
    struct text file = {0};
    if (param_text(params, KEY_FILE, &file, error))
        return -1;
    bool plain = file.length <= STORE_MAX_FILE_NAME;
    for (size_t i = 0; plain && i < file.length; i++)
        plain = (unsigned char)file.bytes[i] >= ' ';
    if (!plain)
        return error_set(error, ERROR_BAD_ARGUMENT, "file has at most %d bytes, and no control characters",
                         STORE_MAX_FILE_NAME);
    if (file.length)
        memcpy(stored->file, file.bytes, file.length);
    else
        snprintf(stored->file, sizeof stored->file, "%s.cu", stored->name);
    return 0;
}

int serve_op_load(struct request *request, const struct params *params, struct error *error)
{
    struct stored_op stored = {0};
    struct text source = {0};
    if (read_name(request, params, &stored, error) || param_text(params, KEY_SOURCE, &source, error) ||
        param_bool(params, KEY_PUBLIC, &stored.public, error) || read_file_name(params, &stored, error))
        return -1;
    if (is_builtin(stored.name))
        return error_set(error, ERROR_EXISTS, "%s is a built-in op; load yours under another name",
                         stored.name);
    if (source.length > COMPILE_MAX_SOURCE_BYTES)
        return error_set(error, ERROR_LIMIT,
                         "source has %zu bytes, and may have %u; pass large tables in a buffer",
                         source.length, COMPILE_MAX_SOURCE_BYTES);
    return enqueue(request, &stored, &source, error);
}

int serve_op_unload(struct request *request, const struct params *params, struct error *error)
{
    struct stored_op stored = {0};
    if (read_name(request, params, &stored, error))
        return -1;
    if (is_builtin(stored.name))
        return error_set(error, ERROR_DENIED, "%s is a built-in op, and cannot be unloaded", stored.name);
    return enqueue(request, &stored, NULL, error);
}

void load_abandon_all(const struct error *error)
{
    compile_stop_all();
    for (struct change *change = STAILQ_FIRST(&changes); change; change = STAILQ_NEXT(change, link))
        request_fail(&change->request, error);
}
