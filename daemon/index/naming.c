/* Creates, restores, renames and deletes indexes. A name changes only once its file has. Loop thread, but for
 * the offloads. */
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/index/internal.h"

struct naming {
    struct index_task task;
    struct name from, to;
    bool replace;
    struct index *leaver; /* that loses its name, and is freed with the task */
};

static struct naming *naming_of(struct offload *offload)
{
    return CONTAINER(offload, struct naming, task.offload);
}

static void drop(struct index_task *task)
{
    free(CONTAINER(task, struct naming, task)->leaver);
}

static struct naming *enter(struct index *index, void (*start)(struct index_task *), struct waiter *waiter,
                            struct error *error)
{
    struct naming *naming = malloc(sizeof *naming);
    if (!naming) {
        text_no_memory(error, "this request");
        return NULL;
    }
    *naming = (struct naming){
        .task = {.index = index, .waiter = waiter, .start = start, .drop = drop, .naming = &naming->to},
        .from = index->name,
        .to = index->name};
    task_enter(&naming->task);
    return naming;
}

/* Does the work on a file, if there is any, and then `done`. */
static void file_then(struct naming *naming, bool has_file, void (*work)(struct offload *),
                      void (*done)(struct offload *))
{
    if (has_file && !naming->task.error.code)
        offload_start(&naming->task.offload, work, done);
    else
        done(&naming->task.offload);
}

static void create_file(struct offload *offload)
{
    struct naming *naming = naming_of(offload);
    index_files->create(&naming->to, &naming->task.index->form, &naming->task.error);
}

static void on_created(struct offload *offload)
{
    struct naming *naming = naming_of(offload);
    if (naming->task.error.code)
        naming->leaver = naming->task.index;
    else
        index_list(naming->task.index);
    task_end(&naming->task, NULL);
}

static void start_create(struct index_task *task)
{
    struct naming *naming = CONTAINER(task, struct naming, task);
    if (index_lookup(&naming->to))
        error_set(&task->error, ERROR_EXISTS, "index '%s' exists already", naming->to.text);
    else if (naming->to.owner->indexes >= INDEX_MAX_FOR_USER)
        error_set(&task->error, ERROR_LIMIT, "you have %d indexes already; delete one", INDEX_MAX_FOR_USER);
    file_then(naming, task->index->form.keep, create_file, on_created);
}

int index_create(const struct name *name, const struct index_form *form, struct waiter *waiter,
                 struct error *error)
{
    struct index *index = index_make(name, form, error);
    if (index && enter(index, start_create, waiter, error))
        return 0;
    free(index);
    return -1;
}

void index_restore(const struct name *name, const struct index_form *form, const struct error *trouble)
{
    struct error error;
    struct index *index = index_make(name, form, &error);
    if (!index) {
        log_write(LOG_ERR, NULL, "index '%s' did not come back: %s", name->text, error.text);
        return;
    }
    index_list(index);
    index->is_loading = true;
    if (trouble || index_edit(index, INDEX_LOAD, NULL, name->owner, NULL, &error))
        index_give_up(index, trouble ? trouble : &error);
}

void index_give_up(struct index *index, const struct error *cause)
{
    error_set(&index->trouble, cause->code, "index '%s' did not come back, and its file is left as it is: %s",
              index->name.text, cause->text);
    if (cause->code != ERROR_STOPPING)
        log_write(LOG_ERR,
                  &(struct log_subject){.user = index->name.owner->name, .code = error_name(cause->code)},
                  "%s", index->trouble.text);
    index->is_loading = false;
    search_bequeath(index, NULL, &index->trouble);
    room_empty(index);
}

static void on_leaver_claimed(void *context)
{
    struct naming *naming = context;
    struct index *old = naming->leaver, *heir = naming->task.index == old ? NULL : naming->task.index;
    struct error error;
    index_unlist(old);
    if (heir)
        index_set_name(heir, naming->to.text);
    error_set(&error, ERROR_CANCELLED, "index '%s' was %s", naming->to.text,
              heir ? "replaced by one that this cannot use" : "deleted");
    search_bequeath(old, heir, &error);
    error.code = heir ? ERROR_CANCELLED : ERROR_NOT_FOUND;
    task_bequeath(old, heir, &error);
    room_empty(old);
    task_end(&naming->task, NULL);
}

static void move_file(struct offload *offload)
{
    struct naming *naming = naming_of(offload);
    const struct index *index = naming->task.index;
    bool moves = index->form.keep && index != naming->leaver;
    index_files->move(moves ? &index->name : NULL, &naming->to, &naming->task.error);
}

static void on_moved(struct offload *offload)
{
    struct naming *naming = naming_of(offload);
    if (naming->task.error.code)
        naming->leaver = NULL;
    else if (!naming->leaver)
        index_set_name(naming->task.index, naming->to.text);
    if (naming->leaver)
        index_claim(naming->leaver, on_leaver_claimed, naming);
    else
        task_end(&naming->task, NULL);
}

/* A rename that came first has given the index a name that this request did not mean to take away. */
static bool end_if_renamed(struct naming *naming)
{
    if (index_lookup(&naming->from) == naming->task.index)
        return false;
    error_set(&naming->task.error, ERROR_NOT_FOUND, "index '%s' has just been renamed", naming->from.text);
    task_end(&naming->task, NULL);
    return true;
}

/* Rows and ranges give their fields by position, so the old index's clients would notice only another count.
 */
static void check_successor(const struct index *heir, const struct index *old, struct error *error)
{
    if (heir->form.field_count != old->form.field_count)
        return;
    for (uint32_t i = 0; i < old->form.field_count && !error->code; i++)
        if (strcmp(heir->form.fields[i], old->form.fields[i]) != 0)
            error_set(error, ERROR_BAD_ARGUMENT,
                      "clients of index '%s' would take the field '%s' for '%s'; give the new index the same "
                      "fields in the same order, or delete the old one first",
                      old->name.text, heir->form.fields[i], old->form.fields[i]);
}

static void start_rename(struct index_task *task)
{
    struct naming *naming = CONTAINER(task, struct naming, task);
    if (end_if_renamed(naming))
        return;
    struct index *other = index_lookup(&naming->to);
    if (other == task->index) {
        task_end(task, NULL);
        return;
    }
    naming->leaver = other;
    task->error = task->index->trouble;
    if (other && !naming->replace)
        error_set(&task->error, ERROR_EXISTS, "index '%s' exists already; give replace", naming->to.text);
    else if (other)
        check_successor(task->index, other, &task->error);
    file_then(naming, task->index->form.keep || (other && other->form.keep), move_file, on_moved);
}

int index_rename(struct index *index, const char *to, bool replace, struct waiter *waiter,
                 struct error *error)
{
    struct naming *naming = enter(index, start_rename, waiter, error);
    if (!naming)
        return -1;
    text_copy(naming->to.text, TEXT_OF(to));
    naming->replace = replace;
    return 0;
}

static void start_delete(struct index_task *task)
{
    struct naming *naming = CONTAINER(task, struct naming, task);
    if (end_if_renamed(naming))
        return;
    naming->leaver = task->index;
    file_then(naming, task->index->form.keep, move_file, on_moved);
}

int index_delete(struct index *index, struct waiter *waiter, struct error *error)
{
    return enter(index, start_delete, waiter, error) ? 0 : -1;
}
