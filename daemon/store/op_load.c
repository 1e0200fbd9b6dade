/* Loads and unloads ops, one at a time and in order. Loop thread, but for the functions that say
 * otherwise.
 *
 * A load is compiled, linked beside the op that it replaces, put on the card, saved, and only then entered in
 * the table. So the old op serves until the last moment, and a failure at any stage has nothing to undo. An
 * unload has only the last two stages, and leaves the card alone. A check has only the first. */
#include "daemon/store/op_load.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/device/residence.h"
#include "daemon/sched/job.h"

struct change {
    STAILQ_ENTRY(change) link;
    struct waiter *waiter;
    const struct user *user;
    struct stored_op stored; /* with no source for an unload */
    int check_sm;
    struct op *old, *new;
    struct offload offload;
    struct off_card_call off_card_call;
    void *linked;
    struct error error; /* its code is ERROR_NONE while all is well */
};

static void change_begin(struct later *later);

static STAILQ_HEAD(, change) changes = STAILQ_HEAD_INITIALIZER(changes);
static struct later beginning = {.run = change_begin};
/* For the change in hand, since a reload may rewrite `config` while it compiles. */
static struct config limits;

static void change_end(struct change *change)
{
    const struct op *op = change->new ? change->new : registry_by_name(change->stored.name);
    struct op_outcome outcome = {&change->stored, op ? &op->signature : NULL, !change->check_sm};
    waiter_tell(&change->waiter, &outcome, change->error.code ? &change->error : NULL);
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
        while (job_has_ended(job) || !prepared_runs(job->prepared, change->old))
            job = TAILQ_NEXT(job, link);
        error_set(&change->error, ERROR_BUSY, "op %s is in use by %s %" PRIu64 "; let it end, or cancel it",
                  change->old->name, job->lane ? "the lane that is job" : "job", job->id);
    }
    if (change->error.code == ERROR_NONE)
        return true;
    change_end(change);
    return false;
}

/* Pool thread. */
static void save(struct offload *offload)
{
    struct change *change = CONTAINER(offload, struct change, offload);
    if (change->new)
        op_file_write(&change->stored, &change->error);
    else
        op_file_remove(change->stored.name, &change->error);
}

static void on_saved(struct offload *offload)
{
    struct change *change = CONTAINER(offload, struct change, offload);
    if (change->old)
        registry_set_leaving(change->old, false);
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
    change_end(change);
}

static void start_saving(struct change *change)
{
    if (change->old)
        registry_set_leaving(change->old, true);
    offload_start(&change->offload, save, on_saved);
}

/* The off-card call's thread, with the worker off the card. */
static void install(struct off_card_call *off_card_call)
{
    struct change *change = CONTAINER(off_card_call, struct change, off_card_call);
    backend->install(change->linked, &change->error);
}

static void on_installed(struct off_card_call *off_card_call)
{
    struct change *change = CONTAINER(off_card_call, struct change, off_card_call);
    if (goes_on(change))
        start_saving(change);
}

/* Pool thread. */
static void build(struct offload *offload)
{
    struct change *change = CONTAINER(offload, struct change, offload);
    int sm = change->check_sm ? change->check_sm : card.sm;
    if (op_compile(change->new, &change->stored, sm, &limits, &change->error) == 0 && !change->check_sm)
        change->linked = registry_link(change->new, &change->error);
}

static void on_built(struct offload *offload)
{
    struct change *change = CONTAINER(offload, struct change, offload);
    if (change->linked)
        residence_call(&change->off_card_call, install, on_installed);
    else
        change_end(change);
}

static void change_begin(struct later *later)
{
    (void)later;
    struct change *change = STAILQ_FIRST(&changes);
    const char *name = change->stored.name;
    change->old = change->check_sm ? NULL : registry_by_name(name);
    if (change->stored.source)
        change->new = registry_draft(name, &change->error);
    else if (!change->old)
        error_set(&change->error, ERROR_NOT_FOUND, "there is no op '%s'; op.list names them all", name);
    if (!goes_on(change))
        return;
    if (change->new) {
        limits = config;
        offload_start(&change->offload, build, on_built);
    } else {
        start_saving(change);
    }
}

int op_load(const struct stored_op *stored, int check_sm, const struct user *user, struct waiter *waiter,
            struct error *error)
{
    struct change *change = calloc(1, sizeof *change);
    if (!change) {
        free(stored->source);
        return error_set(error, ERROR_NO_MEMORY, "the daemon has no memory for op %s", stored->name);
    }
    change->stored = *stored;
    change->check_sm = check_sm;
    change->user = user;
    change->waiter = waiter;
    STAILQ_INSERT_TAIL(&changes, change, link);
    if (STAILQ_FIRST(&changes) == change)
        change_begin(NULL);
    return 0;
}
