/* Takes an upsert, a removal, a read or a part of a load through its stages. All that can fail comes before
 * the commit, and searches wait only for the last stage, between two scans. Loop thread, but for the
 * offloads. */
#include <stdlib.h>

#include "daemon/index/internal.h"

#define TILE_ELEMENTS 65536
#define TILE_LEAST_ROWS 64

struct edit {
    struct index_task task;
    struct edit_plan plan;
    struct block staging;
    struct copy copy;
    struct index_run run;
};

static struct edit *edit_of(struct offload *offload)
{
    return CONTAINER(offload, struct edit, task.offload);
}

static void on_staging_released(struct block *block)
{
    struct edit *edit = CONTAINER(block, struct edit, staging);
    struct index *index = edit->task.index;
    struct index_reading reading = {index, edit->plan.staged};
    if (edit->plan.kind != INDEX_LOAD) {
        task_end(&edit->task, edit->plan.kind == INDEX_FETCH ? (void *)&reading : &edit->plan.removed);
    } else if (edit->task.error.code) {
        index_give_up(index, &edit->task.error);
        task_end(&edit->task, NULL);
    } else if (edit->plan.given->count) {
        plan_drop(&edit->plan);
        task_again(&edit->task);
    } else {
        index->is_loading = false;
        scan_offer(index);
        task_end(&edit->task, NULL);
    }
}

static void finish(struct edit *edit)
{
    if (heap_release(&edit->staging, on_staging_released))
        on_staging_released(&edit->staging);
}

static void copy_staged(struct edit *edit, uint64_t offset, uint64_t size_bytes, bool up,
                        void (*done)(struct copy *))
{
    edit->copy = (struct copy){.user = edit->task.user,
                               .address = edit->staging.address + offset,
                               .host = (char *)edit->plan.staged.rows + offset,
                               .size_bytes = size_bytes,
                               .up = up,
                               .done = done};
    copy_start(&edit->copy);
}

static uint64_t offset_of(const struct edit *edit, const void *part)
{
    return (uint64_t)((const char *)part - (const char *)edit->plan.staged.rows);
}

static void on_fetched(struct copy *copy)
{
    finish(CONTAINER(copy, struct edit, copy));
}

static void on_applied(struct run *run, enum outcome outcome, const char *message)
{
    (void)outcome, (void)message;
    struct edit *edit = CONTAINER(run, struct edit, run.run);
    if (edit->plan.kind == INDEX_FETCH) {
        uint64_t offset = offset_of(edit, edit->plan.staged.columns);
        copy_staged(edit, offset, edit->plan.staged_bytes - offset, false, on_fetched);
        return;
    }
    if (edit->plan.kind == INDEX_REMOVE)
        room_shrink(edit->task.index);
    index_yield(edit->task.index);
    finish(edit);
}

static void apply(void *context)
{
    struct edit *edit = context;
    struct edit_plan *plan = &edit->plan;
    struct index *index = edit->task.index;
    bool recodes_all = plan->room.recentres, reads = plan->kind == INDEX_FETCH;
    uint64_t count = plan->staged.count, base = edit->staging.address;
    uint64_t grain = MAX(TILE_ELEMENTS / index->store.pitch / TILE_LEAST_ROWS, 1) * (uint64_t)TILE_LEAST_ROWS;
    room_adopt(index, &plan->room);
    index->store.rows = plan->rows;
    struct index_edit values = {index->store,
                                base,
                                plan->sources ? base + offset_of(edit, plan->sources) : 0,
                                base + offset_of(edit, plan->staged.columns),
                                base + offset_of(edit, plan->staged.vectors),
                                recodes_all};
    struct index_step steps[INDEX_EDIT_STEPS] = {{reads ? 0 : count, TILE_LEAST_ROWS},
                                                 {reads ? 0 : count, TILE_LEAST_ROWS},
                                                 {reads ? count : 0, TILE_LEAST_ROWS}};
    if (recodes_all)
        steps[INDEX_CODE] = (struct index_step){plan->rows, grain};
    if (count)
        index_run_edit(&edit->run, &values, steps, on_applied);
    else
        on_applied(&edit->run.run, OUTCOME_HALTED, NULL);
}

static void commit(struct offload *offload)
{
    struct edit *edit = edit_of(offload);
    plan_commit(edit->task.index, &edit->plan, &edit->task.error);
}

static void on_committed(struct offload *offload)
{
    struct edit *edit = edit_of(offload);
    if (edit->task.error.code)
        finish(edit);
    else
        index_claim(edit->task.index, apply, edit);
}

/* A read needs no claim: scans change nothing, and it is the index's only running task. */
static void on_staged(struct copy *copy)
{
    struct edit *edit = CONTAINER(copy, struct edit, copy);
    if (edit->plan.kind == INDEX_FETCH)
        apply(edit);
    else
        offload_start(&edit->task.offload, commit, on_committed);
}

static void on_staging_placed(struct block *block)
{
    struct edit *edit = CONTAINER(block, struct edit, staging);
    const struct edit_plan *plan = &edit->plan;
    if (block->address) {
        copy_staged(edit, 0,
                    plan->kind == INDEX_FETCH ? offset_of(edit, plan->staged.columns) : plan->staged_bytes,
                    true, on_staged);
        return;
    }
    heap_explain(block, "these rows", &edit->task.error);
    finish(edit);
}

/* Staging is charged to nobody, so that an owner who is at their limit can still overwrite and remove. */
static void make_room(void *context)
{
    struct edit *edit = context;
    struct edit_plan *plan = &edit->plan;
    int status = room_prepare(edit->task.index, &plan->room, plan->rows, make_room, edit, &edit->task.error);
    if (status < 0)
        finish(edit);
    else if (status && heap_allocate(&edit->staging, plan->staged_bytes, false, on_staging_placed))
        on_staging_placed(&edit->staging);
}

static void make_plan(struct offload *offload)
{
    struct edit *edit = edit_of(offload);
    plan_make(edit->task.index, &edit->plan, &edit->task.error);
}

static void on_planned(struct offload *offload)
{
    struct edit *edit = edit_of(offload);
    if (edit->task.error.code || !(edit->plan.staged.count + edit->plan.removed))
        finish(edit);
    else
        make_room(edit);
}

static void start(struct index_task *task)
{
    struct edit *edit = CONTAINER(task, struct edit, task);
    task->error = task_stopping && edit->plan.kind == INDEX_LOAD ? *task_stopping : task->index->trouble;
    if (task->error.code)
        finish(edit);
    else
        offload_start(&task->offload, make_plan, on_planned);
}

static void drop(struct index_task *task)
{
    plan_drop(&CONTAINER(task, struct edit, task)->plan);
}

int index_edit(struct index *index, enum index_edit_kind kind, struct index_rows *rows, struct user *user,
               struct waiter *waiter, struct error *error)
{
    struct edit *edit = calloc(1, sizeof *edit);
    if (!edit) {
        free(rows);
        return text_no_memory(error, "these rows");
    }
    edit->task =
        (struct index_task){.index = index, .user = user, .waiter = waiter, .start = start, .drop = drop};
    edit->plan = (struct edit_plan){.kind = kind, .given = rows};
    task_enter(&edit->task);
    return 0;
}
