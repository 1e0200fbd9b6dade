/* Runs each index's tasks one at a time and in order, and lets the indexes take turns. Loop thread. */
#include <stdlib.h>

#include "daemon/index/internal.h"

/* Each takes a thread of the pool, and staging on the host and the card. One owner cannot take them all. */
#define MAX_RUNNING 4
#define MAX_RUNNING_FOR_OWNER 2

const struct error *task_stopping;
static TAILQ_HEAD(, index) turns = TAILQ_HEAD_INITIALIZER(turns);
static uint64_t arrivals, tasks, running;

static void start_some(struct later *later);
static struct later starter = {.run = start_some};

static bool may_start(struct index_task *task)
{
    struct user *owner = task->index->name.owner;
    if (owner->index_naming && owner->index_naming != task)
        return false;
    if (!task->naming)
        return owner->index_tasks < MAX_RUNNING_FOR_OWNER;
    /* What was sent earlier to the index that has the name goes first. */
    const struct index *other = index_lookup(task->naming);
    const struct index_task *ahead = !other           ? NULL
                                     : other->running ? other->running
                                                      : TAILQ_FIRST(&other->tasks);
    if (!owner->index_naming && ahead && ahead->arrival < task->arrival)
        return false;
    owner->index_naming = task;
    return !owner->index_tasks;
}

static void dequeue(struct index_task *task)
{
    struct index *index = task->index;
    TAILQ_REMOVE(&index->tasks, task, link);
    if (!index->running && TAILQ_EMPTY(&index->tasks))
        TAILQ_REMOVE(&turns, index, task_link);
}

static void enqueue(struct index_task *task)
{
    struct index *index = task->index;
    if (!index->running && TAILQ_EMPTY(&index->tasks))
        TAILQ_INSERT_TAIL(&turns, index, task_link);
    TAILQ_INSERT_TAIL(&index->tasks, task, link);
    later_schedule(&starter);
}

/* One at a time, since a start may end any number of tasks. */
static void start_some(struct later *later)
{
    struct index *index = TAILQ_FIRST(&turns);
    while (index && running < MAX_RUNNING && !may_start(TAILQ_FIRST(&index->tasks)))
        index = TAILQ_NEXT(index, task_link);
    if (!index || running == MAX_RUNNING)
        return;
    struct index_task *task = index->running = TAILQ_FIRST(&index->tasks);
    TAILQ_REMOVE(&turns, index, task_link);
    dequeue(task);
    index->name.owner->index_tasks++;
    running++;
    later_schedule(later);
    task->start(task);
}

void task_enter(struct index_task *task)
{
    task->arrival = ++arrivals;
    tasks++;
    enqueue(task);
}

static void stop_running(struct index_task *task)
{
    struct index *index = task->index;
    index->running = NULL;
    index->name.owner->index_tasks--;
    running--;
    if (!TAILQ_EMPTY(&index->tasks))
        TAILQ_INSERT_TAIL(&turns, index, task_link);
    later_schedule(&starter);
}

void task_again(struct index_task *task)
{
    TAILQ_INSERT_HEAD(&task->index->tasks, task, link);
    stop_running(task);
}

void task_end(struct index_task *task, void *result)
{
    struct user *owner = task->index->name.owner;
    if (task->index->running == task)
        stop_running(task);
    else
        dequeue(task);
    if (owner->index_naming == task)
        owner->index_naming = NULL;
    tasks--;
    waiter_tell(&task->waiter, result, task->error.code ? &task->error : NULL);
    if (task->drop)
        task->drop(task);
    free(task);
}

void task_bequeath(struct index *old, struct index *heir, const struct error *error)
{
    for (struct index_task *task; (task = TAILQ_FIRST(&old->tasks));) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses TAILQ_REMOVE */
        if (!task->naming && heir && index_can_inherit(heir, old, task->user)) {
            dequeue(task);
            task->index = heir;
            enqueue(task);
        } else {
            task->error = *error;
            task_end(task, NULL);
        }
    }
}

void index_stop_loading(const struct error *error)
{
    task_stopping = error;
}

void index_refuse_tasks(const struct error *error)
{
    for (struct index *index = index_first(); index; index = TAILQ_NEXT(index, link))
        task_bequeath(index, NULL, error);
}

bool index_is_busy(void)
{
    return tasks;
}
